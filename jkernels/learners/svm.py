"""The support vector classifier."""

import functools
from typing import Any

import numpy as np

from jkernels.data.centers import read_centers
from jkernels.data.labels import class_weights, encode, require_two_classes
from jkernels.data.training import read_training
from jkernels.kernels.base import Shift
from jkernels.learners.one_vs_one import Fit, Form, each_pair
from jkernels.models.building import build_model, support_model, weights_by_row
from jkernels.models.model import Model
from jkernels.runtime.arrays import Array, namespace
from jkernels.runtime.checks import FRACTION, is_infinite, nan_unless, require, setting
from jkernels.runtime.entry import public
from jkernels.runtime.mesh import on_any_mesh
from jkernels.runtime.records import show
from jkernels.solvers.dual.problem import Dual, Scale
from jkernels.solvers.dual.solve import Settings, Solution, check_outcome, solve_one
from jkernels.solvers.report import Status

_LEAST_MARGIN = 1e-5  # Below this share of a typical coefficient, a ν-SVM has no margin.
_LEAST_HARD_MARGIN = 1e-10  # This is half the squared distance between the classes.


@on_any_mesh
@public
def fit_svm(
    k: Any,
    X: Any,
    y: Any,
    *,
    C: Any = None,
    nu: Any = None,
    sample_weight: Any = None,
    class_weight: Any = None,
    classes: Any = None,
    centers: Any = None,
    key: Array | None = None,
    init: Model | None = None,
    tol: Any = 1e-3,
    max_iter: int | None = None,
    solver: str = "block",
    memory: int | None = None,
    progress: bool = False,
) -> Model:
    """Fit a support vector classifier; with more than two classes, one for each pair.

    Args:
        C: The price of a margin violation, 1 by default. A coefficient is at most C times its row's weight.
            With `np.inf` the margin is hard, and classes that the kernel cannot separate are an error.
        nu: In place of C, the most margin violations and the fewest support vectors, as a share of rows.
        class_weight: A dict from label to weight, or "balanced" to give all classes the same total weight.
        classes: Every label, for when y is traced or lacks some.
        centers: To approximate by Nyström's method: a number of rows to draw with `key`, their numbers, or
            points.
        init: A model to start from, fitted on the same rows or on the first of them.
        tol: The KKT gap at which to stop, as in LIBSVM.
        max_iter: The most steps for each pair of classes.
        solver: "block", or "full" for plain projected gradient ascent on a stored Gram matrix.
        memory: The working memory, in bytes.
        progress: Show a bar with the gap, on an eager fit.
    """
    if C is not None and nu is not None:
        raise ValueError("fit_svm takes C or nu, not both: nu takes the place of C.")
    training = read_training(k, X, sample_weight, Shift.CHANGES_THE_INTERCEPT, memory)
    labels = encode(y, training.rows, classes)
    weights = class_weights(class_weight, labels, training.weights)
    training = training.requiring(require_two_classes(labels, weights))
    centers, training = read_centers(centers, training, key)
    settings = Settings.read(tol, max_iter, solver, progress, training, centers)

    if nu is not None:
        nu = setting("nu", nu, FRACTION)
        cause = (
            f"With nu={show(nu)} there is no margin: the classes overlap, or the kernel's values barely vary."
        )
        remedy = "Raise nu, scale the features, or use C."
        form = Form(
            functools.partial(_nu_dual, nu), functools.partial(_scaled_to_margin, f"{cause} {remedy}")
        )
    elif is_infinite(C):
        form = Form(_hard_margin_dual, _hard_margin)
    else:
        C = setting("C", 1.0 if C is None else C)
        form, settings = (
            Form(functools.partial(_soft_margin_dual, C), _as_solved),
            settings._replace(box=C * weights),
        )

    start = (
        None if centers else weights_by_row(init, training.rows, () if labels.count == 2 else (labels.count,))
    )
    if labels.count == 2:
        dual = form.state(labels.codes == 1, weights)
        coef, intercept, info, dtype = form.finish(dual, solve_one(training, dual, start, settings))
    else:
        coef, intercept, info, dtype = each_pair(form, training, labels, weights, start, settings)
    check_outcome(info, training.examples.kernel, settings, "lower C" if nu is None else "raise nu")
    fields = {"task": "classify", "labels": labels.classes}
    if centers:
        return build_model(training, dtype, coef, intercept, info, centers, **fields)
    return support_model(
        training, dtype, coef, intercept, info, None if labels.count == 2 else labels.codes, **fields
    )


