"""Skipping zeros: the rows of mostly zero data, compressed for a tile's dot products."""

from typing import NamedTuple

import numpy as np

from jkernels.arrays import Array, bucket, is_float, is_traced, pad
from jkernels.devices import on_cpu

# Below this width, or above this share of non-zeros, the dense product is faster.
_FEWEST_FEATURES = 64
_MOST_FILLED = 1 / 6


class Compressed(NamedTuple):
    """Compressed sparse rows."""

    values: Array
    features: Array
    starts: Array

    def times(self, dense: Array) -> Array:
        from jax.experimental.sparse import BCSR  # slow to import

        return BCSR(tuple(self), shape=(len(self.starts) - 1, len(dense))) @ dense


def compress(X: Array) -> Compressed | None:
    """X without its zeros, if that would pay."""
    if is_traced(X) or not on_cpu() or not is_float(X) or X[0].size < _FEWEST_FEATURES:
        return None
    sample, width = X[:: max(len(X) // 256, 1)], X[0].size
    if np.count_nonzero(sample) > _MOST_FILLED * sample.size or X.size >= 2**31:
        return None
    places = np.flatnonzero(X != 0).astype(np.int32)
    starts = np.searchsorted(places, width * np.arange(len(X) + 1)).astype(np.int32)
    room = bucket(len(places), 2)
    return Compressed(pad(X.ravel()[places], room, 0), pad(places % width, room, 0), starts)
