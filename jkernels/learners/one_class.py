"""The one-class SVM."""

from typing import Any

import numpy as np

from jkernels.data.labels import StaticClasses
from jkernels.data.training import read_training
from jkernels.kernels.base import Shift
from jkernels.models.building import support_model, weights_by_row
from jkernels.models.model import Model
from jkernels.runtime.arrays import stop_gradient
from jkernels.runtime.checks import FRACTION, setting
from jkernels.runtime.entry import public
from jkernels.runtime.mesh import on_any_mesh
from jkernels.solvers.dual.problem import Dual, Scale
from jkernels.solvers.dual.solve import Settings, check_outcome, solve_one

_LEAST_THRESHOLD = 1e-5  # Below this share of a typical coefficient, the threshold counts as 0.


@on_any_mesh
@public
def fit_one_class(
    k: Any,
    X: Any,
    *,
    nu: Any = 0.5,
    sample_weight: Any = None,
    init: Model | None = None,
    tol: Any = 1e-3,
    max_iter: int | None = None,
    solver: str = "block",
    memory: int | None = None,
    progress: bool = False,
) -> Model:
    """Fit a region that leaves out at most the share `nu` of the rows. The other options are `fit_svm`'s.

    The decision is positive inside the region, where `predict` gives +1; outside it gives −1.
    """
    training = read_training(k, X, sample_weight, Shift.CHANGES_NOTHING, memory)
    settings = Settings.read(tol, max_iter, solver, progress, training)
    nu, weights, zeros = setting("nu", nu, FRACTION), training.weights, np.zeros(training.rows)

    # Minimise ½ βᵀKβ, with 0 ≤ β ≤ w and Σβ = ν Σw. The multiplier is minus the threshold.
    threshold = Scale(np.ones(1), _LEAST_THRESHOLD * nu * weights.mean())
    dual = Dual(zeros, zeros, weights, nu * weights.sum(keepdims=True), scale=threshold)
    start = weights_by_row(init, training.rows)
    beta, (multiplier,), info, error, dtype = solve_one(training, dual, start, settings)
    check_outcome(info, training.examples.kernel, settings, "raise nu")

    # Rows on the boundary must count as inside, though the gap and the rounding scatter their decisions.
    allowance = stop_gradient(info.gap + 8 * error + 2e-6 * abs(multiplier))
    labels = StaticClasses(np.array([-1, 1]))
    return support_model(training, dtype, beta, multiplier + allowance, info, task="detect", labels=labels)
