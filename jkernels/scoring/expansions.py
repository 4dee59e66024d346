"""Scoring with a kernel expansion."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jkernels.arrays import (
    Array,
    as_type,
    bucket,
    cast_floats,
    is_eager,
    is_sharded,
    is_traced,
    map_tiles,
    pad,
    take,
    to_device,
    to_host,
)
from jkernels.devices import mesh_axes
from jkernels.float64 import precisely
from jkernels.kernels.base import Kernel
from jkernels.kernels.examples import Examples
from jkernels.matrices.prepared import Prepared, prepare, reference_for
from jkernels.matrices.products import compressed_product, product
from jkernels.matrices.sparsity import Compressed, compress
from jkernels.model import Model, class_pairs
from jkernels.scoring.classes import log_probabilities, unless_invalid, votes
from jkernels.shards import gather
from jkernels.sparse import SparseRows, stored_values
from jkernels.threads import workers
from jkernels.wide import Wide, rounded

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

    def margins(self, kernel: Kernel, X: Array, intercept: Array, memory: int) -> Array:
        return self._sums(kernel, X, memory) + intercept[None]

    def _sums(self, kernel: Kernel, X: Array, memory: int) -> Array:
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
    """An expansion to be summed in float64."""

    points: Array | Wide
    weights: Array | Wide
    members: Array | None

    @property
    def groups(self) -> int:
        return 1 if self.members is None else len(self.members)

    def margins(self, kernel: Kernel, X: Array | Wide, intercept: Array | Wide, memory: int) -> Array:
        def evaluate(_: Any, kernel: Kernel, precise: _Precise, X: Array, intercept: Array) -> Array:
            return _group(kernel, *precise, memory).margins(kernel, X, intercept, memory)

        return precisely(evaluate, self.weights.dtype, kernel, self, X, intercept)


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
    arrays = model.wide_points, model.wide_weights, model.members
    points, weights, members = arrays
    if concrete := not is_traced(arrays):
        points = points if is_sharded(points) else to_host(points)
        weights, members = to_host((weights, members))
    points = points if isinstance(points, Wide) else as_type(points, examples.sets[0].dtype)
    weights, intercept, calibration = cast_floats(
        (weights, model.wide_intercept, model.calibration), examples.dtype
    )
    if concrete:
        points, weights = pad(points, size := bucket(len(points))), pad(weights, size, 0)
        members = None if members is None else pad(members.T, bucket(members.shape[1]), -1).T
    if examples.is_wide or isinstance(weights, Wide):
        return Arranged(to_device(_Precise(points, weights, members)), intercept, calibration)
    many = members is None and len(points) >= _MANY_POINTS and not isinstance(points, SparseRows)
    compressed = compress(points) if many and is_eager(model, examples) else None
    return Arranged(
        _group(examples.kernel, points, weights, members, memory, compressed), rounded(intercept), calibration
    )


@functools.partial(jax.jit, static_argnames="memory")
def _group(
    kernel: Kernel,
    points: Array,
    weights: Array,
    members: Array | None,
    memory: int,
    compressed: Compressed | None = None,
) -> _Grouped:
    reference = reference_for(points) if compressed is None else None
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
        scores = model.expansion.margins(kernel, X, model.intercept, memory)
        if model.calibration is not None:
            scores = model.calibration[:1] * scores + model.calibration[1:]
        if groups > 1 and not pairwise:
            scores = (votes if model.calibration is None else log_probabilities)(scores, groups)
        return unless_invalid(scores, X)

    if mesh_axes() and len(X):
        return score_some(X)
    bytes_per_row = (
        4 * model.intercept.dtype.itemsize * (groups**2 + math.prod(stored_values(rounded(X)).shape[1:]))
    )
    return map_tiles(score_some, pad(X, max(len(X), 1)), max(memory // 2 // bytes_per_row, 1))[: len(X)]
