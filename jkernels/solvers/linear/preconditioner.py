"""A Nyström preconditioner for S K S + αI, where S = √w."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jkernels.kernels.base import Kernel
from jkernels.matrices.prepared import Prepared
from jkernels.matrices.products import matrix
from jkernels.matrices.tiles import matmul
from jkernels.runtime.arrays import Array
from jkernels.runtime.compiling import compiled
from jkernels.runtime.loops import iterate
from jkernels.runtime.records import Record, static
from jkernels.runtime.shards import gather, top_k
from jkernels.solvers.linear.symmetric import inverse_factor

ROUNDS = 4


class Preconditioner(NamedTuple):
    """The inverse of F Fᵀ + D, by Woodbury's identity. D is α and the diagonal that F misses."""

    scaled: Array  # This is D^−½ F.
    whitener: Array  # This is the inverse Cholesky factor of I + scaledᵀ scaled.
    root: Array  # This is D^−½.

    def apply(self, vectors: Array) -> Array:
        sizes = abs(vectors).max(0, keepdims=True) + 1e-300  # At size 1, float32 holds vectors of any scale.
        vectors = self.root[:, None] * (vectors / sizes).astype(self.root.dtype)
        weights = matmul(matmul(matmul(vectors.T, self.scaled), self.whitener.T), self.whitener)
        return sizes * (self.root[:, None] * (vectors - matmul(self.scaled, weights.T))).astype(sizes.dtype)


class _Gram(Record):
    kernel: Kernel
    data: Prepared
    weights: Array
    width: int = static()  # Each round draws this many landmarks.
    memory: int = static()

    @property
    def diagonal(self) -> Array:
        return self.weights.astype(self.data.dtype) * self.data.diagonal


class _Factor(NamedTuple):
    pieces: Array  # F has a piece from each round.
    unexplained: Array  # This is the diagonal of S K S − F Fᵀ.
    rounds: Array


def nystrom_preconditioner(
    kernel: Kernel, data: Prepared, weights: Array, alpha: Array, rank: int, memory: int
) -> Preconditioner:
    """Landmarks come in rounds, each drawn by what the earlier ones leave unexplained.

    That finds the outlying rows, which uniform draws miss and which hold convergence back.
    """
    gram = _Gram(kernel, data, weights, rank // ROUNDS, memory)
    return _inverted(gram, iterate(_add_landmarks, _unfinished, gram, _empty(gram)), alpha)


@compiled
def _empty(gram: _Gram) -> _Factor:
    return _Factor(
        jnp.zeros((ROUNDS, len(gram.weights), gram.width), gram.data.dtype), gram.diagonal, jnp.int32(0)
    )


def _unfinished(_: _Gram, factor: _Factor) -> Array:
    return factor.rounds < ROUNDS


def _add_landmarks(gram: _Gram, factor: _Factor) -> _Factor:
    (pieces, unexplained, number), data = factor, gram.data
    scales, eps = jnp.sqrt(gram.weights).astype(data.dtype), float(jnp.finfo(data.dtype).eps)
    noise = jax.random.gumbel(jax.random.fold_in(jax.random.key(0), number), scales.shape, jnp.float32)
    landmarks = top_k(jnp.log(jnp.maximum(unexplained, 0)).astype(jnp.float32) + noise, gram.width)
    K = matrix(gram.kernel, data, gather(data, landmarks), gram.memory)
    explain = lambda i, rest: rest - matmul(pieces[i], gather(pieces[i], landmarks).T)
    columns = lax.fori_loop(jnp.int32(0), number, explain, scales[:, None] * K * scales[landmarks][None])
    jitter = 4 * gram.width * eps * jnp.where(gram.diagonal > 0, gram.diagonal, 1)[landmarks]
    new = matmul(columns, inverse_factor(gather(columns, landmarks), jitter).T)
    # A round that fails, as on an indefinite kernel, adds nothing.
    new = jnp.where(jnp.isfinite(new), new, 0)
    return _Factor(pieces.at[number].set(new), jnp.maximum(unexplained - (new**2).sum(1), 0), number + 1)


@compiled
def _inverted(gram: _Gram, factor: _Factor, alpha: Array) -> Preconditioner:
    # Woodbury's subtraction cancels unless D is above the rounding of the largest eigenvalue.
    rounding = 4 * float(jnp.finfo(gram.data.dtype).eps) * gram.diagonal.sum()
    root = lax.rsqrt(jnp.maximum(alpha.astype(rounding.dtype), rounding) + factor.unexplained)
    scaled = root[:, None] * jnp.concatenate(list(factor.pieces), 1)
    return Preconditioner(scaled, inverse_factor(matmul(scaled.T, scaled), 1.0), root)
