"""Running a user's float32 program in float64, for fits that need more digits.

Tracing the function again would read its closure as it is then, not as it was when the model was fitted.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr

from jkernels.arrays import Array
from jkernels.derivatives import with_derivative_of
from jkernels.kernels.programs import CALLS, TYPE_BLIND, all_steps, bind, callee, rerun

_WIDER = {np.dtype(np.float32): np.dtype(np.float64)}


def can_widen(jaxpr: Jaxpr) -> bool:
    return {step.primitive.name for step in all_steps(jaxpr.eqns)} <= CALLS | TYPE_BLIND


def run_widened(jaxpr: Jaxpr, *inputs: Array) -> list[Array]:
    """The results for the program's constants and then its arguments."""
    return _widened(rerun(jaxpr, list(inputs), _perform), jaxpr.outvars)


def _perform(step: Any, operands: list[Array]) -> list[Array]:
    operands = _widened(operands, step.invars)
    if step.primitive.name not in CALLS:
        return bind(step, operands, _WIDER)
    results = run_widened(callee(step).jaxpr, *callee(step).consts, *operands)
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
