"""What every fit reads: its rows, their weights, and any targets."""

import math
from typing import Any, NamedTuple

import numpy as np

from jkernels.data.examples import Examples, read_examples
from jkernels.data.frames import column_names
from jkernels.data.labels import as_labels, encode
from jkernels.data.sparse import is_scipy
from jkernels.kernels.base import Kernel, Shift
from jkernels.runtime.arrays import Array, fetch, finite_rows, namespace
from jkernels.runtime.checks import (
    NON_NEGATIVE,
    as_numbers,
    nan_unless,
    one_per_row,
    require,
    require_finite,
    setting,
)
from jkernels.runtime.memory import read_memory
from jkernels.runtime.tracing import is_traced


class Training(NamedTuple):
    examples: Examples
    weights: Array
    valid: Array  # This is false if a traced argument failed a check. The solver then gives NaN.
    feature_names: tuple[str, ...] | None
    memory: int

    @property
    def rows(self) -> int:
        return len(self.weights)

    def requiring(self, condition: Array) -> "Training":
        return self._replace(valid=self.valid & condition)


def read_training(k: Any, X: Any, sample_weight: Any, tolerated: Shift, memory: Any) -> Training:
    """`tolerated` is the most that moving the rows nearer 0 may do to the kernel, for this learner."""
    examples = read_examples(k, tolerated, memory := read_memory(memory), X=X)
    if not len(rows := examples.sets[0]):
        raise ValueError("X has no rows. A fit needs at least one example.")
    valid = _in_range(examples.kernel) & (finite_rows(rows).all() if is_traced(rows) else np.True_)
    return Training(examples, read_weights(sample_weight, len(rows)), valid, column_names(X), memory)


def read_weights(sample_weight: Any, rows: int) -> Array:
    if sample_weight is None:
        return np.ones(rows)
    weights = one_per_row(
        "sample_weight", setting("sample_weight", sample_weight, NON_NEGATIVE, scalar=False), rows
    )
    some = require(
        weights.any(), lambda: "Every sample_weight is zero. Give at least one row a positive weight."
    )
    return nan_unless(some, weights)


def read_targets(y: Any, rows: int) -> Array:
    """Regression targets in float64: a vector, or a column for each."""
    y = as_numbers("y", y)
    if y.ndim not in (1, 2) or len(y) != rows or not y.size:
        one_per_row("y", y, rows)
    require_finite("y", y)
    return y.astype(np.float64)


def read_targets_or_classes(y: Any, rows: int) -> Array:
    """A column for each target if y holds floats, and otherwise a column of 0 and 1 for each class."""
    if (y if is_traced(y) else as_labels("y", y)).dtype.kind == "f":
        return read_targets(y, rows).reshape(rows, -1)
    if is_traced(y):
        raise TypeError("This needs concrete class labels. Under jit, pass ±1 or one-hot floats.")
    labels = encode(y, rows)
    return np.eye(labels.count)[labels.codes]


def _in_range(kernel: Kernel) -> Array:
    """Constructors refuse a negative hyperparameter, but one may be traced, or have been moved since."""
    valid = np.True_
    for part in kernel.walk():
        for name in set(part.positive) - {"coef0"}:
            valid &= require(
                (fetch(getattr(part, name)) >= 0).all(), lambda: f"A hyperparameter of {kernel} is negative."
            )
    return valid


def default_gamma(X: Any) -> Array:
    """1 / (features × the variance of all entries), as scikit-learn's "scale"; 1 without variance."""
    if is_scipy(X) and 0 < X.nnz < math.prod(X.shape) / 2:
        X, entries = X.tocsr().astype(float), math.prod(X.shape)
        require_finite("X", X.data)
        # Most entries are zeros, so this difference does not cancel.
        return float(1 / (X.shape[1] * (X.multiply(X).sum() / entries - (X.sum() / entries) ** 2) or 1))
    X = as_numbers("X", X)
    if X.ndim < 2 or X.size == 0:
        raise ValueError(
            f"default_gamma needs rows of features, got shape {X.shape}. For one, pass X[:, None]."
        )
    require_finite("X", X)
    X = X.astype(float)
    spread = X[0].size * (X - X.ravel()[0]).var()
    gamma = 1 / namespace(X).where(spread == 0, 1, spread)
    return gamma if is_traced(gamma) else float(gamma)
