"""Choosing a solver for a ridge problem, judging its answer, and differentiating it."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jkernels.arrays import Array, is_eager
from jkernels.derivatives import in_float64, root_of, trusted_if, without_derivative
from jkernels.matrices.budget import show_bytes
from jkernels.matrices.products import product
from jkernels.solvers import least_squares
from jkernels.solvers.least_squares import Options, Ridge, Solved
from jkernels.solvers.report import FitInfo, report

MOST_DIRECT_ROWS = 2560
MOST_UNPENALISED_ROWS = 5120
_MOST_NOISE = 5e-3  # of a prediction, relative to the targets


class RidgeSolution(NamedTuple):
    unknowns: Array
    remainders: Array | None  # what float32 drops from a float64 solution, in two more float32 parts
    info: FitInfo


class _Method(NamedTuple):
    solve: Callable[..., Solved]
    wide: bool  # in float64, whatever the working type


def solve_ridge(problem: Ridge, valid: Array, options: Options, unpenalised: bool) -> RidgeSolution:
    method = _choose(problem, options, unpenalised)
    solution = _attempt(problem, valid, method, options)
    if not is_eager(problem, valid):
        return _differentiable(problem, solution, method, options)
    if not method.wide and not solution.info.converged and solution.info.iterations < problem.max_iter:
        return _attempt(problem, valid, method._replace(wide=True), options)  # float32 was too coarse
    return solution


def _choose(problem: Ridge, options: Options, unpenalised: bool) -> _Method:
    size = len(problem.X if problem.centers is None else problem.centers)
    needed = (6 if unpenalised else 4) * 8 * size**2
    if problem.centers is None and not unpenalised:
        direct = size <= MOST_DIRECT_ROWS and needed <= options.memory
        return _Method(least_squares.by_cholesky if direct else least_squares.by_conjugate_gradients, direct)
    if problem.centers is None and size > MOST_UNPENALISED_ROWS:
        raise ValueError(f"alpha=0 takes at most {MOST_UNPENALISED_ROWS:,} rows. Use a small positive alpha.")
    if needed > options.memory:
        remedy = "a positive alpha" if problem.centers is None else "fewer centers"
        raise ValueError(
            f"This fit needs {show_bytes(needed)}, and memory is {show_bytes(options.memory)}. "
            f"Raise memory=, or use {remedy}."
        )
    return _Method(
        least_squares.by_eigenvalues if problem.centers is None else least_squares.on_centers, True
    )


def _attempt(problem: Ridge, valid: Array, method: _Method, options: Options) -> RidgeSolution:
    dtype = problem.dtype

    def solve(problem: Ridge, valid: Array) -> RidgeSolution:
        eps = max(options.eps, float(np.finfo(problem.dtype).eps))
        solved = method.solve(problem, None, options)
        return _judge(
            problem, solved, valid, dtype, 0.0 if method.solve is least_squares.by_eigenvalues else eps
        )

    if method.wide:
        return in_float64(solve, problem, valid)
    return solve(problem, valid) if is_eager(problem, valid) else solve(*lax.stop_gradient((problem, valid)))


@functools.partial(jax.jit, static_argnames=("dtype", "eps"))
def _judge(problem: Ridge, solved: Solved, valid: Array, dtype: np.dtype, eps: float) -> RidgeSolution:
    """Large coefficients cancel in a prediction, and leave the kernel's rounding behind."""
    noise = eps / 2 * solved.largest_diagonal * jnp.linalg.norm(solved.unknowns[:-1], axis=0)
    spread = jnp.sqrt((problem.weights[:, None] * problem.targets**2).sum(0) / problem.weights.sum())
    valid &= (noise <= _MOST_NOISE * spread).all() & jnp.isfinite(problem.X).all()
    rest, parts = jnp.where(valid, solved.unknowns, jnp.nan), []
    for _ in range(1 if rest.dtype == dtype else 3):
        # Without the explicit rounding, XLA may keep the excess digits and leave no remainder.
        rounded = (
            rest if rest.dtype == dtype else lax.reduce_precision(rest, exponent_bits=8, mantissa_bits=23)
        )
        parts.append(rounded.astype(dtype))
        rest -= rounded
    remainders = jnp.stack(parts[1:]) if parts[1:] else None
    return RidgeSolution(parts[0], remainders, report(solved.converged, solved.iterations, valid))


@functools.partial(jax.jit, static_argnames=("method", "options"))
def _differentiable(
    problem: Ridge, solution: RidgeSolution, method: _Method, options: Options
) -> RidgeSolution:
    if method.solve is least_squares.by_eigenvalues:  # no derivative is offered
        return solution._replace(unknowns=without_derivative(solution.unknowns, problem))

    def solve(problem: Ridge, right: Array) -> Array:
        def run(problem: Ridge, right: Array) -> Array:
            solved = method.solve(problem, right, options)
            return jnp.where(solved.converged, solved.unknowns, jnp.nan).astype(dtype)

        dtype = problem.dtype
        return in_float64(run, problem, right) if method.wide else run(problem, right)

    residual = _exact_residual if problem.centers is None else _nystrom_residual
    unknowns = root_of(functools.partial(residual, options=options), solve, solution.unknowns, problem)
    return solution._replace(unknowns=trusted_if(solution.info.converged, unknowns))


def _exact_residual(problem: Ridge, unknowns: Array, options: Options) -> Array:
    data, present = problem.prepare(problem.X, options.memory), problem.weights[:, None] > 0
    coef, intercept = jnp.where(present, unknowns[:-1], 0), unknowns[-1:]
    errors = product(problem.kernel, data, data, coef, options.memory) + intercept - problem.targets
    rows = errors + problem.alpha / jnp.where(present, problem.weights[:, None], 1) * coef
    return jnp.concatenate([jnp.where(present, rows, 0), coef.sum(0, keepdims=True)])


def _nystrom_residual(problem: Ridge, unknowns: Array, options: Options) -> Array:
    data, centers = (
        problem.prepare(rows, options.memory) for rows in (problem.X, problem.X[problem.centers])
    )
    times = functools.partial(product, problem.kernel, memory=options.memory)
    coef, intercept = unknowns[:-1], unknowns[-1:]
    errors = problem.weights[:, None] * (times(data, centers, coef) + intercept - problem.targets)
    rows = times(centers, data, errors) + problem.alpha * times(centers, centers, coef)
    return jnp.concatenate([rows, errors.sum(0, keepdims=True) * float(options.intercept)])
