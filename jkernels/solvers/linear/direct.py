"""Ridge by factorising the whole Gram matrix, in float64."""

import jax.numpy as jnp

from jkernels.matrices.products import matrix
from jkernels.matrices.tiles import matmul
from jkernels.runtime.arrays import Array
from jkernels.runtime.compiling import compiled
from jkernels.solvers.linear.problem import Ridge, Solved, solved_directly
from jkernels.solvers.linear.symmetric import solve_symmetric


@compiled
def by_factorising(problem: Ridge, right: Array | None) -> Solved:
    """With S = √w, the system is the symmetric (S K S + αI) u = S y, for c = S u."""
    data, scales = problem.prepare(problem.X, jnp.float64), jnp.sqrt(problem.weights)[:, None]
    scaled_gram = lambda: scales * matrix(problem.kernel, data, data, problem.memory) * scales.T
    coef = scales * solve_symmetric(scaled_gram, problem.alpha, scales * problem.sides(right))
    return solved_directly(problem, data, problem.unknowns(right, coef))


@compiled
def by_eigenvalues(problem: Ridge) -> Solved:
    """The solution of least norm for α = 0."""
    data, scales = problem.prepare(problem.X, jnp.float64), jnp.sqrt(problem.weights)[:, None]
    K = matrix(problem.kernel, data, data, problem.memory)
    shares = problem.weights / problem.weights.sum() * float(problem.intercept)
    centre = lambda A: A - matmul(shares, A)[None]
    values, vectors = jnp.linalg.eigh(scales * centre(centre(K).T) * scales.T)
    cutoff = 8 * problem.epsilon * abs(problem.weights * data.diagonal).sum()
    inverses = jnp.where(abs(values) > cutoff, 1 / values, 0)
    coef = scales * matmul(vectors, inverses[:, None] * matmul(vectors.T, scales * centre(problem.targets)))
    coef -= shares[:, None] * coef.sum(0, keepdims=True)  # Rounding leaks into the constant direction.
    intercept = matmul(shares, problem.targets - matmul(K, coef))
    return solved_directly(problem, data, jnp.concatenate([coef, intercept[None]]))
