"""Functions of a kernel that keep it positive semidefinite. Sums, products and powers are in `base`."""

import functools
from typing import Any

import jax.numpy as jnp

from jkernels.kernels.base import Combination, Kernel, Power, Product, Scale, Sum, as_kernel
from jkernels.kernels.nonstationary import Exponential, Linear, Polynomial
from jkernels.kernels.pair import Pair
from jkernels.kernels.stationary import RBF
from jkernels.kernels.transforms import Transformed
from jkernels.runtime.arrays import Array, namespace
from jkernels.runtime.checks import NON_NEGATIVE, parameter


class Exp(Combination):
    kernel: Kernel

    def combine(self, *values: Array) -> Array:
        return namespace(values).exp(values[0])


def exp(kernel: Any) -> Kernel:
    """exp(k(x, z))."""
    return Exp(as_kernel(kernel))


class PowerSeries(Combination):
    name, positive = "power_series", ("coefficients",)
    kernel: Kernel
    coefficients: Array

    def combine(self, *values: Array) -> Array:
        return functools.reduce(lambda total, each: total * values[0] + each, self.coefficients[::-1])


def power_series(kernel: Any, coefficients: Any) -> Kernel:
    """c₀ + c₁ k + c₂ k² + …, for coefficients that are not negative."""
    coefficients = parameter("Each series coefficient", coefficients, NON_NEGATIVE, scalar=False)
    if jnp.ndim(coefficients) != 1 or len(coefficients) == 0:
        raise ValueError("power_series needs a non-empty list of coefficients, lowest power first.")
    return PowerSeries(as_kernel(kernel), coefficients)


class Normalize(Combination):
    largest_value = 1.0
    kernel: Kernel

    def evaluate(self, pair: Pair) -> Array:
        if (simpler := normalized_in_closed_form(self.kernel)) is not None:
            return simpler.evaluate(pair)

        def inverse_length(example: Array) -> Array:
            square = self.kernel.diagonal(example, pair.dtype)
            inverse = jnp.where(square == 0, 0, jnp.where(square == 0, 1, square) ** -0.5)
            # Neither an overflow nor an underflow may pass for 0.
            tiny = float(jnp.finfo(pair.dtype).tiny)
            vanishing = (example != 0) & (abs(example.astype(pair.dtype)) < tiny**0.5)
            return jnp.where(jnp.isinf(square) | (vanishing.any() & (square < 1e4 * tiny)), jnp.nan, inverse)

        left, right = pair.each(inverse_length)
        return self.kernel.evaluate(pair) * (left * right)


def normalize(kernel: Any) -> Kernel:
    """Cosine normalisation: k(x, z) / √(k(x, x) k(z, z)), and 0 where either is 0."""
    return Normalize(as_kernel(kernel))


def normalized_in_closed_form(kernel: Kernel) -> Kernel | None:
    """`normalize(kernel)` in a form that is less likely to overflow, if there is one."""
    match kernel:
        case Product(left, right):
            return Product(Normalize(left), Normalize(right))
        case Scale(inner, factor):
            return Scale(Normalize(inner), jnp.sign(factor))
        case Power(inner, exponent):
            return Power(Normalize(inner), exponent)
        case Polynomial(degree) if degree > 1:
            return Power(Normalize(kernel.replace(degree=1)), degree)
        case Exponential(gamma):
            return RBF(gamma)
        case Exp(Linear()):
            return RBF(0.5)
        case Exp(Scale(Linear(), factor)):
            return RBF(factor / 2)
        case Exp(inner):
            return _NormalizedExp(inner)
        case Transformed(inner):
            return kernel.replace(kernel=Normalize(inner))
    return None


class _NormalizedExp(Combination):
    kernel: Kernel

    def evaluate(self, pair: Pair) -> Array:
        return jnp.exp(-squared_feature_distance(self.kernel, pair) / 2)


def squared_feature_distance(kernel: Kernel, pair: Pair) -> Array:
    """k(x, x) − 2 k(x, z) + k(z, z), from differences where the kernel is linear."""
    match kernel:
        case Linear():
            return pair.radial(lambda square: square)
        case Scale(inner, factor):
            return factor * squared_feature_distance(inner, pair)
        case Sum(left, right):
            return squared_feature_distance(left, pair) + squared_feature_distance(right, pair)
        case _:
            xx, zz = pair.each(lambda example: kernel.diagonal(example, pair.dtype))
            return xx + zz - 2 * kernel.evaluate(pair)
