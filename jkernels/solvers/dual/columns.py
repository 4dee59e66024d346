"""How a dual solver reads its Gram matrix: whole, by blocks, or by columns that are cached or recomputed."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jkernels.kernels.base import Kernel
from jkernels.matrices.prepared import Prepared
from jkernels.matrices.products import matrix, product
from jkernels.matrices.sparsity import Compressed
from jkernels.matrices.tiles import tile
from jkernels.runtime.arrays import Array, first_where, length, take
from jkernels.runtime.compiling import compiled
from jkernels.runtime.devices import mesh_axes
from jkernels.runtime.shards import everywhere, gather
from jkernels.solvers.dual.cache import ColumnCache, cached_product
from jkernels.solvers.dual.plan import Plan
from jkernels.solvers.dual.problem import Dual


class Subset(NamedTuple):
    """The examples of one problem among several: some classes, each a padded list of rows."""

    classes: Array  # Its shape is (parts,).
    members: Array  # Its shape is (parts, height).


def examples_of(data: Prepared, subset: Subset | None) -> Prepared:
    return data if subset is None else gather(data, subset.members.ravel())


class Gram(NamedTuple):
    """A kernel and the examples of every problem."""

    kernel: Kernel
    data: Prepared
    compressed: Compressed | None = None
    parts: list[Prepared] | None = None  # These are the examples of one subset's classes, if at hand.

    def error(self, plan: Plan) -> Array:
        """A decision may err by this many epsilons for each unit of ‖β‖."""
        # A distance errs most for outlying rows, and those are often the support vectors.
        worst = self.data.typical_error() * (1 if self.data.distance_error is None else 4)
        return worst * self._reach(plan.memory) if plan.near_blocks else worst

    @compiled(static_argnames="memory")
    def _reach(self, memory: int) -> Array:
        """The share of a typical rounding error that gets to a decision. Zeros of the kernel carry none."""
        rows = length(self.data)
        sample = gather(self.data, np.linspace(0, rows - 1, min(rows, 256)).astype(np.int32))
        K = matrix(self.kernel, sample, sample, memory).astype(np.float64)
        others = (K**2).sum() / (jnp.diagonal(K) ** 2).sum() - 1
        return jnp.fmin(4 * jnp.sqrt(others / len(K) + 1 / rows), 1)


class Columns:
    """The Gram matrix of one problem's variables.

    A costly column is cached in one piece per class, so that all problems with that class share the piece.
    """

    def __init__(self, gram: Gram, subset: Subset | None, dual: Dual, plan: Plan) -> None:
        (self.kernel, self.data, self.compressed, parts), self.dual, self.plan = gram, dual, plan
        self.members = None if subset is None else subset.members.ravel()
        self.examples = examples_of(gram.data, subset)
        if mesh_axes() and dual.rows is not None:  # Otherwise each round would move a column between devices.
            self.members = self._rows(jnp.arange(len(dual.lo), dtype=jnp.int32))
            self.examples, self.dual = gather(gram.data, self.members), dual._replace(rows=None)
        self.pieces = [(self.examples, 0)]  # Each comes with the key of its first column.
        if subset is not None and plan.shares_columns:
            parts = parts or [take(gram.data, members) for members in subset.members]
            self.pieces = list(zip(parts, subset.classes * length(gram.data), strict=True))

    def whole(self) -> Array:
        variables = self.dual.by_variable(self.examples)
        return matrix(self.kernel, variables, variables, self.plan.memory)

    def between(self, left: Array, right: Array) -> Array:
        """K[left, right]."""
        rows, columns = (gather(self.data, self._rows(variables)) for variables in (left, right))
        return everywhere(functools.partial(matrix, memory=self.plan.memory), self.kernel, rows, columns)

    def product(
        self, cache: ColumnCache | None, chosen: Array, weights: Array, lasting: Array
    ) -> tuple[ColumnCache | None, Array]:
        """K[:, chosen] @ weights. `lasting` marks the columns that are likely to be needed again."""
        rows, sums = self._rows(chosen), []
        if cache is None:
            return cache, self._recomputed(rows, weights)
        for piece, first_key in self.pieces:
            compute = functools.partial(self._column_pieces, rows, piece)
            cache, total = cached_product(cache, compute, weights, first_key + rows, lasting)
            sums.append(total)
        return cache, self.dual.by_variable(jnp.concatenate(sums))

    def times(self, beta: Array) -> Array:
        """K @ beta."""
        rows = jnp.arange(length(self.examples), dtype=jnp.int32) if self.members is None else self.members
        return self._recomputed(rows, self.dual.by_row(beta, len(rows)))

    def _column_pieces(self, rows: Array, piece: Prepared, some: Array) -> Array:
        # A CPU streams a product's left operand and repacks its right one, so the long side goes left.
        columns = take(self.data, rows[some])
        return tile(self.kernel, piece, columns, self.plan.memory, compressed=self.compressed).T

    def _recomputed(self, rows: Array, weights: Array) -> Array:
        order, count = first_where(weights != 0), (weights != 0).sum(dtype=jnp.int32)
        used = gather(self.data, rows[order])
        return self.dual.by_variable(
            product(self.kernel, self.examples, used, weights[order], self.plan.memory, count)
        )

    def _rows(self, variables: Array) -> Array:
        rows = self.dual.rows_of(variables)
        return rows if self.members is None else gather(self.members, rows)
