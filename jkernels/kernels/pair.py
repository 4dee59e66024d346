"""The few questions that a kernel's formula may ask about two examples."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias

import jax.numpy as jnp

from jkernels.runtime.arrays import Array

Profile: TypeAlias = Callable[[Array], Array]


@dataclasses.dataclass
class Pair:
    """Two examples.

    Every formula is written against these methods. The matrix layer answers the same questions for
    a whole tile of pairs at once, which is how any composition gets the matrix-product path.
    """

    x: Array
    z: Array
    dtype: Any

    def dot(self, profile: Profile, weights: Array = 1.0) -> Array:
        """profile(Σ wᵢ xᵢ zᵢ)."""
        return profile(weighted_sum(self.x.astype(self.dtype) * self.z.astype(self.dtype), weights))

    def radial(self, profile: Profile, weights: Array = 1.0) -> Array:
        """profile(Σ wᵢ (xᵢ − zᵢ)²)."""
        return profile(squared_distance(self.x.astype(self.dtype), self.z.astype(self.dtype), weights))

    def apply(self, function: Callable[[Array, Array], Array]) -> Array:
        """function(x, z), on the examples as they are."""
        return function(self.x, self.z)

    def each(self, function: Callable[[Array], Array]) -> tuple[Array, Array]:
        """The scalars function(x) and function(z)."""
        return function(self.x), function(self.z)

    def mapped(self, function: Callable[[Array], Array], kernel: Any) -> Array:
        """kernel(function(x), function(z))."""
        return kernel.evaluate(Pair(function(self.x), function(self.z), self.dtype))

    def apply_to_floats(self, function: Callable[[Array, Array], Array]) -> Array:
        return self.apply(lambda x, z: function(x.astype(self.dtype), z.astype(self.dtype)))


def per_feature(values: Array, example: Array) -> Array:
    """`values`, a scalar or one per feature, in the shape of `example`."""
    if jnp.shape(values) not in ((), example.shape):
        raise ValueError(
            f"A kernel parameter has shape {jnp.shape(values)}, but an example has shape {example.shape}. "
            "Pass one number, or one per feature."
        )
    return jnp.broadcast_to(values, example.shape)


def weighted_sum(terms: Array, weights: Array) -> Array:
    return weights * terms.sum() if jnp.ndim(weights) == 0 else (per_feature(weights, terms) * terms).sum()


def squared_distance(x: Array, z: Array, weights: Array) -> Array:
    return weighted_sum((x - z) ** 2, weights)
