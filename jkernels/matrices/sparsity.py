"""A tile's dot products without the zeros of sparse data."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jkernels.data.sparse import PIECE, SparseRows
from jkernels.runtime.arrays import Array, bucket, is_float, map_tiles, pad
from jkernels.runtime.devices import mesh_axes, on_cpu
from jkernels.runtime.memory import scratch_bytes

# Below this width, or above this share of non-zeros, the dense product is faster.
_FEWEST_FEATURES = 64
_MOST_FILLED = 1 / 6


class Compressed(NamedTuple):
    """Compressed sparse rows."""

    values: Array
    features: Array
    starts: Array

    def times(self, matrix: Array) -> Array:
        from jax.experimental.sparse import BCSR  # It is slow to import.

        return BCSR(tuple(self), shape=(len(self.starts) - 1, len(matrix))) @ matrix


def compress(X: Any) -> Compressed | None:
    """Dense rows on the host without their zeros, if that would pay."""
    if not isinstance(X, np.ndarray) or not on_cpu() or mesh_axes():
        return None
    sample, width = X[:: max(len(X) // 256, 1)], X[0].size
    too_full = np.count_nonzero(sample) > _MOST_FILLED * sample.size
    if too_full or width < _FEWEST_FEATURES or not is_float(X):
        return None
    places = np.flatnonzero(X != 0)
    values, features = X.ravel()[places], (places % width).astype(np.int32)
    starts = np.searchsorted(places, width * np.arange(len(X) + 1))
    room = bucket(len(values), 2)
    return Compressed(pad(values, room, 0), pad(features, room, 0), starts.astype(np.int32))


def sparse_products(X: SparseRows, Z: SparseRows, memory: int) -> Array:
    """X Zᵀ, with a few rows of the shorter side made dense at a time, in the columns that the other uses.

    A regular side stays sparse whatever its length, since it may have a derivative.
    """
    if (X.is_regular, len(X)) < (Z.is_regular, len(Z)):
        return sparse_products(Z, X, memory).T

    def times(some: SparseRows) -> Array:
        dense = some.transposed(X.table.columns)

        def add(total: Array, values: Array, places: Array, _: Array, bounds: Array) -> Array:
            return total + Compressed(values.ravel(), places.ravel(), PIECE * bounds).times(dense)

        return X.fold(add, jnp.zeros((len(X), len(some)), X.dtype)).T

    most = max(min(scratch_bytes(memory) // (len(X.table.columns) * Z.dtype.itemsize), 64), 1)
    return map_tiles(times, Z, most).T
