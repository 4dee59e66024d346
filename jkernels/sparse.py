"""Rows that are too wide to hold dense."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jkernels.arrays import Array, bucket, take
from jkernels.records import Record, static


class SparseRows(Record):
    """Each row's non-zeros, padded to one length, so that rows index, tile and trace as dense ones do."""

    features: Array
    values: Array
    width: int = static()

    @classmethod
    def from_scipy(cls, matrix: Any) -> "SparseRows":
        matrix = matrix.tocsr(copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        counts = np.diff(matrix.indptr)
        filled = np.arange(bucket(counts.max(initial=1), 2, finest=8))[None] < counts[:, None]
        features, values = np.zeros(filled.shape, np.int32), np.zeros(filled.shape, matrix.dtype)
        features[filled], values[filled] = matrix.indices, matrix.data
        return cls(features, values, matrix.shape[1])

    def to_scipy(self) -> Any:
        from scipy.sparse import csr_array  # slow to import

        features, values = np.asarray(self.features), np.asarray(self.values)
        filled = values != 0
        return csr_array((values[filled], (np.nonzero(filled)[0], features[filled])), self.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.values.shape[:-1], self.width

    @property
    def dtype(self) -> Any:
        return self.values.dtype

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
