"""Keeping a user's integer arithmetic from wrapping, as x @ z would from 46,341 on.

Each sum or product is also taken in floats, which stand in for it once it is out of range. Remainders, bit
operations, equality of two results and indexing see JAX's own value, as a hash expects.
"""

import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from jkernels.arrays import Array, is_float
from jkernels.derivatives import trusted_if, with_derivative_of
from jkernels.kernels.control_flow import CONTROL_FLOW, rerun_flow
from jkernels.kernels.magnitudes import GROWING, MOVING, is_signed, stays_in_range
from jkernels.kernels.programs import CALLS, bind, callee, is_type_blind, rerun

_HASHING = {"rem", "eq", "ne", "and", "or", "xor", "not", "shift_left", "shift_right_arithmetic"}
_HASHING |= {"shift_right_logical", "bitcast_convert_type"}
_INDICES = {"gather": slice(1, 2), "scatter": slice(1, 2), "dynamic_slice": slice(1, None)}  # among operands
_INDICES |= {"dynamic_update_slice": slice(2, None)}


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

    return closed if stays_in_range(closed) else jax.make_jaxpr(run)(*closed.in_avals)


def _run(dtype: Any, closed: ClosedJaxpr, operands: list[Any]) -> list[Any]:
    return rerun(closed.jaxpr, [*closed.consts, *operands], functools.partial(_perform, dtype))


def _perform(dtype: Any, step: JaxprEqn, operands: list[Any]) -> list[Any]:
    name = step.primitive.name
    if name in CALLS and any(is_signed(variable.aval) for variable in step.invars):
        results = _run(dtype, callee(step), operands)
        return _with_own_rule(step, operands, results) if name.startswith("custom_") else results
    if name in CONTROL_FLOW:
        operands = [_wrapped(operands[0]), *operands[1:]] if name == "cond" else operands
        return rerun_flow(step, operands, functools.partial(_run, dtype), functools.partial(_carried, dtype))
    results, places = bind(step, list(map(_wrapped, operands))), range(len(operands))
    indices = places[_INDICES.get(name.partition("-")[0], slice(0))]
    data = {place: operands[place] for place in places if place not in indices}
    long = list(filter(_may_wrap, data.values()))
    if name in ("convert_element_type", "reduce_sum") and is_signed(results[0]) and _is_count(operands[0]):
        return [_Long(results[0], None)]
    grows = name in GROWING and is_signed(results[0])
    if _is_hashing(step) or not (long or grows):
        return results

    def in_floats(read: Any) -> list[Array]:
        signed = {place: each for place, each in data.items() if is_signed(_wrapped(each))}
        floats = [
            read(each, dtype) if place in signed else _wrapped(each) for place, each in enumerate(operands)
        ]
        return bind(step, floats, {_wrapped(each).dtype: np.dtype(dtype) for each in signed.values()})

    if grows or (is_signed(results[0]) and _only_moves(step)):
        congruent = _all(each.congruent for each in long)
        return [_Long(*pair, congruent) for pair in zip(results, in_floats(_estimate), strict=True)]
    sound = _all(map(_is_exact, long))
    if is_type_blind(step):
        estimates = in_floats(_true)
    else:  # floats cannot stand in for it, so it gives NaN
        estimates = [jnp.where(sound, own.astype(dtype), jnp.nan) for own in results]
    return [_either(dtype, sound, *pair) for pair in zip(results, estimates, strict=True)]


def _is_hashing(step: JaxprEqn) -> bool:
    """A test against a plain number, such as `distance == 0`, is not."""
    is_test = step.primitive.name in ("eq", "ne") and any(isinstance(atom, Literal) for atom in step.invars)
    return step.primitive.name in _HASHING and not is_test


def _only_moves(step: Any) -> bool:
    if step.primitive.name == "convert_element_type":
        return step.invars[0].aval.dtype == step.outvars[0].aval.dtype
    return step.primitive.name in MOVING and is_type_blind(step)


def _with_own_rule(step: JaxprEqn, operands: list[Any], results: list[Any]) -> list[Any]:
    """The step's rule for its derivative sees wrapped values, so it gives NaN where those show."""

    def attach(result: Array, own: Array) -> Array:
        return with_derivative_of(lambda own: own, result, trusted_if(jnp.isclose(own, result), own))

    as_written = bind(step, list(map(_wrapped, operands)))
    return [
        attach(result, own) if is_float(own) else result
        for result, own in zip(results, as_written, strict=True)
    ]


def _carried(dtype: Any, value: Any) -> Any:
    """In a loop or a branch, any signed integer may come to wrap."""
    if not is_signed(wrapped := _wrapped(value)):
        return value
    congruent = value.congruent.all() if _may_wrap(value) else True
    return _Long(wrapped, _true(value, dtype), jnp.broadcast_to(congruent, wrapped.shape))


def _either(dtype: Any, sound: Array, result: Array, estimate: Array) -> Any:
    if is_signed(result):
        return _Long(result, estimate.astype(dtype), sound)
    if is_float(result) or estimate.dtype == bool:
        return jnp.where(sound, result, estimate.astype(result.dtype))
    return result  # a narrow or unsigned integer, whose wrapping is meant


def _all(flags: Any) -> Array:
    return functools.reduce(operator.and_, (flag.all() for flag in flags), np.True_)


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
