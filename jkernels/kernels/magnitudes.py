"""Proving that a program's integers stay in range, as an edit distance's do, so that it can run as it is.

Each value stands for a bound on its size, which is infinite if it may have wrapped or read one that has.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn

from jkernels.kernels.control_flow import scan_layout
from jkernels.kernels.programs import CALLS, callee, rerun

# These can leave the range, but stay right modulo its size.
GROWING = {"add", "sub", "neg", "mul", "dot_general", "integer_pow", "square"}
GROWING |= {"reduce_sum", "reduce_prod", "cumsum", "cumprod", "reduce_window_sum", "conv_general_dilated"}
GROWING |= {"scatter-add", "scatter-sub", "scatter-mul"}
# These only pick and move values.
MOVING = {"broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "pad", "copy", "select_n", "gather"}
MOVING |= {"concatenate", "stack", "split", "unstack", "slice", "scatter"}
MOVING |= {"dynamic_slice", "dynamic_update_slice"}
# These give no more than their largest operand.
_KEEPING = MOVING | {"abs", "min", "max", "reduce_min", "reduce_max", "cummin", "cummax"}
_KEEPING |= {"convert_element_type"}
_HEADROOM = 2**26  # by which a loop may grow its integers


def is_signed(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.signedinteger) and array.dtype.itemsize >= 4


def stays_in_range(closed: ClosedJaxpr) -> bool:
    return math.inf not in _bounds(closed, list(map(_limit, closed.in_avals)))


def _limit(array: Any) -> float:
    if array.dtype == bool:
        return 1
    return float(jnp.iinfo(array.dtype if jnp.issubdtype(array.dtype, jnp.integer) else np.int64).max)


def _bounds(closed: ClosedJaxpr, operands: list[float]) -> list[float]:
    constants = [_limit(variable.aval) for variable in closed.jaxpr.constvars]  # others may take their place
    size = lambda value, dtype: abs(int(value)) if np.ndim(value) == 0 and dtype.kind in "biu" else 2.0**63
    return rerun(closed.jaxpr, [*constants, *operands], _bound, size)


def _bound(step: Any, operands: list[float]) -> list[float]:
    name, results = step.primitive.name, [variable.aval for variable in step.outvars]
    if math.inf in operands or name == "while":
        return [math.inf] * len(results)
    if name in CALLS:
        return _bounds(callee(step), operands)
    if name == "cond":
        return list(
            map(max, zip(*(_bounds(each, operands[1:]) for each in step.params["branches"]), strict=True))
        )
    if name == "scan":
        return _bound_scan(step, operands)
    if name in _KEEPING:
        return [min(max(operands), _limit(each)) if is_signed(each) else _limit(each) for each in results]
    if not results or not is_signed(results[0]) or name not in GROWING | {"iota"}:
        return list(map(_limit, results))
    match name:
        case "iota":
            size = float(results[0].size)
        case "add" | "sub" | "neg":
            size = sum(operands)
        case "mul":
            size = math.prod(operands)
        case "reduce_sum" | "cumsum":
            size = operands[0] * step.invars[0].aval.size
        case _:
            size = math.inf
    return [size if size <= _limit(results[0]) else math.inf]


def _bound_scan(step: JaxprEqn, operands: list[float]) -> list[float]:
    """Every rule is convex, so a turn adds most at one end of the range that the state passes through."""
    body, (first, end) = step.params["jaxpr"], scan_layout(step)
    state = body.in_avals[first:end]
    largest = lambda sizes: max(
        (size for size, own in zip(sizes, state, strict=False) if is_signed(own)), default=0
    )

    def turn(size: float) -> list[float]:
        carried = [size if is_signed(own) else _limit(own) for own in state]
        return _bounds(body, [*operands[:first], *carried, *operands[end:]])

    start = largest(operands[first:end])
    growth = step.params["length"] * max(
        0, *(largest(turn(size)) - size for size in (start, start + _HEADROOM))
    )
    results = turn(start + growth) if growth <= _HEADROOM else [math.inf]
    if math.inf in results:
        return [math.inf] * len(step.outvars)
    return [max(size, start) for size in results]
