"""Moving rows that lie far from 0, such as timestamps, near it before they are rounded."""

from typing import Any

import numpy as np

from jkernels.runtime.arrays import Array, is_float, namespace, stop_gradient


def lossless_origin(arrays: list[Array], dtype: np.dtype) -> Array:
    """The middle of each feature that lies far from 0 for its range, and 0 for the others.

    Subtracting numbers within a factor of 2 of each other is exact, so the shift rounds nothing.
    """
    xp, arrays = namespace(arrays), stop_gradient(arrays)
    if xp is np and len(arrays[0]) > 256 and not (origin := lossless_origin([arrays[0][:256]], dtype)).any():
        return origin  # More rows can only widen the ranges.
    with np.errstate(over="ignore", invalid="ignore"):
        low = xp.stack([array.min(0).astype(dtype) for array in arrays]).min(0)
        high = xp.stack([array.max(0).astype(dtype) for array in arrays]).max(0)
        middle = (low / 2 + high / 2).astype(np.float32).astype(dtype)  # Any mode of JAX can hold this.
        return xp.where(8 * (high - low) < abs(middle), middle, 0).astype(dtype)


def shifted(rows: Array, origin: Array, dtype: Any) -> Array:
    """rows − origin, rounded to `dtype` only after the subtraction."""
    xp = namespace(rows, origin)
    if xp is np and not np.any(origin := np.asarray(origin)):
        with np.errstate(over="ignore"):
            return np.asarray(rows, dtype)
    exact = dtype if rows.dtype == dtype else np.float64
    if is_float(rows) or rows.dtype.itemsize < 8:
        return (xp.asarray(rows, exact) - xp.asarray(origin, exact)[None]).astype(dtype)
    low = rows % 2048  # These integers have more digits than float64, so the low ones join after the shift.
    return (xp.asarray(rows - low, exact) - xp.asarray(origin, exact)[None] + low.astype(exact)).astype(dtype)
