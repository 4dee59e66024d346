"""The kernel perceptron, in its dual form."""

import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jkernels.arrays import Array, bucket, finite_rows, is_float, is_traced, namespace, pad, to_host
from jkernels.checks import iteration_cap
from jkernels.float64 import exactly, in_float64
from jkernels.frames import in_order
from jkernels.kernels.base import Shift
from jkernels.kernels.custom import as_kernel
from jkernels.kernels.reading import convert_queries, read_rows
from jkernels.labels import Labels, class_totals, encode, require_two_classes
from jkernels.learners.resolution import require_resolved
from jkernels.learners.training import Training, read_training, sparse_model
from jkernels.matrices.budget import read_memory
from jkernels.matrices.gram import undefined
from jkernels.matrices.prepared import prepare
from jkernels.model import Model, class_pairs
from jkernels.prediction import scores_of
from jkernels.solvers.mistakes import Course, Progress, train
from jkernels.solvers.report import FitInfo, Status, report, warn_unconverged
from jkernels.sparse import SparseRows
from jkernels.wide import Wide, in_parts, in_type, rounded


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
    memory, max_epochs = read_memory(memory), iteration_cap("max_epochs", max_epochs)
    training = read_training(k, X, sample_weight, Shift.CHANGES_NOTHING, memory)
    training, eta = training.number("eta", eta)
    if init is None:
        labels = encode(y, training.rows, classes)
        valid = require_two_classes(labels, training.weights) & require_resolved(training.examples, memory)
        training = training._replace(valid=training.valid & valid)
        offsets = _head_starts(labels, training.weights)
        decisions = namespace(offsets).broadcast_to(offsets, (training.rows, offsets.size))
    else:
        if not isinstance(init, Model) or init.task != "classify" or is_traced(init.classes):
            raise ValueError(
                f"init must be a classifier, fitted with concrete labels or classes=; got {init}."
            )
        if isinstance(init.points, SparseRows):
            raise ValueError(
                "A perceptron cannot continue from wide sparse rows. Fit on all the rows at once."
            )
        init = init.replace(kernel=as_kernel(k), calibration=None)
        rows = read_rows(init.kernel, "X", in_order(X, init.feature_names))
        examples = convert_queries(init.kernel, rows, init.wide_points, init.origin)
        training = training._replace(examples=examples, feature_names=init.feature_names)
        labels = encode(y, training.rows, init.classes)
        decisions = scores_of(init, rows, True, memory).reshape(training.rows, -1)
        offsets = init.wide_intercept

    training = training._replace(examples=training.examples.widened_if_unbounded())
    kernel, (X,), origin, _ = training.examples
    size = bucket(len(X))
    codes, rates, decisions = pad((labels.codes, eta * training.weights, decisions), size, 0)
    homogeneous, limits = np.float32(fit_intercept), (np.int32(max_epochs), np.int32(len(X)))
    course = Course(kernel, pad(X, size), codes, rates, homogeneous, key, *limits)
    valid = training.valid & labels.valid & finite_rows(X).all()
    learn = functools.partial(_learn, labels.count, bool(average), origin.dtype, memory, progress)
    weights, intercept, info = in_float64(learn, decisions, keeping=(course, valid))
    if not is_traced(info):
        weights, intercept, info = to_host((weights, intercept, info))
        if info.status == Status.INVALID:
            raise undefined(kernel)
        if not info.converged:
            warn_unconverged(
                f"The perceptron still made mistakes in pass {max_epochs}. Raise max_epochs, or use fit_svm."
            )
    weights = weights[: len(X)]
    fields = {
        "intercept": exactly(operator.add, offsets, intercept),
        "info": info,
        "task": "classify",
        "labels": labels.classes,
    }
    if init is not None:
        return _continued(init, training, labels, weights, fields)
    return sparse_model(training, weights, codes=None if labels.count == 2 else labels.codes, **fields)


def _head_starts(labels: Labels, weights: Array) -> Array:
    """An intercept by which a class without rows loses all its pairs, too small to hinder it later."""
    present, (first, second) = (
        (class_totals(labels, weights) > 0).astype(weights.dtype),
        class_pairs(labels.count),
    )
    offsets = 1e-30 * (present[second] - present[first])
    return offsets[0] if labels.count == 2 else offsets


def _learn(
    classes: int,
    average: bool,
    dtype: Any,
    memory: int,
    progress: bool,
    decisions: Array,
    course: Course,
    valid: Array,
) -> tuple[Array, Array, FitInfo]:
    """`course.data` comes as the plain rows."""
    wide = isinstance(course.data, Wide)
    working = np.dtype(np.float64) if wide else dtype
    kernel, X = in_type(working, (course.kernel, course.data))
    data = prepare(kernel, X, X, working, memory)
    course, margins = _start(course._replace(kernel=kernel, data=data), decisions, classes)
    *found, info = _finish(course, train(course, margins, memory, progress), valid, average, dtype)
    weights, intercept = map(in_parts, found if is_traced(found) else to_host(found)) if wide else found
    return weights, intercept, info


def _signs(codes: Array, classes: int) -> Array:
    """+1 where a row's class is the later one of its pair with each class."""
    return jnp.where(codes[:, None] > jnp.arange(classes, dtype=codes.dtype)[None], 1.0, -1.0)


@functools.partial(jax.jit, static_argnames="classes")
def _start(course: Course, decisions: Array, classes: int) -> tuple[Course, Array]:
    first, second = class_pairs(classes)
    pair_of = np.zeros((classes, classes), np.int32)
    pair_of[first, second] = pair_of[second, first] = np.arange(len(first))
    margins = _signs(course.codes, classes) * jnp.take_along_axis(
        decisions, jnp.asarray(pair_of)[course.codes], 1
    )
    return course._replace(
        rates=course.rates.astype(float), homogeneous=course.homogeneous.astype(float)
    ), margins


@functools.partial(jax.jit, static_argnames=("average", "dtype"))
def _finish(
    course: Course, state: Progress, valid: Array, average: bool, dtype: Any
) -> tuple[Array, Array, FitInfo]:
    rows, classes = course.rows.astype(float), state.alphas.shape[1]
    alphas = state.alphas - state.delays / (rows * state.epochs.astype(float)) if average else state.alphas
    valid &= (abs(state.margins) <= float(jnp.finfo(dtype).max)).all()
    weights = jnp.where(valid, _signs(course.codes, classes) * alphas, jnp.nan)
    sums, (first, second) = jax.ops.segment_sum(weights, course.codes, classes), class_pairs(classes)
    intercept = course.homogeneous * (sums[first, second] + sums[second, first])
    if classes == 2:
        weights, intercept = weights.sum(1), intercept[0]
    return (
        weights.astype(course.data.dtype),
        intercept.astype(course.data.dtype),
        report(state.clean, state.epochs, valid),
    )


def _continued(
    init: Model, training: Training, labels: Labels, weights: Array, fields: dict[str, Any]
) -> Model:
    def join(old: Array, new: Array) -> Array:
        return namespace(old, new).concatenate([old.astype(new.dtype), new])

    (X,), points = training.examples.sets, init.wide_points
    X = exactly(join, points, X) if is_float(X) else jax.tree.map(functools.partial(join, points), X)
    codes = None if labels.count == 2 else join(init.point_classes.clip(0), labels.codes)
    training = training._replace(examples=training.examples._replace(sets=[X], given=[rounded(X)]))
    model = sparse_model(training, exactly(join, init.wide_weights, weights), codes=codes, **fields)
    return model.replace(support=(model.support - len(init.points)).clip(-1))
