"""The rule for precision. No other module chooses between float32 and float64.

Solvers keep their coefficients in float64. Kernel values are float32 where that is enough, and float64
where it is not. Two questions decide. Before a call: can float32 hold the rows? After a solve: do the
coefficients magnify its rounding past the tolerance?
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from jkernels.data.origin import shifted
from jkernels.data.sparse import stored_values
from jkernels.kernels.base import UNKNOWN, Kernel, Pairwise
from jkernels.kernels.functions import functions_in
from jkernels.kernels.nonstationary import Precomputed
from jkernels.kernels.transforms import Warp
from jkernels.runtime.arrays import Array, fetch, is_float, namespace
from jkernels.runtime.devices import on_cpu
from jkernels.runtime.loops import only_if
from jkernels.runtime.tracing import is_eager, known

Result = TypeVar("Result")

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_ROW_ROUNDING = 4e-6  # As a share of a kernel's finest scale, this moves its values by about 1e-5.
_LARGEST_SCALE = 1e36  # Even a kernel with no scale needs rows within the range of float32.
_TARGET_ROUNDING = 3e-5  # This is a share of the targets' spread.
_FEW_ROWS = 1024  # On a CPU, float64 takes less time for so few than a second solver takes to compile.


def dtype_for_rows(kernel: Kernel, sets: list[Array], origin: Array, queries: bool = False) -> np.dtype:
    """float32 if the kernel would not notice that it got the rows, less `origin`, in that type."""
    if origin.dtype == FLOAT64 or any(part.needs_float64 for part in kernel.walk()):
        return FLOAT64
    # A user's own arithmetic on the rows may round even those that float32 holds exactly.
    computes = any(map(_computes_on_rows, kernel.walk()))
    sets = [rows for rows in map(stored_values, sets) if len(rows) and (computes or not is_exact(rows))]
    if any(not is_exact(rows) for rows in sets if not isinstance(rows, np.ndarray)):
        return FLOAT64  # The values of traced or sharded rows cannot be looked at.
    if not (sets := [rows for rows in sets if isinstance(rows, np.ndarray)]):
        return FLOAT32

    origin = np.asarray(known(origin, 0.0)) if np.shape(origin) == sets[0].shape[1:] else np.zeros(())
    largest = max(_largest_size(rows, origin) for rows in sets)
    scales = np.array([fetch(known(part.finest_scale, UNKNOWN)).min() for part in kernel.walk()])
    finest = scales.min(where=~np.isnan(scales), initial=_LARGEST_SCALE)
    if sets[0].dtype.kind in "iu" and largest > 2**53 and largest * 2**-53 > _ROW_ROUNDING * finest:
        raise ValueError(
            f"X has integers too far apart for float64 to tell close ones apart, as {kernel} would. "
            "Use a coarser unit, or a wider kernel."
        )
    if np.isnan(scales).any():
        finest = min(finest, _presumed_scale([] if queries else sets, origin))
    if largest * 2**-24 <= _ROW_ROUNDING * finest:
        return FLOAT32
    cast_error = math.inf if computes else max(_cast_error(rows, origin) for rows in sets)
    return FLOAT32 if cast_error <= _ROW_ROUNDING * finest else FLOAT64


def dtype_for_sums(kernel: Kernel, dtype: np.dtype) -> np.dtype:
    """For work that never measures its rounding. Sums of an unbounded kernel's values may cancel."""
    return dtype if np.isfinite(known(kernel.largest_value, math.inf)) else FLOAT64


def dtype_for_order(rank: Kernel, is_a_distance: bool, sets: list[Array], origin: Array) -> np.dtype:
    """For ranking neighbours. Unlike distances, float32 kernel values would tie for points that differ."""
    return dtype_for_rows(rank, sets, origin) if is_a_distance else FLOAT64


def dtype_for_targets(y: Array, weights: Array) -> np.dtype:
    """float64 if the targets lie so far from 0 that float32 would blur their differences."""
    if not isinstance(y, np.ndarray):
        return FLOAT32
    y = y[weights > 0] if isinstance(weights, np.ndarray) else y
    for column in y.reshape(len(y), -1).T:
        deviations = abs(column - (middle := np.median(column)))
        if deviations.any() and abs(middle) * 2**-23 > _TARGET_ROUNDING * np.median(
            deviations[deviations > 0]
        ):
            return FLOAT64
    return FLOAT32


