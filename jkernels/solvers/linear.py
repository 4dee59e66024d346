"""Symmetric linear systems."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve, solve_triangular

from jkernels.arrays import Array
from jkernels.matrices.tiles import matmul

Operator = Callable[[Array], Array]


def cholesky(A: Array, diagonal: Array = 0.0) -> Array:
    """The lower factor of A with `diagonal` added, or NaN if that is not positive definite."""
    shifted = jnp.where(jnp.eye(len(A), dtype=bool), A + jnp.broadcast_to(diagonal, len(A))[None], A)
    return lax.linalg.cholesky(shifted, symmetrize_input=False)


def inverse_factor(A: Array, diagonal: Array) -> Array:
    return solve_triangular(cholesky(A, diagonal), jnp.eye(len(A), dtype=A.dtype), lower=True)


def solve_semidefinite(A: Array, right: Array, scale: Array) -> Array:
    """The least solution of A x = right, where A's entries are known to the rounding of `scale`.

    A shift past that rounding makes A definite. Refining against A itself then removes the shift's
    bias from every direction that is larger than the rounding.
    """
    shift = jnp.maximum(8 * len(A) ** 0.5 * float(jnp.finfo(A.dtype).eps), 1e-11) * jnp.where(
        scale > 0, scale, 1
    )
    factor = cholesky(A, shift)
    refine = lambda _, x: x + cho_solve((factor, True), right - matmul(A, x))
    return lax.fori_loop(0, 16, refine, jnp.zeros_like(right))


class Conjugate(NamedTuple):
    """The state of conjugate gradients, with a column for each right side."""

    solution: Array
    residual: Array
    direction: Array
    energy: Array  # residual · preconditioned residual
    initial_norms: Array
    iterations: Array

    @classmethod
    def start(cls, right: Array) -> "Conjugate":
        zeros, norms = jnp.zeros_like(right), jnp.linalg.norm(right, axis=0)
        return cls(zeros, right, zeros, jnp.zeros_like(norms), norms, jnp.int32(0))

    def converged(self, tol: Array) -> Array:
        return (jnp.linalg.norm(self.residual, axis=0) <= tol * self.initial_norms).all()

    def unfinished(self, tol: Array, max_iter: Array) -> Array:
        return ~self.converged(tol) & (self.iterations < max_iter) & jnp.isfinite(self.energy).all()

    def step(self, multiply: Operator, precondition: Operator) -> "Conjugate":
        def ratio(top: Array, bottom: Array) -> Array:  # a solved column has 0 / 0
            return jnp.where(bottom != 0, top / bottom, 0)[None]

        preconditioned = precondition(self.residual)
        energy = (self.residual * preconditioned).sum(0)
        direction = preconditioned + ratio(energy, self.energy) * self.direction
        image = multiply(direction)
        length = ratio(energy, (direction * image).sum(0))
        solution, residual = self.solution + length * direction, self.residual - length * image
        return Conjugate(solution, residual, direction, energy, self.initial_norms, self.iterations + 1)


def conjugate_gradients(
    multiply: Operator, precondition: Operator, right: Array, tol: Array, max_iter: Array
) -> Conjugate:
    unfinished = lambda state: state.unfinished(tol, max_iter)
    return lax.while_loop(
        unfinished, lambda state: state.step(multiply, precondition), Conjugate.start(right)
    )
