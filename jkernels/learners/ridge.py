"""Kernel ridge regression."""

import operator
from typing import Any

import jax
import numpy as np

from jkernels.arrays import Array, bucket, is_traced, namespace, pad, take, to_device, to_host
from jkernels.checks import NON_NEGATIVE, POSITIVE, as_numbers, iteration_cap, parameter, whole_number
from jkernels.float64 import exactly
from jkernels.kernels.base import Kernel, Shift
from jkernels.learners.training import build_model, read_targets, read_training
from jkernels.matrices.budget import read_memory
from jkernels.matrices.gram import UNDEFINED
from jkernels.mesh import on_any_mesh
from jkernels.model import Model, stored
from jkernels.shards import gather
from jkernels.solvers.dual import read_indices
from jkernels.solvers.least_squares import Options, Ridge
from jkernels.solvers.report import Status, warn_unconverged
from jkernels.solvers.ridge import solve_ridge
from jkernels.wide import Wide, rounded


@on_any_mesh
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
        alpha: The penalty, which spares the intercept. A concrete 0 gives least squares, of least norm.
        centers: To approximate by Nyström's method: a number of rows to draw with `key`, or their numbers.
        init: Ignored, so that one `fit` for `tune` can pass it to any learner.
        tol: For conjugate gradients, the relative residual at which to stop.
        max_iter: The most steps of conjugate gradients.
        memory: The working memory, in bytes.
        progress: Show a bar with the residual, on an eager fit by conjugate gradients.
    """
    tolerated = Shift.CHANGES_THE_INTERCEPT if fit_intercept else Shift.CHANGES_NOTHING
    training = read_training(k, X, sample_weight, tolerated, memory)
    training, alpha = training.number("alpha", alpha, POSITIVE if is_traced(alpha) else NON_NEGATIVE)
    training, y, offset = read_targets(training, y, centred=fit_intercept)
    kernel, (X,), origin, _ = training.examples.widened_if_unbounded()
    dtype, single = origin.dtype, origin.dtype == np.float32
    centers = None if centers is None else _centers(centers, len(X), key)
    valid = (
        training.valid if centers is None else training.valid & ((centers >= 0) & (centers < len(X))).all()
    )
    tol = parameter("tol", (1e-4 if single else 1e-9) if tol is None else tol, POSITIVE)
    max_iter = 1000 if max_iter is None else iteration_cap("max_iter", max_iter)

    size = bucket(len(X))
    targets, weights = pad(y.reshape(len(X), -1), size, 0), pad(training.weights, size, 0)
    problem = Ridge(
        kernel,
        to_device(pad(X, size)),
        targets,
        weights,
        alpha,
        centers,
        namespace(tol).asarray(tol, dtype),
        np.int32(max_iter),
    )
    eps = float(np.finfo(dtype if kernel.has_fixed_precision else np.float64).eps)
    options = Options(bool(fit_intercept), read_memory(memory), eps, progress)
    unpenalised = not is_traced(alpha) and alpha == 0
    solution = solve_ridge(problem, valid, options, unpenalised, training.examples.is_wide)
    unknowns, info, _ = solution if is_traced(solution) else to_host(solution)
    if not is_traced(info):
        _complain(Status(int(info.status)), kernel, alpha, max_iter)

    support = np.arange(len(X), dtype=np.int32) if centers is None else centers
    unknowns = jax.tree.map(lambda part: part.reshape(-1, *y.shape[1:]), unknowns)
    X = X if isinstance(unknowns, Wide) else rounded(X)
    if namespace(X, support) is np:
        points = take(X, support)
    else:
        points = X if centers is None else gather(to_device(X), centers)
    fields = stored(
        points=points, weights=unknowns[: len(support)], intercept=exactly(operator.add, unknowns[-1], offset)
    )
    return build_model(training, support=support, info=info, task="regress", **fields)


def _centers(centers: Any, rows: int, key: Array | None) -> Array:
    if (given := as_numbers("centers", centers)).dtype == bool or not given.size:
        raise ValueError("centers must be a count, or at least one row number. For a mask, use flatnonzero.")
    if given.ndim:
        return read_indices("centers", centers, rows)
    count = min(whole_number("centers", centers, 1), rows)
    if key is None:
        return np.sort(np.random.default_rng(0).choice(rows, count, replace=False)).astype(np.int32)
    return jax.random.choice(key, rows, (count,), replace=False).astype(np.int32)


def _complain(status: Status, kernel: Kernel, alpha: float, max_iter: int) -> None:
    if status is Status.INVALID:
        raise ValueError(
            f"fit_ridge found no accurate solution for {kernel} with alpha={alpha:g}. "
            "If the kernel is positive semidefinite (see check_kernel), raise alpha, scale the features "
            f"or use 64-bit mode. {UNDEFINED}"
        )
    if status is Status.MAX_ITER:
        warn_unconverged(f"Conjugate gradients reached max_iter={max_iter}. Raise it, or raise alpha.")