def _soft_margin_dual(C: Array, positive: Array, weights: Array) -> Dual:
    """In signed coefficients β = yα: maximise y·β − ½ βᵀKβ, with 0 ≤ α ≤ C w and Σβ = 0."""
    y = namespace(positive).where(positive, 1.0, -1.0).astype(weights.dtype)
    return Dual(y, *_signed(positive, C * weights), total=np.zeros((*weights.shape[:-1], 1)))


def _as_solved(_: Dual, solution: Solution) -> Fit:
    return Fit(solution.beta, solution.multipliers[..., 0], solution.info, solution.dtype)


def _nu_dual(nu: Array, positive: Array, weights: Array) -> Dual:
    """Each class's coefficients sum to ν Σw / 2, and none is larger than its weight."""
    lo, hi = _signed(positive, weights)
    xp = namespace(nu, lo)
    smaller, half = xp.minimum(-lo.sum(-1), hi.sum(-1)), weights.sum(-1) / 2
    most = xp.where(smaller > 0, smaller / xp.where(smaller > 0, half, 1), 1).min()
    feasible = require(
        ~(nu > most * (1 + 1e-6)),
        lambda: f"nu={nu:g} is infeasible: twice the smaller class's share is {most:.4g}. Lower nu.",
    )
    return _nearest_points(
        positive, weights, nan_unless(feasible, nu * half), _LEAST_MARGIN * nu * weights.max(-1)
    )


def _hard_margin_dual(positive: Array, weights: Array) -> Dual:
    """Each class's coefficients sum to 1. Unlike the form with C = ∞, this has a solution on any data."""
    ones, box = np.ones(weights.shape[:-1]), namespace(weights).where(weights > 0, np.inf, weights)
    return _nearest_points(positive, box, ones, _LEAST_HARD_MARGIN * ones)


def _hard_margin(dual: Dual, solution: Solution) -> Fit:
    no_margin = "With C=inf there is no margin: the kernel does not separate the classes. Use a finite C."
    fit = _scaled_to_margin(no_margin, dual, solution)
    return fit._replace(info=fit.info._replace(objective=1 / _margins(dual, solution)))


def _nearest_points(positive: Array, box: Array, total: Array, least_margin: Array) -> Dual:
    """Minimise ½ βᵀKβ, with 0 ≤ α ≤ box and each class's Σα = total."""
    lo, hi = _signed(positive, box)
    contested = (hi.max(-1) > 0) & (lo.min(-1) < 0)  # A class without weight just loses its pairs.
    signs = np.broadcast_to([-1.0, 1.0], (*contested.shape, 2))
    totals = namespace(contested, total).where(contested, total, 0)[..., None] * signs
    return Dual(
        np.zeros(lo.shape), lo, hi, totals, positive.astype(np.int32), scale=Scale(-signs / 2, least_margin)
    )


def _margins(dual: Dual, solution: Solution) -> Array:
    """Half the difference of the two classes' multipliers."""
    halves = (solution.multipliers[..., 0] - solution.multipliers[..., 1]) / 2
    return namespace(dual, halves).where(dual.total[..., 1] == 0, 1, halves)


def _scaled_to_margin(no_margin: str, dual: Dual, solution: Solution) -> Fit:
    """The classifier whose margin is 1, from the nearest points of the two classes."""
    assert dual.scale is not None
    info, margins, xp = solution.info, _margins(dual, solution), namespace(dual, solution.info)
    doubt = xp.where(info.status == Status.MAX_ITER.value, 0, info.gap)  # A fit that was cut off only warns.
    wide = require(~(margins <= dual.scale.least + doubt).any(), lambda: no_margin)
    margins = nan_unless(wide, margins)
    status = xp.where(wide, info.status, Status.INVALID.value).astype(np.int32)
    info = info._replace(converged=info.converged & wide, status=status, gap=info.gap / margins)
    winners = xp.sign(dual.hi.max(-1)) + xp.sign(dual.lo.min(-1))
    middles = xp.where(dual.total[..., 1] == 0, winners, solution.multipliers.mean(-1))
    return Fit(solution.beta / margins[..., None], middles / margins, info, solution.dtype)


def _signed(positive: Array, box: Array) -> tuple[Array, Array]:
    """The bounds on β = yα, for 0 ≤ α ≤ box."""
    xp = namespace(positive, box)
    return xp.where(positive, 0, -box), xp.where(positive, box, 0)
