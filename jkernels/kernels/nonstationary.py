"""Kernels that depend on where the examples lie, most of them through x·z."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from jkernels.kernels.base import Kernel, Shift
from jkernels.kernels.pair import Pair, weighted_sum
from jkernels.kernels.stationary import read_gamma
from jkernels.runtime.arrays import Array
from jkernels.runtime.checks import as_numbers, parameter, require_finite, whole_number
from jkernels.runtime.entry import public
from jkernels.runtime.records import static


class DotProduct(Kernel):
    """A function of x·z. Rounding the examples costs it no more digits than taking that product does."""

    finest_scale = math.inf


class Linear(DotProduct):
    shift_effect = Shift.CHANGES_THE_INTERCEPT

    def evaluate(self, pair: Pair) -> Array:
        return pair.dot(lambda product: product)


def linear() -> Kernel:
    """Linear kernel: k(x, z) = x·z."""
    return Linear()


class Polynomial(DotProduct):
    positive = ("gamma", "coef0")
    degree: int = static()
    gamma: Array
    coef0: Array

    def evaluate(self, pair: Pair) -> Array:
        return pair.dot(lambda product: (product + self.coef0) ** self.degree, self.gamma)


def polynomial(degree: int, gamma: Any = 1.0, coef0: Any = 1.0) -> Kernel:
    """Polynomial kernel: k(x, z) = (γ x·z + coef0)^degree. It is PSD when `coef0` ≥ 0."""
    return Polynomial(whole_number("degree", degree), read_gamma(gamma), parameter("coef0", coef0))


class Exponential(DotProduct):
    positive = ("gamma",)
    gamma: Array

    def evaluate(self, pair: Pair) -> Array:
        return pair.dot(jnp.exp, 2 * self.gamma)


def exponential(gamma: Any) -> Kernel:
    """Exponential kernel: k(x, z) = exp(2γ x·z). It overflows easily; normalised, it is `rbf(gamma)`."""
    return Exponential(read_gamma(gamma))


class Sigmoid(DotProduct):
    positive, largest_value = ("gamma",), 1.0
    gamma: Array
    coef0: Array

    def evaluate(self, pair: Pair) -> Array:
        return pair.dot(lambda product: jnp.tanh(product + self.coef0), self.gamma)


def sigmoid(gamma: Any, coef0: Any = 0.0) -> Kernel:
    """Sigmoid kernel: k(x, z) = tanh(γ x·z + coef0).

    It is not PSD, so an SVM with it reaches a stationary point that need not be the best one.
    """
    return Sigmoid(read_gamma(gamma), parameter("coef0", coef0))


class Chi2(Kernel):
    positive, domain, largest_value = ("gamma",), "non-negative features", 1.0
    gamma: Array

    def evaluate(self, pair: Pair) -> Array:
        return pair.apply_to_floats(lambda x, z: jnp.exp(-chi2_distance(x, z, self.gamma)))


def chi2_distance(x: Array, z: Array, weights: Array) -> Array:
    terms = (x - z) ** 2 / jnp.where(x + z == 0, 1, x + z)
    return weighted_sum(jnp.where((x < 0) | (z < 0), jnp.nan, terms), weights)


def chi2(gamma: Any) -> Kernel:
    """Exponential χ² kernel: k(x, z) = exp(−γ Σᵢ (xᵢ − zᵢ)² / (xᵢ + zᵢ)), for non-negative features."""
    return Chi2(read_gamma(gamma))


class Precomputed(Kernel):
    domain, takes_integers, finest_scale = "valid row numbers", True, math.inf
    K: Array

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
            return jnp.asarray(self.K).at[place].get(mode="fill", wrap_negative_indices=False)

        return pair.apply(entry)


def precomputed(K: Any) -> Kernel:
    """A stored Gram matrix: k(i, j) = K[i, j]. Examples are row numbers, and X may be 1-D."""
    K = as_numbers("K", K)
    if K.ndim != 2:
        raise ValueError(f"precomputed needs a matrix, got shape {K.shape}.")
    require_finite("K", K)
    return Precomputed(_float_copy(K))


@public
def _float_copy(K: Array) -> Array:
    """It keeps all its digits, and writing to K later does not change a fitted model."""
    return jnp.array(K, np.promote_types(K.dtype, np.float32))
