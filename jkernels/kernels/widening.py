"""Running a user's float32 program in float64, for fits that need more digits.

Tracing the function again would read its closure as it is then, not as it was when the model was fitted.
"""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr

from jkernels.arrays import Array
from jkernels.derivatives import with_derivative_of
from jkernels.kernels.loops import LOOPS, rerun_loop
from jkernels.kernels.programs import CALLS, all_steps, bind, callee, is_type_blind, rerun

_WIDER = {np.dtype(np.float32): np.dtype(np.float64)}


def can_widen(jaxpr: Jaxpr) -> bool:
    nesting = CALLS | LOOPS | {"cond"}
    return all(step.primitive.name in nesting or is_type_blind(step) for step in all_steps(jaxpr.eqns))


def run_widened(jaxpr: Jaxpr, *inputs: Array) -> list[Array]:
    """The results for the program's constants and then its arguments."""
    return _widened(rerun(jaxpr, list(inputs), _perform), jaxpr.outvars)


def _run(closed: ClosedJaxpr, operands: list[Array]) -> list[Array]:
    return run_widened(closed.jaxpr, *closed.consts, *operands)


def _perform(step: Any, operands: list[Array]) -> list[Array]:
    operands = _widened(operands, step.invars)
    if step.primitive.name in LOOPS:
        return rerun_loop(step, operands, _run, jnp.asarray)
    if step.primitive.name == "cond":
        branches = [functools.partial(_run, branch) for branch in step.params["branches"]]
        return lax.switch(operands[0], branches, operands[1:])
    if step.primitive.name not in CALLS:
        return bind(step, operands, _WIDER)
    results = _run(callee(step), operands)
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
