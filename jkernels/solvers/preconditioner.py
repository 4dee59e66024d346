"""A Nyström preconditioner for S K S + αI, where S is diagonal."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jkernels.arrays import Array, is_eager
from jkernels.kernels.base import Kernel
from jkernels.matrices.prepared import Prepared
from jkernels.matrices.products import matrix
from jkernels.matrices.tiles import matmul
from jkernels.pacing import band, calls_for, loop
from jkernels.shards import gather, top_k
from jkernels.solvers.linear import inverse_factor

ROUNDS = 4


class Preconditioner(NamedTuple):
    """The inverse of F Fᵀ + D, by Woodbury's identity. D is α and the diagonal that F misses."""

    scaled: Array  # D^−½ F
    whitener: Array  # the inverse Cholesky factor of I + scaledᵀ scaled
    root: Array  # D^−½

    @jax.jit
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
    diagonal = scales**2 * data.diagonal
    start = jnp.zeros((ROUNDS, len(scales), rank // ROUNDS), data.dtype), diagonal.copy()
    scaled, root = _scale(*loop(ROUNDS, _add_landmarks, start, kernel, data, scales, memory), diagonal, alpha)
    if (calls := calls_for(len(scaled) * rank**2)) > 1 and is_eager(scaled):
        products = loop(calls, _add_products, jnp.zeros((scaled.shape[1],) * 2, scaled.dtype), scaled, calls)
    else:
        products = matmul(scaled.T, scaled)
    return Preconditioner(scaled, inverse_factor(products, 1.0), root)


@functools.partial(jax.jit, static_argnames="memory", donate_argnames="carry")
def _add_landmarks(
    number: Array, carry: tuple[Array, Array], kernel: Kernel, data: Prepared, scales: Array, memory: int
) -> tuple[Array, Array]:
    (factor, unexplained), diagonal = carry, scales**2 * data.diagonal
    width, eps = factor.shape[-1], float(jnp.finfo(data.dtype).eps)
    key = jax.random.fold_in(jax.random.key(np.int32(0)), number)
    noise = jax.random.gumbel(key, scales.shape, jnp.float32)
    landmarks = top_k(jnp.log(unexplained).astype(jnp.float32) + noise, width)
    columns = (
        scales[:, None] * matrix(kernel, data, gather(data, landmarks), memory) * scales[landmarks][None]
    )
    explain = lambda i, rest: rest - matmul(factor[i], gather(factor[i], landmarks).T)
    columns = lax.fori_loop(jnp.int32(0), number, explain, columns)
    jitter = 4 * width * eps * jnp.where(diagonal > 0, diagonal, 1)[landmarks]
    new = matmul(columns, inverse_factor(gather(columns, landmarks), jitter).T)
    new = jnp.where(jnp.isfinite(new), new, 0)  # a round that rounding ruins is only no help
    return factor.at[number].set(new), jnp.maximum(unexplained - (new**2).sum(1), 0)


@jax.jit
def _scale(factor: Array, unexplained: Array, diagonal: Array, alpha: Array) -> tuple[Array, Array]:
    # Woodbury's subtraction cancels unless D is above the rounding of the largest eigenvalue.
    root = lax.rsqrt(
        jnp.maximum(alpha, 4 * float(jnp.finfo(factor.dtype).eps) * diagonal.sum()) + unexplained
    )
    return root[:, None] * jnp.concatenate(list(factor), 1), root


@functools.partial(jax.jit, static_argnames="count")
def _add_products(number: Array, products: Array, scaled: Array, count: int) -> Array:
    some, _, new = band(scaled, number, count)
    return products + matmul(some.T, jnp.where(new[:, None], some, 0))
