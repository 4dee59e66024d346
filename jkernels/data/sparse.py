"""Rows that are too wide to hold dense."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jkernels.kernels.base import Kernel
from jkernels.kernels.pair import Pair, Profile
from jkernels.runtime.arrays import Array, bucket, cast_floats, take
from jkernels.runtime.checks import as_numbers
from jkernels.runtime.memory import show_bytes
from jkernels.runtime.records import Record, static
from jkernels.runtime.tracing import is_traced

# From this width, and below this share of non-zeros, even rows that would fit dense are better left sparse.
_WIDE, _THIN = 4096, 1 / 100


class SparseRows(Record):
    """Each row's non-zeros, padded to one length, so that rows index, tile and trace as dense ones do."""

    features: Array
    values: Array
    width: int = static()

    @classmethod
    def of(cls, rows: Any) -> Any:
        """From a SciPy matrix or any dense one. What is not a matrix comes back dense, to be refused."""
        from scipy.sparse import csr_array  # SciPy's sparse module is slow to import.

        if isinstance(rows, SparseRows):
            return rows
        rows = rows if _is_scipy(rows) else as_numbers("X", rows)
        if rows.ndim != 2:
            return rows
        if is_traced(rows):
            return cls(lax.broadcasted_iota(np.int32, rows.shape, 1), rows, rows.shape[1])
        matrix = csr_array(rows, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        counts = np.diff(matrix.indptr)
        filled = np.arange(bucket(counts.max(initial=1), 2, finest=8))[None] < counts[:, None]
        features, values = np.zeros(filled.shape, np.int32), np.zeros(filled.shape, matrix.dtype)
        features[filled], values[filled] = matrix.indices, matrix.data
        return cls(features, values, matrix.shape[1])

    def to_scipy(self) -> Any:
        from scipy.sparse import csr_array

        features, values = np.asarray(self.features), np.asarray(self.values)
        filled = values != 0
        return csr_array((values[filled], (np.nonzero(filled)[0], features[filled])), self.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.values.shape[:-1], self.width

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def ndim(self) -> int:
        return self.values.ndim

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> "SparseRows":
        return take(self, rows)

    def astype(self, dtype: Any) -> "SparseRows":
        return self.replace(values=self.values.astype(dtype))


def stored_values(X: Any) -> Array:
    """A dense example's entries, or a sparse one's non-zeros, which have the same norm."""
    return X.values if isinstance(X, SparseRows) else X


def dense(example: Any) -> Array:
    if not isinstance(example, SparseRows):
        return example
    return jnp.zeros(example.width, example.dtype).at[example.features].add(example.values)


def keep_sparse(kernel: Kernel, memory: int, sets: list[Any]) -> list[Any]:
    """All the sets as `SparseRows` if any SciPy matrix should stay sparse, and otherwise as they are."""
    matrices = list(filter(_is_scipy, sets))
    size = sum(math.prod(matrix.shape) * max(matrix.dtype.itemsize, 4) for matrix in matrices)
    thin = any(each.shape[1] >= _WIDE and each.nnz <= _THIN * math.prod(each.shape) for each in matrices)
    already = any(isinstance(rows, SparseRows) for rows in sets)
    if already or ((thin or size > memory) and _needs_only_products(kernel) and not is_traced(sets)):
        return list(map(SparseRows.of, sets))
    if size > memory:
        raise ValueError(
            f"The kernel {kernel} needs dense rows, which would take {show_bytes(size)}, and memory is "
            f"{show_bytes(memory)}. Raise memory=, or use a kernel of x·z or ‖x − z‖² with a single gamma."
        )
    return sets


def _is_scipy(rows: Any) -> bool:
    return hasattr(rows, "tocsr") and rows.ndim == 2


class _NeedsRows(Exception):
    pass


class _ProductsOnly(Pair):
    """Answers only what a dot product can."""

    def dot(self, profile: Profile, weights: Array = 1.0) -> Array:
        return self.apply(None) if np.ndim(weights) else jnp.ones((), self.dtype)

    radial = dot

    def apply(self, function: Any) -> Array:
        raise _NeedsRows

    def mapped(self, function: Any, kernel: Kernel) -> Array:
        raise _NeedsRows

    def each(self, function: Any) -> tuple[Array, Array]:
        return jnp.ones((), self.dtype), jnp.ones((), self.dtype)


def _needs_only_products(kernel: Kernel) -> bool:
    if any(part.takes_integers for part in kernel.walk()):  # These read whole examples.
        return False
    kernel = kernel.bind(jax.ShapeDtypeStruct((2**30,), np.float32), np.float32)
    try:
        jax.eval_shape(
            lambda kernel: kernel.evaluate(_ProductsOnly(None, None, np.float32)),
            cast_floats(kernel, np.float32),
        )
    except _NeedsRows:
        return False
    return True
