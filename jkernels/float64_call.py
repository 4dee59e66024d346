"""A JAX primitive that calls a float64 program on float32 parts, and that transformations cannot narrow.

Each rule transforms the program in 64-bit mode and calls the result in the same way, so tangents and
cotangents are wide too.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from jkernels.arrays import Array, PyTree, is_float
from jkernels.wide import Wide, all_in_parts, is_wide, summed

_call_p = Primitive("call_in_float64")  # its `sizes` count the parts of each operand
_call_p.multiple_results = True


def call(function: Callable[..., PyTree], *inputs: PyTree) -> PyTree:
    """`function` on the inputs in float64, with its float results wide. It must not close over tracers."""
    plain = lambda node: node.value if is_wide(node) and not node.remainders else node
    operands, structure = jax.tree.flatten(jax.tree.map(plain, inputs, is_leaf=is_wide), is_leaf=is_wide)
    groups = [list(map(jnp.asarray, jax.tree.leaves(operand))) for operand in operands]
    types = [_with_floats_as(np.float64, jax.typeof(group[0])) for group in groups]
    with jax.enable_x64():
        flat = lambda *operands: function(*jax.tree.unflatten(structure, operands))
        program, results = jax.make_jaxpr(flat, return_shape=True)(*types)
    parts = _call_p.bind(*itertools.chain(*groups), program=program, sizes=tuple(map(len, groups)))
    return jax.tree.unflatten(jax.tree.structure(results), _wholes(parts, _result_sizes(program)))


def _with_floats_as(dtype: Any, own: Any) -> Any:
    return own.update(dtype=np.dtype(dtype), weak_type=False) if is_float(own) else own


def _grouped(parts: Sequence[Any], sizes: Sequence[int]) -> list[list[Any]]:
    return [
        list(parts[end - size : end]) for size, end in zip(sizes, itertools.accumulate(sizes), strict=True)
    ]


def _whole(parts: Sequence[Array]) -> Array | Wide:
    return Wide(parts[0], tuple(parts[1:])) if len(parts) > 1 else parts[0]


def _wholes(parts: Sequence[Array], sizes: Sequence[int]) -> list[Array | Wide]:
    return list(map(_whole, _grouped(parts, sizes)))


def _result_sizes(program: ClosedJaxpr) -> list[int]:
    return [3 if is_float(result) else 1 for result in program.out_avals]


def _live(parts: Sequence[Any], sizes: Sequence[int]) -> dict[int, Array | Wide]:
    """The tangents or cotangents that are not known to be zero, by their place."""
    groups = ([part for part in group if not isinstance(part, ad.Zero)] for group in _grouped(parts, sizes))
    return {place: _whole(group) for place, group in enumerate(groups) if group and is_float(group[0])}


def _of_some(
    program: ClosedJaxpr, operands: Sequence[Array], wanted: Sequence[int]
) -> Callable[..., list[Array]]:
    """The `wanted` results, as a function of a dict that replaces some of the operands."""

    def run(replaced: dict[int, Array]) -> list[Array]:
        results = jaxpr_as_fun(program)(*(replaced.get(place, own) for place, own in enumerate(operands)))
        return [results[place] for place in wanted]

    return run


def _run(*parts: Array, program: ClosedJaxpr, sizes: tuple[int, ...]) -> list[Array]:
    with jax.enable_x64():
        return jax.tree.leaves(all_in_parts(jaxpr_as_fun(program)(*summed(_wholes(parts, sizes)))))


def _types(*_: Any, program: ClosedJaxpr, sizes: tuple[int, ...]) -> list[Any]:
    results = zip(program.out_avals, _result_sizes(program), strict=True)
    return [_with_floats_as(np.float32, own) for own, size in results for _ in range(size)]


def _lower(context: Any, *parts: Any, **params: Any) -> Any:
    with jax.enable_x64():
        return mlir.lower_fun(functools.partial(_run, **params), multiple_results=True)(context, *parts)


def _push(
    primals: Sequence[Array], tangents: Sequence[Any], *, program: ClosedJaxpr, sizes: tuple[int, ...]
) -> PyTree:
    floats = [place for place, result in enumerate(program.out_avals) if is_float(result)]

    def push(operands: list[Array], moving: dict[int, Array]) -> list[Array]:
        at = {place: operands[place] for place in moving}
        return jax.jvp(_of_some(program, operands, floats), (at,), (moving,))[1]

    results = _call_p.bind(*primals, program=program, sizes=sizes)
    pushed = iter(jax.tree.leaves(call(push, _wholes(primals, sizes), _live(tangents, sizes))))
    return results, [
        next(pushed) if is_float(part) else ad.Zero(jax.typeof(part).to_tangent_aval()) for part in results
    ]


def _pull(cotangents: Sequence[Any], *parts: Any, program: ClosedJaxpr, sizes: tuple[int, ...]) -> list[Any]:
    groups, given = _grouped(parts, sizes), _live(cotangents, _result_sizes(program))
    linear = {
        place: program.in_avals[place]
        for place, group in enumerate(groups)
        if any(map(ad.is_undefined_primal, group))
    }

    def pull(known: list[Array], given: dict[int, Array]) -> dict[int, Array]:
        return jax.linear_transpose(_of_some(program, known, list(given)), linear)(list(given.values()))[0]

    known = [None if place in linear else _whole(group) for place, group in enumerate(groups)]
    pulled = call(pull, known, jax.tree.map(_as_digits, given, is_leaf=is_wide)) if given else {}
    results: list[Any] = []
    for place, group in enumerate(groups):
        digits = iter(jax.tree.leaves(pulled.get(place)))
        results += [next(digits, None) if ad.is_undefined_primal(part) else None for part in group]
    return results


def _as_digits(cotangent: Array | Wide) -> Array | Wide:
    """Remainders carry a cotangent's further digits, unless a caller added up the parts, which repeats it."""
    if not isinstance(cotangent, Wide):
        return cotangent
    value, remainders = cotangent.value, cotangent.remainders
    return Wide(value, tuple(jnp.where(abs(part) < abs(value) / 1024, part, 0) for part in remainders))


def _batch(
    parts: Sequence[Array], axes: Sequence[int | None], *, program: ClosedJaxpr, sizes: tuple[int, ...]
) -> PyTree:
    count = next(part.shape[axis] for part, axis in zip(parts, axes, strict=True) if axis is not None)

    def leading(part: Array, axis: int | None) -> Array:
        return jnp.broadcast_to(part, (count, *part.shape)) if axis is None else jnp.moveaxis(part, axis, 0)

    operands, in_axes = [], []
    for group, own in zip(_grouped(parts, sizes), _grouped(axes, sizes), strict=True):
        in_axes.append(None if set(own) == {None} else 0)
        operands.append(_whole(group if in_axes[-1] is None else list(map(leading, group, own))))
    results = jax.tree.leaves(call(jax.vmap(jaxpr_as_fun(program), in_axes), *operands))
    return results, [0] * len(results)


_call_p.def_impl(_run)
_call_p.def_abstract_eval(_types)
mlir.register_lowering(_call_p, _lower)
ad.primitive_jvps[_call_p], ad.primitive_transposes[_call_p] = _push, _pull
batching.primitive_batchers[_call_p] = _batch
