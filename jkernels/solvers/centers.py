"""Ridge by Nyström's method: the normal equations of an expansion on a few centres.

They are in a basis that is orthonormal in feature space. In the centres' own, they would square the condition
number of the centres' Gram matrix.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import block_diag, cho_solve

from jkernels.arrays import Array, PyTree, ceil_div, is_eager, length
from jkernels.devices import on_cpu
from jkernels.kernels.base import Kernel
from jkernels.matrices.prepared import Prepared, prepare
from jkernels.matrices.products import matrix
from jkernels.matrices.tiles import matmul
from jkernels.pacing import band, calls_for, compiled_unless_long, loop
from jkernels.shards import evenly, everywhere, gather, over_shards
from jkernels.solvers.least_squares import Options, Ridge, Solved, as_solved
from jkernels.solvers.linear import cholesky, inverse_factor
from jkernels.wide import summed


class _Features(NamedTuple):
    kernel: Kernel
    centers: Prepared
    reference: Array
    basis: Array  # the last feature is the intercept's


def _work(problem: Ridge, *_: Any) -> int:
    count = length(problem.centers)
    return len(problem.X) * count * (2 * count + problem.work_of_an_entry())


@compiled_unless_long(_work)
def on_centers(problem: Ridge, right: Array | None, options: Options) -> Solved:
    """Sum over bands of rows, holding only matrices of the centres' size."""
    features, zeros = _begin(problem, options)
    rows = *evenly((problem.X, problem.targets)), evenly(problem.weights, 0)
    calls = calls_for(_work(problem)) if is_eager(problem) else 1
    add_up = lambda _, rows, features, zeros: loop(calls, _add_share, zeros, rows, features, calls, options)
    return _conclude(problem, right, features, *over_shards(add_up, rows, features, zeros), options)


@functools.partial(jax.jit, static_argnames="options")
def _begin(problem: Ridge, options: Options) -> tuple[_Features, PyTree]:
    centers = problem.prepare(gather(problem.X, problem.centers), options.memory)
    K = everywhere(lambda kernel, rows: matrix(kernel, rows, rows, options.memory), problem.kernel, centers)
    # Close centres make K singular to its rounding. A larger shift steadies the derivative, but would bias
    # a kernel whose values span many decades.
    share = max(4 * options.eps * len(K) ** 0.5, 1e-12 if problem.kernel.is_bounded else 0)
    basis = block_diag(inverse_factor(K, share * jnp.diagonal(K).max() + 1e-300).T, jnp.ones((1, 1), K.dtype))
    zeros = jnp.zeros_like(basis), jnp.zeros((len(basis), problem.targets.shape[1]), K.dtype)
    return _Features(problem.kernel, centers, problem.reference, basis), zeros


def _weighted_band(rows: PyTree, number: Array, count: int) -> PyTree:
    (X, targets, weights), _, new = band(rows, number, count)
    return X, targets, jnp.where(new, weights, 0)


@functools.partial(jax.jit, static_argnames=("count", "options"))
def _add_share(
    number: Array, sums: PyTree, rows: PyTree, features: _Features, count: int, options: Options
) -> PyTree:
    (kernel, centers, reference, basis), memory = features, options.memory
    rows = _weighted_band(rows, number, count)
    bands = ceil_div(length(rows), max(min(memory // (32 * len(basis)), 2048 if on_cpu() else 65536), 1))

    def add_band(number: Array, sums: PyTree) -> PyTree:
        X, targets, weights = summed(_weighted_band(rows, number, bands))
        scales = jnp.sqrt(weights)
        K = matrix(kernel, prepare(kernel, X, reference, basis.dtype, memory), centers, memory)
        values = matmul(
            scales[:, None] * jnp.pad(K, ((0, 0), (0, 1)), constant_values=float(options.intercept)), basis
        )
        return jax.tree.map(
            jnp.add, sums, (matmul(values.T, values), matmul(values.T, scales[:, None] * targets))
        )

    return loop(bands, add_band, sums)


@functools.partial(jax.jit, static_argnames="options")
def _conclude(
    problem: Ridge, right: Array | None, features: _Features, normal: Array, moments: Array, options: Options
) -> Solved:
    rounding = 2e-15 * jnp.diagonal(normal)[:-1].max() + 1e-300
    penalties = jnp.full(len(normal) - 1, jnp.maximum(problem.alpha, rounding))
    factor = cholesky(normal, jnp.append(penalties, float(not options.intercept)))
    sides = moments if right is None else matmul(features.basis.T, right)
    return as_solved(matmul(features.basis, cho_solve((factor, True), sides)), features.centers)
