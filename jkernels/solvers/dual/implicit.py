"""Projected gradient ascent with implicit steps, for a kernel of low rank: K = ΦΦᵀ.

The step β⁺ = clip(β + σ (linear − Φw − b)) takes its gradient at the new point, where w = Φᵀβ⁺ and each
group of β⁺ has its total. Newton's method solves those few equations for w and the multipliers b.
Any σ is stable, so σ grows from step to step, and neither C nor the features' scales matter much.
In the literature this is the proximal point method, with semismooth Newton.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve

from jkernels.matrices.features import Features
from jkernels.matrices.prepared import Prepared
from jkernels.matrices.tiles import matmul
from jkernels.runtime.arrays import Array, ceil_div, first_where
from jkernels.runtime.compiling import compiled
from jkernels.runtime.loops import iterate
from jkernels.runtime.records import Record, static
from jkernels.runtime.shards import gather
from jkernels.solvers.dual.problem import Dual, kkt_gap, tolerance
from jkernels.solvers.linear.symmetric import cholesky

MOST_ITERATIONS = 500
_GROWTH = 4  # σ grows by this factor with each step.
_MOST_TRIALS = 60  # A line search tries at most this many lengths.
_ROWS_PER_FEATURE = 16  # Newton's matrix is estimated from at most this many free rows for each feature.


class LowRank(Record):
    """A dual problem with explicit features. The unknowns are v = (w, b). A row of A is (φ, its group)."""

    features: Features
    examples: Prepared
    dual: Dual
    tol: Array
    max_iter: Array
    memory: int = static()

    @property
    def rank(self) -> int:
        return self.features.count(self.examples)

    def times(self, v: Array) -> Array:
        """A v."""
        by_row = self.features.times(self.examples, v[: self.rank], self.memory)
        return self.dual.by_variable(by_row) + self.dual.spread(v[self.rank :])

    def transposed_times(self, beta: Array) -> Array:
        """Aᵀβ, at a cost that follows the non-zeros of β."""

        def add(total: Array, some: Array, values: Array, counted: Array) -> Array:
            return total + matmul(jnp.where(counted, beta[some], 0), values)

        nonzero = beta != 0
        total = self._over_rows(add, jnp.zeros(self.rank), first_where(nonzero), nonzero.sum(dtype=jnp.int32))
        return jnp.concatenate([self.features.whiten(total), self.dual.group_sums(beta)])

    def newton_matrix(self, free: Array, sigma: Array, most_rows: int) -> Array:
        """The identity on w, plus σ AᵀA over the free variables, of which a sample stands for too many."""
        count, membership = free.sum(dtype=jnp.int32), self.dual.membership().T
        stride = ceil_div(jnp.maximum(count, 1), most_rows)
        sampled = free & (jnp.cumsum(free, dtype=jnp.int32) % stride == 0) if most_rows < len(free) else free

        def add(total: Array, some: Array, values: Array, counted: Array) -> Array:
            A = jnp.concatenate([self.features.whiten(values), membership[some].astype(values.dtype)], 1)
            return total + matmul(A.T, jnp.where(counted[:, None], A, 0))

        size = self.rank + len(self.dual.total)
        normal = self._over_rows(add, jnp.zeros((size, size)), first_where(sampled), count // stride)
        # A group with no free variable has no curvature. The line search then limits its move.
        idle = jnp.where(jnp.diagonal(normal)[self.rank :] == 0, 1e-3 * sigma, 0)
        diagonal = jnp.concatenate([jnp.ones(self.rank), idle])
        return sigma * stride.astype(sigma.dtype) * normal + jnp.diag(diagonal)

    def _over_rows(self, add: Callable[..., Array], total: Array, order: Array, count: Array) -> Array:
        """Fold `add(total, variables, their unwhitened features, which count)` over `order[:count]`."""
        size = max(min(len(order), 256, self.memory // (64 * self.rank)), 1)

        def step(number: Array, total: Array) -> Array:
            places = number * size + jnp.arange(size, dtype=jnp.int32)
            some = order[jnp.minimum(places, len(order) - 1)]
            values = self.features.unwhitened(gather(self.examples, self.dual.rows_of(some)), self.memory)
            return add(total, some, values, places < count)

        return lax.fori_loop(jnp.int32(0), ceil_div(count, size), step, total)


class State(NamedTuple):
    beta: Array  # The step in hand starts from here.
    sigma: Array
    v: Array
    decisions: Array  # These are A v.
    summed: Array  # This is the last β⁺ whose sums were taken.
    sums: Array  # These are Aᵀ summed.
    converged: Array
    iterations: Array


def ascend(problem: LowRank, start: Array | None) -> State:
    return iterate(_newton_iteration, _unfinished, problem, _begin(problem, start))


@compiled
def _begin(problem: LowRank, start: Array | None) -> State:
    dual, zeros = problem.dual, jnp.zeros_like(problem.dual.linear)
    beta, sums = zeros, jnp.zeros(problem.rank + len(dual.total))
    v, decisions = sums, zeros
    if start is not None:
        beta, sums = start, problem.transposed_times(start)
        decisions = problem.times(v := sums.at[problem.rank :].set(0))
    # With a larger σ, the first step would throw every variable onto a bound, and Newton would see none.
    movable, gradient = dual.lo < dual.hi, dual.linear - decisions
    box = jnp.nan_to_num(dual.hi - dual.lo, nan=jnp.nan, posinf=1).mean(where=movable)
    span = gradient.max(where=movable, initial=-jnp.inf) - gradient.min(where=movable, initial=jnp.inf)
    sigma = box / jnp.where(span > 0, span, 1)
    return State(beta, sigma, v, decisions, beta, sums, ~movable.any(), jnp.int32(0))


def _unfinished(problem: LowRank, state: State) -> Array:
    return ~state.converged & (state.iterations < problem.max_iter) & jnp.isfinite(state.v).all()


def _newton_iteration(problem: LowRank, state: State) -> State:
    """One iteration on the equations of the step in hand. Once they are nearly solved, take the step."""
    dual, sigma, rank = problem.dual, state.sigma, problem.rank
    unclipped = state.beta + sigma * (dual.linear - state.decisions)
    beta = jnp.clip(unclipped, dual.lo, dual.hi)
    free, sums = dual.is_free(beta), state.sums + problem.transposed_times(beta - state.summed)
    required = jnp.concatenate([state.v[:rank], dual.total])
    most_rows = max(_ROWS_PER_FEATURE * rank, 4096)
    matrix = problem.newton_matrix(free, sigma, most_rows)
    direction = solve(matrix, sums - required)
    change = problem.times(direction)

    def slopes(length: Array) -> tuple[Array, Array]:
        """Two derivatives, along the direction, of the convex function whose gradient is the residual."""
        moved = jnp.clip(unclipped - length * sigma * change, dual.lo, dual.hi)
        curvature = jnp.vdot(direction[:rank], direction[:rank])
        slope = jnp.vdot(required - sums, direction) + length * curvature - ((moved - beta) * change).sum()
        return slope, curvature + sigma * jnp.where(dual.is_free(moved), change**2, 0).sum()

    length = _line_search(slopes)
    v, decisions = state.v + length * direction, state.decisions + length * change
    stepped = jnp.clip(state.beta + sigma * (dual.linear - decisions), dual.lo, dual.hi)
    gradient = dual.linear - decisions + dual.spread(v[rank:])
    tol, gap = tolerance(dual, stepped, gradient, problem.tol), kkt_gap(dual, stepped, gradient)

    # An early step need only be solved to a tenth of its own length.
    remaining = abs(change).max(where=dual.lo < dual.hi, initial=0)
    step_length = abs(stepped - state.beta).max() / sigma
    solved = remaining <= jnp.maximum(step_length / 10, tol / 20)
    # The last one must be exact, as it is if Newton's guess of the free variables held, or nothing remains.
    exact = (free.sum() > most_rows) | ((length == 1) & (free == dual.is_free(stepped)).all())
    exact |= remaining <= 1e-6 * tol
    last = gap <= tol / 2
    solved &= exact | ~last
    return State(
        jnp.where(solved, stepped, state.beta),
        jnp.where(solved & (gap > tol / 4), _GROWTH * sigma, sigma),
        v,
        decisions,
        beta,
        sums,
        solved & last & (remaining <= tol / 20),
        state.iterations + 1,
    )


def solve(matrix: Array, right: Array) -> Array:
    """With Newton's matrix, whose identity may be lost in the rounding of the rest."""
    return cho_solve((cholesky(matrix, 1e-15 * jnp.diagonal(matrix)), True), right)


def _line_search(slopes: Callable[[Array], tuple[Array, Array]]) -> Array:
    """The length in (0, 1] at which a rising slope is level. Newton's method is kept within a bracket."""
    zero, one = jnp.float64(0), jnp.float64(1)
    level = 1e-4 * abs(slopes(zero)[0])

    def narrow(search: tuple[Array, ...]) -> tuple[Array, ...]:
        length, short, long, _, trials = search
        slope, curvature = slopes(length)
        short, long = jnp.where(slope < 0, length, short), jnp.where(slope < 0, long, length)
        guess, done = length - slope / curvature, (abs(slope) <= level) | (short == long)
        guess = jnp.where((short < guess) & (guess < long), guess, (short + long) / 2)
        return jnp.where(done, length, guess), short, long, done, trials + 1

    unfinished = lambda search: ~search[3] & (search[4] < _MOST_TRIALS)
    return lax.while_loop(unfinished, narrow, (one, zero, one, jnp.bool(False), jnp.int32(0)))[0]
