"""Euclidean projection onto the dual's feasible set."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jkernels.runtime.arrays import Array, namespace
from jkernels.runtime.checks import as_numbers, parameter, require, require_finite
from jkernels.runtime.compiling import compiled
from jkernels.runtime.entry import public, result_dtype


@public
def project_box_hyperplane(v: Any, lo: Any, hi: Any, total: Any = 0.0) -> Array:
    """The point nearest `v` with lo ≤ x ≤ hi and Σx = total. Bounds may be scalars, and infinite.

    If there is no such point this raises, or under `jit` gives NaN.
    """
    v = as_numbers("v", v)
    if v.ndim != 1 or not len(v):
        raise ValueError(f"v must be a non-empty vector, got shape {v.shape}. For a batch, use jax.vmap.")
    require_finite("v", v)
    dtype = result_dtype(v)
    lo, hi = (per_variable(name, bound, len(v), dtype) for name, bound in (("lo", lo), ("hi", hi)))
    total = namespace(total).asarray(parameter("total", total), dtype)
    return _projection_or_nan(v.astype(dtype), lo, hi, total, check_feasible(lo, hi, total, dtype))


def per_variable(name: str, value: Any, count: int, dtype: Any) -> Array:
    array = as_numbers(name, value)
    if array.shape not in ((), (count,)):
        raise ValueError(f"{name} must be a scalar or have {count} entries, got shape {array.shape}.")
    return namespace(array).broadcast_to(array.astype(dtype), (count,))


def check_feasible(lo: Array, hi: Array, total: Array, dtype: Any) -> Array:
    """Whether some point in the box sums to `total`, to the rounding of `dtype`. Raises if known not to."""
    xp = namespace(lo, hi, total)
    slack = 8 * float(np.finfo(dtype).eps)
    least, most = (
        (lo - slack * xp.minimum(abs(lo), 1e30)).sum(),
        (hi + slack * xp.minimum(abs(hi), 1e30)).sum(),
    )
    return require(
        (lo <= hi).all() & (least <= total) & (total <= most),
        lambda: (
            f"No point has lo ≤ x ≤ hi and sums to {total}: the bounds sum to {lo.sum()} and {hi.sum()}. "
            "Check that lo ≤ hi everywhere and that the total lies between those sums."
        ),
    )


def project(v: Array, lo: Array, hi: Array, total: Array) -> Array:
    """clip(v − τ, lo, hi), for the τ that gives the total.

    The sum falls with τ, linearly between the kinks where a coordinate meets a bound. A binary
    search finds the right piece, and on it τ has a closed form, which is also what `grad` sees.
    """
    leaves_hi, meets_lo = lax.stop_gradient((v - hi, v - lo))
    kinks = jnp.sort(jnp.concatenate([leaves_hi, meets_lo]))

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        left, right = bracket
        centre = (left + right) // 2
        too_large = jnp.clip(v - kinks[centre], lo, hi).sum() >= total
        return jnp.where(too_large, centre, left), jnp.where(too_large, right, centre)

    left, _ = lax.fori_loop(0, len(kinks).bit_length(), halve, (jnp.int32(0), jnp.int32(len(kinks) - 1)))
    at_hi, at_lo = leaves_hi >= kinks[left + 1], meets_lo <= kinks[left]
    free = ~(at_hi | at_lo)
    x = jnp.where(at_hi, hi, jnp.where(at_lo, lo, v))
    for _ in range(2):  # The second pass removes the first's rounding, which is large when v is.
        x -= jnp.where(free, (x.sum() - total) / jnp.maximum(free.sum(dtype=x.dtype), 1), 0)
    return jnp.where(x > hi, hi, jnp.where(x < lo, lo, x))


@compiled
def _projection_or_nan(v: Array, lo: Array, hi: Array, total: Array, feasible: Array) -> Array:
    return jnp.where(feasible & jnp.isfinite(v).all(), project(v, lo, hi, total), jnp.nan)
