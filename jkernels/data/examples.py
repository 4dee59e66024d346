"""Turning what users pass into the examples that a kernel sees."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jkernels.data.frames import column_names, in_order
from jkernels.data.origin import lossless_origin, shifted
from jkernels.data.precision import FLOAT32, FLOAT64, dtype_for_rows, dtype_for_sums, is_exact
from jkernels.data.sparse import SparseRows, keep_sparse
from jkernels.kernels.base import Kernel, Shift, as_kernel, require_same_shape
from jkernels.kernels.nonstationary import Precomputed
from jkernels.runtime.arrays import Array, cast_floats, fetch, is_float, is_sharded, namespace, take
from jkernels.runtime.checks import as_numbers, require, require_finite
from jkernels.runtime.devices import mesh_axes
from jkernels.runtime.entry import result_dtype
from jkernels.runtime.memory import DEFAULT_MEMORY


class Examples(NamedTuple):
    """A kernel, bound to one or more sets of rows. Both still have all their digits."""

    kernel: Kernel
    sets: list[Array]
    origin: Array  # The kernel sees the rows less this. Its type is that of the results.
    dtype: np.dtype  # Kernel values need at least this type.

    def cast(self, dtype: np.dtype) -> tuple[Kernel, list[Array]]:
        """The kernel and the shifted sets, for values of this type."""
        return cast_floats(self.kernel, dtype), [self._rows(rows, dtype) for rows in self.sets]

    def exact_rows(self) -> Array:
        """The first set, shifted, in the narrowest type that loses nothing."""
        return self._rows(self.sets[0], FLOAT32 if is_exact(self.sets[0]) else FLOAT64)

    def take(self, rows: Array) -> "Examples":
        return self._replace(sets=take(self.sets, rows))

    def for_sums(self) -> "Examples":
        return self._replace(dtype=dtype_for_sums(self.kernel, self.dtype))

    def _rows(self, rows: Array, dtype: np.dtype) -> Array:
        if isinstance(rows, SparseRows):
            return rows.astype(dtype)
        if (own := self.kernel.example_dtype(self.sets, dtype)) != dtype:
            return rows.astype(own)
        return shifted(rows, self.origin, dtype)


def read_examples(
    k: Any, tolerated: Shift = Shift.CHANGES_NOTHING, memory: int = DEFAULT_MEMORY, **named: Any
) -> Examples:
    """Check the named sets, and give them an origin if that has no more than the `tolerated` effect."""
    kernel, names = as_kernel(k), column_names(next(iter(named.values())))
    given = keep_sparse(kernel, memory, [in_order(rows, names) for rows in named.values()])
    sets = [read_rows(kernel, name, rows, memory) for name, rows in zip(named, given, strict=True)]
    return with_origin(kernel, sets, _origin(kernel, sets, tolerated))


def read_queries(kernel: Kernel, X: Any, points: Array, origin: Array, memory: int) -> Examples:
    """New rows, in the form of a model's `points`."""
    X = read_rows(kernel, "X", SparseRows.of(X) if isinstance(points, SparseRows) else X, memory)
    if not is_float(X) and any(part.takes_integers for part in kernel.walk()):
        X = _as_fitted(X, FLOAT64 if is_float(points) else points.dtype)
    return with_origin(kernel, [X], cast_floats(origin, result_dtype(origin)), queries=True)


def _as_fitted(integers: Array, dtype: np.dtype) -> Array:
    """A user's function must get queries in the type in which it got the training rows."""
    cast = integers.astype(dtype)
    require(
        dtype != np.int32 or (cast.astype(integers.dtype) == integers).all(),
        lambda: (
            "X has integers too large for int32, the type that the model was fitted on. Fit on int64 rows."
        ),
    )
    return cast


def read_rows(kernel: Kernel, name: str, rows: Any, memory: int = DEFAULT_MEMORY) -> Array:
    if isinstance(rows, SparseRows):
        require_finite(name, values := as_numbers(name, rows.values))
        return rows.replace(values=values)
    stays_sharded = mesh_axes() and isinstance(rows, jax.Array) and is_sharded(rows)
    array = rows if stays_sharded else as_numbers(name, rows, 2 * memory)
    takes_row_numbers = array.ndim == 1 and any(isinstance(part, Precomputed) for part in kernel.walk())
    if array.ndim < 2 and array.size and not takes_row_numbers:
        raise ValueError(
            f"{name} must have shape (n_samples, n_features), got {array.shape}. "
            f"For a single feature, pass {name}[:, None]; for a single example, {name}[None]."
        )
    if 0 in array.shape[1:]:
        raise ValueError(f"{name} has no features: its shape is {array.shape}.")
    require_finite(name, array)
    return array


def with_origin(kernel: Kernel, sets: list[Array], origin: Array, queries: bool = False) -> Examples:
    for rows in sets:
        require_same_shape(rows.shape[1:], origin.shape)
    example = jax.ShapeDtypeStruct(origin.shape, kernel.example_dtype(sets, origin.dtype))
    kernel = kernel.bind(example, origin.dtype)
    return Examples(kernel, sets, origin, dtype_for_rows(kernel, sets, origin, queries))


def _origin(kernel: Kernel, sets: list[Array], tolerated: Shift) -> Array:
    zeros = np.zeros(sets[0].shape[1:], result_dtype(*sets))
    shiftable = kernel.shift_effect >= tolerated and not isinstance(sets[0], SparseRows)
    if not shiftable or not len(sets[0]) or any(rows.shape[1:] != zeros.shape for rows in sets):
        return zeros
    # Sets on the host decide, as they can hold the most digits.
    on_host = [rows for rows in sets if namespace(rows) is np and len(rows)]
    return fetch(lossless_origin(on_host or sets[:1], zeros.dtype))
