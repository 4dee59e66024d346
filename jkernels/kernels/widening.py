"""Running a user's float32 program in float64, for fits that need more digits.

Tracing the function again would read its closure as it is then, not as it was when the model was fitted.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, Literal, jaxprs_in_params

from jkernels.arrays import Array, is_float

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
_FLOATS = {"float32": "float64"}


def can_widen(jaxpr: Jaxpr) -> bool:
    return all(
        all(map(can_widen, jaxprs_in_params(step.params)))
        if step.primitive.name in _CALLS
        else step.primitive.name in _PLAIN
        for step in jaxpr.eqns
    )


def run_widened(jaxpr: Jaxpr, *inputs: Array, wider: Mapping[str, str] = _FLOATS) -> list[Array]:
    """The results for the program's constants and then its arguments, with the `wider` types in place."""

    def widened(value: Any) -> Any:
        return np.dtype(wider.get(value.name, value)) if isinstance(value, np.dtype) else value

    variables = (*jaxpr.constvars, *jaxpr.invars)
    values = dict(zip(variables, inputs, strict=True))

    def read(atom: Any) -> Array:
        return jnp.asarray(atom.val if isinstance(atom, Literal) else values[atom], widened(atom.aval.dtype))

    for step in jaxpr.eqns:
        operands = list(map(read, step.invars))
        if step.primitive.name in _CALLS:
            inner = step.params.get("jaxpr") or step.params["call_jaxpr"]
            results = run_widened(inner.jaxpr, *inner.consts, *operands, wider=wider)
        else:
            results = step.primitive.bind(
                *operands, **{name: widened(value) for name, value in step.params.items()}
            )
        values.update(
            zip(step.outvars, results if step.primitive.multiple_results else [results], strict=True)
        )
    return list(map(read, jaxpr.outvars))


def integers_wrap(jaxpr: Jaxpr, *inputs: Array) -> bool:
    """Whether the program's result on these concrete inputs would differ with 64-bit integers."""
    if not can_widen(jaxpr) or not _multiplies_integers(jaxpr):
        return False
    with jax.enable_x64():
        short, long = (
            run_widened(jaxpr, *inputs, wider=_FLOATS | more)[0] for more in ({}, {"int32": "int64"})
        )
        return not np.allclose(short, long, rtol=1e-9, atol=0, equal_nan=True)


def _multiplies_integers(jaxpr: Jaxpr) -> bool:
    return any(
        (
            step.primitive.name in ("mul", "dot_general", "integer_pow", "square")
            and not is_float(step.outvars[0].aval)
        )
        or any(map(_multiplies_integers, jaxprs_in_params(step.params)))
        for step in jaxpr.eqns
    )
