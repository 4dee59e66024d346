"""What every fit does first and last: read its data, and build its model."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jkernels.arrays import Array, cast_floats, is_sharded, is_traced, namespace, take, to_device, to_host
from jkernels.checks import (
    NON_NEGATIVE,
    POSITIVE,
    RANGES,
    as_numbers,
    one_per_row,
    parameter,
    require_finite,
    row_weights,
)
from jkernels.frames import column_names
from jkernels.kernels.base import Shift
from jkernels.kernels.conversion import shifted
from jkernels.kernels.examples import Examples
from jkernels.kernels.reading import read_examples
from jkernels.kernels.rounding import SLACK_OF_FITS
from jkernels.matrices.sparsity import hold
from jkernels.model import Model, stored
from jkernels.wide import Wide, rounded

_LARGE_C = 1e4


class Training(NamedTuple):
    examples: Examples
    weights: Array
    valid: Array  # False if a traced argument is out of range
    feature_names: tuple[str, ...] | None

    @property
    def rows(self) -> int:
        return len(self.examples.sets[0])

    def number(self, name: str, value: Any, allowed: str = POSITIVE) -> tuple["Training", Array]:
        """A hyperparameter in the working type, and this record with its range taken into `valid`."""
        value = _narrowed(name, parameter(name, value, allowed), allowed, self.examples.dtype)
        return self._replace(valid=self.valid & RANGES[allowed](value)), value

    def price(self, C: Any) -> tuple["Training", Array]:
        """`number` for C. Coefficients as large as a large C magnify even the least rounding."""
        training, C = self.number("C", C)
        large = not is_traced(C) and C >= _LARGE_C
        return training._replace(examples=self.examples.widened()) if large else training, C


def box_sizes(C: Array, weights: Array) -> Array:
    with np.errstate(over="ignore"):
        return _narrowed("C times a row's weight", C * weights, NON_NEGATIVE, weights.dtype)


def read_training(
    k: Any, X: Any, sample_weight: Any, tolerated: Shift, memory: int | None = None
) -> Training:
    examples = read_examples(k, tolerated, SLACK_OF_FITS, X=hold(k, memory, X)[0])
    if not (rows := len(examples.sets[0])):
        raise ValueError("X has no rows. A fit needs at least one example.")
    weights = _narrowed("sample_weight", row_weights(sample_weight, rows), NON_NEGATIVE, examples.dtype)
    valid = RANGES[NON_NEGATIVE](weights).all() & (weights > 0).any()
    return Training(examples, weights, valid & examples.kernel.in_range(), column_names(X))


def _narrowed(name: str, value: Array, allowed: str, dtype: np.dtype) -> Array:
    with np.errstate(over="ignore"):
        value = namespace(value).asarray(value, dtype)
    parameter(f"{name}, as {dtype},", value, allowed, scalar=False)
    return value


def read_targets(training: Training, y: Any, centred: bool) -> tuple[Training, Array, Array]:
    """Regression targets in the working type, less an offset that is removed in their own precision."""
    y, dtype = as_numbers("y", y), training.examples.dtype
    if y.ndim not in (1, 2) or len(y) != training.rows or not y.size:
        one_per_row("y", y, training.rows)
    require_finite("y", y)
    with np.errstate(over="ignore", invalid="ignore"):
        leading = y.astype(dtype)
        offset = _median(leading, training.weights) if centred else np.zeros(y.shape[1:], dtype)
        targets = shifted(y, offset) if is_traced(y) else _less(y, leading, offset)
    require_finite(f"y, as {dtype},", targets)
    return (
        training._replace(valid=training.valid & namespace(targets).isfinite(targets).all()),
        targets,
        offset,
    )


def _less(y: np.ndarray, leading: np.ndarray, offset: Array) -> Array:
    """In two parts, as a traced offset would round y first. Without a barrier XLA would join them again."""
    near = lax.optimization_barrier(leading - offset[None]) if is_traced(offset) else leading - offset[None]
    return near + (y.astype(np.float64) - leading).astype(leading.dtype)


def _median(y: Array, weights: Array) -> Array:
    """Any offset will do, as the intercept takes it up. But no outlier or absent row may drag it away."""
    xp, present = namespace(y, weights), weights > 0
    values = xp.where(xp.expand_dims(present, tuple(range(1, y.ndim))), y, np.inf)
    middle = xp.sort(values, axis=0)[present.sum() // 2]
    return lax.stop_gradient(middle) if is_traced(middle) else middle


def sparse_model(
    training: Training,
    weights: Array | Wide,
    intercept: Array | Wide,
    codes: Array | None = None,
    **fields: Any,
) -> Model:
    """A model of the rows with non-zero `weights`. `codes` are the rows' classes in one-vs-one.

    A traced or sharded one holds every row, and lists those that count.
    """
    examples = training.examples
    (X,) = examples.widened().sets if isinstance(weights, Wide) else rounded(examples.sets)
    used = (rounded(weights) != 0).reshape(len(X), -1).any(1)
    support, members = np.arange(len(X), dtype=np.int32), None
    holds_all = is_traced(weights) or is_sharded(X)
    if not holds_all:
        support = support[used]
        X, weights, used, codes = take((X, weights, used, codes), support)
    if codes is not None:
        members = class_members(codes, weights.shape[1], used)
    elif holds_all:
        members = class_members(np.zeros(len(X), np.int32), 1, used)
    fields |= stored(points=X, weights=weights, intercept=cast_floats(intercept, examples.dtype))
    return build_model(training, support=support, members=members, **fields)


def build_model(training: Training, **fields: Any) -> Model:
    kernel, _, origin, _ = training.examples
    return to_device(Model(kernel, origin=origin, feature_names=training.feature_names, **fields))


def class_members(codes: Array, classes: int, used: Array = np.True_) -> Array:
    """The used rows of each class, in order: shape (classes, the largest class), padded with −1."""
    width = len(codes) if is_traced(codes) else max(np.bincount(codes, minlength=1).max(), 1)
    xp = namespace(codes, used)
    keys = xp.where(used, codes, classes)
    order = xp.argsort(keys, stable=True).astype(np.int32)
    starts = xp.searchsorted(keys[order], np.arange(classes + 1, dtype=np.int32)).astype(np.int32)
    places = starts[:-1, None] + np.arange(width, dtype=np.int32)[None]
    return xp.where(places < starts[1:, None], order[xp.minimum(places, len(codes) - 1)], -1).astype(np.int32)


def weights_by_row(init: Model, rows: int, shape: tuple[int, ...]) -> Array:
    """An earlier model's weights, placed on the training rows that its `support` names."""
    if not isinstance(init, Model) or init.weights.shape[1:] != shape:
        raise ValueError(f"init must be a model of the same kind, with the same classes; got {init}.")
    if is_traced(init.weights, init.support):
        start: Array = (
            jnp.zeros((rows, *shape), init.weights.dtype).at[init.support].set(init.weights, mode="drop")
        )
        return jnp.nan_to_num(start)
    support, weights = to_host((init.support, init.weights))
    start = np.zeros((rows, *shape), weights.dtype)
    start[support[support < rows]] = np.nan_to_num(weights[support < rows])
    return start
