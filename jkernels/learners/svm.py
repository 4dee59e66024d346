"""The support vector classifier."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jkernels.arrays import Array, is_traced, namespace
from jkernels.checks import FRACTION
from jkernels.float64 import exactly
from jkernels.kernels.base import Shift
from jkernels.labels import class_weights, encode, require_two_classes
from jkernels.learners.one_vs_one import Fit, each_pair
from jkernels.learners.training import box_sizes, read_training, sparse_model, weights_by_row
from jkernels.mesh import on_any_mesh
from jkernels.model import Model
from jkernels.solvers.problem import Dual
from jkernels.solvers.report import FitInfo, Status
from jkernels.solvers.stack import DualSolution, Settings, solve_one
from jkernels.wide import rounded


@on_any_mesh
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
        nu: In place of C, the most margin violations and the fewest support vectors, as a share of rows.
        class_weight: A dict from label to weight, or "balanced" to give all classes the same total weight.
        classes: Every label, for when y is traced or lacks some.
        init: A model to start from, fitted on the same rows or on the first of them.
        tol: The KKT gap at which to stop, as in LIBSVM.
        max_iter: The most steps for each pair of classes. With `nu`, for each of its two solves.
        solver: "block", or "full" for plain projected gradient ascent on a stored Gram matrix.
        memory: The working memory, in bytes.
        progress: Show a bar with the gap, on an eager fit.
    """
    training = read_training(k, X, sample_weight, Shift.CHANGES_THE_INTERCEPT, memory)
    if nu is None:
        training, C = training.price(1.0 if C is None else C)
    elif C is None:
        training, nu = training.number("nu", nu, FRACTION)
    else:
        raise ValueError("fit_svm takes C or nu, not both: nu takes the place of C.")
    labels = encode(y, training.rows, classes)
    weights = class_weights(class_weight, labels, training.weights)
    valid = training.valid & labels.valid & require_two_classes(labels, weights) & (weights >= 0).all()
    training, settings = training._replace(valid=valid), Settings(tol, max_iter, solver, memory, progress)

    form = functools.partial(_c_form, C) if nu is None else functools.partial(_nu_form, nu)
    start = (
        None
        if init is None
        else weights_by_row(init, training.rows, () if labels.count == 2 else (labels.count,))
    )
    if labels.count == 2:
        solve = functools.partial(solve_one, training.examples)
        coef, intercept, info = form(solve, labels.codes == 1, weights, start, valid, settings)
    else:
        coef, intercept, info = each_pair(form, training, labels, weights, start, settings)
    codes = None if labels.count == 2 else labels.codes
    return sparse_model(training, coef, intercept, codes, info=info, task="classify", labels=labels.classes)


def _signed_box(positive: Array, size: Array) -> tuple[Array, Array]:
    xp = namespace(positive, size)
    return xp.where(positive, 0, -size), xp.where(positive, size, 0)


def _c_form(
    C: Array,
    solve: Callable[..., DualSolution],
    positive: Array,
    weights: Array,
    start: Array,
    valid: Array,
    settings: Settings,
) -> Fit:
    """In signed coefficients β = yα: maximise y·β − ½ βᵀKβ, with 0 ≤ α ≤ C w and Σβ = 0."""
    signs = namespace(positive).where(positive, 1, -1).astype(weights.dtype)
    total = np.zeros((*weights.shape[:-1], 1), weights.dtype)
    beta, multipliers, info = solve(
        Dual(signs, *_signed_box(positive, box_sizes(C, weights)), total), start, valid, settings
    )
    return beta, multipliers[..., 0], info


def _nu_form(
    nu: Array,
    solve: Callable[..., DualSolution],
    positive: Array,
    weights: Array,
    start: Array,
    valid: Array,
    settings: Settings,
) -> Fit:
    """Minimise ½ βᵀKβ, with 0 ≤ α ≤ w and each class's Σα = ν Σw / 2; then scale the margin to 1."""
    lo, hi = _signed_box(positive, weights)
    xp = namespace(nu, lo)
    smaller = xp.minimum(-lo.sum(-1), hi.sum(-1))
    contested = smaller > 0  # a class without weight just loses its pairs
    most = xp.where(contested, 2 * smaller / xp.where(contested, weights.sum(-1), 1), 1)
    if not is_traced(nu, most) and not nu <= most.min() * (1 + 1e-6):
        raise ValueError(
            f"nu={nu:g} is infeasible: twice the smaller class's share is {most.min():.4g}. Lower nu."
        )
    valid = valid & (nu <= most * (1 + 1e-6)).all()
    half = xp.where(contested, nu * weights.sum(-1) / 2, 0)
    dual = Dual(np.zeros(lo.shape, lo.dtype), lo, hi, xp.stack([-half, half], -1), positive.astype(np.int32))

    # The gap grows with the scaling, so a narrow margin needs a second solve to a finer tolerance.
    beta, multipliers, first = solve(
        dual, np.zeros(lo.shape, lo.dtype) if start is None else start, valid, settings
    )
    tol = namespace(settings.tol).minimum(settings.tol, 0.01)  # any coarser could not tell a margin from none
    narrowest = rounded(exactly(_margins, multipliers, contested)).min()
    tol = namespace(tol, narrowest).asarray(tol, lo.dtype) * (0.8 * narrowest).clip(1e-3, 1)
    beta, multipliers, info = solve(dual, rounded(beta), valid, settings._replace(tol=tol))
    margins = exactly(_margins, multipliers, contested)
    narrowest = rounded(margins).min()
    wide = narrowest > 10 * tol
    if not is_traced(wide) and not wide:
        raise ValueError(
            f"With nu={nu:g} there is no margin: the classes overlap, or the kernel's values barely vary. "
            "Raise nu, scale the features, or use C."
        )
    xp = namespace(margins)
    status = xp.where(wide, info.status, Status.INVALID.value).astype(np.int32)
    info = FitInfo(
        info.converged & wide,
        first.iterations + info.iterations,
        status,
        info.gap / narrowest,
        info.objective,
    )
    margins = exactly(operator.mul, margins, xp.where(wide, 1, np.nan).astype(lo.dtype))
    intercepts = exactly(_middles, multipliers, contested, xp.sign((lo + hi).sum(-1)))
    return (
        exactly(operator.truediv, beta, margins[..., None]),
        exactly(operator.truediv, intercepts, margins),
        info,
    )


def _margins(multipliers: Array, contested: Array) -> Array:
    return namespace(multipliers).where(contested, (multipliers[..., 0] - multipliers[..., 1]) / 2, 1)


def _middles(multipliers: Array, contested: Array, winners: Array) -> Array:
    return namespace(multipliers).where(contested, multipliers.sum(-1) / 2, winners)
