"""Kernels made from a user's own function."""

from collections.abc import Callable
from typing import Any

import jax

from jkernels.arrays import Array
from jkernels.checks import one_of
from jkernels.kernels.base import Kernel
from jkernels.kernels.functions import Function
from jkernels.kernels.pair import Pair, Profile
from jkernels.kernels.stationary import Radial, of_norm
from jkernels.records import static


class Custom(Kernel):
    function: Function

    @property
    def has_fixed_precision(self) -> bool:
        return self.function.has_fixed_precision

    def inputs(self, example: jax.ShapeDtypeStruct, dtype: Any) -> list[jax.ShapeDtypeStruct]:
        return [jax.ShapeDtypeStruct((), dtype)]

    def bind(self, example: jax.ShapeDtypeStruct, dtype: Any) -> Kernel:
        function = self.function.trace(self.inputs(example, dtype), dtype)
        if function.result.shape:
            raise ValueError(
                f"{self} must return a scalar for one pair of examples, got shape {function.result.shape}. "
                "Sum over the features; jkernels builds the matrix."
            )
        return self.replace(function=function)

    def profile(self, statistic: Array) -> Array:
        return self.function(statistic.dtype, statistic).astype(statistic.dtype)

    def __repr__(self) -> str:
        options = (f", {name}={value}" for name, value in self.fields().items() if name != "function")
        return f"{self.name}({self.function}{''.join(options)})"


class Pairwise(Custom):
    name = "kernel"

    @property
    def keeps_integers(self) -> bool:
        return True

    def inputs(self, example: jax.ShapeDtypeStruct, dtype: Any) -> list[jax.ShapeDtypeStruct]:
        return [example, example]

    @property
    def casts_integers(self) -> bool:
        return False

    @property
    def is_bounded(self) -> bool:
        return self.function.code.of_distance is not None

    def evaluate(self, pair: Pair) -> Array:
        if self.function.code.of_distance:
            return pair.radial(self.function.of_squared_distance)
        return pair.apply(lambda x, z: self.function(pair.dtype, x, z).astype(pair.dtype))


def kernel(f: Callable[..., Any], /, **params: Any) -> Kernel:
    """Your own kernel: k(x, z) = f(x, z, **params), for two single examples.

    Floats and arrays in `params` are leaves, so `grad` reaches them and new values compile nothing.
    """
    return Pairwise(Function.wrap(f, params))


def as_kernel(k: Any) -> Kernel:
    return k if isinstance(k, Kernel) else kernel(k)


class CustomRadial(Custom, Radial):
    name = "radial"
    norm: int = static()
    squared: bool = static()

    def of_distance(self, profile: Profile, pair: Pair) -> Array:
        if self.squared and self.norm == 2:
            return pair.radial(profile)
        return of_norm(lambda distance: profile(distance**2 if self.squared else distance), pair, self.norm)


def radial(profile: Callable[..., Any], norm: int = 2, squared: bool = False, **params: Any) -> Kernel:
    """Your own radial kernel: k(x, z) = profile(‖x − z‖, **params), in the 1-norm or the 2-norm.

    With `squared=True` the profile gets ‖x − z‖², which saves the root and keeps second derivatives at 0.
    """
    return CustomRadial(Function.wrap(profile, params), one_of("norm", norm, (1, 2)), bool(squared))


class CustomDot(Custom):
    name = "dot_product"

    def evaluate(self, pair: Pair) -> Array:
        return pair.dot(self.profile)


def dot_product(profile: Callable[..., Any], **params: Any) -> Kernel:
    """Your own dot-product kernel: k(x, z) = profile(x·z, **params)."""
    return CustomDot(Function.wrap(profile, params))
