"""Reading and rerunning a traced program."""

from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Var, jaxprs_in_params

from jkernels.arrays import is_float

CALLS = {"jit", "remat2", "custom_jvp_call", "custom_vjp_call"}
_SCATTERS = {
    f"scatter-{name}": getattr(lax, f"scatter_{name}") for name in ("add", "sub", "mul", "min", "max")
}
# Operations that mean the same in any type, and that JAX can lower in float64 outside its 64-bit mode.
_TYPE_BLIND = set(_SCATTERS) | set(
    """abs acos acosh add and asin asinh atan atan2 atanh broadcast_in_dim cbrt ceil cholesky clamp
    concatenate conv_general_dilated convert_element_type copy cos cosh cumlogsumexp cummax cummin cumprod
    cumsum digamma div dot_general dynamic_slice dynamic_update_slice empty eq erf erf_inv erfc exp exp2
    expm1 floor gather ge gt integer_pow iota is_finite le le_to lgamma log log1p logistic lt lt_to max min
    mul ne neg not or pad polygamma pow reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum
    reduce_window_max reduce_window_min reduce_window_sum rem reshape rev round rsqrt scatter select_n sign
    sin sinh slice sort split sqrt square squeeze stack stop_gradient sub tan tanh tile top_k transpose
    triangular_solve unstack xor zeta""".split()  # noqa: SIM905
)
_PLAIN_NUMBERS = {0, 0.5, -0.5, 1, -1, 2, 3}  # XLA has shortcuts for these, as factors and exponents


def all_steps(steps: list[JaxprEqn]) -> Iterator[Any]:
    """Each step, and those of the programs that it calls."""
    for step in steps:
        yield step
        for inner in jaxprs_in_params(step.params):
            yield from all_steps(inner.eqns)


def is_type_blind(step: JaxprEqn) -> bool:
    applies_a_function = step.primitive.name == "scatter" and step.params["update_jaxpr"] is not None
    return step.primitive.name in _TYPE_BLIND and not applies_a_function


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


def rerun(
    jaxpr: Jaxpr,
    inputs: list[Any],
    perform: Callable[[JaxprEqn, list[Any]], list[Any]],
    literal: Callable[[Any, Any], Any] = jnp.asarray,
) -> list[Any]:
    """The results for the constants and then the arguments, with `perform(step, operands)` as each step."""
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), inputs, strict=True))

    def read(atom: Any) -> Any:
        return values[atom] if isinstance(atom, Var) else literal(atom.val, atom.aval.dtype)

    for step in jaxpr.eqns:
        values.update(zip(step.outvars, perform(step, list(map(read, step.invars))), strict=True))
    return list(map(read, jaxpr.outvars))


def bind(step: JaxprEqn, operands: list[Any], types: dict[Any, Any] | None = None) -> list[Any]:
    """The step's results on other operands, with `types` replacing those among its options."""
    options = {
        name: types.get(value, value) if types and isinstance(value, jnp.dtype) else value
        for name, value in step.params.items()
    }
    if types and (scatter := _SCATTERS.get(step.primitive.name)):  # whose inner program has the old type
        return [scatter(*operands, **{name: options[name] for name in options if "update_" not in name})]
    results = step.primitive.bind(*operands, **step.primitive.get_bind_params(options))
    return results if step.primitive.multiple_results else [results]
