"""Closed-form measures of how well a kernel suits the data. All are differentiable."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from jkernels.data.precision import kernel_epsilon
from jkernels.data.training import read_targets, read_targets_or_classes, read_training
from jkernels.kernels.base import Kernel, Shift
from jkernels.matrices.gram import gram_diagonal
from jkernels.matrices.prepared import Prepared, prepare
from jkernels.matrices.products import matrix, product
from jkernels.matrices.tiles import matmul
from jkernels.runtime.arrays import Array, cast_floats, map_tiles, vanishing_root
from jkernels.runtime.checks import nan_unless, require, setting
from jkernels.runtime.compiling import compiled
from jkernels.runtime.derivatives import trusted_if
from jkernels.runtime.entry import public
from jkernels.runtime.memory import require_budget, tile_shape
from jkernels.solvers.linear.symmetric import cholesky


@public
def loo_residuals(
    k: Any,
    X: Any,
    y: Any,
    *,
    alpha: Any = 1.0,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    memory: int | None = None,
) -> Array:
    """yᵢ − f(xᵢ), where f is `fit_ridge` on all the other rows, from one factorisation."""
    return _on_whole_matrix(_leave_one_out, k, X, y, alpha, fit_intercept, sample_weight, memory)


@public
def marginal_likelihood(
    k: Any,
    X: Any,
    y: Any,
    *,
    alpha: Any = 1.0,
    fit_intercept: bool = False,
    sample_weight: Any = None,
    memory: int | None = None,
) -> Array:
    """log p(y) under a Gaussian process with covariance k and noise variance α / w, summed over targets.

    Higher is better. With `fit_intercept`, a constant mean is integrated out under a flat prior.
    """
    return _on_whole_matrix(_evidence, k, X, y, alpha, fit_intercept, sample_weight, memory)


def _on_whole_matrix(
    criterion: Any, k: Any, X: Any, y: Any, alpha: Any, intercept: bool, sample_weight: Any, memory: Any
) -> Array:
    tolerated = Shift.CHANGES_THE_INTERCEPT if intercept else Shift.CHANGES_NOTHING
    training = read_training(k, X, sample_weight, tolerated, memory)
    y, alpha, examples = read_targets(y, training.rows), setting("alpha", alpha), training.examples
    alternative = "pass a sample, or use cross_validate"
    require_budget("Factorising the whole Gram matrix", 32 * training.rows**2, training.memory, alternative)
    kernel, (rows,) = examples.cast(np.dtype(np.float64))
    options = criterion, bool(intercept), kernel_epsilon(examples.kernel), training.memory
    value = _factorised(*options, kernel, rows, y, nan_unless(training.valid, training.weights), alpha)

    def cause() -> str:
        gram_diagonal(k, X)  # This raises if the kernel itself is at fault.
        return f"K + alpha I is not positive definite for {kernel}. Raise alpha, or see check_kernel."

    require(~jnp.isnan(value).any(), cause)
    return cast_floats(value, examples.result_dtype)


@compiled(static_argnums=(0, 1, 2, 3))
def _factorised(
    criterion: Any,
    intercept: bool,
    epsilon: float,
    memory: int,
    kernel: Kernel,
    X: Array,
    y: Array,
    weights: Array,
    alpha: Array,
) -> Array:
    data = prepare(kernel, X, X, np.dtype(np.float64), memory)
    # For a derivative, the kernel's digits must resolve alpha.
    trusted = epsilon * (weights * abs(data.diagonal)).sum() <= alpha / 5
    kernel, data, y, weights, alpha = trusted_if(trusted, (kernel, data, y, weights, alpha))
    K, scales = matrix(kernel, data, data, memory), vanishing_root(weights)
    factor = cholesky(scales[:, None] * K * scales[None], alpha)
    # (K + α / w)⁻¹ = Wᵀ W. The intercept takes the direction of W 1 out of it.
    W = solve_triangular(factor, jnp.diag(scales), lower=True)
    ones = W.sum(1)
    if intercept:
        W -= ones[:, None] * matmul(ones, W)[None] / matmul(ones, ones)
        y -= matmul(weights, y)[None] / weights.sum()  # This changes nothing but the rounding.
    return trusted_if(trusted, criterion(K, W, factor, ones if intercept else None, y, weights))


def _leave_one_out(K: Array, W: Array, factor: Array, ones: Array, y: Array, weights: Array) -> Array:
    targets, present = y.reshape(len(y), -1), weights[:, None] > 0
    whitened = matmul(W, targets)
    coef = matmul(W.T, whitened)
    left_out = coef / jnp.where(present, (W**2).sum(0)[:, None], 1)
    # A row of weight 0 is left out already, and has its plain residual.
    errors = targets - matmul(K, coef)
    errors -= 0 if ones is None else matmul(weights, errors)[None] / weights.sum()
    return jnp.where(present, left_out, errors).reshape(y.shape)


def _evidence(K: Array, W: Array, factor: Array, ones: Array, y: Array, weights: Array) -> Array:
    targets, present = y.reshape(len(y), -1), weights > 0
    variances = jnp.diagonal(factor) ** 2 / jnp.where(present, weights, 1)
    volume = jnp.where(present, jnp.log(2 * math.pi * variances), 0).sum()
    volume += 0 if ones is None else jnp.log(matmul(ones, ones) / (2 * math.pi))
    return -((matmul(W, targets) ** 2).sum() + targets.shape[1] * volume) / 2


@public
def alignment(k: Any, X: Any, y: Any, *, memory: int | None = None) -> Array:
    """The cosine between the centred Gram matrix and the centred matrix of the labels, in [0, 1] if k is PSD.

    Floats are targets, whose matrix is y yᵀ. Labels of any other type are classes, with 1 for equal ones.
    """
    training = read_training(k, X, None, Shift.CHANGES_THE_INTERCEPT, memory)
    examples = training.examples.for_sums()
    targets = read_targets_or_classes(y, training.rows)
    kernel, (rows,) = examples.cast(examples.dtype)
    targets = (targets - targets.mean(0, keepdims=True)).astype(examples.dtype)
    return cast_floats(_alignment(kernel, rows, targets, training.memory), examples.result_dtype)


@compiled(static_argnames="memory")
def _alignment(kernel: Kernel, X: Array, targets: Array, memory: int) -> Array:
    data = prepare(kernel, X, X, targets.dtype, memory)
    means = product(kernel, data, data, jnp.full(len(X), 1 / len(X), targets.dtype), memory)

    def sums(band: tuple[Prepared, Array, Array]) -> Array:
        K = matrix(kernel, band[0], data, memory) - band[1][:, None] - (means - means.mean())[None]
        return jnp.stack([(matmul(K, targets) * band[2]).sum(1), (K**2).sum(1)], 1)

    height = max(math.prod(tile_shape(len(X), len(X), memory, targets.dtype.itemsize)) // len(X), 1)
    agreement, size = map_tiles(sums, (data, means, targets), height).sum(0)
    scale = vanishing_root(size * (matmul(targets.T, targets) ** 2).sum())
    return agreement / jnp.where(scale == 0, 1, scale)
