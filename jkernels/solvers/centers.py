"""Ridge by Nyström's method: the normal equations of an expansion on a few centres."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.linalg import block_diag, cho_solve

from jkernels.arrays import Array, PyTree, ceil_div, length
from jkernels.devices import on_cpu
from jkernels.kernels.base import Kernel
from jkernels.matrices.prepared import Prepared, prepare, sample_of
from jkernels.matrices.products import matrix
from jkernels.matrices.tiles import matmul
from jkernels.pacing import band, compiled_unless_long, loop
from jkernels.shards import evenly, everywhere, gather, over_shards
from jkernels.solvers.least_squares import Options, Ridge, Solved, as_solved
from jkernels.solvers.linear import cholesky, inverse_factor


def _work(problem: Ridge, *_: Any) -> int:
    count = length(problem.centers)
    return len(problem.X) * count * (2 * count + problem.work_of_an_entry())


@compiled_unless_long(_work)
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

    def sums(_: Any, rows: tuple[Array, ...], *common: PyTree) -> PyTree:
        bands = ceil_div(length(rows), height)
        start = tuple(jnp.zeros((count + 1, width), problem.dtype) for width in (count + 1, rows[1].shape[1]))
        return loop(bands, _add_band, start, rows, *common, bands, options._replace(progress=False))

    rows = *evenly((problem.X, problem.targets)), evenly(jnp.sqrt(problem.weights), 0)
    normal, moments = over_shards(sums, rows, problem.kernel, centers, reference, basis)
    rounding = 2e-15 * jnp.diagonal(normal)[:-1].max() + 1e-300
    penalty = jnp.maximum(problem.alpha, rounding)
    diagonal = jnp.append(jnp.full(count, penalty), float(not options.intercept))
    sides = moments if right is None else matmul(basis.T, right)
    return as_solved(matmul(basis, cho_solve((cholesky(normal, diagonal), True), sides)), centers)


@functools.partial(jax.jit, static_argnames=("count", "options"))
def _add_band(
    number: Array,
    sums: PyTree,
    rows: PyTree,
    kernel: Kernel,
    centers: Prepared,
    reference: Array,
    basis: Array,
    count: int,
    options: Options,
) -> PyTree:
    (X, targets, scales), _, new = band(rows, number, count)
    scales = jnp.where(new, scales, 0)[:, None]
    K = matrix(kernel, prepare(kernel, X, reference, targets.dtype, options.memory), centers, options.memory)
    features = matmul(scales * jnp.pad(K, ((0, 0), (0, 1)), constant_values=float(options.intercept)), basis)
    return jax.tree.map(jnp.add, sums, (matmul(features.T, features), matmul(features.T, scales * targets)))
