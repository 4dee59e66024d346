"""How a dual solver reads its Gram matrix: stored if it is one block, else cached or recomputed."""

from typing import Any, NamedTuple

import jax.numpy as jnp

from jkernels.arrays import Array, first_where, length, take
from jkernels.kernels.base import Kernel
from jkernels.matrices.cache import ColumnCache, cached_product
from jkernels.matrices.prepared import Prepared
from jkernels.matrices.products import matrix, product, times
from jkernels.solvers.plan import Plan
from jkernels.solvers.problem import Dual


class Subset(NamedTuple):
    """The examples of one problem among several: some classes, each a padded list of rows."""

    classes: Array  # shape (parts,)
    members: Array  # shape (parts, height)


class Columns:
    """The Gram matrix of one problem's variables.

    A column is cached in one piece per class, so that all problems with that class share the piece.
    """

    def __init__(self, kernel: Kernel, data: Prepared, subset: Subset | None, dual: Dual, plan: Plan) -> None:
        self.kernel, self.dual, self.plan, self.data = kernel, dual, plan, data
        everything = jnp.arange(length(data), dtype=jnp.int32)
        self.members = everything if subset is None else subset.members.ravel()
        self.parts = [data] if subset is None else [take(data, members) for members in subset.members]
        self.first_keys = [0] if subset is None else list(subset.classes * length(data))
        self.examples = data if subset is None else take(data, self.members)
        self.stored = None
        if plan.block >= len(dual.lo):
            variables = dual.by_variable(self.examples)
            self.stored = matrix(kernel, variables, variables, plan.memory)

    @property
    def dtype(self) -> Any:
        return self.data.dtype

    def block(self, cache: ColumnCache | None, chosen: Array) -> Array:
        if self.stored is not None:
            return self.stored
        examples = take(self.data, self._rows(chosen))
        return matrix(self.kernel, examples, examples, self.plan.memory)

    def product(
        self, cache: ColumnCache | None, chosen: Array, weights: Array, lasting: Array
    ) -> tuple[ColumnCache | None, Array]:
        """K[:, chosen] @ weights. `lasting` marks the columns that are likely to be needed again."""
        if self.stored is not None:
            return cache, times(self.stored, weights)
        if cache is None:
            return cache, self.sparse_product(self._rows(chosen), weights)
        rows, pieces = self._rows(chosen), []
        examples = take(self.data, rows)
        for part, first_key in zip(self.parts, self.first_keys, strict=True):
            cache, piece = cached_product(
                cache, self.kernel, part, examples, weights, first_key + rows, lasting, self.plan.memory
            )
            pieces.append(piece)
        return cache, self.dual.by_variable(jnp.concatenate(pieces))

    def times(self, beta: Array) -> Array:
        """K @ beta."""
        if self.stored is not None:
            return times(self.stored, beta)
        return self.sparse_product(self.members, self.dual.by_row(beta, len(self.members)))

    def sparse_product(self, rows: Array, weights: Array) -> Array:
        order, count = first_where(weights != 0), (weights != 0).sum(dtype=jnp.int32)
        used = take(self.data, rows[order])
        return self.dual.by_variable(product(self.kernel, self.examples, used, weights[order], self.plan.memory, count))

    def _rows(self, variables: Array) -> Array:
        return self.members[self.dual.rows_of(variables)]
