"""Choosing a solver for a ridge problem, and judging its answer."""

import functools
from typing import NamedTuple

import numpy as np

from jkernels.data.precision import dtype_for_coefficients, dtype_for_sums, in_enough_digits
from jkernels.runtime.arrays import Array, fetch, namespace, stop_gradient
from jkernels.runtime.derivatives import without_derivative
from jkernels.runtime.devices import mesh_axes
from jkernels.runtime.loops import only_if
from jkernels.runtime.memory import require_budget
from jkernels.runtime.tracing import is_eager
from jkernels.solvers.linear.centers import on_centers
from jkernels.solvers.linear.derivative import differentiable
from jkernels.solvers.linear.direct import by_eigenvalues, by_factorising
from jkernels.solvers.linear.iterative import by_conjugate_gradients
from jkernels.solvers.linear.problem import Ridge, Solved
from jkernels.solvers.report import FitInfo, report

MOST_DIRECT_ROWS = 2560
_MOST_GATHERED_ROWS = 256  # A mesh gathers at most this many rows for a direct solve.
MOST_UNPENALISED_ROWS = 5120
_ROWS_PER_STEP = 64  # A factorisation takes about as long as one step for every this many rows.

# Rounding may move the predictions by these shares of the targets' spread.
_ERROR_IN_FLOAT32 = 5e-5  # A direct solve's model stays float64 past this.
_ERROR_IN_TOLERANCES = 2  # Conjugate gradients go on in float64 past this many times `tol`.
_ERROR_OF_A_DERIVATIVE = 5e-5
_ERROR_OF_A_FAILURE = 5e-3


class Method(NamedTuple):
    """What is static about a solve."""

    dtype: np.dtype  # The kernel's values need at least this type.
    unpenalised: bool
    may_switch: bool  # Conjugate gradients that crawl may give way to a factorisation.
    progress: bool


def solve_ridge(problem: Ridge, method: Method) -> tuple[Array, FitInfo, np.dtype]:
    """The coefficients with the intercept below them, the fit's info, and the type that its model needs."""
    _require_room(problem, method)
    solved, dtype = _solve(method, stop_gradient(problem), None)
    unknowns, converged, iterations, magnification = fetch(solved)
    error = np.finfo(np.float64).eps.item() * magnification
    # A traced argument that was out of range has left a NaN in the problem.
    valid = (error <= _ERROR_OF_A_FAILURE) & (problem.alpha >= 0) & (problem.weights >= 0).all()
    unknowns = namespace(unknowns).where(valid, unknowns, np.nan)
    if method.unpenalised and problem.centers is None:
        # The solution of least norm jumps when the rank changes.
        unknowns = without_derivative(unknowns, problem)
    elif not is_eager():
        solve = functools.partial(_solve_or_nan, method._replace(progress=False))
        unknowns = differentiable(problem, unknowns, converged & (error <= _ERROR_OF_A_DERIVATIVE), solve)
    if dtype is None:
        small = np.finfo(np.float32).eps.item() * magnification <= _ERROR_IN_FLOAT32
        dtype = dtype_for_coefficients(dtype_for_sums(problem.kernel, method.dtype), small)
    return unknowns, report(converged, iterations, valid), dtype


def _solve(method: Method, problem: Ridge, right: Array | None) -> tuple[Solved, np.dtype | None]:
    """With the type that conjugate gradients needed. The other solvers work in float64 in any case."""
    rows = len(problem.X)
    affordable = _factorisation_bytes(rows) <= problem.memory
    if problem.centers is not None:
        return on_centers(problem, right), None
    if method.unpenalised:
        return by_eigenvalues(problem), None
    if affordable and rows <= (_MOST_GATHERED_ROWS if mesh_axes() else MOST_DIRECT_ROWS):
        return by_factorising(problem, right), None

    switches = method.may_switch and affordable and not mesh_axes()
    capped = problem.replace(max_iter=np.int32(rows // _ROWS_PER_STEP)) if switches else problem

    def attempt(dtype: np.dtype, _: Solved | None) -> tuple[Solved, Array]:
        eps = np.finfo(dtype).eps.item()
        most = (_ERROR_IN_TOLERANCES * problem.tol if dtype == np.float32 else _ERROR_OF_A_FAILURE) / eps
        # A derivative is a small difference of large sums, the more so where float32 did not suffice.
        finer = capped.replace(tol=problem.tol / 100) if right is not None and dtype == np.float64 else capped
        # The iterates may overshoot, so they get some more room than the answer.
        solved = fetch(by_conjugate_gradients(finer, right, dtype, np.float64(3) * most, method.progress))
        if switches and dtype == np.float64:
            solved = only_if(~solved.converged, lambda: by_factorising(problem, right), solved)
        out_of_steps = (solved.iterations >= capped.max_iter) & (not method.may_switch)
        return solved, (solved.converged | out_of_steps) & (solved.magnification <= most)

    return in_enough_digits(attempt, method.dtype, rows)


def _solve_or_nan(method: Method, problem: Ridge, right: Array) -> Array:
    solved = _solve(method, problem, right)[0]
    return namespace(solved).where(solved.converged, solved.unknowns, np.nan)


def _factorisation_bytes(size: int) -> int:
    """The matrix and its factor, and a tenth more for the tiles and the right sides."""
    return int(2.2 * 8 * size**2)


def _require_room(problem: Ridge, method: Method) -> None:
    if problem.centers is not None:
        require_budget("This fit", 32 * len(problem.centers) ** 2, problem.memory, "use fewer centers")
    elif method.unpenalised:
        if len(problem.X) > MOST_UNPENALISED_ROWS:
            raise ValueError(
                f"alpha=0 takes at most {MOST_UNPENALISED_ROWS:,} rows. Use a small positive alpha."
            )
        require_budget("This fit", 48 * len(problem.X) ** 2, problem.memory, "use a positive alpha")
