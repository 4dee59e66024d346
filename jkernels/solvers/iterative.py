"""Ridge by preconditioned conjugate gradients."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jkernels.arrays import Array, is_eager
from jkernels.devices import mesh_axes, mesh_size, on_cpu
from jkernels.kernels.base import Kernel
from jkernels.matrices.prepared import Prepared
from jkernels.matrices.products import matrix, product
from jkernels.matrices.tiles import matmul
from jkernels.pacing import band, calls_for, compiled_unless_long, loop
from jkernels.progress import progress_bar
from jkernels.solvers.least_squares import Options, Ridge, Solved, as_solved, eliminate, scaled_sides
from jkernels.solvers.linear import Conjugate, conjugate_gradients
from jkernels.solvers.preconditioner import ROUNDS, Preconditioner, nystrom_preconditioner

_matrix = jax.jit(matrix, static_argnames="memory")


class _System(NamedTuple):
    """S K S + αI for S = √w, with K stored if it fits."""

    problem: Ridge
    data: Prepared
    stored: Array | None
    preconditioner: Preconditioner
    units: Array  # each right side is solved at size 1, where its squares cannot underflow

    def multiply(self, vectors: Array, memory: int) -> Array:
        scales = jnp.sqrt(self.problem.weights)[:, None]
        kernel, scaled = self.problem.kernel, scales * vectors
        if self.stored is not None:
            image = matmul(self.stored, scaled)
        elif is_eager(self, vectors):
            calls = calls_for(self.work())
            image = loop(calls, _fill_band, scaled, kernel, self.data, scaled, calls, memory)
        else:
            image = product(kernel, self.data, self.data, scaled, memory)
        return scales * image + self.problem.alpha * vectors

    def work(self) -> int:
        return 0 if self.stored is not None else len(self.problem.X) ** 2 * self.problem.work_of_an_entry()


@functools.partial(jax.jit, static_argnames=("count", "memory"))
def _fill_band(
    number: Array, image: Array, kernel: Kernel, data: Prepared, vectors: Array, count: int, memory: int
) -> Array:
    rows, first, _ = band(data, number, count)
    return lax.dynamic_update_slice_in_dim(image, product(kernel, rows, data, vectors, memory), first, 0)


def by_conjugate_gradients(problem: Ridge, right: Array | None, options: Options) -> Solved:
    shown, options = options.progress, options._replace(progress=False)  # a bar is no reason to compile
    system, state = _begin(problem, right, options)
    if is_eager(problem, right):  # a step at a time, so that Ctrl-C is heard
        unfinished = True
        with progress_bar(shown, "steps") as report:
            while unfinished:
                state, unfinished, largest = jax.block_until_ready(_step(system, state, options))
                report(state.iterations, residual=largest)
    else:
        multiply = functools.partial(system.multiply, memory=options.memory)
        state = conjugate_gradients(
            multiply, system.preconditioner.apply, state.residual, problem.tol, problem.max_iter
        )
    return _conclude(system, right, state, options)


def _column_bytes(problem: Ridge) -> int:
    return max(len(problem.X) // mesh_size(), 1) * problem.dtype.itemsize


def _rank(problem: Ridge, options: Options) -> int:
    """A step costs rows², and the preconditioner rows · rank², so the best rank grows with the rows."""
    rank = min(max(1024 if on_cpu() else 2048, min(len(problem.X) // 16, 4096)), len(problem.X) // 4)
    return max(min(rank, options.memory // (4 * _column_bytes(problem))), ROUNDS)


@compiled_unless_long(lambda problem, _, options: len(problem.X) * _rank(problem, options) ** 2)
def _begin(problem: Ridge, right: Array | None, options: Options) -> tuple[_System, Conjugate]:
    data, rank = problem.prepare(problem.X, options.memory), _rank(problem, options)
    scales = jnp.sqrt(problem.weights)
    preconditioner = nystrom_preconditioner(
        problem.kernel, data, scales, problem.alpha, rank, options.memory // 4
    )
    fits = (len(problem.X) + 4 * rank) * _column_bytes(problem) <= 0.9 * options.memory and not mesh_axes()
    stored = _matrix(problem.kernel, data, data, options.memory // 10) if fits else None
    sides = scaled_sides(problem, right, options)
    units = abs(sides).max(0, keepdims=True)
    units = jnp.where(units > 0, units, 1)
    return _System(problem, data, stored, preconditioner, units), Conjugate.start(sides / units)


@compiled_unless_long(lambda system, *_: system.work())
def _step(system: _System, state: Conjugate, options: Options) -> tuple[Conjugate, Array, Array]:
    state = state.step(functools.partial(system.multiply, memory=options.memory), system.preconditioner.apply)
    unfinished = state.unfinished(system.problem.tol, system.problem.max_iter)
    return state, unfinished & ~_drowned(system, state), abs(state.residual).max()


def _drowned(system: _System, state: Conjugate) -> Array:
    """Whether the kernel's rounding has swamped the predictions, so that more steps would be wasted."""
    weights, eps = system.problem.weights, float(jnp.finfo(system.problem.dtype).eps)
    sizes = jnp.linalg.norm(jnp.sqrt(weights)[:, None] * state.solution, axis=0)
    noise = eps * abs(system.data.diagonal).max() * sizes
    # Three times what an answer may have, as the iterates can overshoot. The intercept's column is spared.
    drowned = noise > 0.03 * state.initial_norms / jnp.sqrt(weights.sum())
    return drowned[: system.problem.targets.shape[1]].any()


@functools.partial(jax.jit, static_argnames="options")
def _conclude(system: _System, right: Array | None, state: Conjugate, options: Options) -> Solved:
    solved = as_solved(eliminate(system.problem, right, system.units * state.solution, options), system.data)
    return solved._replace(converged=state.converged(system.problem.tol), iterations=state.iterations)
