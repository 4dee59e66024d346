"""Scoring by the classes of the nearest points."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jkernels.arrays import (
    Array,
    as_type,
    bucket,
    dividing,
    is_traced,
    map_tiles,
    pad,
    split,
    to_device,
    to_host,
)
from jkernels.devices import on_cpu
from jkernels.float64 import in_float64
from jkernels.kernels.base import Kernel
from jkernels.kernels.examples import Examples
from jkernels.kernels.ranking import is_a_distance, ranking
from jkernels.matrices.budget import tile_shape
from jkernels.matrices.prepared import Prepared, prepare
from jkernels.matrices.tiles import tile
from jkernels.model import Neighbors, class_pairs
from jkernels.scoring.classes import unless_invalid
from jkernels.threads import workers
from jkernels.wide import Wide, rounded

_RUN = 32


class Arranged(NamedTuple):
    model: Neighbors
    points: Prepared | Wide  # wide ones are prepared in float64, for each batch


def threads_for(_: Arranged) -> int:
    """Picking the nearest runs on one core."""
    return workers()


def arrange(model: Neighbors, examples: Examples, memory: int) -> Arranged:
    arrays, size = (model.wide_points, model.codes), bucket(len(model.points))
    points, codes = arrays if is_traced(arrays) else to_host(arrays)
    points = pad(points if isinstance(points, Wide) else as_type(points, examples.sets[0].dtype), size)
    model = to_device(
        model.replace(points=rounded(points), codes=pad(codes, size, -1), point_remainders=None)
    )
    rank = ranking(examples.kernel)
    if examples.is_wide or (examples.can_widen and not is_a_distance(rank)):
        return Arranged(model, to_device(points if isinstance(points, Wide) else Wide(points)))
    return Arranged(model, prepare(rank, model.points, model.points, examples.dtype, memory))


@functools.partial(jax.jit, static_argnames=("pairwise", "memory"))
def score(kernel: Kernel, arranged: Arranged, X: Array | Wide, pairwise: bool, memory: int) -> Array:
    """Each class's share of the neighbours; for a pair, the later class's share less the earlier's."""
    (model, points), rank, queries = lax.stop_gradient((arranged, ranking(kernel), pad(X, max(len(X), 1))))

    def in_all_digits(rank: Kernel, model: Neighbors, points: Array, queries: Array) -> Array:
        prepared = prepare(rank, points, points, np.dtype(np.float64), memory)
        return _shares(rank, model.replace(points=points), prepared, queries, memory).astype(np.float32)

    if isinstance(points, Wide):
        scores = in_float64(in_all_digits, rank, model, points, queries)[: len(X)]
    else:
        scores = _shares(rank, model, points, queries, memory)[: len(X)]
    if len(model.classes) == 2:
        return scores[:, 1] - scores[:, 0]
    first, second = class_pairs(len(model.classes))
    return scores[:, second] - scores[:, first] if pairwise else scores


def _shares(rank: Kernel, model: Neighbors, points: Prepared, queries: Array, memory: int) -> Array:
    count, dtype, classes = model.n_neighbors, points.dtype, len(model.classes)
    # Wide tiles, since keeping the nearest costs the same for each.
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
        (nearness, codes), undefined = lax.scan(merge, start, tiles)
        sound = model.valid & ~undefined.any(0) & jnp.isfinite(nearness).all(1)
        counts = jax.vmap(functools.partial(jnp.bincount, length=classes))(codes)
        return jnp.where(sound[:, None], counts.astype(dtype) / count, jnp.nan)

    return unless_invalid(map_tiles(shares, queries, height), queries)


def _largest(values: Array, count: int) -> tuple[Array, Array]:
    """`lax.top_k` of each row, which is slow on a CPU. They lie in the runs with the largest maxima."""
    if values.shape[1] < 4 * _RUN * count or not on_cpu():
        return lax.top_k(values, count)
    padded = jnp.pad(values, ((0, 0), (0, -values.shape[1] % _RUN)), constant_values=-jnp.inf)
    runs = padded.reshape(len(values), -1, _RUN)
    best = jnp.sort(lax.top_k(runs.max(2), count)[1])  # in order, so that a tie goes to the earlier row
    top, places = lax.top_k(jnp.take_along_axis(runs, best[..., None], 1).reshape(len(values), -1), count)
    return top, jnp.take_along_axis(best, places // _RUN, 1) * _RUN + places % _RUN
