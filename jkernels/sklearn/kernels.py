"""What scikit-learn means by `kernel=`: a name, or a function that JAX never sees."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from sklearn.gaussian_process.kernels import Kernel as ProcessKernel
from sklearn.metrics import pairwise_kernels

from jkernels.data.training import default_gamma
from jkernels.kernels.base import Kernel, kernel
from jkernels.kernels.combinators import normalize
from jkernels.kernels.nonstationary import chi2, chi2_distance, linear, polynomial, sigmoid
from jkernels.kernels.profiles import dot_product
from jkernels.kernels.stationary import laplacian, rbf
from jkernels.runtime.arrays import Array
from jkernels.runtime.checks import NON_NEGATIVE, parameter


def additive_chi2(x: Array, z: Array) -> Array:
    return -chi2_distance(1.0 * x, 1.0 * z, 1.0)


def fractional_polynomial(product: Array, gamma: Array, degree: Array, coef0: Array) -> Array:
    return jnp.power(gamma * product + coef0, degree)


def _polynomial(gamma: Any, degree: Any, coef0: Any) -> Kernel:
    if parameter("degree", degree, NON_NEGATIVE) % 1 == 0:
        return polynomial(degree, gamma, coef0)
    return dot_product(fractional_polynomial, gamma=float(gamma), degree=float(degree), coef0=float(coef0))


_NAMED: dict[str, Callable[[Any, Any, Any], Kernel]] = {
    "linear": lambda gamma, degree, coef0: linear(),
    "poly": _polynomial,
    "polynomial": _polynomial,
    "rbf": lambda gamma, degree, coef0: rbf(gamma),
    "sigmoid": lambda gamma, degree, coef0: sigmoid(gamma, coef0),
    "laplacian": lambda gamma, degree, coef0: laplacian(gamma),
    "chi2": lambda gamma, degree, coef0: chi2(gamma),
    "additive_chi2": lambda gamma, degree, coef0: kernel(additive_chi2),
    "cosine": lambda gamma, degree, coef0: normalize(linear()),
}
_ON_EXAMPLES = "Pass a JAX function of two examples as kernel=jk.kernel(f)."


def named_kernel(name: Any, gamma: Any, degree: Any, coef0: Any, X: Any) -> Kernel:
    if not isinstance(name, str) or name not in _NAMED:
        raise ValueError(
            f"kernel must be one of {[*_NAMED, 'precomputed']}, a jkernels kernel or a function; "
            f"got {name!r}."
        )
    if gamma is None or isinstance(gamma, str):
        if gamma not in ("scale", "auto", None):
            raise ValueError(f'gamma must be "scale", "auto" or a number, got {gamma!r}.')
        gamma = default_gamma(X) if gamma == "scale" else 1 / X.shape[1]
    return _NAMED[name](gamma, degree, coef0)


def gram_from_matrices(function: Callable[..., Any], X: Any, Z: Any) -> np.ndarray:
    """The SVMs' convention: `function(X, Z)` is the whole matrix."""
    meaning = f"A bare function as kernel gets two matrices, and returns their Gram matrix. {_ON_EXAMPLES}"
    try:
        K = dense(function(X, Z))
    except Exception as error:
        error.add_note(meaning)
        raise
    if K.shape != (expected := (_rows(X), _rows(Z))):
        raise ValueError(f"The kernel returned shape {K.shape}, not {expected}. {meaning}")
    return K


def gram_from_rows(function: Callable[..., Any], X: Any, Z: Any, params: dict[str, Any]) -> np.ndarray:
    """KernelRidge's convention: `function(x, z, **params)` is one entry."""
    if isinstance(function, ProcessKernel):  # scikit-learn makes this one exception.
        return function(dense(X), dense(Z))

    def entry(x: Any, z: Any) -> float:
        if (value := dense(function(x, z, **params))).size != 1:
            raise ValueError(
                f"The kernel returned shape {value.shape}. A bare function as KernelRidge's kernel gets "
                f"two rows, and returns one number. {_ON_EXAMPLES}"
            )
        return value.item()

    return pairwise_kernels(X, Z, metric=entry)


def dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if hasattr(matrix, "toarray") else np.asarray(matrix)


def _rows(examples: Any) -> int:
    return examples.shape[0] if hasattr(examples, "shape") else len(examples)
