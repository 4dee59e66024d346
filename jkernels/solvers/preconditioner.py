"""A Nyström preconditioner for S K S + αI, where S is diagonal."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jkernels.arrays import Array
from jkernels.kernels.base import Kernel
from jkernels.matrices.prepared import Prepared
from jkernels.matrices.products import matrix
from jkernels.matrices.tiles import matmul
from jkernels.shards import gather, top_k
from jkernels.solvers.linear import inverse_factor

ROUNDS = 4


class Preconditioner(NamedTuple):
    """The inverse of F Fᵀ + D, by Woodbury's identity. D is α and the diagonal that F misses."""

    scaled: Array  # D^−½ F
    whitener: Array  # the inverse Cholesky factor of I + scaledᵀ scaled
    root: Array  # D^−½

    def apply(self, vectors: Array) -> Array:
        vectors = self.root[:, None] * vectors
        weights = matmul(matmul(matmul(vectors.T, self.scaled), self.whitener.T), self.whitener)
        return self.root[:, None] * (vectors - matmul(self.scaled, weights.T))


def nystrom_preconditioner(
    kernel: Kernel, data: Prepared, scales: Array, alpha: Array, rank: int, memory: int
) -> Preconditioner:
    """Landmarks come in rounds, each drawn by what the earlier ones leave unexplained.

    That finds the outlying rows, which uniform draws miss and which hold convergence back.
    """
    width, eps = rank // ROUNDS, float(jnp.finfo(data.dtype).eps)
    diagonal = scales**2 * data.diagonal

    def add_landmarks(number: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        factor, unexplained = carry
        noise = jax.random.gumbel(jax.random.fold_in(jax.random.key(0), number), scales.shape, jnp.float32)
        landmarks = top_k(jnp.log(unexplained).astype(jnp.float32) + noise, width)
        columns = (
            scales[:, None] * matrix(kernel, data, gather(data, landmarks), memory) * scales[landmarks][None]
        )
        columns = lax.fori_loop(
            jnp.int32(0),
            number,
            lambda i, rest: rest - matmul(factor[i], gather(factor[i], landmarks).T),
            columns,
        )
        jitter = 4 * width * eps * jnp.where(diagonal > 0, diagonal, 1)[landmarks]
        new = matmul(columns, inverse_factor(gather(columns, landmarks), jitter).T)
        new = jnp.where(jnp.isfinite(new), new, 0)  # a round that rounding ruins is only no help
        return factor.at[number].set(new), jnp.maximum(unexplained - (new**2).sum(1), 0)

    start = jnp.zeros((ROUNDS, len(scales), width), data.dtype), diagonal
    factor, unexplained = lax.fori_loop(jnp.int32(0), jnp.int32(ROUNDS), add_landmarks, start)
    # Woodbury's subtraction cancels unless D is above the rounding of the largest eigenvalue.
    root = lax.rsqrt(jnp.maximum(alpha, 4 * eps * diagonal.sum()) + unexplained)
    scaled = root[:, None] * jnp.concatenate(list(factor), 1)
    return Preconditioner(scaled, inverse_factor(matmul(scaled.T, scaled), 1.0), root)
