"""Ridge by Nyström's method: the normal equations of an expansion on a few centres, in float64.

They are in a basis that is orthonormal in feature space. In the centres' own, they would square the condition
number of the centres' Gram matrix.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.linalg import block_diag, cho_solve

from jkernels.matrices.features import nystrom_basis
from jkernels.matrices.prepared import Prepared, prepare, reference_for
from jkernels.matrices.products import matrix
from jkernels.matrices.tiles import matmul
from jkernels.runtime.arrays import Array, PyTree, cast_floats, ceil_div, length
from jkernels.runtime.compiling import compiled
from jkernels.runtime.devices import on_cpu
from jkernels.runtime.loops import band, iterate
from jkernels.runtime.shards import evenly, over_shards
from jkernels.solvers.linear.problem import Ridge, Solved, solved_directly
from jkernels.solvers.linear.symmetric import cholesky


class _Features(NamedTuple):
    centers: Prepared
    reference: Array | None
    basis: Array  # The last feature is the intercept's.


class _Sums(NamedTuple):
    normal: Array  # This is Φᵀ W Φ.
    moments: Array  # This is Φᵀ W y.
    bands: Array  # This many are in the sums.


def on_centers(problem: Ridge, right: Array | None) -> Solved:
    """Sum over bands of rows, holding only matrices of the centres' size."""

    def add_up(_: Array, rows: PyTree, problem: Ridge, features: _Features, zeros: _Sums) -> PyTree:
        own = problem.replace(X=rows[0], targets=rows[1], weights=rows[2])
        return iterate(_add_band, _unfinished, (own, features), zeros)[:2]

    features, zeros = _begin(problem)
    rows = *evenly((problem.X, problem.targets)), evenly(problem.weights, 0)
    sums = over_shards(add_up, rows, problem.replace(X=None, targets=None, weights=None), features, zeros)
    return _conclude(problem, right, features, *sums)


@compiled
def _begin(problem: Ridge) -> tuple[_Features, _Sums]:
    centers = problem.prepare(problem.centers, jnp.float64)
    # A larger shift steadies the derivative, but would bias a kernel whose values span many decades.
    least_shift = jnp.where(jnp.isfinite(problem.kernel.largest_value), 1e-12, 0)
    basis = nystrom_basis(
        problem.kernel,
        centers,
        jnp.maximum(4 * problem.epsilon * length(centers) ** 0.5, least_shift),
        problem.memory,
    )
    basis = block_diag(basis, jnp.ones((1, 1)))
    zeros = _Sums(jnp.zeros_like(basis), jnp.zeros((len(basis), problem.targets.shape[1])), jnp.int32(0))
    return _Features(centers, cast_floats(reference_for(problem.X), jnp.float64), basis), zeros


def _bands(problem: Ridge, features: _Features) -> int:
    height = min(problem.memory // (32 * len(features.basis)), 2048 if on_cpu() else 65536)
    return ceil_div(length(problem.X), max(height, 1))


def _unfinished(inputs: tuple[Ridge, _Features], sums: _Sums) -> Array:
    return sums.bands < _bands(*inputs)


def _add_band(inputs: tuple[Ridge, _Features], sums: _Sums) -> _Sums:
    problem, (centers, reference, basis) = inputs
    (X, targets, weights), _, new = band(
        (problem.X, problem.targets, problem.weights), sums.bands, _bands(*inputs)
    )
    rows = prepare(problem.kernel, cast_floats(X, jnp.float64), reference, basis.dtype, problem.memory)
    K = matrix(problem.kernel, rows, centers, problem.memory)
    scales = jnp.sqrt(jnp.where(new, weights, 0))[:, None]
    values = matmul(scales * jnp.pad(K, ((0, 0), (0, 1)), constant_values=float(problem.intercept)), basis)
    return _Sums(
        sums.normal + matmul(values.T, values),
        sums.moments + matmul(values.T, scales * targets),
        sums.bands + 1,
    )


@compiled
def _conclude(
    problem: Ridge, right: Array | None, features: _Features, normal: Array, moments: Array
) -> Solved:
    rounding = 2e-15 * jnp.diagonal(normal)[:-1].max() + 1e-300
    penalties = jnp.full(len(normal) - 1, jnp.maximum(problem.alpha, rounding))
    factor = cholesky(normal, jnp.append(penalties, float(not problem.intercept)))
    sides = moments if right is None else matmul(features.basis.T, right)
    return solved_directly(
        problem, features.centers, matmul(features.basis, cho_solve((factor, True), sides))
    )
