"""Symmetric linear systems."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve, lu_factor, lu_solve, solve_triangular

from jkernels.matrices.tiles import matmul
from jkernels.runtime.arrays import Array, any_in_batch
from jkernels.runtime.devices import platform

Operator = Callable[[Array], Array]


def cholesky(A: Array, diagonal: Array = 0.0) -> Array:
    """The lower factor of A with `diagonal` added, or NaN if that is not positive definite."""
    return lax.linalg.cholesky(_with_diagonal(A, diagonal), symmetrize_input=False)


def solve_symmetric(make: Callable[[], Array], diagonal: Array, right: Array) -> Array:
    """Solve (A + diagonal) x = right by Cholesky, or by LU if that fails, as for an indefinite kernel.

    `make()` gives A. Keeping it for the second method would take the room of a third such matrix.
    """

    def by_lu() -> Array:
        return lu_solve(lu_factor(_with_diagonal(make(), diagonal)), right)

    def by_qr() -> Array:  # A TPU has no LU in float64.
        Q, R = jnp.linalg.qr(_with_diagonal(make(), diagonal))
        return solve_triangular(R, matmul(Q.T, right))

    solution = cho_solve((cholesky(make(), diagonal), True), right)
    indefinite = any_in_batch(jnp.isnan(solution).any())
    return lax.cond(indefinite, by_qr if platform() == "tpu" else by_lu, lambda: solution)


def _with_diagonal(A: Array, diagonal: Array) -> Array:
    return jnp.where(jnp.eye(len(A), dtype=bool), A + jnp.broadcast_to(diagonal, len(A))[None], A)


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
    energy: Array  # This is the residual times the preconditioned residual.
    goal: Array  # The residual's norm must fall to this.
    iterations: Array

    @classmethod
    def start(cls, right: Array, goal: Array, precondition: Operator) -> "Conjugate":
        direction = precondition(right)
        return cls(jnp.zeros_like(right), right, direction, (right * direction).sum(0), goal, jnp.int32(0))

    @property
    def converged(self) -> Array:
        return (jnp.linalg.norm(self.residual, axis=0) <= self.goal).all()

    def unfinished(self, max_iter: Array) -> Array:
        return ~self.converged & (self.iterations < max_iter) & jnp.isfinite(self.energy).all()

    def step(self, image: Array, precondition: Operator) -> "Conjugate":
        """`image` is the matrix times `direction`."""

        def ratio(top: Array, bottom: Array) -> Array:  # A solved column has 0 / 0.
            return jnp.where(bottom != 0, top / bottom, 0)[None]

        length = ratio(self.energy, (self.direction * image).sum(0))
        solution, residual = self.solution + length * self.direction, self.residual - length * image
        preconditioned = precondition(residual)
        energy = (residual * preconditioned).sum(0)
        direction = preconditioned + ratio(energy, self.energy) * self.direction
        return Conjugate(solution, residual, direction, energy, self.goal, self.iterations + 1)


def conjugate_gradients(multiply: Operator, right: Array, tol: Array, max_iter: Array) -> Conjugate:
    """Without a preconditioner, to a residual of `tol` times the right side's norm."""
    same = lambda vectors: vectors
    start = Conjugate.start(right, tol * jnp.linalg.norm(right, axis=0), same)
    step = lambda state: state.step(multiply(state.direction), same)
    return lax.while_loop(lambda state: state.unfinished(max_iter), step, start)
