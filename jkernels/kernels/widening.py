"""Running a user's float32 program in float64, for fits that need more digits.

Tracing the function again would read its closure as it is then, not as it was when the model was fitted.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, Literal, jaxprs_in_params

from jkernels.arrays import Array

_CALLS = {
    "jit",
    "custom_jvp_call",
    "custom_vjp_call",
}  # no derivative is taken in float64, so all are inlined
# Operations that mean the same in any float type, and that JAX can lower outside its 64-bit mode.
_PLAIN = set(
    """abs add and atan atan2 broadcast_in_dim clamp concatenate convert_element_type copy cos cosh div
    dot_general dynamic_slice eq erf exp exp2 expm1 floor gather ge gt integer_pow iota le log log1p logistic
    lt max min mul ne neg not or pad pow reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum rem
    reshape rev round rsqrt select_n sign sin sinh slice split sqrt square squeeze stop_gradient sub tan tanh
    transpose""".split()  # noqa: SIM905
)


def can_widen(jaxpr: Jaxpr) -> bool:
    return all(
        all(map(can_widen, jaxprs_in_params(step.params)))
        if step.primitive.name in _CALLS
        else step.primitive.name in _PLAIN
        for step in jaxpr.eqns
    )


def run_widened(jaxpr: Jaxpr, *inputs: Array) -> list[Array]:
    """The results for the program's constants and then its arguments, with float64 for every float32."""
    variables = (*jaxpr.constvars, *jaxpr.invars)
    values = dict(zip(variables, inputs, strict=True))

    def read(atom: Any) -> Array:
        return jnp.asarray(atom.val if isinstance(atom, Literal) else values[atom], _wider(atom.aval.dtype))

    for step in jaxpr.eqns:
        operands = list(map(read, step.invars))
        if step.primitive.name in _CALLS:
            inner = step.params.get("jaxpr") or step.params["call_jaxpr"]
            results = run_widened(inner.jaxpr, *inner.consts, *operands)
        else:
            results = step.primitive.bind(
                *operands, **{name: _wider(value) for name, value in step.params.items()}
            )
        values.update(
            zip(step.outvars, results if step.primitive.multiple_results else [results], strict=True)
        )
    return list(map(read, jaxpr.outvars))


def _wider(value: Any) -> Any:
    return np.dtype(np.float64) if isinstance(value, np.dtype) and value == np.float32 else value