def rounding_error(dtype: Any, kernel_size: Array, coef: Array, axis: int = 0) -> Array:
    """About how far a sum Σ coefᵢ kᵢ moves when each kᵢ errs by `kernel_size` times the type's epsilon."""
    with np.errstate(over="ignore", invalid="ignore"):  # A fit that diverges is reported by its caller.
        return float(np.finfo(dtype).eps) * kernel_size * namespace(coef).linalg.norm(coef, axis=axis)


def dtype_for_coefficients(dtype: np.dtype, float32_is_enough: Array) -> np.dtype:
    """The type of a model that was solved in float64. A traced one keeps that type."""
    return dtype if known(float32_is_enough, False) else FLOAT64


def in_enough_digits(
    attempt: Callable[[np.dtype, Result | None], tuple[Result, Array]],
    dtype: np.dtype,
    rows: int,
    surely_enough: Array = False,
) -> tuple[Result, np.dtype]:
    """Solve with kernel values of type `dtype`, and go on in float64 if the result is not accurate.

    `attempt(dtype, earlier_result)` gives a result and whether it is accurate. The type that comes back is
    the one for all later work. A trace must name it in advance: it is float64 unless `surely_enough`.
    """
    if is_eager() or dtype == FLOAT64:
        result, accurate = attempt(dtype, None)
        return (result, dtype) if dtype == FLOAT64 or accurate else (attempt(FLOAT64, result)[0], FLOAT64)
    if known(surely_enough, False):
        return attempt(FLOAT32, None)[0], FLOAT32
    if rows <= _FEW_ROWS and on_cpu():
        return attempt(FLOAT64, None)[0], FLOAT64
    result, accurate = attempt(FLOAT32, None)
    return only_if(~accurate, lambda: attempt(FLOAT64, result)[0], result), FLOAT64


def kernel_epsilon(kernel: Kernel) -> float:
    """The least rounding that its values can have. A stored matrix or a user's function may be float32."""
    sources = [part.K for part in kernel.walk() if isinstance(part, Precomputed)]
    sources += [function.result for function in functions_in(kernel) if len(function.code.jaxprs) == 1]
    return float(np.finfo(FLOAT32 if any(each.dtype == FLOAT32 for each in sources) else FLOAT64).eps)


def is_exact(rows: Array) -> bool:
    """Whether float32 holds every value of the rows' type."""
    return rows.dtype.itemsize <= (4 if is_float(rows) else 2)


def _computes_on_rows(kernel: Kernel) -> bool:
    return isinstance(kernel, Warp) or (isinstance(kernel, Pairwise) and not kernel.function.code.of_distance)


def _largest_size(rows: np.ndarray, origin: np.ndarray) -> float:
    ends = np.stack([rows.min(0), rows.max(0)]) if origin.any() else np.array([rows.min(), rows.max()])
    return abs(shifted(ends, origin, FLOAT64)).max()


def _presumed_scale(sets: list[np.ndarray], origin: np.ndarray) -> float:
    """A traced or a user's kernel cannot be asked. Its scale is taken as 1, or less if rows are close."""
    inexact = [shifted(rows, origin, FLOAT64) for rows in sets if not is_exact(rows)]
    return min(30 * _closest_gap(np.concatenate(inexact)), 1) if inexact else 1


def _cast_error(rows: np.ndarray, origin: np.ndarray) -> float:
    pieces = (shifted(piece, origin, FLOAT64) for piece in _in_pieces(rows))
    with np.errstate(over="ignore"):
        return max(abs(piece.astype(FLOAT32) - piece).max() for piece in pieces)


def _closest_gap(rows: np.ndarray) -> float:
    """About the least distance between distinct rows. Close rows are also close along any direction."""
    flat = rows.reshape(len(rows), -1)
    order = np.argsort(flat @ np.random.default_rng(0).standard_normal(flat.shape[1]))
    closest = math.inf
    for places in np.array_split(order, max(flat.size // 2**20, 1)):
        piece = flat[places]
        gaps = abs(np.diff(piece, axis=0)).max(1, initial=0)
        closest = gaps.min(where=gaps > 1e-15 * abs(piece[1:]).max(1, initial=0), initial=closest)
    return closest


def _in_pieces(rows: np.ndarray) -> list[np.ndarray]:
    """A pass over large rows should copy little at a time."""
    return np.array_split(rows, min(max(rows.size // 2**20, 1), len(rows)))
