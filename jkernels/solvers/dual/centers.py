"""Dual problems on the Nyström features of a few centres, solved by implicit steps alone."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jkernels.data.centers import Centers
from jkernels.data.examples import Examples
from jkernels.data.precision import FLOAT64, in_enough_digits, kernel_epsilon, rounding_error
from jkernels.matrices.features import Features, nystrom_basis
from jkernels.matrices.prepared import Prepared, prepare, reference_for
from jkernels.matrices.products import product
from jkernels.matrices.tiles import matmul
from jkernels.runtime.arrays import Array, bucket, cast_floats, namespace, pad, stop_gradient
from jkernels.runtime.checks import require
from jkernels.runtime.compiling import compiled
from jkernels.runtime.derivatives import root_of, trusted_if, with_derivative_of
from jkernels.runtime.loops import map_in_turn
from jkernels.runtime.memory import require_budget
from jkernels.runtime.tracing import is_eager, known
from jkernels.solvers.dual import implicit
from jkernels.solvers.dual.columns import examples_of
from jkernels.solvers.dual.implicit import LowRank
from jkernels.solvers.dual.problem import ERROR_IN_TOLERANCES, Dual, Iterate, feasible_near
from jkernels.solvers.dual.rounds import Outcome, Task, conclude

_SHIFT = 1e-6  # For a bounded kernel, this share of the diagonal keeps rounding out of the features.
_STIFFNESS = 1e8  # A derivative holds free rows on their margins by a step this many times a box's size.


class _Shared(NamedTuple):
    """What all the tasks have in common."""

    features: Features
    data: Prepared
    tol: Array
    max_iter: Array

    def problem(self, task: Task, memory: int) -> LowRank:
        rows = examples_of(self.data, task.subset)
        return LowRank(self.features, rows, task.dual, self.tol, self.max_iter, memory)


def solve_on_centers(
    examples: Examples, centers: Centers, tasks: Task, tol: Array, max_iter: int, memory: int
) -> tuple[Outcome, Array, np.dtype]:
    """The outcomes, with the centres' coefficients in place of β; their rounding error; and their type."""
    count, most = len(centers.support), np.int32(min(max_iter, implicit.MOST_ITERATIONS))
    require_budget("This fit", 48 * count**2, memory, "use fewer centers")
    examples, bounded = examples.for_sums(), np.isfinite(known(examples.kernel.largest_value, np.inf))

    def prepared(examples: Examples, dtype: np.dtype, size: int) -> Prepared:
        (kernel, (rows,)), (points,) = examples.cast(dtype), centers.examples.cast(dtype)[1]
        return prepare(kernel, pad(rows, size), reference_for(points), dtype, memory)

    def shared_in(dtype: np.dtype) -> _Shared:
        features = Features(
            cast_floats(examples.kernel, dtype), prepared(centers.examples, dtype, count), basis
        )
        return _Shared(features, prepared(examples, dtype, bucket(len(examples.sets[0]))), tol, most)

    def attempt(dtype: np.dtype, _: Any) -> tuple[tuple[Outcome, Array, Array], Array]:
        shared = stop_gradient(shared_in(dtype))
        outcome, w = map_in_turn(functools.partial(_solve, shared, memory=memory), stop_gradient(tasks))
        coef = matmul(w, shared.features.basis.T)
        error = rounding_error(dtype, shared.data.typical_error(), coef, 1)
        accurate = (error <= ERROR_IN_TOLERANCES * outcome.tolerance) & outcome.info.converged
        return (outcome, w, error), (accurate | (outcome.info.iterations >= max_iter)).all()

    shift = np.float64(_SHIFT if bounded else 4 * kernel_epsilon(examples.kernel) * count**0.5)
    basis = _basis(
        cast_floats(examples.kernel, FLOAT64), prepared(centers.examples, FLOAT64, count), shift, memory
    )
    indefinite = "centers needs a finite, positive semi-definite kernel. Fit without centers, or change it."
    require(namespace(basis).isfinite(basis).all(), lambda: indefinite)
    (outcome, w, error), dtype = in_enough_digits(attempt, examples.dtype, tasks.dual.lo.shape[1])
    if not is_eager():
        outcome, w = _differentiable(shared_in(FLOAT64), tasks._replace(start=None), outcome, w, memory)
    return outcome._replace(beta=matmul(w, basis.T)), error, dtype


