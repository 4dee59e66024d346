"""A tile's dot products without the zeros of sparse data."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jkernels.data.sparse import SparseRows, dense, stored_values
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
    """Rows on the host without their zeros or padding, if that would pay."""
    if not isinstance(stored_values(X), np.ndarray) or not on_cpu() or mesh_axes():
        return None
    if isinstance(X, SparseRows):
        filled = X.values != 0
        values, features, counts = X.values[filled], X.features[filled], filled.sum(1)
        starts = np.append(0, np.cumsum(counts))
    else:
        sample, width = X[:: max(len(X) // 256, 1)], X[0].size
        too_full = np.count_nonzero(sample) > _MOST_FILLED * sample.size
        if too_full or width < _FEWEST_FEATURES or not is_float(X):
            return None
        places = np.flatnonzero(X != 0)
        values, features = X.ravel()[places], (places % width).astype(np.int32)
        starts = np.searchsorted(places, width * np.arange(len(X) + 1))
    room = bucket(len(values), 2)
    return Compressed(pad(values, room, 0), pad(features, room, 0), starts.astype(np.int32))


def sparse_products(X: SparseRows, Z: SparseRows, compressed: Compressed | None, memory: int) -> Array:
    """X Zᵀ, with a few rows of the shorter side made dense at a time."""
    if compressed is None and len(X) < len(Z):
        return sparse_products(Z, X, None, memory).T
    starts = X.values.shape[1] * jnp.arange(len(X) + 1, dtype=jnp.int32)
    rows = compressed or Compressed(X.values.ravel(), X.features.ravel(), starts)
    most = max(min(scratch_bytes(memory) // (2 * Z.width * Z.dtype.itemsize), 64), 1)
    return map_tiles(lambda some: rows.times(jax.vmap(dense, out_axes=1)(some)).T, Z, most).T
