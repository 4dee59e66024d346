"""The linear systems of kernel ridge regression.

The exact fit solves (K + α/w) c + b = y with Σc = 0, and the Nyström fit its normal equations. Each
solver takes any right side, as the derivative needs: a row for each coefficient, then one for the sum.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import block_diag, cho_solve

from jkernels.arrays import Array, PyTree, is_eager, split
from jkernels.devices import mesh_axes, mesh_size, on_cpu
from jkernels.kernels.base import Kernel
from jkernels.matrices.prepared import Prepared, prepare, sample_of
from jkernels.matrices.products import matrix, product
from jkernels.matrices.tiles import matmul
from jkernels.progress import progress_bar
from jkernels.shards import evenly, everywhere, gather, over_shards
from jkernels.solvers.linear import Conjugate, cholesky, conjugate_gradients, inverse_factor
from jkernels.solvers.preconditioner import ROUNDS, Preconditioner, nystrom_preconditioner


class Ridge(NamedTuple):
    kernel: Kernel
    X: Array
    targets: Array  # shape (rows, targets)
    weights: Array
    alpha: Array
    centers: Array | None  # rows of X
    tol: Array
    max_iter: Array

    @property
    def dtype(self) -> Any:
        return self.targets.dtype

    def prepare(self, rows: Array, memory: int) -> Prepared:
        return prepare(self.kernel, rows, self.X, self.dtype, memory)


class Options(NamedTuple):
    intercept: bool
    memory: int
    eps: float  # the kernel's rounding in float64, where a user's float32 function has no more digits
    progress: bool


class Solved(NamedTuple):
    unknowns: Array  # the coefficients, then the intercept
    converged: Array
    iterations: Array
    largest_diagonal: Array


_compiled = functools.partial(jax.jit, static_argnames="options")


@_compiled
def by_cholesky(problem: Ridge, right: Array | None, options: Options) -> Solved:
    data, scales = problem.prepare(problem.X, options.memory), jnp.sqrt(problem.weights)
    K = scales[:, None] * matrix(problem.kernel, data, data, options.memory) * scales[None]
    solutions = cho_solve((cholesky(K, problem.alpha), True), _scaled_sides(problem, right, options))
    return _solved(_eliminate(problem, right, solutions, options), data)


@_compiled
def by_eigenvalues(problem: Ridge, right: None, options: Options) -> Solved:
    """The solution of least norm for α = 0."""
    data, scales = problem.prepare(problem.X, options.memory), jnp.sqrt(problem.weights)
    K = matrix(problem.kernel, data, data, options.memory)
    mean = problem.weights / problem.weights.sum() * float(options.intercept)
    centre = lambda A: A - matmul(mean, A)[None]
    values, vectors = jnp.linalg.eigh(scales[:, None] * centre(centre(K).T) * scales[None])
    cutoff = 8 * options.eps * abs(problem.weights * data.diagonal).sum()
    inverses = jnp.where(abs(values) > cutoff, 1 / values, 0)
    spectral = inverses[:, None] * matmul(vectors.T, scales[:, None] * centre(problem.targets))
    coef = scales[:, None] * matmul(vectors, spectral)
    coef -= mean[:, None] * coef.sum(0, keepdims=True)  # rounding leaks into the constant direction
    return _solved(jnp.concatenate([coef, matmul(mean, problem.targets - matmul(K, coef))[None]]), data)


class _System(NamedTuple):
    """S K S + αI for S = √w, with K stored if it fits."""

    problem: Ridge
    data: Prepared
    stored: Array | None
    preconditioner: Preconditioner
    units: Array  # each right side is solved at size 1, where its squares cannot underflow

    def multiply(self, vectors: Array, memory: int) -> Array:
        scales = jnp.sqrt(self.problem.weights)[:, None]
        if self.stored is None:
            image = product(self.problem.kernel, self.data, self.data, scales * vectors, memory)
        else:
            image = matmul(self.stored, scales * vectors)
        return scales * image + self.problem.alpha * vectors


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


@_compiled
def _begin(problem: Ridge, right: Array | None, options: Options) -> tuple[_System, Conjugate]:
    rows, data = len(problem.X), problem.prepare(problem.X, options.memory)
    row_bytes = max(rows // mesh_size(), 1) * problem.dtype.itemsize
    # A step costs rows², and the preconditioner rows · rank², so the best rank grows with the rows.
    rank = min(max(1024 if on_cpu() else 2048, min(rows // 16, 4096)), rows // 4)
    rank = max(min(rank, options.memory // (4 * row_bytes)), ROUNDS)
    scales = jnp.sqrt(problem.weights)
    preconditioner = nystrom_preconditioner(
        problem.kernel, data, scales, problem.alpha, rank, options.memory // 4
    )
    fits = (rows + 4 * rank) * row_bytes <= 0.9 * options.memory and not mesh_axes()
    stored = matrix(problem.kernel, data, data, options.memory // 10) if fits else None
    sides = _scaled_sides(problem, right, options)
    units = abs(sides).max(0, keepdims=True)
    units = jnp.where(units > 0, units, 1)
    return _System(problem, data, stored, preconditioner, units), Conjugate.start(sides / units)


@_compiled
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


@_compiled
def _conclude(system: _System, right: Array | None, state: Conjugate, options: Options) -> Solved:
    solved = _solved(_eliminate(system.problem, right, system.units * state.solution, options), system.data)
    return solved._replace(converged=state.converged(system.problem.tol), iterations=state.iterations)


def _scaled_sides(problem: Ridge, right: Array | None, options: Options) -> Array:
    """The right sides, and for the intercept a column of ones."""
    sides = problem.targets if right is None else right[:-1]
    sides = jnp.concatenate([sides, jnp.ones_like(sides[:, :1])], 1) if options.intercept else sides
    return jnp.sqrt(problem.weights)[:, None] * sides


def _eliminate(problem: Ridge, right: Array | None, solutions: Array, options: Options) -> Array:
    """The unknowns, from the solutions for `_scaled_sides`: b is what brings Σc to its total."""
    coef = jnp.sqrt(problem.weights)[:, None] * solutions
    if not options.intercept:
        return jnp.concatenate([coef, jnp.zeros_like(coef[:1])])
    coef, per_unit = coef[:, :-1], coef[:, -1:]
    intercept = (coef.sum(0, keepdims=True) - (0 if right is None else right[-1:])) / per_unit.sum()
    return jnp.concatenate([coef - per_unit * intercept, intercept])


@_compiled
def on_centers(problem: Ridge, right: Array | None, options: Options) -> Solved:
    """Sum the normal equations over bands of rows, holding only matrices of the centres' size.

    They are in a basis that is orthonormal in feature space. In the centres' own, they would square the
    condition number of the centres' Gram matrix.
    """
    memory, reference = options.memory, sample_of(problem.X)
    centers = problem.prepare(gather(problem.X, problem.centers), memory)
    count = len(centers.diagonal)
    height = max(min(memory // (32 * count), 2048 if on_cpu() else 65536), 1)

    K = everywhere(lambda kernel, centers: matrix(kernel, centers, centers, memory), problem.kernel, centers)
    # Close centres make K singular to its rounding. A larger shift steadies the derivative, but would bias
    # a kernel whose values span many decades.
    share = max(4 * options.eps * count**0.5, 1e-12 if problem.kernel.is_bounded else 0)
    shift = share * jnp.diagonal(K).max() + 1e-300
    basis = block_diag(inverse_factor(K, shift).T, jnp.ones((1, 1), K.dtype))

    def sums(
        _: Any, rows: tuple[Array, ...], kernel: Kernel, centers: Prepared, reference: Array, basis: Array
    ) -> PyTree:
        def add_band(sums: PyTree, band: tuple[Array, Array, Array]) -> tuple[PyTree, None]:
            X, targets, scales = band
            K = matrix(kernel, prepare(kernel, X, reference, problem.dtype, memory), centers, memory)
            features = scales[:, None] * jnp.pad(
                K, ((0, 0), (0, 1)), constant_values=float(options.intercept)
            )
            features = matmul(features, basis)
            terms = matmul(features.T, features), matmul(features.T, scales[:, None] * targets)
            return jax.tree.map(jnp.add, sums, terms), None

        start = tuple(jnp.zeros((count + 1, width), problem.dtype) for width in (count + 1, rows[1].shape[1]))
        return lax.scan(add_band, start, (*split(rows[:2], height), split(rows[2], height, fill=0)))[0]

    rows = *evenly((problem.X, problem.targets)), evenly(jnp.sqrt(problem.weights), 0)
    normal, moments = over_shards(sums, rows, problem.kernel, centers, reference, basis)
    rounding = 2e-15 * jnp.diagonal(normal)[:-1].max() + 1e-300
    penalty = jnp.maximum(problem.alpha, rounding)
    diagonal = jnp.append(jnp.full(count, penalty), float(not options.intercept))
    sides = moments if right is None else matmul(basis.T, right)
    return _solved(matmul(basis, cho_solve((cholesky(normal, diagonal), True), sides)), centers)


def _solved(unknowns: Array, data: Prepared) -> Solved:
    return Solved(unknowns, jnp.bool(True), jnp.int32(1), abs(data.diagonal).max())
