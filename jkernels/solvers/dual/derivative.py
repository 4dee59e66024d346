"""The derivative of a dual solution, from its optimality conditions.

At the optimum a bounded coefficient moves with its bound. The free ones keep their gradients equal
within each group, and each group's sum at its total. No step of the solver is differentiated.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jkernels.kernels.base import Kernel
from jkernels.matrices.prepared import Prepared
from jkernels.matrices.products import matrix, product
from jkernels.matrices.tiles import matmul
from jkernels.runtime.arrays import Array, PyTree, any_in_batch, first_where, map_rows, take
from jkernels.runtime.compiling import compiled
from jkernels.runtime.derivatives import tangent_of, trusted_if, with_derivative_of
from jkernels.runtime.shards import everywhere, gather, is_few
from jkernels.solvers.dual.problem import Dual
from jkernels.solvers.dual.rounds import Outcome, Task
from jkernels.solvers.linear.symmetric import conjugate_gradients, solve_semidefinite

_CAPACITIES = (320, 1280, 4096)  # A factorisation is compiled for each of these numbers of free variables.


class _Face(NamedTuple):
    """One problem with its variables reordered: free, then anchors of a multiplier, then other non-zeros."""

    kernel: Kernel
    examples: Prepared
    dual: Dual
    free: Array
    at_hi: Array
    held: Array  # The box of these is only the point 0.
    watched: Array  # This many are free or anchors.
    moving: Array | None  # This many can be non-zero nearby. None means all.

    def centre(self, values: Array) -> Array:
        """Remove each group's mean from the free entries, and zero the others."""
        values = jnp.where(self.free, values, 0)
        return values - self.share(self.dual.group_sums(values))

    def share(self, amounts: Array) -> Array:
        """Each group's amount, spread evenly over its free variables."""
        counts = self.dual.group_sums(self.free.astype(amounts.dtype))
        return jnp.where(self.free, self.dual.spread(amounts / jnp.maximum(counts, 1)), 0)

    def beta(self, unknowns: Array) -> Array:
        """The feasible β with these free coefficients, up to a constant in each group."""
        bounded = jnp.where(self.free | self.held, 0, jnp.where(self.at_hi, self.dual.hi, self.dual.lo))
        return bounded + self.centre(unknowns) + self.share(self.dual.total - self.dual.group_sums(bounded))

    def times(self, beta: Array, rows: Array | None, columns: Array | None, memory: int) -> Array:
        """K @ beta on the first `rows`, from the first `columns`."""
        return product(self.kernel, self.examples, self.examples, beta, memory, columns, rows)

    def curvature(self, step: Array, memory: int) -> Array:
        """The centred Gram matrix of the free variables, times `step`."""
        count = self.free.sum(dtype=jnp.int32)
        return self.centre(self.times(self.centre(step), count, count, memory))


@compiled(static_argnames=("zeros_stay", "memory"))
def differentiable(
    kernel: Kernel,
    data: Prepared,
    tasks: Task,
    outcomes: Outcome,
    trusted: Array,
    zeros_stay: bool,
    memory: int,
) -> tuple[Array, Array, Array]:
    """β, the multipliers and the objective, with derivatives. With `zeros_stay`, bounds of 0 do not move."""
    kernel, data, tasks = trusted_if(trusted, (kernel, data, tasks))

    def each(near: Callable[..., PyTree], values: PyTree, outcomes: Outcome) -> PyTree:
        def one(problem: tuple[PyTree, Task, Outcome]) -> PyTree:
            return with_derivative_of(
                functools.partial(on_face, near), problem[0], kernel, data, *problem[1:]
            )

        stack = values, tasks, outcomes
        return take(one(take(stack, 0)), None) if len(outcomes.beta) == 1 else map_rows(one, stack)

    def on_face(
        near: Callable[..., PyTree], kernel: Kernel, data: Prepared, task: Task, outcome: Outcome
    ) -> PyTree:
        face, order = _face_of(kernel, data, task, outcome, zeros_stay)
        return near(face, order, outcome, memory)

    beta, multipliers = each(_solution, (outcomes.beta, outcomes.multipliers), outcomes)
    # The objective stands apart, so that a loss that does not use it does not pay for it.
    objective = each(_objective, outcomes.info.objective, outcomes._replace(beta=beta))
    return trusted_if(trusted, (beta, multipliers, objective))


