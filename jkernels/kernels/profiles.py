"""Kernels made from a user's function of one number: a distance or a dot product."""

import math
from collections.abc import Callable
from typing import Any

import jax

from jkernels.kernels.base import Custom, Kernel
from jkernels.kernels.functions import Function
from jkernels.kernels.pair import Pair, Profile
from jkernels.kernels.stationary import Radial, of_norm
from jkernels.runtime.arrays import Array
from jkernels.runtime.checks import one_of
from jkernels.runtime.records import static


class CustomProfile(Custom):
    largest_value = math.inf

    def bind(self, example: jax.ShapeDtypeStruct, dtype: Any) -> Kernel:
        return self.with_traced(jax.ShapeDtypeStruct((), dtype), 1, dtype)

    def profile(self, statistic: Array) -> Array:
        return self.function(statistic.dtype, statistic).astype(statistic.dtype)


class CustomRadial(CustomProfile, Radial):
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


class CustomDot(CustomProfile):
    name, finest_scale = "dot_product", math.inf

    def evaluate(self, pair: Pair) -> Array:
        return pair.dot(self.profile)


def dot_product(profile: Callable[..., Any], **params: Any) -> Kernel:
    """Your own dot-product kernel: k(x, z) = profile(x·z, **params)."""
    return CustomDot(Function.wrap(profile, params))
