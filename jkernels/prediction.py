"""Evaluating a model on new rows."""

import functools
import math
import weakref
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jkernels.arrays import Array, bucket, in_batches, is_eager, is_traced, map_tiles, namespace, pad, take
from jkernels.kernels.base import Kernel
from jkernels.kernels.examples import Examples, read_queries
from jkernels.labels import decode
from jkernels.matrices.budget import read_memory
from jkernels.matrices.gram import UNDEFINED
from jkernels.matrices.prepared import Prepared, prepare, sample_of
from jkernels.matrices.products import product
from jkernels.model import Model, class_pairs


def decision_function(model: Model, X: Any, *, pairwise: bool = False, memory: int | None = None) -> Array:
    """The model's scores on the rows of X.

    With two classes the shape is (n,), and a positive score means `classes[1]`. With more it is
    (n, classes): one-vs-one votes, plus less than half a vote that grows with the summed margins.
    Votes jump, so a loss should use `pairwise=True`: shape (n, pairs), ordered (0, 1), (0, 2), …,
    and positive for the later class.
    """
    scores = _scores(model, X, pairwise, memory)
    return scores if is_traced(scores) else jax.device_put(scores)


def predict(model: Model, X: Any, *, memory: int | None = None) -> Array:
    """A classifier's labels, in their own type.

    Under `jit` a row with NaN or infinity gets NaN, or the integer type's minimum; eagerly it raises.
    """
    scores = _scores(model, X, False, memory)
    xp = namespace(scores)
    if scores.ndim == 1:
        return decode(model.labels, (scores > 0).astype(np.int32), ~xp.isnan(scores))
    return decode(model.labels, scores.argmax(1), ~xp.isnan(scores).any(1))


def _scores(model: Model, X: Any, pairwise: bool, memory: int | None) -> Array:
    if not isinstance(model, Model):
        raise TypeError(f"Expected a fitted model first, then X; got {type(model).__name__}.")
    memory = read_memory(memory)
    examples = read_queries(model.kernel, X, model.points, model.origin)
    kernel, (X,) = examples.kernel, examples.sets
    if not is_eager(model, X):
        return _evaluate(kernel, _expand(model, examples, memory), X, pairwise, memory)

    remembered = _expansions.setdefault(model, {})
    if (key := (X.dtype, examples.dtype)) not in remembered:
        remembered[key] = _expand(model, examples, memory)
    scores = in_batches(lambda batch: _evaluate(kernel, remembered[key], batch, pairwise, memory), X)
    if np.isnan(scores).any():
        row = np.argwhere(np.isnan(scores))[0, 0]
        raise ValueError(
            f"The model gave NaN for row {row}. If its fit succeeded, the kernel failed. {UNDEFINED}"
        )
    return scores


class _Expansion(NamedTuple):
    """A model's points, ready for tiles, in groups: one for each class in one-vs-one, else just one."""

    points: Prepared
    weights: Array
    counts: Array | None  # of the points that count in each group
    intercept: Array
    reference: Array


# Preparing the points costs more than predicting a few rows, so it is kept while the model lives.
_expansions: weakref.WeakKeyDictionary[Model, dict[Any, _Expansion]] = weakref.WeakKeyDictionary()


def _expand(model: Model, examples: Examples, memory: int) -> _Expansion:
    points, weights, members = model.points, model.weights, model.members
    if not is_traced(points, weights, members):
        points, weights, members = jax.device_get((points, weights, members))
        size = bucket(len(points))
        points, weights = pad(points, size), pad(weights, size, 0)
        members = None if members is None else pad(members.T, bucket(members.shape[1]), -1).T
    points, weights = points.astype(examples.sets[0].dtype), weights.astype(examples.dtype)
    return _grouped(examples.kernel, points, weights, members, model.intercept.astype(examples.dtype), memory)


@functools.partial(jax.jit, static_argnames="memory")
def _grouped(
    kernel: Kernel, points: Array, weights: Array, members: Array | None, intercept: Array, memory: int
) -> _Expansion:
    reference = sample_of(points)
    prepared = prepare(kernel, points, reference, weights.dtype, memory)
    if members is None:
        return _Expansion(take(prepared, None), weights[None], None, intercept, reference)
    counted = members >= 0
    prepared, weights = take((prepared, weights), jnp.maximum(members, 0))
    weights = jnp.where(jnp.expand_dims(counted, range(2, weights.ndim)), weights, 0)
    return _Expansion(prepared, weights, counted.sum(1, dtype=jnp.int32), intercept, reference)


@functools.partial(jax.jit, static_argnames=("pairwise", "memory"))
def _evaluate(kernel: Kernel, expansion: _Expansion, X: Array, pairwise: bool, memory: int) -> Array:
    groups, dtype = len(expansion.weights), expansion.weights.dtype

    def score(X: Array) -> Array:
        rows = prepare(kernel, X, expansion.reference, dtype, memory)
        sums = lax.map(
            lambda group: product(kernel, rows, group[0], group[1], memory, group[2]), expansion[:3]
        )
        if groups == 1:
            scores = sums[0] + expansion.intercept[None]
        else:
            first, second = class_pairs(groups)
            scores = (sums[first, :, second] + sums[second, :, first]).T + expansion.intercept[None]
            scores = scores if pairwise else _votes(scores, groups)
        # An infinite row is far from every point, and would quietly get the intercept.
        finite = jnp.isfinite(X).reshape(len(X), -1).all(1)
        return jnp.where(jnp.expand_dims(finite, range(1, scores.ndim)), scores, jnp.nan)

    bytes_per_row = dtype.itemsize * 4 * (groups**2 + math.prod(X.shape[1:]))
    return map_tiles(score, pad(X, max(len(X), 1)), max(memory // 2 // bytes_per_row, 1))[: len(X)]


def _votes(margins: Array, classes: int) -> Array:
    def tally(for_first: Array, for_second: Array) -> Array:
        first, second = class_pairs(classes)
        return (
            jnp.zeros((classes, len(margins)), margins.dtype)
            .at[first]
            .add(for_first.T)
            .at[second]
            .add(for_second.T)
            .T
        )

    wins = (margins > 0).astype(margins.dtype)
    summed = tally(-margins, margins)
    return tally(1 - wins, wins) + summed / (3 * (abs(summed) + 1))
