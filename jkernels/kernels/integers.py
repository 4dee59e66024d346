"""Keeping a user's integer arithmetic from wrapping, as x @ z would from 46,341 on.

Each sum or product is also taken in floats, which stand in for it once it is out of range. Remainders, bit
operations, tests of equality and indexing see JAX's own value, as a hash expects.
"""

import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn

from jkernels.arrays import Array, is_float
from jkernels.kernels.programs import CALLS, TYPE_BLIND, bind, callee, rerun

# These can leave the range, but stay right modulo its size.
_GROWING = {"add", "sub", "neg", "mul", "dot_general", "integer_pow", "square"}
_GROWING |= {"reduce_sum", "reduce_prod", "cumsum", "cumprod"}
_HASHING = {"rem", "eq", "ne", "and", "or", "xor", "not", "shift_left", "shift_right_arithmetic"}
_HASHING |= {"shift_right_logical", "bitcast_convert_type"}
_DATA_OPERANDS = {"gather": 1, "dynamic_slice": 1, "dynamic_update_slice": 2}  # the rest are indices


class _Long(NamedTuple):
    """The result of arithmetic on integers."""

    wrapped: Array
    estimate: Array | None  # None for a count of booleans, which is always in range
    congruent: Array = np.True_  # False once any other operation has read a value that was out of range


def without_wrapping(closed: ClosedJaxpr, dtype: Any, integer_result: bool) -> ClosedJaxpr:
    """The same program. Unless it must have an `integer_result`, one that may be out of range is a float."""

    def run(*arguments: Array) -> Array:
        (result,) = _run(dtype, closed, list(arguments))
        return _true(result, dtype) if _may_wrap(result) and not integer_result else _wrapped(result)

    return jax.make_jaxpr(run)(*closed.in_avals)


def _run(dtype: Any, closed: ClosedJaxpr, operands: list[Any]) -> list[Any]:
    return rerun(closed.jaxpr, [*closed.consts, *operands], functools.partial(_perform, dtype))


def _perform(dtype: Any, step: JaxprEqn, operands: list[Any]) -> list[Any]:
    name = step.primitive.name
    if name in CALLS and any(_is_signed(variable.aval) for variable in step.invars):
        return _run(dtype, callee(step), operands)
    if name == "cond":  # `vmap` would run every branch anyway
        branches = (_run(dtype, branch, operands[1:]) for branch in step.params["branches"])
        return [_select(dtype, _wrapped(operands[0]), cases) for cases in zip(*branches, strict=True)]
    results, data = bind(step, list(map(_wrapped, operands))), operands[: _DATA_OPERANDS.get(name)]
    long = list(filter(_may_wrap, data))
    if name in ("convert_element_type", "reduce_sum") and _is_signed(results[0]) and _is_count(operands[0]):
        return [_Long(results[0], None)]
    grows = name in _GROWING and _is_signed(results[0])
    if name in _HASHING or not (long or grows):
        return results

    def in_floats(read: Any) -> list[Array]:
        floats = [read(each, dtype) if _is_signed(_wrapped(each)) else each for each in data]
        types = {_wrapped(each).dtype: np.dtype(dtype) for each in data if _is_signed(_wrapped(each))}
        return bind(step, floats + list(map(_wrapped, operands[len(data) :])), types)

    if grows:
        return [_Long(results[0], in_floats(_estimate)[0], _all(each.congruent for each in long))]
    sound = _all(_is_exact(each).all() for each in long)
    if name not in TYPE_BLIND:  # floats cannot stand in for it, so it gives NaN
        return [_either(sound, own, jnp.where(sound, own.astype(dtype), jnp.nan)) for own in results]
    return [_either(sound, *pair) for pair in zip(results, in_floats(_true), strict=True)]


def _either(sound: Array, result: Array, estimate: Array) -> Any:
    if _is_signed(result):
        return _Long(result, estimate, sound)
    if is_float(result) or estimate.dtype == bool:
        return jnp.where(sound, result, estimate.astype(result.dtype))
    return result  # a narrow or unsigned integer, whose wrapping is meant


def _select(dtype: Any, index: Array, cases: tuple[Any, ...]) -> Any:
    chosen = jax.lax.select_n(index, *map(_wrapped, cases))
    if not any(map(_may_wrap, cases)):
        return chosen
    exact = _all(_is_exact(case).all() for case in cases if _may_wrap(case))
    return _Long(chosen, jax.lax.select_n(index, *(_true(case, dtype) for case in cases)), exact)


def _all(flags: Any) -> Array:
    return functools.reduce(operator.and_, flags, np.True_)


def _is_signed(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.signedinteger) and array.dtype.itemsize >= 4


def _may_wrap(value: Any) -> bool:
    return isinstance(value, _Long) and value.estimate is not None


def _is_count(value: Any) -> bool:
    return value.estimate is None if isinstance(value, _Long) else value.dtype == bool


def _wrapped(value: Any) -> Array:
    return value.wrapped if isinstance(value, _Long) else value


def _estimate(value: Any, dtype: Any) -> Array:
    return value.estimate if _may_wrap(value) else _wrapped(value).astype(dtype)


def _is_exact(value: Any) -> Array:
    """Where the wrapped value is the true one, which it can be even if the estimate has cancelled."""
    return value.congruent & (abs(value.estimate) < 0.99 * jnp.iinfo(value.wrapped.dtype).max)


def _true(value: Any, dtype: Any) -> Array:
    exact = _wrapped(value).astype(dtype)
    return jnp.where(_is_exact(value), exact, value.estimate) if _may_wrap(value) else exact