_basis = compiled(nystrom_basis, static_argnames="memory")
_problem = compiled(_Shared.problem, static_argnames="memory")


@compiled
def _start(task: Task) -> Array | None:
    return None if task.start is None else feasible_near(task.dual, task.start)


def _solve(shared: _Shared, task: Task, memory: int) -> tuple[Outcome, Array]:
    problem = _problem(shared, task, memory)
    return _conclude(problem, implicit.ascend(problem, _start(task)))


@compiled
def _conclude(problem: LowRank, state: implicit.State) -> tuple[Outcome, Array]:
    """The gap is taken on every row, from the decisions of the w that the model will hold."""
    dual, w = problem.dual, state.v[: problem.rank]
    gradient = dual.linear - problem.times(state.v.at[problem.rank :].set(0))
    gradient = jnp.where(dual.is_valid(), gradient, jnp.nan)
    last = Iterate(state.beta, gradient, state.iterations, jnp.bool(False), jnp.zeros(()), None)
    outcome = conclude(dual, last, problem.tol, problem.max_iter, state.converged)
    return outcome, jnp.where(jnp.isnan(outcome.info.gap), jnp.nan, w)


def _differentiable(
    shared: _Shared, tasks: Task, outcomes: Outcome, w: Array, memory: int
) -> tuple[Outcome, Array]:
    trusted = outcomes.info.converged.all()
    shared, tasks = trusted_if(trusted, (shared, tasks))

    def one(each: tuple[Task, Outcome, Array]) -> tuple[Array, Array, Array]:
        task, outcome, w = each
        problem = shared.problem(task, memory)
        found = jnp.concatenate([w, outcome.multipliers])
        face = _Face.of(problem, outcome, found)
        v = root_of(_Face.residual, _Face.solve, found, face)
        value = with_derivative_of(_Face.objective, outcome.info.objective, face, v)
        return v[: len(w)], v[len(w) :], value

    w, multipliers, value = trusted_if(trusted, lax.map(one, (tasks, outcomes, w)))
    return outcomes._replace(multipliers=multipliers, info=outcomes.info._replace(objective=value)), w


class _Face(NamedTuple):
    """Near a solution, bounded coefficients follow their bounds. Free ones take a very long step."""

    problem: LowRank
    beta: Array
    at_hi: Array
    free: Array
    slack: Array  # This is what the tolerance left of each row's gradient.
    sigma: Array

    @classmethod
    def of(cls, problem: LowRank, outcome: Outcome, v: Array) -> "_Face":
        fixed, beta = lax.stop_gradient(problem), outcome.beta
        free, slack = fixed.dual.is_free(beta) | (outcome.anchors > 0), fixed.dual.linear - fixed.times(v)
        sigma = _STIFFNESS / abs(fixed.examples.diagonal).max()
        return cls(problem, beta, beta == fixed.dual.hi, free, slack, sigma)

    def coefficients(self, v: Array) -> tuple[Array, Array]:
        """β, and the gradient less the multipliers."""
        dual: Dual = self.problem.dual
        excess = dual.linear - self.problem.times(v)
        stepped = self.beta + self.sigma * (excess - self.slack)
        return jnp.where(self.free, stepped, jnp.where(self.at_hi, dual.hi, dual.lo)), excess

    def residual(self, v: Array) -> Array:
        (kernel, centers, basis), dual = self.problem.features, self.problem.dual
        assert centers is not None and basis is not None
        beta, rows = self.coefficients(v)[0], self.problem.examples
        sums = product(kernel, centers, rows, dual.by_row(beta, len(rows.diagonal)), self.problem.memory)
        return jnp.concatenate([v[: len(basis)] - matmul(sums, basis), dual.total - dual.group_sums(beta)])

    def solve(self, right: Array) -> Array:
        return implicit.solve(self.problem.newton_matrix(self.free, self.sigma, len(self.free)), right)

    def objective(self, v: Array) -> Array:
        """The Lagrangian, which is stationary in v and in the free coefficients."""
        (beta, excess), rank = self.coefficients(lax.stop_gradient(v)), self.problem.rank
        beta = jnp.where(self.free, self.beta, beta)
        return jnp.vdot(beta, excess) + jnp.vdot(self.problem.dual.total, lax.stop_gradient(v[rank:]))
