"""Ordering points by their distance in feature space.

d² = k(x, x) − 2 k(x, z) + k(z, z) rounds to a constant for far points of a Gaussian, so where the kernel
falls with a distance of its own, that distance gives the order.
"""

import jax
import jax.numpy as jnp

from jkernels.kernels.base import UNKNOWN, Constant, Kernel, Pairwise, Power, Product, Scale, Shift, Sum
from jkernels.kernels.combinators import (
    Exp,
    Normalize,
    PowerSeries,
    normalized_in_closed_form,
    squared_feature_distance,
)
from jkernels.kernels.pair import Pair, Profile
from jkernels.kernels.profiles import CustomRadial
from jkernels.kernels.stationary import RBF, Laplacian, Radial, Stationary
from jkernels.kernels.transforms import Transformed
from jkernels.runtime.arrays import Array, vanishing_root


def ranking(kernel: Kernel) -> Kernel:
    """A function of two examples that orders them as the kernel's distance does."""
    if isinstance(kernel, Transformed):
        return kernel.replace(kernel=ranking(kernel.kernel))
    if isinstance(kernel, Scale):
        return ranking(kernel.kernel)
    if (
        isinstance(kernel, Normalize)
        and (closed_form := normalized_in_closed_form(kernel.kernel)) is not None
    ):
        return ranking(closed_form)
    if isinstance(kernel, Pairwise) and kernel.function.code.of_distance:
        return _OwnDistance(kernel, [_Recognised(kernel)])
    if kernel.shift_effect is not Shift.CHANGES_NOTHING:
        return _LinearDistance(kernel) if kernel.shift_effect else _FeatureDistance(kernel)
    if isinstance(kernel, Exp | Normalize):
        return ranking(kernel.kernel)
    parts = _radial_parts(kernel)
    isotropic = parts is not None and all(jnp.ndim(leaf) == 0 for leaf in jax.tree.leaves(parts))
    if parts and (len(parts) == 1 or (isotropic and len({getattr(part, "norm", 2) for part in parts}) == 1)):
        return _OwnDistance(kernel, parts)
    return _Unlikeness(kernel)


def is_a_distance(rank: Kernel) -> bool:
    """Whether a `ranking` comes from differences of examples, and not from a kernel's values."""
    return is_a_distance(rank.kernel) if isinstance(rank, Transformed) else isinstance(rank, _Distance)


def _radial_parts(kernel: Kernel) -> list[Radial] | None:
    """The radial kernels that this one is an increasing function of, if it is of nothing else."""
    if isinstance(kernel, Radial | Constant):
        return [kernel] if isinstance(kernel, Radial) else []
    if not isinstance(kernel, Sum | Product | Scale | Power | PowerSeries | Exp | Normalize):
        return None
    found = [_radial_parts(part) for part in kernel.parts().values()]
    return None if None in found else [radial for radials in found for radial in radials or []]


class _Distance(Stationary):
    finest_scale = UNKNOWN  # Only the order of distances matters, so the kernel's own scale has no say.


class _Recognised(Radial):
    """A user's function of two examples that turned out to be one of their distance."""

    kernel: Pairwise

    def of_distance(self, profile: Profile, pair: Pair) -> Array:
        return pair.radial(profile)

    def profile(self, distance: Array) -> Array:
        return self.kernel.function.of_squared_distance(distance)


class _OwnDistance(_Distance):
    """The distance of which the kernel is a falling function."""

    kernel: Kernel
    radials: list[Radial]

    def evaluate(self, pair: Pair) -> Array:
        # The root makes the matrix layer keep the digits of short distances.
        # All parts agree on the order, but one with γ = 0 has none.
        distance = sum(part.of_distance(vanishing_root, pair) for part in self.radials)
        if not (custom := [part for part in self.radials if isinstance(part, CustomRadial | _Recognised)]):
            return distance
        # A user's profile need not fall. Look at it across all scales.
        scales = jnp.geomspace(1e-8, 1e8, 2048, dtype=pair.dtype)
        values = jnp.stack([jax.vmap(part.profile)(scales) for part in custom])
        falls = ~(jnp.diff(values) > 1e-6 * abs(values[:, :1])).any()
        return jnp.where(falls, distance, -self.kernel.evaluate(pair))


class _Unlikeness(Stationary):
    """With a constant diagonal, −k gives the order, and keeps digits that d² would round away."""

    kernel: Kernel

    def evaluate(self, pair: Pair) -> Array:
        if _may_be_negative(self.kernel):
            return -self.kernel.evaluate(pair)
        return jnp.minimum(-_Logarithm(self.kernel).evaluate(pair), jnp.finfo(pair.dtype).max)


def _may_be_negative(kernel: Kernel) -> bool:
    return any(isinstance(part, CustomRadial) for part in kernel.walk())


class _Logarithm(Stationary):
    """log k, for far points whose k underflows."""

    kernel: Kernel

    def evaluate(self, pair: Pair) -> Array:
        log = lambda part: _Logarithm(part).evaluate(pair)
        match kernel := self.kernel:
            case RBF() | Laplacian():
                return kernel.of_distance(jnp.negative, pair)
            case Sum(left, right):
                return jnp.logaddexp(log(left), log(right))
            case Product(left, right):
                return log(left) + log(right)
            case Scale(inner, factor):
                return jnp.log(factor) + log(inner)
            case Power(inner, exponent) if exponent:
                return exponent * log(inner)
            case Transformed(inner):
                return kernel.replace(kernel=_Logarithm(inner)).evaluate(pair)
        return jnp.log(jnp.maximum(kernel.evaluate(pair), 0))


class _LinearDistance(_Distance):
    """Distances of a linear kernel come from differences, so they may be centred."""

    kernel: Kernel

    def evaluate(self, pair: Pair) -> Array:
        square = squared_feature_distance(self.kernel, pair)
        return jnp.sign(square) * jnp.sqrt(abs(square))


class _FeatureDistance(Kernel):
    """d² − 2 k(x, x), for the query x. Where the diagonal is constant, that is −2k with all its digits."""

    kernel: Kernel

    def evaluate(self, pair: Pair) -> Array:
        xx, zz = pair.each(lambda example: self.kernel.diagonal(example, pair.dtype))
        return zz - xx - 2 * self.kernel.evaluate(pair)