def _face_of(
    kernel: Kernel, data: Prepared, task: Task, outcome: Outcome, zeros_stay: bool
) -> tuple[_Face, Array]:
    dual, found = task.dual, outcome.beta
    free = dual.is_free(found)
    watched = free | (outcome.anchors > 0)
    moving = watched | (found != 0)
    order = first_where(free, watched, moving)
    rows = dual.rows_of(order) if task.subset is None else task.subset.members.ravel()[dual.rows_of(order)]
    linear, lo, hi, groups = take((dual.linear, dual.lo, dual.hi, dual.groups), order)
    face = _Face(
        kernel,
        gather(data, rows),
        Dual(linear, lo, hi, dual.total, groups),
        free[order],
        at_hi=found[order] == hi,
        held=(lo == 0) & (hi == 0),
        watched=watched.sum(dtype=jnp.int32),
        moving=moving.sum(dtype=jnp.int32) if zeros_stay else None,
    )
    return face, order


def _solution(face: _Face, order: Array, outcome: Outcome, memory: int) -> tuple[Array, Array]:
    """β and the multipliers, as functions of the problem near its solved form."""
    beta, multipliers = _optimum(
        memory, (outcome.beta[order], outcome.multipliers), outcome.anchors[order], face
    )
    return jnp.zeros_like(beta).at[order].set(beta, unique_indices=True), multipliers


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _optimum(memory: int, found: tuple[Array, Array], anchors: Array, face: _Face) -> tuple[Array, Array]:
    return found


@functools.partial(_optimum.defjvp, symbolic_zeros=True)
def _optimum_tangent(memory: int, primals: PyTree, tangents: PyTree) -> PyTree:
    """The problem moves the gradient, and a step of the free coefficients evens it out again."""
    (beta, multipliers), (_, anchors, face) = _optimum(memory, *primals), primals

    def before_the_step(face: _Face) -> tuple[Array, Array]:
        moved = face.beta(beta)
        return moved, face.dual.linear - face.times(moved, face.watched, face.moving, memory)

    moved, push = tangent_of(before_the_step, face, tangents[2])
    solve = lambda _, right: _solve_on_face(lax.stop_gradient(face), right, memory)
    step = lax.custom_linear_solve(
        functools.partial(face.curvature, memory=memory), face.centre(push), solve, symmetric=True
    )
    # A multiplier is a mean of the gradient. K is symmetric, so the step's share takes no second pass.
    means = jnp.where(face.dual.membership(), anchors[None], 0)
    reach = face.times(means.T, face.watched, face.watched, memory)
    return (beta, multipliers), (moved + step, matmul(means, push) - matmul(reach.T, step))


def _objective(face: _Face, order: Array, outcome: Outcome, memory: int) -> Array:
    beta = outcome.beta[order]
    return (beta * (face.dual.linear - face.times(beta, face.moving, face.moving, memory) / 2)).sum()


def _solve_on_face(face: _Face, right: Array, memory: int) -> Array:
    """Solve with the centred Gram matrix of the free variables, by the smallest method that holds them."""
    count, size, right = face.free.sum(dtype=jnp.int32), len(right), face.centre(right)
    scale = jnp.where(face.free, abs(face.examples.diagonal), 0).max()

    def directly(capacity: int) -> Array:
        first = gather(face.examples, np.arange(capacity, dtype=np.int32))
        members = (face.dual.membership() & face.free[None])[:, :capacity].astype(right.dtype)
        means = members / jnp.maximum(members.sum(1, keepdims=True), 1)
        K = everywhere(lambda kernel, first: matrix(kernel, first, first, memory), face.kernel, first)
        for _ in range(2):  # This centres the rows, and then the columns.
            K = jnp.where(face.free[:capacity, None], K - matmul(members.T, matmul(means, K)), 0).T
        return jnp.pad(solve_semidefinite(K, right[:capacity], scale), (0, size - capacity))

    def iteratively() -> Array:
        multiply = lambda v: face.curvature(v[:, 0], memory)[:, None]
        tol = 1e-3 if right.dtype == jnp.float32 else 1e-8
        state = conjugate_gradients(multiply, right[:, None], tol, max_iter=10_000)
        return jnp.where(state.converged, state.solution[:, 0], jnp.nan)

    def smallest(capacities: list[int]) -> Array:
        if not capacities:
            return iteratively()
        if capacities[0] == size:
            return directly(size)
        too_many = any_in_batch(count > capacities[0])
        return lax.cond(too_many, lambda: smallest(capacities[1:]), lambda: directly(capacities[0]))

    capacities = sorted({size if size <= 1.5 * capacity else capacity for capacity in _CAPACITIES})
    affordable = lambda c: 4 * c * c * right.dtype.itemsize <= memory and (c <= 512 or is_few(c, size))
    return face.centre(smallest(list(filter(affordable, capacities))))
