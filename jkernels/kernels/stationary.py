"""Kernels of the difference x − z."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from jkernels.kernels.base import Kernel, Shift
from jkernels.kernels.pair import Pair, Profile, per_feature, weighted_sum
from jkernels.runtime.arrays import Array, fetch, vanishing_root
from jkernels.runtime.checks import NON_NEGATIVE, POSITIVE, one_of, parameter, whole_number
from jkernels.runtime.records import static

_TINY = 1e-37  # A γ of 0 has no scale, and this keeps its inverse finite.


class Stationary(Kernel):
    shift_effect, largest_value = Shift.CHANGES_NOTHING, 1.0


class Radial(Stationary):
    """A profile of one distance."""

    def of_distance(self, profile: Profile, pair: Pair) -> Array:
        """`profile` of this kernel's distance, or of its square if that is what `self.profile` takes."""
        raise NotImplementedError

    def profile(self, distance: Array) -> Array:
        raise NotImplementedError

    def evaluate(self, pair: Pair) -> Array:
        return self.of_distance(self.profile, pair)


class WithLengthscale:
    lengthscale: Array

    @property
    def finest_scale(self) -> Array:
        return self.lengthscale


def magnitude(value: Array) -> Array:
    """|value|, with derivative 0 at 0."""
    return jnp.sign(value) * value


def of_norm(profile: Profile, pair: Pair, norm: int, weights: Array = 1.0) -> Array:
    """profile(‖w (x − z)‖)."""
    if norm == 2:
        return pair.radial(lambda square: profile(vanishing_root(square)), weights**2)
    return pair.apply_to_floats(lambda x, z: profile(weighted_sum(magnitude(x - z), weights)))


def read_gamma(gamma: Any) -> Array:
    return parameter("gamma", gamma, NON_NEGATIVE, scalar=False)


def read_lengthscale(lengthscale: Any) -> Array:
    return parameter("lengthscale", lengthscale, POSITIVE, scalar=False)


class RBF(Radial):
    positive = ("gamma",)
    gamma: Array

    @property
    def finest_scale(self) -> Array:
        return (fetch(self.gamma) + _TINY) ** -0.5

    def of_distance(self, profile: Profile, pair: Pair) -> Array:
        return pair.radial(profile, self.gamma)

    def profile(self, distance: Array) -> Array:
        return jnp.exp(-distance)


def rbf(gamma: Any = None, *, sigma: Any = None) -> Kernel:
    """Gaussian kernel: k(x, z) = exp(−γ ‖x − z‖²).

    A larger `gamma` is a narrower kernel. Give it, or the width `sigma` for γ = 1 / (2 σ²).
    """
    if (gamma is None) == (sigma is None):
        raise ValueError("rbf takes exactly one of gamma and sigma. Try rbf(default_gamma(X)).")
    if sigma is not None:
        gamma = 0.5 / parameter("sigma", sigma, POSITIVE, scalar=False) ** 2
    return RBF(read_gamma(gamma))


class Laplacian(Radial):
    positive = ("gamma",)
    gamma: Array
    norm: int = static()

    @property
    def finest_scale(self) -> Array:
        return 1 / (fetch(self.gamma) + _TINY)

    def of_distance(self, profile: Profile, pair: Pair) -> Array:
        return of_norm(profile, pair, self.norm, self.gamma)

    def profile(self, distance: Array) -> Array:
        return jnp.exp(-distance)


def laplacian(gamma: Any, norm: int = 1) -> Kernel:
    """Laplacian kernel: k(x, z) = exp(−‖γ (x − z)‖), in the 1-norm (as scikit-learn) or the 2-norm."""
    return Laplacian(read_gamma(gamma), one_of("norm", norm, (1, 2)))


def _decay(square: Array) -> tuple[Array, Array]:
    root = jnp.minimum(vanishing_root(square), 1e3)  # The cap keeps ∞ · 0 out of the product.
    return root, jnp.exp(-root)


# These two are smooth in r², though r is not. Their own derivative rules keep that at r = 0.
@jax.custom_jvp
def _matern_3_2(square: Array) -> Array:
    root, decay = _decay(square)
    return (1 + root) * decay


@jax.custom_jvp
def _matern_5_2(square: Array) -> Array:
    root, decay = _decay(square)
    return (1 + root + root**2 / 3) * decay


