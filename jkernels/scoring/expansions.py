"""Scoring with a kernel expansion."""

import functools
import math
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jkernels.arrays import (
    Array,
    bucket,
    cast_floats,
    is_eager,
    is_sharded,
    is_traced,
    map_tiles,
    namespace,
    pad,
    take,
    to_device,
    to_host,
)
from jkernels.derivatives import precisely
from jkernels.devices import mesh_axes
from jkernels.kernels.base import Kernel
from jkernels.kernels.examples import Examples
from jkernels.matrices.prepared import Prepared, prepare, sample_of
from jkernels.matrices.products import compressed_product, product
from jkernels.matrices.sparsity import Compressed, compress
from jkernels.model import Model, class_pairs
from jkernels.scoring.classes import log_probabilities, unless_invalid, votes
from jkernels.shards import gather
from jkernels.sparse import SparseRows, stored_values
from jkernels.threads import workers

_MANY_POINTS = 1024  # from which it pays to skip their zeros


class _Grouped(NamedTuple):
    """Points ready for tiles, in groups: one for each class in one-vs-one, else just one."""

    points: Prepared
    weights: Array
    counts: Array | None  # of the points that count in each group
    reference: Array | None
    members: Array | None = None  # on a mesh, each group's rows of `points`, which are then in no groups
    compressed: Compressed | None = None  # the points of a single group, without their zeros

    @property
    def groups(self) -> int:
        return len(self.weights)

    def margins(self, kernel: Kernel, X: Array, memory: int) -> Array:
        rows = prepare(kernel, X, self.reference, self.weights.dtype, memory)
        if self.compressed is not None:
            points, weights = take((self.points, self.weights), 0)
            return compressed_product(kernel, rows, points, self.compressed, weights, memory)

        def sum_over(points: Prepared | Array, weights: Array, count: Array | None) -> Array:
            points = points if self.members is None else gather(self.points, points)
            return product(kernel, rows, points, weights, memory, count)

        groups = self.points if self.members is None else self.members, self.weights, self.counts
        sums = (
            sum_over(*take(groups, 0))[None]
            if self.groups == 1
            else lax.map(lambda group: sum_over(*group), groups)
        )
        if len(sums) == 1:
            return sums[0]
        first, second = class_pairs(len(sums))
        return (sums[first, :, second] + sums[second, :, first]).T


class _Precise(NamedTuple):
    """An expansion with more digits than float32. Each point and weight is a stack of parts to be summed."""

    points: Array
    weights: Array
    members: Array | None

    @property
    def groups(self) -> int:
        return 1 if self.members is None else len(self.members)

    def margins(self, kernel: Kernel, X: Array, memory: int) -> Array:
        def evaluate(dtype: Any, kernel: Kernel, X: Array, precise: _Precise) -> Array:
            points, weights = jax.tree.map(_summed, precise[:2])
            X = _summed(X) if len(X.shape) > len(points.shape) else X
            return _group(kernel, points, weights, precise.members, memory).margins(kernel, X, memory)

        return precisely(evaluate, self.weights.dtype, kernel, X, self)


def _summed(parts: Array) -> Array:
    return functools.reduce(operator.add, jnp.unstack(parts, axis=1))


def _in_parts(values: Array, remainders: Array | None) -> Array:
    if remainders is None:
        return jax.tree.map(lambda leaf: leaf[:, None], values)
    return namespace(values, remainders).stack([values, *remainders.astype(values.dtype)], 1)


class Arranged(NamedTuple):
    expansion: _Grouped | _Precise
    intercept: Array
    calibration: Array | None


def threads_for(model: Arranged) -> int:
    """A sparse product runs on one core, so batches of rows should run side by side."""
    return (
        workers() if isinstance(model.expansion, _Grouped) and model.expansion.compressed is not None else 1
    )


def arrange(model: Model, examples: Examples, memory: int) -> Arranged:
    (queries,), dtype, points = examples.sets, examples.dtype, model.points
    arrays = model.weights, model.remainders, model.point_remainders, model.members
    concrete = not is_traced(points, arrays)
    weights, remainders, point_remainders, members = to_host(arrays) if concrete else arrays
    points = to_host(points) if concrete and not is_sharded(points) else points
    points, weights = points.astype(queries.dtype), weights.astype(dtype)
    if precise := remainders is not None or len(queries.shape) > len(points.shape):
        points, weights = _in_parts(points, point_remainders), _in_parts(weights, remainders)
    if concrete:
        points, weights = pad(points, size := bucket(len(points))), pad(weights, size, 0)
        members = None if members is None else pad(members.T, bucket(members.shape[1]), -1).T
    if precise:
        expansion = to_device(_Precise(points, weights, members))
    else:
        many = members is None and len(points) >= _MANY_POINTS and not isinstance(points, SparseRows)
        compressed = compress(points) if many and is_eager(model, examples) else None
        expansion = _group(examples.kernel, points, weights, members, memory, compressed)
    return Arranged(expansion, *cast_floats((model.intercept, model.calibration), dtype))


@functools.partial(jax.jit, static_argnames="memory")
def _group(
    kernel: Kernel,
    points: Array,
    weights: Array,
    members: Array | None,
    memory: int,
    compressed: Compressed | None = None,
) -> _Grouped:
    reference = sample_of(points) if compressed is None else None
    prepared = prepare(kernel, points, reference, weights.dtype, memory)
    if members is None:
        return _Grouped(take(prepared, None), weights[None], None, reference, compressed=compressed)
    counted, members = members >= 0, jnp.maximum(members, 0)
    weights = jnp.where(jnp.expand_dims(counted, range(2, weights.ndim + 1)), weights[members], 0)
    grouped = _Grouped(prepared, weights, counted.sum(1, dtype=jnp.int32), reference)
    return (
        grouped._replace(members=members) if mesh_axes() else grouped._replace(points=take(prepared, members))
    )


@functools.partial(jax.jit, static_argnames=("pairwise", "memory"))
def score(kernel: Kernel, model: Arranged, X: Array, pairwise: bool, memory: int) -> Array:
    groups = model.expansion.groups

    def score_some(X: Array) -> Array:
        scores = model.expansion.margins(kernel, X, memory) + model.intercept[None]
        if model.calibration is not None:
            scores = model.calibration[:1] * scores + model.calibration[1:]
        if groups > 1 and not pairwise:
            scores = (votes if model.calibration is None else log_probabilities)(scores, groups)
        return unless_invalid(scores, X)

    if mesh_axes() and len(X):
        return score_some(X)
    bytes_per_row = 4 * model.intercept.dtype.itemsize * (groups**2 + math.prod(stored_values(X).shape[1:]))
    return map_tiles(score_some, pad(X, max(len(X), 1)), max(memory // 2 // bytes_per_row, 1))[: len(X)]
