"""Explicit features φ of low rank, with k(x, z) = φ(x)·φ(z): a linear kernel's own, or Nyström's."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular

from jkernels.kernels.base import Kernel
from jkernels.matrices.prepared import Prepared
from jkernels.matrices.products import linear_factor, matrix, product
from jkernels.matrices.tiles import matmul
from jkernels.runtime.arrays import Array
from jkernels.runtime.shards import everywhere


class Features(NamedTuple):
    """φ(x) = basisᵀ k(centers, x), in float64. A linear kernel needs neither: its φ is a multiple of x.

    Whitening a row costs far more than its kernel values do, so sums over rows are whitened afterwards.
    """

    kernel: Kernel
    centers: Prepared | None = None
    basis: Array | None = None

    def count(self, rows: Prepared) -> int:
        return rows.features if self.basis is None else len(self.basis)

    def unwhitened(self, rows: Prepared, memory: int) -> Array:
        if self.centers is None:
            return rows.flat().astype(jnp.float64)
        return matrix(self.kernel, rows, self.centers, memory).astype(jnp.float64)

    def whiten(self, values: Array) -> Array:
        """From `unwhitened` values, or a weighted sum of them, to features."""
        return (
            values * linear_factor(self.kernel) ** 0.5 if self.basis is None else matmul(values, self.basis)
        )

    def times(self, rows: Prepared, w: Array, memory: int) -> Array:
        """Φ w."""
        if self.centers is None:
            return matmul(self.unwhitened(rows, memory), self.whiten(w))
        coef = matmul(self.basis, w).astype(rows.dtype)
        return product(self.kernel, rows, self.centers, coef, memory).astype(jnp.float64)


def nystrom_basis(kernel: Kernel, centers: Prepared, shift: Array, memory: int) -> Array:
    """The W with Wᵀ K W = I, for the centres' Gram matrix K.

    Close centres make K singular, so the share `shift` of its largest entry is added to its diagonal.
    """
    K = everywhere(lambda kernel, rows: matrix(kernel, rows, rows, memory), kernel, centers)
    identity = jnp.eye(len(K), dtype=K.dtype)
    factor = lax.linalg.cholesky(
        K + (shift * jnp.diagonal(K).max() + 1e-300) * identity, symmetrize_input=False
    )
    return solve_triangular(factor, identity, lower=True).T
