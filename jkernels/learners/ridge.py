"""Kernel ridge regression."""

from typing import Any

import numpy as np

from jkernels.data.centers import read_centers
from jkernels.data.precision import dtype_for_targets, kernel_epsilon
from jkernels.data.training import Training, read_targets, read_training
from jkernels.kernels.base import Shift
from jkernels.matrices.gram import gram_diagonal
from jkernels.models.building import build_model
from jkernels.models.model import Model
from jkernels.runtime.arrays import Array, bucket, cast_floats, namespace, pad, to_device
from jkernels.runtime.checks import (
    NON_NEGATIVE,
    POSITIVE,
    iteration_cap,
    nan_unless,
    setting,
)
from jkernels.runtime.entry import public
from jkernels.runtime.mesh import on_any_mesh
from jkernels.runtime.records import show
from jkernels.runtime.tracing import known
from jkernels.solvers.linear.problem import Ridge
from jkernels.solvers.linear.solve import Method, solve_ridge
from jkernels.solvers.report import FitInfo, Status, combined, ended_with, stacked, warn_unconverged


@on_any_mesh
@public
def fit_ridge(
    k: Any,
    X: Any,
    y: Any,
    *,
    alpha: Any = 1.0,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    centers: Any = None,
    key: Array | None = None,
    init: Model | None = None,
    tol: Any = None,
    max_iter: int | None = None,
    memory: int | None = None,
    progress: bool = False,
) -> Model:
    """Minimise Σ wᵢ (yᵢ − f(xᵢ))² + α ‖f‖², for one target or a column of y for each.

    Args:
        alpha: The penalty, or one for each target. It spares the intercept. A concrete 0 gives least
            squares, of least norm.
        centers: To approximate by Nyström's method: a number of rows to draw with `key`, their numbers, or
            points.
        init: Ignored, so that one `fit` for `tune` can pass it to any learner.
        tol: For conjugate gradients, the residual at which to stop, as a share of the targets' spread.
        max_iter: The most steps of conjugate gradients. By default, a slow fit is factorised if that fits.
        memory: The working memory, in bytes.
        progress: Show a bar with the residual, on an eager fit by conjugate gradients.
    """
    tolerated = Shift.CHANGES_THE_INTERCEPT if fit_intercept else Shift.CHANGES_NOTHING
    training = read_training(k, X, sample_weight, tolerated, memory)
    y, examples = read_targets(y, training.rows), training.examples
    alpha = setting("alpha", alpha, POSITIVE if known(alpha) is None else NON_NEGATIVE, scalar=False)
    if alpha.shape not in ((), (1,), y.shape[1:]):
        raise ValueError(f"alpha must be one number, or one for each target; got shape {alpha.shape}.")
    centers, training = read_centers(centers, training, key)
    cap = iteration_cap("max_iter", 1000 if max_iter is None else max_iter)

    size = bucket(training.rows)
    problem = Ridge(
        cast_floats(examples.kernel, np.float64),
        to_device(pad(examples.exact_rows(), size)),
        pad(y.reshape(training.rows, -1), size, 0),
        pad(nan_unless(training.valid, training.weights), size, 0),
        None,
        centers and centers.examples.exact_rows(),
        None if tol is None else setting("tol", tol),
        np.int32(cap),
        intercept=bool(fit_intercept),
        epsilon=kernel_epsilon(examples.kernel),
        memory=training.memory,
    )

    def solve(alpha: Array, targets: Array) -> tuple[Array, FitInfo, np.dtype]:
        own_tol = _default_tol(alpha, training) if tol is None else problem.tol
        method = Method(
            examples.dtype, bool(known(alpha) == 0), may_switch=max_iter is None, progress=progress
        )
        return solve_ridge(problem.replace(alpha=alpha, targets=targets, tol=own_tol), method)

    by_penalty = namespace(problem.targets).split(problem.targets, alpha.size, 1)
    unknowns, infos, dtypes = zip(*map(solve, alpha.ravel(), by_penalty), strict=True)
    info = combined(stacked(infos))
    if ended_with(info, Status.INVALID):
        gram_diagonal(k, X)  # This raises if the kernel itself is at fault.
        raise ValueError(
            f"With alpha={show(alpha)}, the system for {examples.kernel} is too near singular "
            "even for float64. Raise alpha, or scale the features."
        )
    if ended_with(info, Status.MAX_ITER):
        warn_unconverged(f"Conjugate gradients reached max_iter={cap}. Raise it, alpha or memory.")

    unknowns = namespace(unknowns).concatenate(unknowns, 1).reshape(-1, *y.shape[1:])
    coef, intercept = unknowns[: training.rows if centers is None else len(centers.support)], unknowns[-1]
    dtype = np.result_type(*dtypes, dtype_for_targets(y, training.weights))
    return build_model(training, dtype, coef, intercept, info, centers, task="regress")


def _default_tol(alpha: Array, training: Training) -> Array:
    """A residual r can leave an error of ‖r‖ / α in the coefficients, and of ‖r‖ / α² in a derivative."""
    if training.examples.result_dtype == np.float64:
        return np.float64(1e-9)
    xp = namespace(alpha, training.weights)
    return xp.clip((alpha / training.weights.mean()) ** 2, 1e-9, 1e-4)
