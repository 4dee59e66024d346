"""Running a user's float32 program in float64, for fits that need more digits.

Tracing the function again would read its closure as it is then, not as it was when the model was fitted.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr

from jkernels.arrays import Array
from jkernels.derivatives import with_derivative_of
from jkernels.kernels.control_flow import CONTROL_FLOW, rerun_flow
from jkernels.kernels.programs import CALLS, all_steps, bind, callee, is_type_blind, rerun

_WIDER = {np.dtype(np.float32): np.dtype(np.float64)}

ReadLiteral = Callable[[Any, Any], Array]  # from its value and its type


def can_widen(jaxpr: Jaxpr) -> bool:
    nesting = CALLS | CONTROL_FLOW
    return all(step.primitive.name in nesting or is_type_blind(step) for step in all_steps(jaxpr.eqns))


def run_widened(literal: ReadLiteral, jaxpr: Jaxpr, *inputs: Array) -> list[Array]:
    """The results for the program's constants and then its arguments."""
    return _widened(rerun(jaxpr, list(inputs), functools.partial(_perform, literal), literal), jaxpr.outvars)


def _perform(literal: ReadLiteral, step: Any, operands: list[Array]) -> list[Array]:
    def run(closed: ClosedJaxpr, operands: list[Array]) -> list[Array]:
        return run_widened(literal, closed.jaxpr, *closed.consts, *operands)

    operands = _widened(operands, step.invars)
    if step.primitive.name in CONTROL_FLOW:
        return rerun_flow(step, operands, run, jnp.asarray)
    if step.primitive.name not in CALLS:
        return bind(step, operands, _WIDER)
    results = run(callee(step), operands)
    if not step.primitive.name.startswith("custom_"):
        return results

    def as_written(*operands: Array) -> list[Array]:  # with its own rule for the derivative
        own = (
            jnp.asarray(value, variable.aval.dtype)
            for value, variable in zip(operands, step.invars, strict=True)
        )
        return _widened(bind(step, list(own)), step.outvars)

    return with_derivative_of(as_written, results, *operands)


def _widened(values: list[Array], variables: list) -> list[Array]:
    types = (variable.aval.dtype for variable in variables)
    return [jnp.asarray(value, _WIDER.get(own, own)) for value, own in zip(values, types, strict=True)]
