"""The derivative of a ridge solution: one more solve with the same matrix, by the same method."""

import functools
from collections.abc import Callable

import jax.numpy as jnp

from jkernels.matrices.products import product
from jkernels.runtime.arrays import Array
from jkernels.runtime.derivatives import root_of, trusted_if
from jkernels.solvers.linear.problem import Ridge


def differentiable(
    problem: Ridge, unknowns: Array, trusted: Array, solve: Callable[[Ridge, Array], Array]
) -> Array:
    """`unknowns`, with derivatives, which are NaN unless `trusted`."""
    residual = _exact_residual if problem.centers is None else _nystrom_residual
    return trusted_if(trusted, root_of(residual, solve, unknowns, trusted_if(trusted, problem)))


def _exact_residual(problem: Ridge, unknowns: Array) -> Array:
    data, present = problem.prepare(problem.X, jnp.float64), problem.weights[:, None] > 0
    coef, intercept = jnp.where(present, unknowns[:-1], 0), unknowns[-1:]
    errors = product(problem.kernel, data, data, coef, problem.memory) + intercept - problem.targets
    rows = errors + problem.alpha / jnp.where(present, problem.weights[:, None], 1) * coef
    return jnp.concatenate([jnp.where(present, rows, 0), coef.sum(0, keepdims=True)])


def _nystrom_residual(problem: Ridge, unknowns: Array) -> Array:
    data, centers = (problem.prepare(rows, jnp.float64) for rows in (problem.X, problem.centers))
    times = functools.partial(product, problem.kernel, memory=problem.memory)
    coef, intercept = unknowns[:-1], unknowns[-1:]
    errors = problem.weights[:, None] * (times(data, centers, coef) + intercept - problem.targets)
    rows = times(centers, data, errors) + problem.alpha * times(centers, centers, coef)
    return jnp.concatenate([rows, errors.sum(0, keepdims=True) * float(problem.intercept)])
