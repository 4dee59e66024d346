"""A first-in, first-out store of Gram columns, for solvers that return to the same ones."""

import ctypes
import mmap
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.buffer_callback import buffer_callback

from jkernels.runtime.arrays import Array, ceil_div, first_where, pick
from jkernels.runtime.compiling import compiled

CHUNK = 32  # This many columns are computed together.
_SUMMED = 16  # This many columns are added in one pass.


class ColumnCache(NamedTuple):
    columns: Array  # A slot's column is a row here, so that it is contiguous.
    keys: Array  # This is what each slot holds.
    slots: Array  # This is where each key was last put.
    cursor: Array

    def find(self, keys: Array) -> tuple[Array, Array]:
        """Whether each key is held, and where."""
        slots = self.slots[keys]
        return self.keys[slots] == keys, slots

    def emptied(self) -> "ColumnCache":
        return self._replace(keys=np.full(len(self.keys), -1, np.int32), cursor=np.int32(0))


def empty_cache(
    slots: int, height: int, keys: int, dtype: Any, *, allocate: Callable[..., Array]
) -> ColumnCache:
    columns = allocate((slots, height), dtype)
    return ColumnCache(columns, np.full(slots, -1, np.int32), np.zeros(keys, np.int32), np.int32(0))


@compiled(static_argnums=(0, 1))
def untouched(shape: tuple[int, int], dtype: Any) -> Array:
    """Unwritten memory, whose pages cost neither time nor space until a column lands in them."""
    return buffer_callback(_ask_for_huge_pages, jax.ShapeDtypeStruct(shape, dtype))()


def _ask_for_huge_pages(context: Any, buffer: Any) -> None:
    """Faulting in small pages would cost more than computing most columns. NumPy asks in the same way."""
    if hasattr(mmap, "MADV_HUGEPAGE"):
        memory = np.asarray(buffer)
        skipped = -memory.ctypes.data % mmap.PAGESIZE
        start, size = (
            ctypes.c_void_p(memory.ctypes.data + skipped),
            ctypes.c_size_t(max(memory.nbytes - skipped, 0)),
        )
        ctypes.CDLL(None).madvise(start, size, mmap.MADV_HUGEPAGE)


def cached_product(
    cache: ColumnCache,
    compute: Callable[[Array], Array],
    weights: Array,
    keys: Array,
    lasting: Array,
) -> tuple[ColumnCache, Array]:
    """Σ weights[i] · column i, where `compute(some i)` makes those that are not held under `keys`.

    Only `lasting` columns displace others.
    """
    held, slots = cache.find(keys)
    misses = ~held & (weights != 0)
    total = sum_of_rows(cache.columns, jnp.where(held, weights, 0), slots)

    # Spare places in the last chunk go to columns that may be wanted next.
    order = first_where(~held, misses, misses & lasting)
    weights = jnp.where(misses, weights, 0)

    def add_chunk(step: Array, carry: tuple[ColumnCache, Array]) -> tuple[ColumnCache, Array]:
        cache, total = carry
        chunk = lax.dynamic_slice_in_dim(order, step * CHUNK, CHUNK)
        places = cache.cursor + jnp.arange(CHUNK, dtype=jnp.int32)
        values = compute(chunk)
        cache = ColumnCache(
            cache.columns.at[places].set(values, unique_indices=True, mode="promise_in_bounds"),
            lax.dynamic_update_slice_in_dim(cache.keys, keys[chunk], cache.cursor, 0),
            cache.slots.at[keys[chunk]].set(jnp.where(held[chunk], slots[chunk], places)),
            jnp.where(lasting[chunk[0]], (cache.cursor + CHUNK) % len(cache.keys), cache.cursor),
        )
        return cache, _add_rows(total, cache.columns, places, weights[chunk], CHUNK)

    return lax.fori_loop(0, ceil_div(misses.sum(dtype=jnp.int32), CHUNK), add_chunk, (cache, total))


def sum_of_rows(matrix: Array, weights: Array, places: Array | None = None) -> Array:
    """Σ weights[i] · matrix[places[i]] in the weights' type. A row whose weight is 0 is never read."""
    if places is None and len(weights) % 64:  # Only a small problem among many has such a size.
        return (weights[:, None] * matrix.astype(weights.dtype)).sum(0)
    order, count = first_where(weights != 0), (weights != 0).sum(dtype=jnp.int32)
    places = order if places is None else places[order]
    places = jnp.where(jnp.arange(len(order), dtype=jnp.int32) < count, places, places[0])
    return _add_rows(jnp.zeros(matrix.shape[1], weights.dtype), matrix, places, weights[order], count)


def _add_rows(total: Array, matrix: Array, places: Array, weights: Array, count: Array) -> Array:
    """Add at least the first `count` rows, several unrolled into each fused pass."""

    def add(step: Array, total: Array) -> Array:
        for i in range(_SUMMED):
            place, weight = (pick(values, step * _SUMMED + i) for values in (places, weights))
            total += weight * pick(matrix, place).astype(total.dtype)
        return total

    return lax.fori_loop(0, ceil_div(count, _SUMMED), add, total)
