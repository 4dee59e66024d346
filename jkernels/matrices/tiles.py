"""A kernel's values on a tile: all pairs from two sets of prepared examples."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jkernels.data.sparse import SparseRows
from jkernels.kernels.base import Kernel
from jkernels.kernels.pair import Pair, Profile, per_feature
from jkernels.matrices import distances
from jkernels.matrices.pairwise import pairwise
from jkernels.matrices.prepared import Prepared, split_weights
from jkernels.matrices.sparsity import Compressed, sparse_products
from jkernels.runtime.arrays import Array, PyTree, any_in_batch, length
from jkernels.runtime.devices import is_recent_gpu


def matmul(left: Array, right: Array) -> Array:
    """A product at full precision. By default a GPU would round float32 inputs to 10 bits."""
    # Six bfloat16 products are as exact as "highest", and take half as long to compile.
    split = left.dtype == jnp.float32 and right.ndim == 2 and is_recent_gpu()
    return jnp.matmul(left, right, precision="BF16_BF16_F32_X6" if split else "highest")


def tile(
    kernel: Kernel,
    rows: Prepared,
    columns: Prepared,
    memory: int,
    then: Callable[[Array], PyTree] = lambda K: K,
    compressed: Compressed | None = None,
) -> PyTree:
    """then(K(rows, columns)). Work passed as `then` can fuse with the kernel's formula.

    `compressed` is a second copy of the examples of `rows`, which must then be uncentred.
    """

    def evaluate(cancelling: tuple[Array, Array] | None) -> PyTree:
        notes = zip(rows.notes, columns.notes, strict=True)
        values = _Tile(None, None, rows.dtype, notes, cancelling, memory).enter(kernel, compressed)
        return then(jnp.broadcast_to(jnp.asarray(values, rows.dtype), (length(rows), length(columns))))

    if rows.cancelling is None or columns.cancelling is None:
        return evaluate(None)
    # Only close examples cancel, and those have like norms, so both sides need such an example.
    careful = any_in_batch(rows.cancelling.any() & columns.cancelling.any())
    # Without checkpoints, each branch would fill in zeros for the other's residuals.
    branches = (
        jax.checkpoint(functools.partial(evaluate, cancelling))
        for cancelling in ((rows.cancelling, columns.cancelling), None)
    )
    return lax.cond(careful, *branches)


@dataclasses.dataclass
class _Tile(Pair):
    """`x` and `z` are batches, and every answer is a matrix."""

    notes: Iterator[tuple[PyTree, PyTree]]
    cancelling: tuple[Array, Array] | None
    memory: int
    centred: Any = None
    fingerprints: Any = None
    compressed: Compressed | None = None

    def dot(self, profile: Profile, weights: Array = 1.0) -> Array:
        factor, weights = split_weights(weights)
        return _entrywise(profile, factor * self._products(self.x, self.z, weights))

    def radial(self, profile: Profile, weights: Array = 1.0) -> Array:
        factor, weights = split_weights(weights)
        sides = zip((self.x, self.z), next(self.notes), self.fingerprints, strict=True)
        rows, columns = (distances.Points(values.astype(self.dtype), *notes) for values, *notes in sides)
        X, Z = self.centred or (self.x, self.z)
        squares = distances.from_products(self._products(X, Z, weights), rows, columns)
        if self.cancelling is not None:
            squares = distances.repaired(squares, rows, columns, weights, self.cancelling, self.memory)
        return _entrywise(profile, factor * squares)

    def apply(self, function: Callable[[Array, Array], Array]) -> Array:
        return pairwise(function, self.x, self.z, self.memory)

    def each(self, function: Callable[[Array], Array]) -> tuple[Array, Array]:
        left, right = next(self.notes)
        return left[:, None], right[None]

    def mapped(self, function: Callable[[Array], Array], kernel: Kernel) -> Array:
        return self.enter(kernel, None)

    def enter(self, kernel: Kernel, compressed: Compressed | None) -> Array:
        """The kernel on the next examples in the notes."""
        (x, z), centred, fingerprints = zip(*next(self.notes), strict=True)
        centred = None if centred[0] is None else centred  # type: ignore[assignment]
        inner = dataclasses.replace(
            self, x=x, z=z, centred=centred, fingerprints=fingerprints, compressed=compressed
        )
        return kernel.evaluate(inner)

    def _products(self, X: Array, Z: Array, weights: Array) -> Array:
        """Parts of a composition ask for the same product, and XLA computes it once."""
        X, Z = X.astype(self.dtype), Z.astype(self.dtype)
        if isinstance(X, SparseRows):
            return sparse_products(X, Z, self.memory)
        if jnp.ndim(weights):
            Z = Z * per_feature(weights, Z[0])[None]
        X, Z = X.reshape(len(X), -1), Z.reshape(len(Z), -1)
        return matmul(X, Z.T) if self.compressed is None else self.compressed.times(Z.T)


def _entrywise(profile: Profile, statistics: Array) -> Array:
    return jax.vmap(jax.vmap(profile))(statistics)
