"""The kernel perceptron, in its dual form."""

from typing import Any

import numpy as np

from jkernels.data.labels import Labels, class_pairs, class_totals, encode, require_two_classes
from jkernels.data.sparse import SparseRows
from jkernels.data.training import Training, read_training
from jkernels.kernels.base import Shift, as_kernel
from jkernels.matrices.gram import undefined
from jkernels.matrices.prepared import prepare
from jkernels.models.building import support_model
from jkernels.models.model import Model
from jkernels.models.prediction import queries_for, scores_of
from jkernels.runtime.arrays import Array, bucket, fetch, namespace, pad, stop_gradient
from jkernels.runtime.checks import iteration_cap, nan_unless, setting
from jkernels.runtime.entry import public
from jkernels.runtime.tracing import known
from jkernels.solvers.perceptron import Problem, train
from jkernels.solvers.report import Status, ended_with, warn_unconverged


@public
def fit_perceptron(
    k: Any,
    X: Any,
    y: Any,
    *,
    eta: Any = 1.0,
    max_epochs: int = 100,
    fit_intercept: bool = True,
    average: bool = False,
    key: Array | None = None,
    sample_weight: Any = None,
    classes: Any = None,
    init: Model | None = None,
    memory: int | None = None,
    progress: bool = False,
) -> Model:
    """Go through the rows, and on each mistake (y f(x) ≤ 0) add η y to that row's coefficient.

    It stops after a clean pass (`info.converged`) or at `max_epochs`. Many classes get a perceptron per pair.

    Args:
        fit_intercept: Whether to add a homogeneous coordinate, which is the kernel k + 1.
        average: Return the mean of the models after each row visited, which copes better with noise.
        key: A JAX random key, to shuffle each pass. Without one the rows go in order.
        sample_weight: Scales each row's η.
        init: A classifier to continue from, with the same kernel and classes. X holds new rows; the old
            points stay, with `support` −1.
    """
    training = read_training(k, X, sample_weight, Shift.CHANGES_NOTHING, memory)
    eta, max_epochs = setting("eta", eta), iteration_cap("max_epochs", max_epochs)
    if init is None:
        labels = encode(y, training.rows, classes)
        training = training.requiring(require_two_classes(labels, training.weights))
        offsets = _head_starts(labels, training.weights)
        decisions = namespace(offsets).broadcast_to(offsets, (training.rows, offsets.size))
    else:
        init = _read_init(init, k)
        labels = encode(y, training.rows, init.classes)
        examples = queries_for(init, X, training.memory)
        training = training._replace(examples=examples, feature_names=init.feature_names).requiring(
            labels.valid
        )
        offsets = fetch(init.intercept).astype(np.float64)
        decisions = scores_of(init, X, True, memory).reshape(training.rows, -1).astype(np.float64)

    examples = training.examples.for_sums()
    kernel, (rows,) = stop_gradient(examples.cast(examples.dtype))
    rates, rows = nan_unless(training.valid, eta * training.weights), pad(rows, size := bucket(len(rows)))
    codes, rates, decisions = pad(stop_gradient((labels.codes, rates, decisions)), size, 0)
    data = prepare(kernel, rows, rows, examples.dtype, training.memory)
    limits = np.int32(max_epochs), np.int32(training.rows), labels.count, training.memory
    problem = Problem(kernel, data, codes, rates, np.float64(fit_intercept), key, *limits)
    weights, intercept, info = fetch(train(problem, decisions, bool(average), progress))
    if ended_with(info, Status.INVALID):
        raise ValueError(undefined(kernel))
    if ended_with(info, Status.MAX_ITER):
        warn_unconverged(
            f"The perceptron still made mistakes in pass {max_epochs}. Raise max_epochs, or use fit_svm."
        )

    weights, codes = weights[: training.rows], None if labels.count == 2 else labels.codes
    if init is not None:
        training, weights, codes = _after_the_points_of(init, training, examples.dtype, weights, codes)
    fields = {"task": "classify", "labels": labels.classes}
    model = support_model(training, examples.dtype, weights, offsets + intercept, info, codes, **fields)
    if init is None:
        return model
    return model.replace(origin=init.origin, support=(model.support - len(init.points)).clip(-1))


def _head_starts(labels: Labels, weights: Array) -> Array:
    """An intercept by which a class without rows loses all its pairs, too small to hinder it later."""
    present, (first, second) = (
        (class_totals(labels, weights) > 0).astype(weights.dtype),
        class_pairs(labels.count),
    )
    offsets = 1e-30 * (present[second] - present[first])
    return offsets[0] if labels.count == 2 else offsets


def _read_init(init: Any, k: Any) -> Model:
    if not isinstance(init, Model) or init.task != "classify" or known(init.classes) is None:
        raise ValueError(f"init must be a classifier, fitted with concrete labels or classes=; got {init}.")
    if isinstance(init.points, SparseRows):
        raise ValueError("A perceptron cannot continue from wide sparse rows. Fit on all the rows at once.")
    return init.replace(kernel=as_kernel(k), calibration=None)


def _after_the_points_of(
    init: Model, training: Training, dtype: np.dtype, weights: Array, codes: Array | None
) -> tuple[Training, Array, Array | None]:
    """The new rows, weights and classes, each put after the old. All rows are then shifted already."""

    def join(old: Array, new: Array) -> Array:
        return namespace(old, new).concatenate([fetch(old).astype(new.dtype), new])

    examples, weights = training.examples, join(init.weights, weights)
    points = join(init.points, examples.cast(dtype)[1][0])
    examples = examples._replace(sets=[points], origin=np.zeros(examples.origin.shape, examples.result_dtype))
    codes = None if codes is None else join(init.point_classes.clip(0), codes)
    return training._replace(examples=examples, weights=np.ones(len(points))), weights, codes
