"""The support vector classifier."""

from typing import Any

import numpy as np

from jkernels.arrays import Array, bucket, namespace, pad
from jkernels.kernels.base import Shift
from jkernels.labels import Labels, class_weights, encode, require_two_classes
from jkernels.learners.training import Training, class_members, read_training, sparse_model, weights_by_row
from jkernels.model import Model, class_pairs
from jkernels.solvers.columns import Subset
from jkernels.solvers.driver import Task
from jkernels.solvers.dual import Settings, solve_many, solve_one
from jkernels.solvers.problem import Dual


def fit_svm(
    k: Any,
    X: Any,
    y: Any,
    *,
    C: Any = 1.0,
    sample_weight: Any = None,
    class_weight: Any = None,
    classes: Any = None,
    init: Model | None = None,
    tol: Any = 1e-3,
    max_iter: int | None = None,
    solver: str = "block",
    memory: int | None = None,
) -> Model:
    """Fit a support vector classifier; with more than two classes, one for each pair.

    Args:
        C: The price of a margin violation. Row i's coefficient is at most C times its weight in size.
        class_weight: A dict from label to weight, or "balanced" to give all classes the same total weight.
        classes: Every label, for when y is traced or lacks some.
        init: A model to start from, fitted on the same rows or on the first of them.
        tol: The KKT gap at which to stop, as in LIBSVM.
        max_iter: The most steps for each pair of classes.
        solver: "block", or "full" for plain projected gradient ascent on a stored Gram matrix.
        memory: The working memory, in bytes.
    """
    training = read_training(k, X, sample_weight, Shift.CHANGES_THE_INTERCEPT)
    training, C = training.number("C", C)
    labels = encode(y, training.rows, classes)
    weights = class_weights(class_weight, labels, training.weights)
    valid = training.valid & labels.valid & require_two_classes(labels, weights) & (weights >= 0).all()
    fit = _fit_two if labels.count == 2 else _fit_pairs
    return fit(
        training._replace(valid=valid), labels, C * weights, init, Settings(tol, max_iter, solver, memory)
    )


def _dual(positive: Array, box: Array) -> Dual:
    """In signed coefficients β = yα: maximise y·β − ½ βᵀKβ, with 0 ≤ α ≤ box and Σβ = 0."""
    xp = namespace(positive, box)
    signs = xp.where(positive, 1, -1).astype(box.dtype)
    total = np.zeros((*box.shape[:-1], 1), box.dtype)
    return Dual(signs, xp.where(positive, 0, -box), xp.where(positive, box, 0), total)


def _fit_two(training: Training, labels: Labels, box: Array, init: Model | None, settings: Settings) -> Model:
    start = None if init is None else weights_by_row(init, training.rows, ())
    beta, multipliers, info = solve_one(
        training.examples, _dual(labels.codes == 1, box), start, training.valid, settings
    )
    return sparse_model(
        training, beta, intercept=multipliers[0], info=info, task="classify", labels=labels.classes
    )


def _fit_pairs(
    training: Training, labels: Labels, box: Array, init: Model | None, settings: Settings
) -> Model:
    """Every class is padded to the same length, so that all pairs share one compiled solver."""
    classes, codes = labels.count, labels.codes
    pairs = np.stack(class_pairs(classes), 1)
    start = None if init is None else weights_by_row(init, training.rows, (classes,))
    xp = namespace(codes, box, start, training.valid)

    members = class_members(codes, classes)
    members = pad(members.T, height := bucket(members.shape[1]), -1).T
    real, rows = members[pairs] >= 0, members[pairs].clip(0)  # shape (pairs, 2, height)

    def by_variable(values: Array) -> Array:
        return xp.where(real, values, 0).reshape(len(pairs), -1)

    positive = np.broadcast_to(np.arange(2 * height) >= height, (len(pairs), 2 * height))
    start = None if start is None else by_variable(xp.asarray(start)[rows, pairs[:, ::-1, None]])
    dual = _dual(positive, by_variable(xp.asarray(box)[rows]))
    tasks = Task(dual, Subset(pairs, rows), start, xp.broadcast_to(training.valid, len(pairs)))
    beta, multipliers, info = solve_many(training.examples, tasks, classes, settings)

    weights = _by_opponent(beta.reshape(rows.shape), pairs, members, training.rows)
    intercept = multipliers[:, 0]
    return sparse_model(
        training, weights, codes, intercept=intercept, info=info, task="classify", labels=labels.classes
    )


def _by_opponent(beta: Array, pairs: Array, members: Array, rows: int) -> Array:
    """Each row's coefficient against each class, from each pair's coefficients."""
    xp, classes = namespace(beta, members), len(members)
    # Side s of pair p is entry 2p + s; one more, of zeros, stands for a class against itself.
    sides = xp.concatenate([beta.reshape(2 * len(pairs), -1), xp.zeros_like(beta[0, :1])])
    side_of = np.full((classes, classes), 2 * len(pairs), np.int32)
    side_of[pairs, pairs[:, ::-1]] = np.arange(2 * len(pairs)).reshape(-1, 2)
    by_member = sides[side_of].swapaxes(1, 2).reshape(-1, classes)
    return by_member[namespace(members).argsort(members.ravel())[-rows:]]
