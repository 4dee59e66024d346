"""Whether rounding examples to float32 would show in a kernel's values.

A shift cannot save a column of close values in far-apart groups, such as timestamps a year long.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jkernels.arrays import Array, cast_floats, is_eager, is_float, is_traced
from jkernels.kernels.base import Kernel, Shift
from jkernels.kernels.pair import Pair

# The change in a kernel's value from one float32 to the next, past which we widen, or else must fail.
_NOTICEABLE, _RUINOUS = 2e-5, 2e-3
_FAR = 2.0**14  # from where float32 is coarser than a thousandth


def rounding_shows(kernel: Kernel, originals: list[Array], rounded: list[Array]) -> bool:
    fine = [
        rows
        for original, rows in zip(originals, rounded, strict=True)
        if isinstance(rows, np.ndarray) and rows.dtype == np.float32 and len(rows)
        if original.dtype.itemsize > (4 if is_float(original) else 2)
    ]
    if not fine:
        return False
    if is_eager(kernel):
        return float(_change_between_floats(kernel, _farthest(fine))) > _NOTICEABLE
    return kernel.shift is Shift.CHANGES_NOTHING and _farthest(fine).max() > _FAR  # its values are unknown


def rounded_if_harmless(kernel: Kernel, sets: list[np.ndarray]) -> list[Array]:
    """In float32. If that blurs close rows which the kernel tells apart, this raises, or traced gives NaN."""
    rounded, rows = cast_floats(sets, np.float32), np.concatenate(sets)
    cells = np.where((rows.astype(np.float32) != rows).any(0), 64 * np.spacing(_farthest(rounded)), 0)
    coarse = np.where(cells > 0, np.round(rows / np.where(cells > 0, cells, 1)), rows)
    if len(np.unique(coarse, axis=0)) == len(np.unique(rows, axis=0)):
        return rounded
    ruined = _change_between_floats(lax.stop_gradient(kernel), _farthest(rounded)) > _RUINOUS
    if is_traced(ruined):
        return [jnp.where(ruined, jnp.nan, rows) for rows in rounded]
    if ruined:
        raise ValueError(
            "X has close rows so far from 0 that float32 cannot tell them apart, and this call cannot widen "
            'them. Use 64-bit mode: jax.config.update("jax_enable_x64", True).'
        )
    return rounded


def _farthest(sets: list[np.ndarray]) -> np.ndarray:
    return np.max([np.maximum(rows.max(0), -rows.min(0)) for rows in sets if len(rows)], 0)


@jax.jit
def _change_between_floats(kernel: Kernel, farthest: Array) -> Array:
    """The most that a value changes by, as a share, when one example moves a float32 step out there."""
    offsets = (np.append(0, 2.0 ** np.arange(21))[None] + np.arange(2)[:, None]).astype(np.float32)

    def change(x: Array, step: Array) -> Array:
        value = lambda offset: jnp.asarray(kernel.evaluate(Pair(x, x + offset * step, x.dtype)), x.dtype)
        here, beside = jax.vmap(jax.vmap(value))(offsets)
        return abs(here - beside).max() / abs(here).max()

    # Also at 0, where a step need not be a power of two, which a periodic kernel could miss.
    spacing = jnp.spacing(farthest)
    return jnp.nanmax(
        jax.vmap(change)(jnp.stack([farthest, 0 * farthest]), jnp.stack([-spacing, 0.7071 * spacing]))
    )
