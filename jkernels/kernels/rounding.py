"""Whether rounding examples to float32 would show in a kernel's values.

A shift cannot save a column of close values in far-apart groups, such as timestamps a year long.
"""

import enum
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jkernels.arrays import Array, cast_floats, is_eager, is_float, is_traced, pad
from jkernels.derivatives import in_float64
from jkernels.kernels.base import Kernel
from jkernels.kernels.pair import Pair

# The change in a kernel's values past which we widen, or else must fail.
_NOTICEABLE, _RUINOUS = 2e-5, 2e-3
_FAR = 32  # from where it is worth a look when the look is costly
_PROBES = 256


class Widen(enum.Enum):
    """When a reader takes 64-bit rows in float64."""

    NEVER = enum.auto()  # so it fails if it must
    IF_FAR = enum.auto()  # as the next, but without the cost of asking the kernel about rows near 0
    IF_IT_SHOWS = enum.auto()
    ALWAYS = enum.auto()


def rounding_shows(kernel: Kernel, originals: list[Array], rounded: list[Array], widen: Widen) -> bool:
    fine = [
        (original, rows)
        for original, rows in zip(originals, rounded, strict=True)
        if isinstance(rows, np.ndarray) and rows.dtype == np.float32 and len(rows)
        if original.dtype.itemsize > (4 if is_float(original) else 2)
    ]
    if not fine:
        return False
    farthest = functools.reduce(np.maximum, (np.maximum(rows.max(0), -rows.min(0)) for _, rows in fine))
    if widen is Widen.IF_FAR and farthest.max() < _FAR:
        return False
    if not is_eager(kernel):  # its values are unknown
        return farthest.max() >= _FAR and any(
            (original.astype(np.float32) != original).any() for original, _ in fine
        )
    with jax.enable_x64():
        return (
            widen is Widen.ALWAYS
            or float(_change_between_floats(kernel, farthest, np.spacing(farthest))) > _NOTICEABLE
        )


@jax.jit
def _change_between_floats(kernel: Kernel, farthest: Array, spacing: Array) -> Array:
    """The most that a value changes by, as a share of their range, when an example moves one float32."""
    kernel, farthest, spacing = cast_floats((kernel, farthest, spacing), np.float64)
    offsets = np.append(0, 2.0 ** np.arange(21))[None] + np.arange(2)[:, None]

    def change(x: Array, step: Array) -> Array:
        here, beside = jax.vmap(jax.vmap(lambda offset: _value(kernel, x, x + offset * step)))(offsets)
        return abs(here - beside).max() / (jnp.ptp(here) + 1e-9 * abs(here).max())

    # Also at 0, and by steps that are no power of two, which a periodic kernel could miss.
    return jnp.nanmax(
        jax.vmap(change)(jnp.stack([farthest, 0 * farthest]), jnp.stack([-spacing, 0.7071 * spacing]))
    )


def rounded_if_harmless(kernel: Kernel, sets: list[np.ndarray]) -> list[Array]:
    """In float32. If that would ruin the kernel's values for close rows, this raises, or traced gives NaN."""
    rounded, probes = cast_floats(sets, np.float32), _worst_pairs(np.concatenate(sets))
    if is_traced(ruined := in_float64(lambda kernel: _is_ruined(kernel, probes), kernel)):
        return [jnp.where(ruined, jnp.nan, rows) for rows in rounded]
    if ruined:
        raise _too_close()
    return rounded


@jax.jit
def _is_ruined(kernel: Kernel, probes: Array) -> Array:
    values = jax.vmap(functools.partial(_value, kernel))
    exact, blurred, diagonal = (
        values(*probes),
        values(*lax.reduce_precision(probes, 8, 23)),
        values(probes[0], probes[0]),
    )
    return (abs(exact - blurred) > _RUINOUS * jnp.maximum(abs(exact), abs(diagonal))).any()


def _worst_pairs(rows: np.ndarray) -> np.ndarray:
    """Rows, and the same rows moved to their neighbours' value in the column that rounding harms most."""
    flat = rows.reshape(len(rows), -1)
    errors = flat.astype(np.float32) - flat
    column = abs(errors).max(0).argmax()
    values, places = np.unique(flat[:, column], return_index=True)
    following = np.minimum(np.arange(1, len(values) + 1), len(values) - 1)
    blur, gaps = abs(errors[places[following], column] - errors[places, column]), values[following] - values
    worst = np.argsort(-(blur**2) / np.where(gaps > 0, gaps, 1))[:_PROBES]
    pairs = np.stack([flat[places[worst]]] * 2)
    pairs[1, :, column] = values[following[worst]]
    return pad(pairs.swapaxes(0, 1), _PROBES).swapaxes(0, 1).reshape(2, _PROBES, *rows.shape[1:])


def require_distinct(rows: np.ndarray) -> None:
    """For work without a kernel to ask: refuse if float32 would merge over a twentieth of the rows."""
    distinct = lambda rows: len(np.unique(rows, axis=0))
    if abs(rows).max(initial=0) >= _FAR and distinct(rows.astype(np.float32)) < 0.95 * distinct(
        rows.round(3)
    ):
        raise _too_close()


def _too_close() -> ValueError:
    return ValueError(
        "X has close rows so far from 0 that float32 cannot tell them apart, and this call cannot widen "
        'them. Use 64-bit mode: jax.config.update("jax_enable_x64", True).'
    )


def _value(kernel: Kernel, x: Array, z: Array) -> Array:
    return jnp.asarray(kernel.evaluate(Pair(x, z, np.dtype(np.float64))), np.float64)
