"""Entering the mesh that a call's arrays live on. Inside it, every layer shares out its rows."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
from jax import P
from jax.sharding import AbstractMesh, AxisType, NamedSharding, get_abstract_mesh, reshard, use_abstract_mesh

from jkernels.runtime.arrays import Array
from jkernels.runtime.devices import mesh_axes, one_device
from jkernels.runtime.tracing import is_eager, is_traced

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def on_any_mesh(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run `function` with automatic mesh axes, whichever kind the user has, and convert its results back."""

    @functools.wraps(function)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if one_device():
            return function(*args, **kwargs)
        spread = [leaf for argument in (*args, *kwargs.values()) for leaf in _on_meshes(argument)]
        theirs = jax.typeof(spread[0]).sharding.mesh if spread else get_abstract_mesh()
        if theirs.size <= 1 or theirs.manual_axes:
            return function(*args, **kwargs)
        with _entered(theirs.update_axis_types(dict.fromkeys(theirs.axis_names, AxisType.Auto)), spread):
            result = function(*map(_automatic, args), **{name: _automatic(kwargs[name]) for name in kwargs})  # type: ignore[arg-type]
        if not theirs.explicit_axes:
            return result
        specs = {leaf.shape[:1]: P(*jax.typeof(leaf).sharding.spec[:1]) for leaf in reversed(spread)}
        return jax.tree.map(functools.partial(_explicit, theirs, specs), result)

    return wrapper


def off_any_mesh(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run an eager `function` on one device, whatever mesh the user has set."""

    @functools.wraps(function)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with jax.set_mesh(None) if mesh_axes() and is_eager() else contextlib.nullcontext():
            return function(*args, **kwargs)

    return wrapper


def _on_meshes(argument: Any) -> list[Array]:
    leaves = [] if isinstance(argument, list | dict) else jax.tree.leaves(argument)  # Those are plain data.
    return [
        leaf for leaf in leaves if isinstance(leaf, jax.Array) and jax.typeof(leaf).sharding.mesh.size > 1
    ]


def _entered(mesh: AbstractMesh, spread: list[Array]) -> contextlib.AbstractContextManager[Any]:
    """The mesh's context. It names the devices if it can, since a call on host arrays cannot find them."""
    if concrete := [leaf for leaf in spread if not is_traced(leaf)]:
        with contextlib.suppress(ValueError):  # JAX refuses this within a transformation.
            return jax.set_mesh(concrete[0].sharding.mesh.update(axis_types=mesh.axis_types))
    return use_abstract_mesh(mesh)


def _automatic(argument: Any) -> Any:
    def convert(leaf: Any) -> Any:
        if not _on_meshes(leaf):
            return leaf
        # On automatic axes the empty spec moves nothing: it only leaves the layout to the compiler.
        automatic = reshard(leaf, P()) if jax.typeof(leaf).sharding.mesh.explicit_axes else leaf
        if is_traced(leaf) or is_eager():
            return automatic
        # A jitted function has closed over this array, and learns of its devices only from this constraint.
        devices = leaf.sharding.mesh.update(axis_types=get_abstract_mesh().axis_types)
        return jax.lax.with_sharding_constraint(automatic, NamedSharding(devices, leaf.sharding.spec))

    # An untouched model keeps its identity, under which its prepared points are remembered.
    explicit = any(jax.typeof(leaf).sharding.mesh.explicit_axes for leaf in _on_meshes(argument))
    return (
        jax.tree.map(convert, argument) if explicit or (_on_meshes(argument) and not is_eager()) else argument
    )


def _explicit(mesh: AbstractMesh, specs: dict[tuple[int, ...], P], leaf: Array) -> Array:
    """`leaf`, sharded like the argument that has as many rows, or else replicated."""
    if not _on_meshes(leaf):
        return leaf
    with use_abstract_mesh(mesh):
        return reshard(leaf, specs.get(leaf.shape[:1], P()))
