"""Scoring by the classes of the nearest points: `arrange` a model once, then `score` any batch."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jkernels.data.labels import class_pairs
from jkernels.kernels.base import Kernel
from jkernels.matrices.prepared import Prepared, prepare
from jkernels.matrices.tiles import tile
from jkernels.models.model import Neighbors
from jkernels.models.ranking import ranking
from jkernels.models.votes import unless_invalid
from jkernels.runtime.arrays import (
    Array,
    bucket,
    dividing,
    fetch,
    map_tiles,
    pad,
    scan_rows,
    split,
    to_device,
)
from jkernels.runtime.compiling import compiled
from jkernels.runtime.devices import on_cpu
from jkernels.runtime.memory import tile_shape
from jkernels.runtime.threads import workers

_RUN = 32


class Arranged(NamedTuple):
    model: Neighbors
    points: Prepared

    def threads(self) -> int:
        """Picking the nearest runs on one core, so batches of rows should run side by side."""
        return workers()


def arrange(model: Neighbors, kernel: Kernel, points: Array, dtype: np.dtype, memory: int) -> Arranged:
    size = bucket(len(points))
    model = to_device(model.replace(points=pad(points, size), codes=pad(fetch(model.codes), size, -1)))
    return Arranged(model, prepare(ranking(kernel), model.points, model.points, dtype, memory))


@compiled(static_argnames=("voters", "memory"))
def score(kernel: Kernel, arranged: Arranged, X: Array, voters: int, memory: int) -> Array:
    """Each class's share of the neighbours. Without `voters`, each pair's later share less its earlier."""
    (model, points), rank, queries = lax.stop_gradient((arranged, ranking(kernel), pad(X, max(len(X), 1))))
    scores = _shares(rank, model, points, queries, memory)[: len(X)]
    if len(model.classes) == 2:
        return scores[:, 1] - scores[:, 0]
    first, second = class_pairs(len(model.classes))
    return scores if voters else scores[:, second] - scores[:, first]


def _shares(rank: Kernel, model: Neighbors, points: Prepared, queries: Array, memory: int) -> Array:
    count, dtype, classes = model.n_neighbors, points.dtype, len(model.classes)
    # The tiles are wide, since keeping the nearest costs the same for each.
    width, height = tile_shape(len(model.points), len(queries), memory, dtype.itemsize)
    width = dividing(points, width)
    tiles = split(points, width), split(model.codes, width, fill=-1)

    def shares(queries: Array) -> Array:
        rows = prepare(rank, queries, model.points, dtype, memory)

        def merge(
            best: tuple[Array, Array], piece: tuple[Prepared, Array]
        ) -> tuple[tuple[Array, Array], Array]:
            nearness = jnp.where(piece[1][None] >= 0, -tile(rank, rows, piece[0], memory), -jnp.inf)
            top, places = _largest(nearness, min(count, len(piece[1])))
            candidates = jnp.concatenate([best[1], piece[1][places]], 1)
            merged, places = lax.top_k(jnp.concatenate([best[0], top], 1), count)
            return (merged, jnp.take_along_axis(candidates, places, 1)), jnp.isnan(nearness).any(1)

        start = jnp.full((len(queries), count), -jnp.inf, dtype), jnp.zeros((len(queries), count), jnp.int32)
        (nearness, codes), undefined = scan_rows(merge, start, tiles)
        valid = model.valid & ~undefined.any(0) & jnp.isfinite(nearness).all(1)
        counts = jax.vmap(functools.partial(jnp.bincount, length=classes))(codes)
        return jnp.where(valid[:, None], counts.astype(dtype) / count, jnp.nan)

    return unless_invalid(map_tiles(shares, queries, height), queries)


def _largest(values: Array, count: int) -> tuple[Array, Array]:
    """`lax.top_k` of each row. That is slow on a CPU, so it sees only the runs with the largest maxima."""
    if values.shape[1] < 4 * _RUN * count or not on_cpu():
        return lax.top_k(values, count)
    padded = jnp.pad(values, ((0, 0), (0, -values.shape[1] % _RUN)), constant_values=-jnp.inf)
    runs = padded.reshape(len(values), -1, _RUN)
    best = jnp.sort(lax.top_k(runs.max(2), count)[1])  # In this order, a tie goes to the earlier row.
    top, places = lax.top_k(jnp.take_along_axis(runs, best[..., None], 1).reshape(len(values), -1), count)
    return top, jnp.take_along_axis(best, places // _RUN, 1) * _RUN + places % _RUN
