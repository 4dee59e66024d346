"""The support vector classifier."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jkernels.data.labels import class_weights, encode, require_two_classes
from jkernels.data.training import read_training
from jkernels.kernels.base import Shift
from jkernels.learners.one_vs_one import each_pair
from jkernels.models.building import support_model, weights_by_row
from jkernels.models.model import Model
from jkernels.runtime.arrays import Array, namespace
from jkernels.runtime.checks import FRACTION, is_infinite, nan_unless, require, setting
from jkernels.runtime.entry import public
from jkernels.runtime.mesh import on_any_mesh
from jkernels.solvers.dual.problem import Dual, Unit
from jkernels.solvers.dual.solve import Settings, Solution, check_outcome, solve_one
from jkernels.solvers.report import Status

# This solves one problem, or a stack with one for each pair of classes, from its start.
Solve = Callable[[Dual, Array | None], Solution]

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
    settings = Settings.read(tol, max_iter, solver, progress, training)

    form: Callable[..., Solution]
    if nu is not None:
        form = functools.partial(_nu_form, setting("nu", nu, FRACTION))
    elif is_infinite(C):
        form = _hard_margin
    else:
        form, weights = _soft_margin, setting("C", 1.0 if C is None else C) * weights
        settings = settings._replace(box=weights)

    start = weights_by_row(init, training.rows, () if labels.count == 2 else (labels.count,))
    if labels.count == 2:
        solve = lambda dual, start: solve_one(training, dual, start, settings)
        (beta, intercept, info, _, dtype), codes = form(solve, labels.codes == 1, weights, start), None
    else:
        (beta, intercept, info, _, dtype), codes = (
            each_pair(form, training, labels, weights, start, settings),
            labels.codes,
        )
    check_outcome(info, training.examples.kernel, settings)
    return support_model(
        training, dtype, beta, intercept, info, codes, task="classify", labels=labels.classes
    )


def _soft_margin(solve: Solve, positive: Array, box: Array, start: Array | None) -> Solution:
    """In signed coefficients β = yα: maximise y·β − ½ βᵀKβ, with 0 ≤ α ≤ C w and Σβ = 0."""
    y = namespace(positive).where(positive, 1.0, -1.0).astype(box.dtype)
    solution = solve(Dual(y, *_signed(positive, box), total=np.zeros((*box.shape[:-1], 1))), start)
    return solution._replace(multipliers=solution.multipliers[..., 0])


def _nu_form(nu: Array, solve: Solve, positive: Array, weights: Array, start: Array | None) -> Solution:
    """Each class's coefficients sum to ν Σw / 2, and none is larger than its weight."""
    lo, hi = _signed(positive, weights)
    xp = namespace(nu, lo)
    smaller, half = xp.minimum(-lo.sum(-1), hi.sum(-1)), weights.sum(-1) / 2
    most = xp.where(smaller > 0, smaller / xp.where(smaller > 0, half, 1), 1).min()
    feasible = require(
        ~(nu > most * (1 + 1e-6)),
        lambda: f"nu={nu:g} is infeasible: twice the smaller class's share is {most:.4g}. Lower nu.",
    )
    least = _LEAST_MARGIN * nu * weights.max(-1)
    no_margin = lambda: (
        f"With nu={nu:g} there is no margin: the classes overlap, or the kernel's values barely vary. "
        "Raise nu, scale the features, or use C."
    )
    return _nearest_points(solve, positive, weights, nan_unless(feasible, nu * half), least, start, no_margin)


def _hard_margin(solve: Solve, positive: Array, weights: Array, start: Array | None) -> Solution:
    """Each class's coefficients sum to 1. Unlike the form with C = ∞, this has a solution on any data."""
    ones = np.ones(weights.shape[:-1])
    no_margin = lambda: (
        "With C=inf there is no margin: the kernel does not separate the classes. Use a finite C."
    )
    box = namespace(weights).where(weights > 0, np.inf, weights)
    solution = _nearest_points(solve, positive, box, ones, _LEAST_HARD_MARGIN * ones, None, no_margin)
    return solution._replace(info=solution.info._replace(objective=abs(solution.beta).sum() / 2))


def _nearest_points(
    solve: Solve,
    positive: Array,
    box: Array,
    total: Array,
    least_margin: Array,
    start: Array | None,
    no_margin: Callable[[], str],
) -> Solution:
    """Minimise ½ βᵀKβ, with 0 ≤ α ≤ box and each class's Σα = total. Then scale the margin to 1."""
    lo, hi = _signed(positive, box)
    xp, zeros = namespace(lo, total), np.zeros(lo.shape)
    winner = xp.sign(hi.max(-1)) + xp.sign(lo.min(-1))  # A class without weight just loses its pairs.
    contested = (hi.max(-1) > 0) & (lo.min(-1) < 0)
    totals = xp.where(contested, total, 0)[..., None] * np.broadcast_to([-1.0, 1.0], (*contested.shape, 2))
    margin = Unit(np.broadcast_to([0.5, -0.5], totals.shape), least_margin)
    solution = solve(
        Dual(zeros, lo, hi, totals, positive.astype(np.int32), unit=margin), zeros if start is None else start
    )

    beta, multipliers, info = solution[:3]
    xp = namespace(multipliers)
    margins = xp.where(contested, (multipliers * margin.weights).sum(-1), 1)
    wide = require(~(contested & (margins <= least_margin + info.gap)).any(), no_margin)
    margins = nan_unless(wide, margins)
    status = xp.where(wide, info.status, Status.INVALID.value).astype(np.int32)
    info = info._replace(converged=info.converged & wide, status=status, gap=info.gap / margins.min())
    intercepts = xp.where(contested, multipliers.mean(-1), winner) / margins
    return solution._replace(beta=beta / margins[..., None], multipliers=intercepts, info=info)


def _signed(positive: Array, box: Array) -> tuple[Array, Array]:
    """The bounds on β = yα, for 0 ≤ α ≤ box."""
    xp = namespace(positive, box)
    return xp.where(positive, 0, -box), xp.where(positive, box, 0)
