"""Keeping a user's integer arithmetic from wrapping, as x @ z would from 46,341 on.

Each sum or product is also taken in floats, which stand in for it once it is out of range. Remainders, bit
operations and tests of equality see the wrapped value, as a hash expects.
"""

import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn

from jkernels.arrays import Array, is_float
from jkernels.kernels.programs import bind, callee, rerun

# These can leave the range, but stay right modulo its size.
_GROWING = {
    "add",
    "sub",
    "mul",
    "dot_general",
    "integer_pow",
    "square",
    "reduce_sum",
    "reduce_prod",
    "cumsum",
}
_MOVING = {"broadcast_in_dim", "concatenate", "convert_element_type", "neg", "reshape", "select_n", "squeeze"}
_MOVING |= {"rev", "slice", "transpose"}
# These are wrong in any sense once an operand has wrapped.
_ORDERING = {"abs", "clamp", "div", "max", "min", "reduce_max", "reduce_min", "sign"}
_COMPARING = {"ge", "gt", "le", "lt"}


class _Long(NamedTuple):
    wrapped: Array
    estimate: Array | None  # None for a count of booleans, which is always in range


def without_wrapping(closed: ClosedJaxpr, dtype: Any, integer_result: bool) -> ClosedJaxpr:
    """The same program. Unless it must have an `integer_result`, one that may be out of range is a float."""

    def run(*arguments: Array) -> Array:
        (result,) = rerun(closed.jaxpr, [*closed.consts, *arguments], functools.partial(_perform, dtype))
        return _true(result, dtype) if _may_wrap(result) and not integer_result else _wrapped(result)

    return jax.make_jaxpr(run)(*closed.in_avals)


def _perform(dtype: Any, step: JaxprEqn, operands: list[Any]) -> list[Any]:
    name, long = step.primitive.name, any(map(_may_wrap, operands))
    if name == "jit":
        inner = callee(step)
        return rerun(inner.jaxpr, [*inner.consts, *operands], functools.partial(_perform, dtype))
    if name == "convert_element_type" and long and is_float(step.outvars[0].aval):
        return bind(step, [_true(operands[0], dtype)])
    results = bind(step, list(map(_wrapped, operands)))

    def in_floats(read: Any) -> Array:
        floats = [each if _wrapped(each).dtype == bool else read(each, dtype) for each in operands]
        return bind(step, floats, {own.dtype: np.dtype(dtype) for own in results if own.dtype != bool})[0]

    if name in _COMPARING and long:
        beyond = functools.reduce(operator.or_, (_is_beyond(each) for each in operands if _may_wrap(each)))
        return [jnp.where(beyond, in_floats(_true), results[0])]
    if not results or not jnp.issubdtype(results[0].dtype, jnp.signedinteger) or results[0].itemsize < 4:
        return results
    if name in ("convert_element_type", "reduce_sum") and _is_count(operands[0]):
        return [_Long(results[0], None)]
    if name in _GROWING or (name in _MOVING and long):
        return [_Long(results[0], in_floats(_estimate))]
    if name in _ORDERING and long:
        estimate = in_floats(_true)
        sound = abs(results[0].astype(dtype) - estimate) <= 1 + 1e-6 * abs(estimate)
        return [_Long(jnp.where(sound, results[0], estimate.astype(results[0].dtype)), estimate)]
    return results


def _may_wrap(value: Any) -> bool:
    return isinstance(value, _Long) and value.estimate is not None


def _is_count(value: Any) -> bool:
    return value.estimate is None if isinstance(value, _Long) else value.dtype == bool


def _wrapped(value: Any) -> Array:
    return value.wrapped if isinstance(value, _Long) else value


def _estimate(value: Any, dtype: Any) -> Array:
    return value.estimate if _may_wrap(value) else _wrapped(value).astype(dtype)


def _is_beyond(value: _Long) -> Array:
    """Only then, since the wrapped value is exact where the estimate has cancelled."""
    return abs(value.estimate) > 0.99 * jnp.iinfo(value.wrapped.dtype).max  # type: ignore[arg-type]


def _true(value: Any, dtype: Any) -> Array:
    exact = _wrapped(value).astype(dtype)
    return jnp.where(_is_beyond(value), value.estimate, exact) if _may_wrap(value) else exact
