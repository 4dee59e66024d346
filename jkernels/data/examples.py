"""Turning what users pass into the examples that a kernel sees."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jkernels.data.density import keep_sparse
from jkernels.data.frames import column_names, in_order
from jkernels.data.origin import lossless_origin, shifted
from jkernels.data.precision import FLOAT32, FLOAT64, dtype_for_rows, dtype_for_sums, is_exact
from jkernels.data.sparse import SparseRows
from jkernels.kernels.base import Kernel, Shift, as_kernel, require_same_shape
from jkernels.kernels.nonstationary import Precomputed
from jkernels.runtime.arrays import (
    Array,
    cast_floats,
    fetch,
    is_float,
    is_sharded,
    namespace,
    take,
    to_device,
)
from jkernels.runtime.checks import as_numbers, require, require_finite
from jkernels.runtime.devices import mesh_axes
from jkernels.runtime.entry import result_dtype
from jkernels.runtime.memory import DEFAULT_MEMORY
from jkernels.runtime.shards import gather


class Examples(NamedTuple):
    """A kernel, bound to one or more sets of rows. Both still have all their digits."""

    kernel: Kernel
    sets: list[Array]
    origin: Array  # The kernel sees the rows less this. Its type is that of the results.
    dtype: np.dtype  # Kernel values need at least this type.

    @property
    def result_dtype(self) -> np.dtype:
        return self.origin.dtype

    def cast(self, dtype: np.dtype) -> tuple[Kernel, list[Array]]:
        """The kernel and the shifted sets, for values of this type."""
        return cast_floats(self.kernel, dtype), [self._rows(rows, dtype) for rows in self.sets]

    def exact_rows(self) -> Array:
        """The first set, shifted, in the narrowest type that loses nothing."""
        return self._rows(self.sets[0], FLOAT32 if is_exact(self.sets[0]) else FLOAT64)

    def take(self, rows: Array) -> "Examples":
        """Those rows alone, as a copy."""
        if namespace(self.sets, rows) is not np:
            return self._replace(sets=gather(to_device(self.sets), rows))
        compact = lambda X: SparseRows.of(X.to_scipy()) if isinstance(X, SparseRows) else X
        return self._replace(sets=list(map(compact, take(self.sets, rows))))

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


def read_alike(examples: Examples, name: str, X: Any) -> Examples:
    """Further rows, for the same kernel and origin."""
    X = _in_the_form_of(examples.sets[0], examples.kernel, name, X, DEFAULT_MEMORY)
    require_same_shape(X.shape[1:], examples.origin.shape)
    return examples._replace(sets=[X])


def read_queries(kernel: Kernel, X: Any, points: Array, origin: Array, memory: int) -> Examples:
    """New rows, in the form of a model's `points`."""
    X = _in_the_form_of(points, kernel, "X", X, memory)
    return with_origin(kernel, [X], cast_floats(origin, result_dtype(origin)), queries=True)


def _in_the_form_of(points: Array, kernel: Kernel, name: str, X: Any, memory: int) -> Array:
    """Sparse if they are. A user's function must also get integers in the type in which it got the points."""
    X = read_rows(kernel, name, SparseRows.of(X, name) if isinstance(points, SparseRows) else X, memory)
    if is_float(X) or not any(part.takes_integers for part in kernel.walk()):
        return X
    cast = X.astype(kernel.example_dtype([points], FLOAT64))
    require(
        cast.dtype != np.int32 or (cast.astype(X.dtype) == X).all(),
        lambda: f"{name} has integers too large for int32, the type of the training rows. Fit on int64 rows.",
    )
    return cast


def read_rows(kernel: Kernel, name: str, rows: Any, memory: int = DEFAULT_MEMORY) -> Array:
    if isinstance(rows, SparseRows):
        return rows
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
