"""Whole Gram matrices, and products with them, a tile at a time."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import lax

from jkernels.data.sparse import SparseRows
from jkernels.kernels.base import Kernel, Scale
from jkernels.kernels.nonstationary import Linear
from jkernels.matrices.prepared import Prepared
from jkernels.matrices.sparsity import Compressed
from jkernels.matrices.tiles import matmul, tile
from jkernels.runtime.arrays import (
    Array,
    PyTree,
    any_in_batch,
    ceil_div,
    dividing,
    length,
    map_own,
    map_tiles,
    scan_rows,
    split,
)
from jkernels.runtime.devices import mesh_axes, on_cpu
from jkernels.runtime.memory import scratch_bytes, tile_shape
from jkernels.runtime.shards import across_shards, evenly, is_few, on_shards, over_shards

_BAND = 512  # This many rows are computed, or skipped, together.


def matrix(kernel: Kernel, rows: Prepared, columns: Prepared, memory: int) -> Array:
    """K(rows, columns). On a mesh its rows are shared out, and every device gets all the columns."""
    return on_shards(
        lambda _, rows, kernel, columns: _matrix(kernel, rows, columns, memory), rows, kernel, columns
    )


def _matrix(kernel: Kernel, rows: Prepared, columns: Prepared, memory: int) -> Array:
    shape = length(rows), length(columns)
    most = tile_shape(*shape, memory, rows.dtype.itemsize)
    down, across = (ceil_div(extent, size) for extent, size in zip(shape, most, strict=True))
    if down == across == 1:
        return tile(kernel, rows, columns, memory)
    height, width = ceil_div(shape[0], down), ceil_div(shape[1], across)

    @jax.checkpoint
    def values(top: Array, left: Array) -> Array:
        return tile(kernel, _window(rows, top, height), _window(columns, left, width), memory)

    def fill(step: Array, K: Array) -> Array:  # The last tiles slide back to fit, so nothing is padded.
        corner = step // across * height, step % across * width
        return lax.dynamic_update_slice(K, values(*corner), corner, allow_negative_indices=False)

    return lax.fori_loop(0, down * across, fill, jnp.zeros(shape, rows.dtype))


def product(
    kernel: Kernel,
    rows: Prepared,
    columns: Prepared,
    V: Array,
    memory: int,
    count: Array | None = None,
    wanted: Array | None = None,
) -> Array:
    """K(rows, columns) @ V, summed in V's dtype.

    `count` promises that V is zero from that row on, and spares those columns. Rows of the result from
    `wanted` on may be left at zero. Both may be traced.
    """

    def part(top: Array, rows: Prepared, left: Array, terms: PyTree, kernel: Kernel, ends: PyTree) -> Array:
        count, wanted = (
            None if end is None else end - first for end, first in zip(ends, (left, top), strict=True)
        )
        return _product(kernel, rows, terms[0], terms[1], memory, count, wanted)

    # On a mesh, a side that is short goes to every device, and two long ones meet shard by shard.
    common = kernel, (count, wanted)
    if not mesh_axes() or is_few(len(V), length(rows)):
        return on_shards(lambda top, own, *rest: part(top, own, 0, *rest), rows, (columns, V), *common)
    terms = evenly(columns), evenly(V, 0)
    if is_few(length(rows), len(V)):
        return over_shards(
            lambda left, own, rows, *rest: part(0, rows, left, own, *rest), terms, rows, *common
        )
    return across_shards(part, rows, terms, *common)


def _product(
    kernel: Kernel,
    rows: Prepared,
    columns: Prepared,
    V: Array,
    memory: int,
    count: Array | None,
    wanted: Array | None,
) -> Array:
    if is_linear(kernel, rows.rows):  # X (Zᵀ V) needs no tiles.
        X, Z = (side.flat().astype(V.dtype) for side in (rows, columns))
        return jnp.asarray(linear_factor(kernel), V.dtype) * matmul(X, matmul(Z.T, V))
    most_rows = length(rows) if wanted is None else min(length(rows), _BAND)
    height, width = tile_shape(most_rows, len(V), memory, rows.dtype.itemsize)
    if count is not None:
        width = min(width, max(len(V) // 8, 256 if on_cpu() else 512))
    width = dividing(columns, width)
    tiles = split(columns, width), split(V, width, fill=0)
    firsts = tiles[1].shape[1] * jnp.arange(len(tiles[1]), dtype=jnp.int32)

    def band(rows: Prepared) -> Array:
        def add(total: Array, columns: Prepared, V: Array) -> Array:
            return total + tile(kernel, rows, columns, memory, functools.partial(times, V=V))

        @jax.checkpoint
        def step(total: Array, piece: PyTree) -> tuple[Array, None]:
            first, operands = piece
            if count is None:
                return add(total, *operands), None
            return lax.cond(
                any_in_batch(first < count), jax.checkpoint(add), lambda total, *_: total, total, *operands
            ), None

        return scan_rows(step, jnp.zeros((length(rows), *V.shape[1:]), V.dtype), (firsts, tiles))[0]

    if wanted is None:
        return map_tiles(band, rows, height)

    def band_if_wanted(piece: tuple[Prepared, Array]) -> Array:
        rows, numbers = piece
        skip = lambda _: jnp.zeros((len(numbers), *V.shape[1:]), V.dtype)
        return lax.cond(any_in_batch(numbers[0] < wanted), jax.checkpoint(band), skip, rows)

    return map_tiles(band_if_wanted, (rows, jnp.arange(length(rows), dtype=jnp.int32)), min(height, _BAND))


def is_linear(kernel: Kernel, rows: Array) -> bool:
    """Whether the kernel is a multiple of x·z, on dense rows."""
    return all(isinstance(part, Scale | Linear) for part in kernel.walk()) and not isinstance(
        rows, SparseRows
    )


def linear_factor(kernel: Kernel) -> Array:
    return math.prod(part.factor for part in kernel.walk() if isinstance(part, Scale))


def compressed_product(
    kernel: Kernel, rows: Prepared, columns: Prepared, compressed: Compressed, V: Array, memory: int
) -> Array:
    """K(rows, columns) @ V, from a `compressed` copy of the uncentred columns, which cannot be cut up."""

    def band(rows: Prepared) -> Array:
        return tile(kernel, columns, rows, memory, lambda K: matmul(V.T, K).T, compressed)

    height = min(scratch_bytes(memory) // (2 * len(V) * V.dtype.itemsize), 128)
    return map_tiles(band, rows, max(height, 1))


def times(K: Array, V: Array) -> Array:
    return matmul(K.astype(V.dtype), V)


def _window(examples: Prepared, start: Array, size: int) -> Prepared:
    return map_own(
        lambda leaf: lax.dynamic_slice_in_dim(leaf, start, size, allow_negative_indices=False), examples
    )
