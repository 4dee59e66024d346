"""Scoring with a kernel expansion: `arrange` a model once, then `score` any batch."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jkernels.data.labels import class_pairs
from jkernels.data.sparse import entries_per_row
from jkernels.kernels.base import Kernel
from jkernels.matrices.prepared import Prepared, prepare, reference_for
from jkernels.matrices.products import compressed_product, product
from jkernels.matrices.sparsity import Compressed, compress
from jkernels.models.model import Model
from jkernels.models.votes import log_probabilities, unless_invalid, votes
from jkernels.runtime.arrays import Array, bucket, cast_floats, fetch, map_rows, map_tiles, pad, take
from jkernels.runtime.compiling import compiled
from jkernels.runtime.devices import mesh_axes
from jkernels.runtime.shards import gather
from jkernels.runtime.threads import workers

_MANY_POINTS = 1024  # From this many, it pays to skip their zeros.


class Arranged(NamedTuple):
    """A model ready for tiles. Its points are in groups: one for each class in one-vs-one, else just one."""

    points: Prepared  # On a mesh they stay in place, and `members` lists those of each group.
    members: Array | None
    weights: Array
    counts: Array | None  # This many points count in each group.
    reference: Array | None
    compressed: Compressed | None
    intercept: Array
    calibration: Array | None

    def threads(self) -> int:
        """A sparse product runs on one core, so batches of rows should run side by side."""
        return 1 if self.compressed is None else workers()


def arrange(model: Model, kernel: Kernel, points: Array, dtype: np.dtype, memory: int) -> Arranged:
    weights, members = fetch((model.weights, model.members))
    if isinstance(weights, np.ndarray):  # Models of nearby sizes then share compiled code.
        points, weights = pad(points, size := bucket(len(points))), pad(weights, size, 0)
        members = (
            None
            if members is None
            else pad(members.T, bucket(members.shape[1], finest=64 if len(members) < 16 else 4), -1).T
        )
    many = members is None and len(points) >= _MANY_POINTS
    numbers = cast_floats((weights, model.intercept, model.calibration), dtype)
    return _in_groups(kernel, points, members, compress(points) if many else None, *numbers, memory=memory)


@compiled(static_argnames="memory")
def _in_groups(
    kernel: Kernel,
    points: Array,
    members: Array | None,
    compressed: Compressed | None,
    weights: Array,
    intercept: Array,
    calibration: Array | None,
    memory: int,
) -> Arranged:
    reference = reference_for(points) if compressed is None else None
    prepared = prepare(kernel, points, reference, weights.dtype, memory)
    rest = reference, compressed, intercept, calibration
    if members is None:
        return Arranged(take(prepared, None), None, weights[None], None, *rest)
    counted, members = members >= 0, jnp.maximum(members, 0)
    weights = jnp.where(jnp.expand_dims(counted, range(2, weights.ndim + 1)), weights[members], 0)
    in_place = Arranged(prepared, members, weights, counted.sum(1, dtype=jnp.int32), *rest)
    return in_place if mesh_axes() else in_place._replace(points=take(prepared, members), members=None)


@compiled(static_argnames=("voters", "memory"))
def score(kernel: Kernel, model: Arranged, X: Array, voters: int, memory: int) -> Array:
    """The margins, or the votes of the pairs if that many classes are `voters`."""

    def score_some(X: Array) -> Array:
        scores = _sums(kernel, model, X, memory) + model.intercept[None]
        if model.calibration is not None:
            scores = model.calibration[:1] * scores + model.calibration[1:]
        if voters:
            scores = (votes if model.calibration is None else log_probabilities)(scores, voters)
        return unless_invalid(scores, X)

    if mesh_axes() and len(X):
        return score_some(X)
    bytes_per_row = 4 * model.weights.dtype.itemsize * (2 * model.intercept.size + entries_per_row(X))
    return map_tiles(score_some, pad(X, max(len(X), 1)), max(memory // 2 // bytes_per_row, 1))[: len(X)]


def _sums(kernel: Kernel, model: Arranged, X: Array, memory: int) -> Array:
    """Σ coef k(x, points). In one-vs-one each point is evaluated once, for all the pairs of its class."""
    rows = prepare(kernel, X, model.reference, model.weights.dtype, memory)

    def over_group(group: tuple[Prepared | Array, Array, Array | None]) -> Array:
        points, weights, count = group
        if model.compressed is not None:
            return compressed_product(kernel, rows, points, model.compressed, weights, memory)
        points = points if model.members is None else gather(model.points, points)
        return product(kernel, rows, points, weights, memory, count)

    groups = model.points if model.members is None else model.members, model.weights, model.counts
    if len(model.weights) == 1:
        return over_group(take(groups, 0))
    sums, (first, second) = map_rows(over_group, groups), class_pairs(len(model.weights))
    return (sums[first, :, second] + sums[second, :, first]).T
