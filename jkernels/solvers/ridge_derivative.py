"""The derivative of a ridge solution: one more solve with the same matrix, by the same method."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jkernels.arrays import Array
from jkernels.derivatives import root_of, trusted_if, without_derivative
from jkernels.matrices.products import product
from jkernels.shards import gather
from jkernels.solvers.least_squares import Options, Ridge, Solved, by_eigenvalues


@functools.partial(jax.jit, static_argnames=("method", "options"))
def differentiable(
    problem: Ridge, unknowns: Array, trusted: Array, method: Callable[..., Solved], options: Options
) -> Array:
    """`unknowns`, with derivatives."""
    if method is by_eigenvalues:  # the solution of least norm jumps when the rank changes
        return without_derivative(unknowns, problem)

    def solve(problem: Ridge, right: Array) -> Array:
        solved = method(problem, right, options)
        return jnp.where(solved.converged, solved.unknowns, jnp.nan)

    residual = functools.partial(
        _exact_residual if problem.centers is None else _nystrom_residual, options=options
    )
    return trusted_if(trusted, root_of(residual, solve, unknowns, trusted_if(trusted, problem)))


def _exact_residual(problem: Ridge, unknowns: Array, options: Options) -> Array:
    data, present = problem.prepare(problem.X, options.memory), problem.weights[:, None] > 0
    coef, intercept = jnp.where(present, unknowns[:-1], 0), unknowns[-1:]
    errors = product(problem.kernel, data, data, coef, options.memory) + intercept - problem.targets
    rows = errors + problem.alpha / jnp.where(present, problem.weights[:, None], 1) * coef
    return jnp.concatenate([jnp.where(present, rows, 0), coef.sum(0, keepdims=True)])


def _nystrom_residual(problem: Ridge, unknowns: Array, options: Options) -> Array:
    data, centers = (
        problem.prepare(rows, options.memory) for rows in (problem.X, gather(problem.X, problem.centers))
    )
    times = functools.partial(product, problem.kernel, memory=options.memory)
    coef, intercept = unknowns[:-1], unknowns[-1:]
    errors = problem.weights[:, None] * (times(data, centers, coef) + intercept - problem.targets)
    rows = times(centers, data, errors) + problem.alpha * times(centers, centers, coef)
    return jnp.concatenate([rows, errors.sum(0, keepdims=True) * float(options.intercept)])
