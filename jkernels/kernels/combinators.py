"""Arithmetic on kernels. Each operation keeps a positive semidefinite kernel so."""

import functools
from typing import Any

import jax.numpy as jnp

from jkernels.arrays import Array
from jkernels.checks import NON_NEGATIVE, parameter, whole_number
from jkernels.kernels.base import Kernel, Shift, show
from jkernels.kernels.custom import as_kernel
from jkernels.kernels.nonstationary import Linear
from jkernels.kernels.pair import Pair
from jkernels.kernels.stationary import RBF
from jkernels.records import static


class Combination(Kernel):
    @property
    def shift(self) -> Shift:
        stationary = all(part.shift is Shift.CHANGES_NOTHING for part in self.parts().values())
        return Shift.CHANGES_NOTHING if stationary else Shift.CHANGES_THE_FIT


def _operand(kernel: Kernel, *looser: type) -> str:
    return f"({kernel})" if isinstance(kernel, looser) else repr(kernel)


class Sum(Combination):
    name = "add"
    left: Kernel
    right: Kernel

    @property
    def shift(self) -> Shift:
        return min(self.left.shift, self.right.shift)

    def evaluate(self, pair: Pair) -> Array:
        return self.left.evaluate(pair) + self.right.evaluate(pair)

    def __repr__(self) -> str:
        return f"{self.left} + {_operand(self.right, Sum)}"


def add(first: Any, *others: Any) -> Kernel:
    """The sum of kernels, also written `k1 + k2`."""
    return functools.reduce(Sum, map(as_kernel, others), as_kernel(first))


class Product(Combination):
    name = "multiply"
    left: Kernel
    right: Kernel

    def evaluate(self, pair: Pair) -> Array:
        return self.left.evaluate(pair) * self.right.evaluate(pair)

    def normalized(self) -> Kernel:
        return Product(Normalize(self.left), Normalize(self.right))

    def __repr__(self) -> str:
        return f"{_operand(self.left, Sum)} * {_operand(self.right, Sum, Product, Scale)}"


def multiply(first: Any, *others: Any) -> Kernel:
    """The product of kernels, also written `k1 * k2`."""
    return functools.reduce(Product, map(as_kernel, others), as_kernel(first))


class Scale(Combination):
    name, positive = "scale", ("factor",)
    kernel: Kernel
    factor: Array

    @property
    def shift(self) -> Shift:
        return self.kernel.shift

    def evaluate(self, pair: Pair) -> Array:
        return self.factor * self.kernel.evaluate(pair)

    def normalized(self) -> Kernel:
        return Scale(Normalize(self.kernel), jnp.sign(self.factor))

    def __repr__(self) -> str:
        return f"{show(self.factor)} * {_operand(self.kernel, Sum, Product, Scale)}"


def scale(kernel: Any, factor: Any) -> Kernel:
    """factor · k(x, z), also written `factor * k`. A negative factor would not be PSD, and is refused."""
    return Scale(as_kernel(kernel), parameter("A kernel's scale", factor, NON_NEGATIVE))


class Power(Combination):
    name = "power"
    kernel: Kernel
    exponent: int = static()

    def evaluate(self, pair: Pair) -> Array:
        return self.kernel.evaluate(pair) ** self.exponent

    def normalized(self) -> Kernel:
        return Power(Normalize(self.kernel), self.exponent)

    def __repr__(self) -> str:
        return f"{_operand(self.kernel, Sum, Product, Scale, Power)} ** {self.exponent}"


def power(kernel: Any, exponent: int) -> Kernel:
    """k(x, z)^exponent, also written `k ** exponent`. Only whole powers are sure to be PSD."""
    return Power(as_kernel(kernel), whole_number("A kernel's exponent", exponent))


class Exp(Combination):
    name = "exp"
    kernel: Kernel

    def evaluate(self, pair: Pair) -> Array:
        return jnp.exp(self.kernel.evaluate(pair))

    def normalized(self) -> Kernel:
        match self.kernel:
            case Linear():
                return RBF(0.5)
            case Scale(Linear(), factor):
                return RBF(factor / 2)
            case _:
                return NormalizedExp(self.kernel)


def exp(kernel: Any) -> Kernel:
    """exp(k(x, z))."""
    return Exp(as_kernel(kernel))


class NormalizedExp(Combination):
    name = "normalize(exp)"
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


class PowerSeries(Combination):
    name, positive = "power_series", ("coefficients",)
    kernel: Kernel
    coefficients: Array

    def evaluate(self, pair: Pair) -> Array:
        value = self.kernel.evaluate(pair)
        return functools.reduce(
            lambda total, coefficient: total * value + coefficient, self.coefficients[::-1]
        )


def power_series(kernel: Any, coefficients: Any) -> Kernel:
    """c₀ + c₁ k + c₂ k² + …, for coefficients that are not negative."""
    coefficients = parameter("Each series coefficient", coefficients, NON_NEGATIVE, scalar=False)
    if jnp.ndim(coefficients) != 1 or len(coefficients) == 0:
        raise ValueError("power_series needs a non-empty list of coefficients, lowest power first.")
    return PowerSeries(as_kernel(kernel), coefficients)


class Normalize(Combination):
    name = "normalize"
    kernel: Kernel

    @property
    def is_bounded(self) -> bool:
        return True

    def evaluate(self, pair: Pair) -> Array:
        if (closed_form := self.kernel.normalized()) is not None:
            return closed_form.evaluate(pair)

        def inverse_length(example: Array) -> Array:
            square = self.kernel.diagonal(example, pair.dtype)
            inverse = jnp.where(square == 0, 0, jnp.where(square == 0, 1, square) ** -0.5)
            # Neither an overflow nor an underflow may pass for 0.
            tiny = float(jnp.finfo(pair.dtype).tiny)
            vanishing = (example != 0) & (abs(example.astype(pair.dtype)) < tiny**0.5)
            lost = vanishing.any() & (square < 1e4 * tiny)
            return jnp.where(jnp.isinf(square) | lost, jnp.nan, inverse)

        left, right = pair.each(inverse_length)
        return self.kernel.evaluate(pair) * (left * right)


def normalize(kernel: Any) -> Kernel:
    """Cosine normalisation: k(x, z) / √(k(x, x) k(z, z)), and 0 where either is 0."""
    return Normalize(as_kernel(kernel))
