"""Sparse data: how to hold its rows, and a tile's dot products without the zeros."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jkernels.arrays import Array, bucket, cast_floats, is_float, is_traced, map_tiles, pad
from jkernels.devices import mesh_axes, on_cpu
from jkernels.kernels.base import Kernel
from jkernels.kernels.custom import as_kernel
from jkernels.kernels.pair import Pair, Profile
from jkernels.matrices.budget import read_memory, scratch_bytes, show_bytes
from jkernels.sparse import SparseRows, dense

# Below this width, or above this share of non-zeros, the dense product is faster.
_FEWEST_FEATURES = 64
_MOST_FILLED = 1 / 6
# From this width, below this share, even rows that would fit dense are better left sparse.
_WIDE, _THIN = 4096, 1 / 100


class Compressed(NamedTuple):
    """Compressed sparse rows."""

    values: Array
    features: Array
    starts: Array

    def times(self, matrix: Array) -> Array:
        from jax.experimental.sparse import BCSR  # slow to import

        return BCSR(tuple(self), shape=(len(self.starts) - 1, len(matrix))) @ matrix


def compress(X: Any) -> Compressed | None:
    """X without its zeros or padding, if that would pay."""
    if is_traced(X) or not on_cpu() or mesh_axes():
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


def hold(k: Any, memory: int | None, *sets: Any) -> list[Any]:
    """The sets with SciPy sparse matrices made dense or, if any should stay sparse, all as `SparseRows`."""
    matrices = [rows for rows in sets if hasattr(rows, "tocsr")]
    stay = any(isinstance(rows, SparseRows) for rows in sets)
    if not matrices and not stay:
        return list(sets)
    size = sum(math.prod(matrix.shape) * max(matrix.dtype.itemsize, 4) for matrix in matrices)
    fits, kernel = size <= read_memory(memory), as_kernel(k)
    thin = any(m.shape[-1] >= _WIDE and m.nnz <= _THIN * math.prod(m.shape) for m in matrices)
    if stay or ((thin or not fits) and _needs_only_products(kernel) and not is_traced(sets)):
        from scipy.sparse import csr_array  # slow to import

        return [
            rows if isinstance(rows, SparseRows) else SparseRows.from_scipy(csr_array(rows)) for rows in sets
        ]
    if not fits:
        raise ValueError(
            f"The kernel {kernel} needs dense rows, which would take {show_bytes(size)}, and memory is "
            f"{show_bytes(read_memory(memory))}. Raise memory=, or use a kernel of x·z or ‖x − z‖² "
            "with a single gamma."
        )
    return [rows.toarray() if hasattr(rows, "tocsr") else rows for rows in sets]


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
    try:
        jax.eval_shape(
            lambda kernel: kernel.evaluate(_ProductsOnly(None, None, np.float32)),
            cast_floats(kernel, np.float32),
        )
    except _NeedsRows:
        return False
    return True
