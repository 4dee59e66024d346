"""Blocks of near neighbours, for a narrow Gaussian kernel.

It couples only neighbours, so a block of scattered variables would achieve little. A block from one place
also changes the gradient only near that place, so most rows need no work.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jkernels.data.sparse import SparseRows
from jkernels.kernels.base import Kernel
from jkernels.kernels.pair import squared_distance
from jkernels.kernels.stationary import RBF
from jkernels.matrices.prepared import Prepared, prepare
from jkernels.matrices.products import matrix, product
from jkernels.runtime.arrays import Array, ceil_div, fetch, is_sharded, marked_batch
from jkernels.runtime.shards import top_k
from jkernels.runtime.tracing import is_traced
from jkernels.solvers.dual.columns import Columns

_COUPLED = 2.15  # Within this distance, in the kernel's own unit, its value is above 0.01.
_SETTLED = 0.04  # A variable has settled if it keeps to its conditions by this share of the worst violation.
_BAND = 1024  # This many rows are brought up to date at a time.


def coupled_share(kernel: Kernel, X: Array) -> float:
    """About what share of the rows a row is coupled to. A trace gives 0, and decides in each round."""
    if not isinstance(kernel, RBF) or isinstance(X, SparseRows) or is_sharded(X):
        return 1
    if is_traced(kernel, X):
        return 0
    sample = fetch(X)[:: ceil_div(len(X), 256)] * np.sqrt(fetch(kernel.gamma), dtype=np.float64)
    sample = (sample - sample[0]).reshape(len(sample), -1)
    norms = (sample**2).sum(1)
    coupled = norms[:, None] + norms - 2 * np.einsum("if,jf->ij", sample, sample) < _COUPLED**2
    return (coupled.sum() - len(sample)) / len(sample) ** 2


class Neighbourhood(NamedTuple):
    """A block, of which the `near` variables lie around the worst violator. There are none if k is wide."""

    columns: Columns
    chosen: Array
    near: Array
    worst: Array
    distances: Array  # These are from the worst violator to every variable.

    @classmethod
    def of(cls, columns: Columns, beta: Array, excess: Array, usual: Array) -> "Neighbourhood":
        """`usual` is the block for a wide kernel. Its first two quarters most want to rise, and to fall."""
        dual, kernel, size = columns.dual, columns.kernel, len(usual)
        assert isinstance(kernel, RBF)
        rise, fall = jnp.where(beta < dual.hi, excess, -jnp.inf), jnp.where(beta > dual.lo, -excess, -jnp.inf)
        violation = jnp.maximum(rise, fall)
        worst, X = lax.argmax(violation, 0, jnp.int32), columns.examples.rows
        squares = jax.vmap(squared_distance, (0, None, None))(X, X[dual.rows_of(worst)], kernel.gamma)
        distances = dual.by_variable(jnp.sqrt(squares))

        def around() -> tuple[Array, Array]:
            # A few violators from anywhere come along, so that the neighbours' sum is free to change.
            far = jnp.concatenate([usual[: size // 32], usual[size // 4 :][: size // 32]])
            # Past the coupled ones, the worst violators do the most good.
            share = violation / violation[worst]
            scores = jnp.where(distances < 3 * _COUPLED, -distances, share - 4 * _COUPLED)
            chosen = top_k(jnp.where(share > -_SETTLED, scores, -5 * _COUPLED).at[far].set(jnp.inf), size)
            return chosen, distances[chosen] < 3 * _COUPLED

        narrow = (distances < _COUPLED).sum(dtype=jnp.int32) < size
        chosen, near = lax.cond(narrow, around, lambda: (usual, jnp.zeros(size, bool)))
        return cls(columns, chosen, near, worst, distances)

    def gram(self) -> Array:
        def recentred() -> Array:
            block = self._prepared(self.chosen)
            return matrix(self.columns.kernel, block, block, self.columns.plan.memory)

        return lax.cond(self.near.any(), recentred, lambda: self.columns.between(self.chosen, self.chosen))

    def product(self, weights: Array) -> Array:
        """K[:, near] @ weights. By the triangle inequality, the rows that it skips get less than rounding."""
        block, weights = self._prepared(self.chosen), jnp.where(self.near, weights, 0)
        radius = self.distances[self.chosen].max(where=weights != 0, initial=-jnp.inf)
        negligible = math.sqrt(-math.log(jnp.finfo(block.dtype).eps / 1000))
        counts = jnp.cumsum(self.distances <= radius + negligible, dtype=jnp.int32)

        def add_band(number: Array, total: Array) -> Array:
            some = marked_batch(counts, number, _BAND)
            sums = product(
                self.columns.kernel, self._prepared(some), block, weights, self.columns.plan.memory
            )
            return total.at[some].set(sums, mode="drop")

        return lax.fori_loop(jnp.int32(0), ceil_div(counts[-1], _BAND), add_band, jnp.zeros(len(counts)))

    def _prepared(self, variables: Array) -> Prepared:
        """Centred on the neighbourhood, short distances keep their digits and need no repair."""
        columns = self.columns
        X, centre = (
            columns.examples.rows[columns.dual.rows_of(each)] for each in (variables, self.worst[None])
        )
        return prepare(columns.kernel, X, centre, X.dtype, columns.plan.memory)
