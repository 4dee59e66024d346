"""Reading and rerunning a traced program."""

from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Var, jaxprs_in_params

from jkernels.arrays import is_float

CALLS = {"jit", "remat2", "custom_jvp_call", "custom_vjp_call"}
# Operations that mean the same in any type, and that JAX can lower in float64 outside its 64-bit mode.
TYPE_BLIND = set(
    """abs acos add and asin asinh atan atan2 broadcast_in_dim ceil clamp concatenate convert_element_type
    copy cos cosh cummax cummin cumprod cumsum div dot_general dynamic_slice dynamic_update_slice eq erf
    erfc exp exp2 expm1 floor gather ge gt integer_pow iota is_finite le lgamma log log1p logistic lt max
    min mul ne neg not or pad pow reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum rem
    reshape rev round rsqrt select_n sign sin sinh slice sort split sqrt square squeeze stack
    stop_gradient sub tan tanh tile transpose unstack xor""".split()  # noqa: SIM905
)
_PLAIN_NUMBERS = {0, 0.5, -0.5, 1, -1, 2, 3}  # XLA has shortcuts for these, as factors and exponents


def all_steps(steps: list[JaxprEqn]) -> Iterator[Any]:
    """Each step, and those of the programs that it calls."""
    for step in steps:
        yield step
        for inner in jaxprs_in_params(step.params):
            yield from all_steps(inner.eqns)


def without_numbers(jaxpr: Jaxpr) -> tuple[Jaxpr, tuple[np.ndarray, ...]]:
    """The program with its floats as further constants, and their values. It then serves for any others."""
    numbers: dict[Var, np.ndarray] = {}

    def lifted(atom: Any) -> Any:
        if (
            isinstance(atom, Var)
            or not is_float(atom.aval)
            or atom.aval.shape
            or float(atom.val) in _PLAIN_NUMBERS
        ):
            return atom
        numbers[variable := Var(atom.aval)] = np.array(atom.val, atom.aval.dtype)
        return variable

    steps = [step.replace(invars=list(map(lifted, step.invars))) for step in jaxpr.eqns]
    return jaxpr.replace(constvars=[*jaxpr.constvars, *numbers], eqns=steps), tuple(numbers.values())


def callee(step: JaxprEqn) -> ClosedJaxpr:
    inner = step.params.get("jaxpr") or step.params["call_jaxpr"]
    return inner if isinstance(inner, ClosedJaxpr) else ClosedJaxpr(inner, [])


def rerun(jaxpr: Jaxpr, inputs: list[Any], perform: Callable[[JaxprEqn, list[Any]], list[Any]]) -> list[Any]:
    """The results for the constants and then the arguments, with `perform(step, operands)` as each step."""
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), inputs, strict=True))

    def read(atom: Any) -> Any:
        return values[atom] if isinstance(atom, Var) else jnp.asarray(atom.val, atom.aval.dtype)

    for step in jaxpr.eqns:
        values.update(zip(step.outvars, perform(step, list(map(read, step.invars))), strict=True))
    return list(map(read, jaxpr.outvars))


def bind(step: JaxprEqn, operands: list[Any], types: dict[Any, Any] | None = None) -> list[Any]:
    """The step's results on other operands, with `types` replacing those among its options."""
    options = {
        name: types.get(value, value) if types and isinstance(value, jnp.dtype) else value
        for name, value in step.params.items()
    }
    results = step.primitive.bind(*operands, **step.primitive.get_bind_params(options))
    return results if step.primitive.multiple_results else [results]
