"""Bringing rows to the working type, with as few digits lost as can be."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jkernels.arrays import Array, is_float, namespace
from jkernels.float64 import in_float64
from jkernels.wide import Wide, in_parts


def lossless_origin(arrays: list[Array], dtype: np.dtype) -> Array:
    """The middle of each feature that lies far from 0 for its range, and 0 for the others.

    Subtracting numbers within a factor of 2 of each other is exact, so the shift rounds nothing.
    """
    xp = namespace(arrays)
    if xp is jnp:
        arrays = lax.stop_gradient(arrays)
    elif len(arrays[0]) > 256 and not (origin := lossless_origin([arrays[0][:256]], dtype)).any():
        return origin  # more rows can only widen the ranges
    with np.errstate(over="ignore", invalid="ignore"):
        low = xp.stack([array.min(0).astype(dtype) for array in arrays]).min(0)
        high = xp.stack([array.max(0).astype(dtype) for array in arrays]).max(0)
        middle = (low / 2 + high / 2).astype(np.float32).astype(dtype)  # so that it survives 32-bit mode
        return xp.where(8 * (high - low) < abs(middle), middle, 0).astype(dtype)


def shifted(array: Array, origin: Array) -> Array:
    """array − origin, in the type of `origin`."""
    if namespace(array, origin) is jnp:
        if is_float(array):
            return jnp.asarray(array, origin.dtype) - origin[None]
        return _integers_less(array if array.dtype.itemsize >= 4 else as_integers(array), origin[None])
    origin = np.asarray(origin)
    if array.dtype == origin.dtype and not origin.any():
        return array
    try:
        with np.errstate(over="raise"):
            return np.asarray(difference(array, origin) if origin.any() else array, origin.dtype)
    except FloatingPointError:
        raise ValueError(f"The data has values too large for {origin.dtype}. Rescale its features.") from None


def difference(array: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """array − origin, in floats that keep the array's digits."""
    if not origin.any() and array.dtype == np.float64:
        return array
    if is_float(array) or abs(origin).max() < 2**52:
        return array - origin
    return _integers_less(array, origin.astype(np.float64))


def _integers_less(array: Array, origin: Array) -> Array:
    """Integers have more digits than floats of their size: the low ones join after the shift."""
    low = array % 2048 if array.dtype.itemsize > 2 else 0 * array
    return (array - low).astype(origin.dtype) - origin + low.astype(origin.dtype)


def as_integers(array: Array) -> Array:
    """In JAX's own integer type."""
    dtype = jax.dtypes.canonicalize_dtype(np.int64)
    converted = array.astype(dtype)
    if namespace(array) is np and not np.array_equal(converted, array):
        raise ValueError(f"The data has integers too large for {dtype}. Renumber them, or use 64-bit mode.")
    return converted


def has_more_digits(given: Array, rows: Array) -> bool:
    """Whether dense float32 `rows` come from a type that holds more."""
    is_dense = isinstance(rows, np.ndarray | jax.Array)
    return is_dense and rows.dtype == np.float32 and given.dtype.itemsize > (4 if is_float(given) else 2)


def with_all_digits(given: Array, rows: Array, origin: Array) -> Wide:
    """`rows`, which are `shifted(given, origin)`, with what their rounding dropped."""

    def dropped(leading: Array, rest: Array, origin: Array, rows: Array) -> tuple[Array, ...]:
        return _two_parts(leading.astype(np.float64) - origin[None] + rest - rows)

    if not has_more_digits(given, rows) or not len(rows):
        return Wide(rows)
    if namespace(given, origin) is np:
        return Wide(rows, _two_parts(difference(given, np.asarray(origin, np.float64)) - rows))
    if namespace(given) is jnp:
        return Wide(rows, in_float64(dropped, given, 0.0, origin, rows))
    leading = given.astype(np.float32)
    rest = in_parts(difference(given, leading.astype(np.float64)))
    return Wide(rows, in_float64(dropped, leading, rest, origin, rows))


def _two_parts(values: Array) -> tuple[Array, ...]:
    parts = in_parts(values)
    return parts.value, parts.remainders[0]
