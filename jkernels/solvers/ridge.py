"""Choosing a solver for a ridge problem, and judging its answer."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jkernels.arrays import Array, finite_rows, is_eager, to_host
from jkernels.devices import mesh_axes
from jkernels.float64 import exactly, in_float64
from jkernels.matrices.budget import show_bytes
from jkernels.solvers.centers import on_centers
from jkernels.solvers.iterative import by_conjugate_gradients
from jkernels.solvers.least_squares import Options, Ridge, Solved, by_cholesky, by_eigenvalues
from jkernels.solvers.report import FitInfo, Status, report
from jkernels.solvers.ridge_derivative import differentiable
from jkernels.wide import LEAST, Wide, in_parts, is_wide, rounded

MOST_DIRECT_ROWS = 2560
_MOST_GATHERED_ROWS = 256  # from a mesh, for a direct solve
MOST_UNPENALISED_ROWS = 5120
_MOST_NOISE = 5e-3  # of a prediction, relative to the targets
_MOST_NOISE_FOR_DERIVATIVES = 5e-4
_MOST_NOISE_FOR_NYSTROM_DERIVATIVES = 4e-5  # normal equations square the condition number
# Even from float64, the effects of γ through the kernel and through the coefficients are added in float32.
_MOST_GROWTH = 1e8


class Method(NamedTuple):
    solve: Callable[..., Solved]
    wide: bool  # in float64, whatever the working type


class RidgeSolution(NamedTuple):
    unknowns: Array | Wide
    info: FitInfo
    smooth: Array  # whether there are digits enough for a derivative


def solve_ridge(
    problem: Ridge, valid: Array, options: Options, unpenalised: bool, wide: bool
) -> RidgeSolution:
    """The rows may be `Wide`, in case float64 is needed. `wide` says that it is."""
    method = _choose(problem, options, unpenalised)
    eager = is_eager(problem, valid)
    # A traced fit gets no second attempt.
    method = method._replace(wide=method.wide or wide or (is_wide(problem.X) and not eager))
    solution = _attempt(problem, valid, method, options)
    if not eager:

        def attach(problem: Ridge, unknowns: Array, trusted: Array) -> Array:
            return differentiable(problem, unknowns, trusted, method.solve, options._replace(progress=False))

        inputs = problem, solution.unknowns, solution.info.converged & solution.smooth
        return solution._replace(
            unknowns=exactly(attach, *inputs) if method.wide else attach(*rounded(inputs))
        )
    solution = to_host(solution)
    capped = solution.info.status == Status.MAX_ITER and solution.info.iterations >= problem.max_iter
    if not method.wide and not (solution.info.converged and solution.smooth) and not capped:
        return _attempt(problem, valid, method._replace(wide=True), options)  # float32 was too coarse
    return solution


def _choose(problem: Ridge, options: Options, unpenalised: bool) -> Method:
    size = len(problem.X if problem.centers is None else problem.centers)
    needed = (6 if unpenalised else 4) * 8 * size**2
    if problem.centers is None and not unpenalised:
        direct = (
            size <= (_MOST_GATHERED_ROWS if mesh_axes() else MOST_DIRECT_ROWS) and needed <= options.memory
        )
        return Method(by_cholesky if direct else by_conjugate_gradients, direct)
    if problem.centers is None and size > MOST_UNPENALISED_ROWS:
        raise ValueError(f"alpha=0 takes at most {MOST_UNPENALISED_ROWS:,} rows. Use a small positive alpha.")
    if needed > options.memory:
        remedy = "a positive alpha" if problem.centers is None else "fewer centers"
        raise ValueError(
            f"This fit needs {show_bytes(needed)}, and memory is {show_bytes(options.memory)}. "
            f"Raise memory=, or use {remedy}."
        )
    return Method(by_eigenvalues if problem.centers is None else on_centers, True)


def _attempt(problem: Ridge, valid: Array, method: Method, options: Options) -> RidgeSolution:
    dtype = problem.dtype

    def solve(problem: Ridge, valid: Array) -> RidgeSolution:
        eps = max(options.eps, float(np.finfo(problem.dtype).eps))
        solved = method.solve(problem, None, options)
        return _judge(problem, solved, valid, dtype, 0.0 if method.solve is by_eigenvalues else eps)

    if method.wide:
        with_rows = lambda problem, valid, X: solve(problem._replace(X=X), valid)
        return in_float64(with_rows, problem._replace(X=None), valid, keeping=(problem.X,))
    problem = rounded(problem)
    return solve(problem, valid) if is_eager(problem, valid) else solve(*lax.stop_gradient((problem, valid)))


@functools.partial(jax.jit, static_argnames=("dtype", "eps"))
def _judge(problem: Ridge, solved: Solved, valid: Array, dtype: np.dtype, eps: float) -> RidgeSolution:
    """Large coefficients cancel in a prediction, and leave the kernel's rounding behind."""
    spread = jnp.sqrt((problem.weights[:, None] * problem.targets**2).sum(0) / problem.weights.sum())
    growth = solved.largest_diagonal * jnp.linalg.norm(solved.unknowns[:-1], axis=0) / 2
    valid &= (eps * growth <= _MOST_NOISE * spread).all() & finite_rows(problem.X).all()
    if dtype == np.float32:  # a vast kernel has coefficients too tiny for it
        valid &= ((LEAST * solved.largest_diagonal <= 1e-5 * spread) | (spread == 0)).all()
    most = _MOST_NOISE_FOR_DERIVATIVES if problem.centers is None else _MOST_NOISE_FOR_NYSTROM_DERIVATIVES
    smooth = (
        (eps * growth <= most * spread) & ((dtype == np.float64) | (growth <= _MOST_GROWTH * spread))
    ).all()
    unknowns = jnp.where(valid, solved.unknowns, jnp.nan)
    info = report(solved.converged, solved.iterations, valid)
    return RidgeSolution(unknowns if unknowns.dtype == dtype else in_parts(unknowns), info, smooth)
