"""Entering the mesh that a call's arrays live on. Inside it, every layer shares out its rows."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
from jax import P
from jax.sharding import AbstractMesh, AxisType, NamedSharding, get_abstract_mesh, reshard, use_abstract_mesh

from jkernels.arrays import Array, is_eager, is_traced

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def on_any_mesh(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run `function` with automatic mesh axes, whichever kind the user has, and convert its results back."""

    @functools.wraps(function)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        arguments = (*args, *kwargs.values())
        # A list is data, and may be long.
        spread = [leaf for leaf in jax.tree.leaves(arguments, _is_list) if _mesh_of(leaf)]
        theirs = _mesh_of(spread[0]) if spread else get_abstract_mesh()
        if theirs is None or theirs.size <= 1 or theirs.manual_axes:
            return function(*args, **kwargs)
        ours = theirs.update_axis_types(dict.fromkeys(theirs.axis_names, AxisType.Auto))
        with use_abstract_mesh(ours):
            args, kwargs = jax.tree.map(_automatic, (args, kwargs), is_leaf=_is_list)
            result = function(*args, **kwargs)
        if not theirs.explicit_axes:
            return result
        specs = {leaf.shape[:1]: P(*jax.typeof(leaf).sharding.spec[:1]) for leaf in reversed(spread)}
        return jax.tree.map(functools.partial(_explicit, theirs, specs), result)

    return wrapper


def _is_list(node: Any) -> bool:
    return isinstance(node, list)


def _mesh_of(leaf: Any) -> AbstractMesh | None:
    mesh = jax.typeof(leaf).sharding.mesh if isinstance(leaf, jax.Array) else None
    return mesh if mesh is not None and mesh.size > 1 else None


def _automatic(leaf: Any) -> Any:
    if (mesh := _mesh_of(leaf)) is None:
        return leaf
    automatic = reshard(leaf, P()) if mesh.explicit_axes else leaf
    if is_traced(leaf) or is_eager():
        return automatic
    # Closed over by a jitted function, which learns of the devices only from this.
    devices = leaf.sharding.mesh.update(axis_types=get_abstract_mesh().axis_types)
    return jax.lax.with_sharding_constraint(automatic, NamedSharding(devices, leaf.sharding.spec))


def _explicit(mesh: AbstractMesh, specs: dict[tuple[int, ...], P], leaf: Array) -> Array:
    """Sharded as the argument with as many rows is, or else replicated."""
    if _mesh_of(leaf) is None:
        return leaf
    with use_abstract_mesh(mesh):
        return reshard(leaf, specs.get(leaf.shape[:1], P()))
