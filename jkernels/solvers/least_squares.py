"""The linear system of kernel ridge regression, and its direct solvers.

The exact fit solves (K + α/w) c + b = y with Σc = 0, and the Nyström fit its normal equations. Each
solver takes any right side, as the derivative needs: a row for each coefficient, then one for the sum.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve

from jkernels.arrays import Array
from jkernels.kernels.base import Kernel
from jkernels.matrices.prepared import Prepared, prepare, reference_for
from jkernels.matrices.products import matrix
from jkernels.matrices.tiles import matmul
from jkernels.solvers.linear import cholesky
from jkernels.sparse import stored_values
from jkernels.wide import in_type, rounded


class Ridge(NamedTuple):
    kernel: Kernel
    X: Array  # in float64 work, still as it came: whoever prepares some rows widens them
    targets: Array  # shape (rows, targets)
    weights: Array
    alpha: Array
    centers: Array | None  # rows of X
    tol: Array
    max_iter: Array

    @property
    def dtype(self) -> Any:
        return self.targets.dtype

    @property
    def reference(self) -> Array | None:
        return in_type(self.dtype, reference_for(self.X))

    def prepare(self, rows: Array, memory: int) -> Prepared:
        return prepare(self.kernel, in_type(self.dtype, rows), self.reference, self.dtype, memory)

    def work_of_an_entry(self) -> int:
        """In multiply-adds, of which a kernel's formula takes the time of about 64."""
        return math.prod(stored_values(rounded(self.X)).shape[1:]) + 64


class Options(NamedTuple):
    intercept: bool
    memory: int
    eps: float  # the kernel's rounding in float64, where a user's float32 function has no more digits
    progress: bool


class Solved(NamedTuple):
    unknowns: Array  # the coefficients, then the intercept
    converged: Array
    iterations: Array
    largest_diagonal: Array


_compiled = functools.partial(jax.jit, static_argnames="options")


@_compiled
def by_cholesky(problem: Ridge, right: Array | None, options: Options) -> Solved:
    data, scales = problem.prepare(problem.X, options.memory), jnp.sqrt(problem.weights)
    K = scales[:, None] * matrix(problem.kernel, data, data, options.memory) * scales[None]
    solutions = cho_solve((cholesky(K, problem.alpha), True), scaled_sides(problem, right, options))
    return as_solved(eliminate(problem, right, solutions, options), data)


@_compiled
def by_eigenvalues(problem: Ridge, right: None, options: Options) -> Solved:
    """The solution of least norm for α = 0."""
    data, scales = problem.prepare(problem.X, options.memory), jnp.sqrt(problem.weights)
    K = matrix(problem.kernel, data, data, options.memory)
    mean = problem.weights / problem.weights.sum() * float(options.intercept)
    centre = lambda A: A - matmul(mean, A)[None]
    values, vectors = jnp.linalg.eigh(scales[:, None] * centre(centre(K).T) * scales[None])
    cutoff = 8 * options.eps * abs(problem.weights * data.diagonal).sum()
    inverses = jnp.where(abs(values) > cutoff, 1 / values, 0)
    spectral = inverses[:, None] * matmul(vectors.T, scales[:, None] * centre(problem.targets))
    coef = scales[:, None] * matmul(vectors, spectral)
    coef -= mean[:, None] * coef.sum(0, keepdims=True)  # rounding leaks into the constant direction
    return as_solved(jnp.concatenate([coef, matmul(mean, problem.targets - matmul(K, coef))[None]]), data)


def scaled_sides(problem: Ridge, right: Array | None, options: Options) -> Array:
    """The right sides, and for the intercept a column of ones."""
    sides = problem.targets if right is None else right[:-1]
    sides = jnp.concatenate([sides, jnp.ones_like(sides[:, :1])], 1) if options.intercept else sides
    return jnp.sqrt(problem.weights)[:, None] * sides


def eliminate(problem: Ridge, right: Array | None, solutions: Array, options: Options) -> Array:
    """The unknowns, from the solutions for `scaled_sides`: b is what brings Σc to its total."""
    coef = jnp.sqrt(problem.weights)[:, None] * solutions
    if not options.intercept:
        return jnp.concatenate([coef, jnp.zeros_like(coef[:1])])
    coef, per_unit = coef[:, :-1], coef[:, -1:]
    intercept = (coef.sum(0, keepdims=True) - (0 if right is None else right[-1:])) / per_unit.sum()
    return jnp.concatenate([coef - per_unit * intercept, intercept])


def as_solved(unknowns: Array, data: Prepared) -> Solved:
    return Solved(unknowns, jnp.bool(True), jnp.int32(1), abs(data.diagonal).max())
