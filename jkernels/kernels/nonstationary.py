"""Kernels that depend on where the examples lie, most of them through x·z."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from jkernels.arrays import Array, is_traced, namespace
from jkernels.checks import as_numbers, parameter, require_finite, whole_number
from jkernels.kernels.base import Kernel, Shift
from jkernels.kernels.pair import Pair, weighted_sum
from jkernels.kernels.stationary import RBF, read_gamma
from jkernels.records import digits_of, static

# A stored matrix keeps its further digits, at twice the memory, if an entry is this large, or this many
# times the range of all.
_LARGE = 256


class Linear(Kernel):
    name = "linear"

    @property
    def shift(self) -> Shift:
        return Shift.CHANGES_THE_INTERCEPT

    def evaluate(self, pair: Pair) -> Array:
        return pair.dot(lambda product: product)


def linear() -> Kernel:
    """Linear kernel: k(x, z) = x·z."""
    return Linear()


class Polynomial(Kernel):
    name, positive = "polynomial", ("gamma", "coef0")
    degree: int = static()
    gamma: Array
    coef0: Array

    def evaluate(self, pair: Pair) -> Array:
        return pair.dot(lambda product: (product + self.coef0) ** self.degree, self.gamma)

    def normalized(self) -> Kernel | None:
        from jkernels.kernels.combinators import Normalize, Power

        return Power(Normalize(self.replace(degree=1)), self.degree) if self.degree > 1 else None


def polynomial(degree: int, gamma: Any = 1.0, coef0: Any = 1.0) -> Kernel:
    """Polynomial kernel: k(x, z) = (γ x·z + coef0)^degree. It is PSD when `coef0` ≥ 0."""
    return Polynomial(whole_number("degree", degree), read_gamma(gamma), parameter("coef0", coef0))


class Exponential(Kernel):
    name, positive = "exponential", ("gamma",)
    gamma: Array

    def evaluate(self, pair: Pair) -> Array:
        return pair.dot(jnp.exp, 2 * self.gamma)

    def normalized(self) -> Kernel:
        return RBF(self.gamma)


def exponential(gamma: Any) -> Kernel:
    """Exponential kernel: k(x, z) = exp(2γ x·z). It overflows easily; normalised, it is `rbf(gamma)`."""
    return Exponential(read_gamma(gamma))


class Sigmoid(Kernel):
    name, positive = "sigmoid", ("gamma",)
    gamma: Array
    coef0: Array

    @property
    def is_bounded(self) -> bool:
        return True

    def evaluate(self, pair: Pair) -> Array:
        return pair.dot(lambda product: jnp.tanh(product + self.coef0), self.gamma)


def sigmoid(gamma: Any, coef0: Any = 0.0) -> Kernel:
    """Sigmoid kernel: k(x, z) = tanh(γ x·z + coef0).

    It is not PSD, so an SVM with it reaches a stationary point that need not be the best one.
    """
    return Sigmoid(read_gamma(gamma), parameter("coef0", coef0))


class Chi2(Kernel):
    name, positive = "chi2", ("gamma",)
    gamma: Array

    @property
    def is_bounded(self) -> bool:
        return True

    def evaluate(self, pair: Pair) -> Array:
        def formula(x: Array, z: Array) -> Array:
            terms = (x - z) ** 2 / jnp.where(x + z == 0, 1, x + z)
            return jnp.exp(-weighted_sum(jnp.where((x < 0) | (z < 0), jnp.nan, terms), self.gamma))

        return pair.apply_to_floats(formula)


def chi2(gamma: Any) -> Kernel:
    """Exponential χ² kernel: k(x, z) = exp(−γ Σᵢ (xᵢ − zᵢ)² / (xᵢ + zᵢ)), for non-negative features."""
    return Chi2(read_gamma(gamma))


class Precomputed(Kernel):
    name = "precomputed"
    K: Array
    remainder: Array | None = digits_of("K")

    @property
    def has_fixed_precision(self) -> bool:
        return self.remainder is None

    @property
    def casts_integers(self) -> bool:
        return False

    @property
    def keeps_integers(self) -> bool:
        return True

    def evaluate(self, pair: Pair) -> Array:
        def entry(i: Array, j: Array) -> Array:
            if i.size != 1:
                raise ValueError(
                    f"precomputed takes row numbers as examples, got an example of shape {i.shape}. "
                    "Pass np.arange(len(K)) as X."
                )
            place = tuple(
                jnp.where(index % 1 == 0, index, -1).astype(jnp.int32).reshape(()) for index in (i, j)
            )
            read = lambda K: jnp.asarray(K).at[place].get(mode="fill", wrap_negative_indices=False)
            widens = pair.dtype == np.float64 and self.remainder is not None
            return read(self.K) + read(self.remainder) if widens else read(self.K)

        return pair.apply(entry)


def precomputed(K: Any) -> Kernel:
    """A stored Gram matrix: k(i, j) = K[i, j]. Examples are row numbers, and X may be 1-D."""
    K = as_numbers("K", K)
    if K.ndim != 2:
        raise ValueError(f"precomputed needs a matrix, got shape {K.shape}.")
    require_finite("K", K)
    rounded = jnp.array(K, float)  # a copy, so that writing to K later does not change a fitted model
    if is_traced(K) or K.dtype.itemsize <= rounded.dtype.itemsize or not K.size:
        return Precomputed(rounded)
    if (largest := K.max()) < _LARGE * min(largest - K.min(), 1):
        return Precomputed(rounded)
    return Precomputed(rounded, jnp.asarray(K - K.astype(np.float32), float))


def default_gamma(X: Any) -> Array:
    """1 / (features × the variance of all entries), as scikit-learn's "scale"; 1 without variance."""
    if hasattr(X, "tocsr") and 0 < X.nnz < math.prod(X.shape) / 2:  # mostly zeros, so nothing cancels
        X, entries = X.tocsr().astype(float), math.prod(X.shape)
        require_finite("X", X.data)
        return float(1 / (X.shape[1] * (X.multiply(X).sum() / entries - (X.sum() / entries) ** 2) or 1))
    X = as_numbers("X", X)
    if X.ndim < 2 or X.size == 0:
        raise ValueError(
            f"default_gamma needs rows of features, got shape {X.shape}. For one, pass X[:, None]."
        )
    require_finite("X", X)
    xp = namespace(X)
    X = X.astype(float)
    spread = X[0].size * (X - X.ravel()[0]).var()
    gamma = 1 / xp.where(spread == 0, 1, spread)
    return gamma if is_traced(gamma) else float(gamma)
