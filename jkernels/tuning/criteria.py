"""Closed-form measures of how well a kernel suits the data. All are differentiable."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from jkernels.arrays import Array, is_traced, map_tiles, vanishing_root
from jkernels.derivatives import trusted_if
from jkernels.float64 import precisely
from jkernels.kernels.base import Kernel, Shift
from jkernels.labels import encode
from jkernels.learners.training import read_targets, read_training
from jkernels.matrices.budget import read_memory, show_bytes, tile_shape
from jkernels.matrices.prepared import Prepared, prepare
from jkernels.matrices.products import matrix, product
from jkernels.matrices.tiles import matmul
from jkernels.solvers.linear import cholesky
from jkernels.wide import rounded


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
    training = read_training(
        k, X, sample_weight, Shift.CHANGES_THE_INTERCEPT if intercept else Shift.CHANGES_NOTHING
    )
    training, alpha = training.number("alpha", alpha)
    training, y, _ = read_targets(training, y, centred=intercept)
    memory, needed = read_memory(memory), 4 * 8 * training.rows**2
    if needed > memory:
        raise ValueError(
            f"This factorises the whole Gram matrix, which takes {show_bytes(needed)}, and memory is "
            f"{show_bytes(memory)}. Raise memory=, pass a sample, or use cross_validate."
        )
    kernel, (X,), *_ = training.examples
    value = _factorised(
        criterion, bool(intercept), memory, training.valid, kernel, X, y, training.weights, alpha
    )
    if not is_traced(value) and jnp.isnan(value).any():
        raise ValueError(
            f"K + alpha I is not positive definite for {kernel}. Raise alpha, or see check_kernel."
        )
    return value


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _factorised(
    criterion: Any,
    intercept: bool,
    memory: int,
    valid: Array,
    kernel: Kernel,
    X: Array,
    y: Array,
    *rest: Array,
) -> Array:
    def evaluate(dtype: Any, kernel: Kernel, X: Array, y: Array, weights: Array, alpha: Array) -> Array:
        data, scales = prepare(kernel, X, X, dtype, memory), vanishing_root(weights)
        K = matrix(kernel, data, data, memory)
        factor = cholesky(scales[:, None] * K * scales[None], alpha)
        # (K + α / w)⁻¹ = Wᵀ W. The intercept takes the direction of W 1 out of it.
        W = solve_triangular(factor, jnp.diag(scales), lower=True)
        ones = W.sum(1)
        if intercept:
            W -= ones[:, None] * matmul(ones, W)[None] / matmul(ones, ones)
        return criterion(K, W, factor, ones if intercept else None, y, weights, alpha)

    # For a derivative, the kernel's digits must resolve alpha.
    eps = float(jnp.finfo(y.dtype if kernel.has_fixed_precision else np.float64).eps)
    weights, alpha = rest
    trace = (weights * abs(prepare(kernel, rounded(X), None, y.dtype, memory).diagonal)).sum()
    trusted = valid & (eps * trace <= alpha / 5)
    value = precisely(evaluate, y.dtype, *trusted_if(trusted, (kernel, X, y, weights, alpha)))
    return trusted_if(trusted, jnp.where(valid, value, jnp.nan))


def _leave_one_out(
    K: Array, W: Array, factor: Array, ones: Array, y: Array, weights: Array, alpha: Array
) -> Array:
    targets, present = y.reshape(len(y), -1), weights[:, None] > 0
    whitened = matmul(W, targets)
    coef = matmul(W.T, whitened)
    left_out = coef / jnp.where(present, (W**2).sum(0)[:, None], 1)
    # A row of weight 0 is left out already, and has its plain residual.
    errors = targets - matmul(K, coef)
    errors -= 0 if ones is None else matmul(weights, errors)[None] / weights.sum()
    return jnp.where(present, left_out, errors).reshape(y.shape)


def _evidence(
    K: Array, W: Array, factor: Array, ones: Array, y: Array, weights: Array, alpha: Array
) -> Array:
    targets, present = y.reshape(len(y), -1), weights > 0
    variances = jnp.diagonal(factor) ** 2 / jnp.where(present, weights, 1)
    volume = jnp.where(present, jnp.log(2 * math.pi * variances), 0).sum()
    volume += 0 if ones is None else jnp.log(matmul(ones, ones) / (2 * math.pi))
    return -((matmul(W, targets) ** 2).sum() + targets.shape[1] * volume) / 2


def alignment(k: Any, X: Any, y: Any, *, memory: int | None = None) -> Array:
    """The cosine between the centred Gram matrix and the centred matrix of the labels, in [0, 1] if k is PSD.

    Floats are targets, whose matrix is y yᵀ. Labels of any other type are classes, with 1 for equal ones.
    """
    training = read_training(k, X, None, Shift.CHANGES_THE_INTERCEPT)
    examples = training.examples.widened_if_unbounded()
    values = y if is_traced(y) else np.asarray(y)
    if values.dtype.kind == "f":
        targets = read_targets(training, y, centred=True)[1].reshape(training.rows, -1)
    elif is_traced(y):
        raise TypeError("alignment needs concrete class labels. Under jit, pass ±1 or one-hot floats.")
    else:
        labels = encode(y, training.rows)
        targets = np.eye(labels.count, dtype=examples.dtype)[labels.codes]
    return examples.evaluate(functools.partial(_alignment, memory=read_memory(memory)), targets)


@functools.partial(jax.jit, static_argnames=("dtype", "memory"))
def _alignment(dtype: Any, kernel: Kernel, sets: list[Array], targets: Array, memory: int) -> Array:
    (X,) = sets
    data, targets = prepare(kernel, X, X, dtype, memory), targets - targets.mean(0, keepdims=True)
    means = product(kernel, data, data, jnp.full(len(X), 1 / len(X), targets.dtype), memory)

    def sums(band: tuple[Prepared, Array, Array]) -> Array:
        K = matrix(kernel, band[0], data, memory) - band[1][:, None] - (means - means.mean())[None]
        return jnp.stack([(matmul(K, targets) * band[2]).sum(1), (K**2).sum(1)], 1)

    height = max(math.prod(tile_shape(len(X), len(X), memory, targets.dtype.itemsize)) // len(X), 1)
    agreement, size = map_tiles(sums, (data, means, targets), height).sum(0)
    scale = vanishing_root(size * (matmul(targets.T, targets) ** 2).sum())
    return agreement / jnp.where(scale == 0, 1, scale)