_matern_3_2.defjvps(lambda tangent, _, square: -tangent * _decay(square)[1] / 2)
_matern_5_2.defjvps(lambda tangent, _, square: -tangent * _matern_3_2(square) / 6)


class Matern(WithLengthscale, Radial):
    positive = ("lengthscale",)
    nu: float = static()
    lengthscale: Array

    def of_distance(self, profile: Profile, pair: Pair) -> Array:
        return pair.radial(profile, 2 * self.nu / self.lengthscale**2)

    def profile(self, distance: Array) -> Array:
        if self.nu == 0.5:
            return _decay(distance)[1]
        return _matern_3_2(distance) if self.nu == 1.5 else _matern_5_2(distance)


def matern(nu: float, lengthscale: Any) -> Kernel:
    """Matérn kernel of r = √(2ν) ‖x − z‖ / lengthscale.

    It is e⁻ʳ for `nu` = 0.5, (1 + r) e⁻ʳ for 1.5, and (1 + r + r² / 3) e⁻ʳ for 2.5.
    """
    return Matern(one_of("nu", nu, (0.5, 1.5, 2.5)), read_lengthscale(lengthscale))


class RationalQuadratic(WithLengthscale, Radial):
    name, positive = "rational_quadratic", ("alpha", "lengthscale")
    alpha: Array
    lengthscale: Array

    def of_distance(self, profile: Profile, pair: Pair) -> Array:
        return pair.radial(profile, 0.5 / self.lengthscale**2)

    def profile(self, distance: Array) -> Array:
        return jnp.exp(-self.alpha * jnp.log1p(distance / self.alpha))


def rational_quadratic(alpha: Any, lengthscale: Any) -> Kernel:
    """Rational quadratic kernel: k(x, z) = (1 + ‖x − z‖² / (2 α lengthscale²))^−α."""
    return RationalQuadratic(parameter("alpha", alpha, POSITIVE), read_lengthscale(lengthscale))


class Periodic(Stationary):
    positive = ("period", "lengthscale")
    needs_float64 = True  # Every turn adds the period's rounding to the phase.
    period: Array
    lengthscale: Array

    def evaluate(self, pair: Pair) -> Array:
        def formula(x: Array, z: Array) -> Array:
            turns = (x - z) / per_feature(self.period, x)
            # Whole turns go first: multiplying by π would round them into the phase.
            sines = jnp.sin(jnp.pi * (turns - jnp.round(turns)))
            return jnp.exp(-2 * weighted_sum(sines**2, self.lengthscale**-2))

        return pair.apply_to_floats(formula)


def periodic(period: Any, lengthscale: Any) -> Kernel:
    """Periodic kernel: k(x, z) = exp(−2 Σᵢ sin²(π (xᵢ − zᵢ) / period) / lengthscale²).

    The sum over features keeps it PSD in any dimension; the sine of a Euclidean distance would not.
    """
    return Periodic(parameter("period", period, POSITIVE, scalar=False), read_lengthscale(lengthscale))


class BSpline(WithLengthscale, Stationary):
    positive = ("lengthscale",)
    degree: int = static()
    lengthscale: Array

    def evaluate(self, pair: Pair) -> Array:
        half = (self.degree + 1) // 2
        weights = {half - knot: (-1) ** knot * math.comb(2 * half, knot) for knot in range(half)}
        peak = sum(weight * reach**self.degree for reach, weight in weights.items())

        def formula(x: Array, z: Array) -> Array:
            offset = (x - z) / per_feature(self.lengthscale, x)
            distance = magnitude(offset) if self.degree == 1 else jnp.abs(offset)
            pieces = (w / peak * jax.nn.relu(reach - distance) ** self.degree for reach, w in weights.items())
            return jnp.prod(jnp.asarray(sum(pieces)))

        return pair.apply_to_floats(formula)


def bspline(degree: int = 3, lengthscale: Any = 1.0) -> Kernel:
    """B-spline kernel: k(x, z) = Πᵢ B((xᵢ − zᵢ) / lengthscale) / B(0).

    B is the centred B-spline of odd `degree`, which is zero past (degree + 1) / 2. Dividing by B(0)
    keeps the diagonal at 1 however many features there are.
    """
    return BSpline(
        one_of("degree", whole_number("degree", degree), (1, 3, 5, 7, 9)), read_lengthscale(lengthscale)
    )
