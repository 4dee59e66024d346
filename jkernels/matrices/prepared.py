"""The work that a kernel does once per example, not once per pair.

`prepare` runs the kernel's formula on each example and itself, and notes norms, warped examples and
the like in the order that the formula asks for them. `tile` runs it again, and reads the notes.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jkernels.arrays import Array, PyTree, is_eager, map_tiles, namespace, size_in_bytes, to_device
from jkernels.devices import mesh_axes
from jkernels.kernels.base import Kernel, Shift
from jkernels.kernels.pair import Pair, Profile, weighted_sum
from jkernels.matrices import distances
from jkernels.matrices.pairwise import footprint
from jkernels.shards import gather, on_shards
from jkernels.sparse import SparseRows

_MOST_CENTRED_BYTES = 2**28


class Prepared(NamedTuple):
    """Examples made ready for one kernel. Every leaf has a row for each."""

    notes: list[PyTree]
    diagonal: Array
    blur: Array | None  # the most that the matrix product's rounding could move a kernel value, as a share

    @property
    def fragile(self) -> Array | None:
        """Whether that is too much."""
        return None if self.blur is None else ~(self.blur <= distances.tolerance(self.dtype))

    @property
    def dtype(self) -> Any:
        return self.diagonal.dtype


def prepare(kernel: Kernel, X: Array, reference: Array | None, dtype: Any, memory: int) -> Prepared:
    """Sets that meet in a tile must share the `reference` set, on which they are centred, or None."""
    # Without the barrier, XLA would evaluate tiles of constant data, slowly, as it compiles.
    sample, X = reference_for(reference), to_device(X) if is_eager(X) else lax.optimization_barrier(X)
    prepared = _prepare(kernel, X, sample, dtype, memory)
    (_, *first), *others = prepared.notes  # X joins them here, since a compiled call would return a copy
    return prepared._replace(notes=[(X, *first), *others])


@functools.partial(jax.jit, static_argnames=("dtype", "memory"))
def _prepare(kernel: Kernel, X: Array, sample: Array | None, dtype: Any, memory: int) -> Prepared:
    if isinstance(X, SparseRows):  # against itself, a row behaves as the vector of its non-zeros
        prepared = _prepare(kernel, X.values, None, dtype, memory)
        (_, _, fingerprints), *notes = prepared.notes
        fingerprints += jax.vmap(distances.fingerprint)(X.features)
        return prepared._replace(notes=[(None, None, fingerprints), *notes])

    def one(x: Array, kernel: Kernel, sample: Array | None) -> Prepared:
        notes: list[PyTree] = []
        values = _Notetaker(x, x, dtype, sample, notes).mapped(lambda example: example, kernel)
        notes[0] = None, *notes[0][1:]
        if jnp.ndim(values) == 0:
            return Prepared(notes, jnp.asarray(values, dtype), None)
        exact, rounded = values
        error, size = lax.stop_gradient((abs(rounded - exact).max(), abs(exact).max()))
        return Prepared(notes, exact[0], jnp.where(error == 0, 0, error / size))

    def local(_: Any, X: Array, kernel: Kernel, sample: Array | None) -> Prepared:
        rows = memory // 4 // footprint(lambda x: kernel.diagonal(x, dtype), X[0])
        return map_tiles(jax.vmap(lambda x: one(x, kernel, sample)), X, max(rows, 1))

    return on_shards(local, X, kernel, lax.stop_gradient(sample))


def reference_for(examples: Array | None) -> Array | None:
    """Enough examples to find their centre, or None if a centred copy of them would be too large.

    Both sides of a tile must get the same answer, so the budget has no say, and a reference's own is itself.
    """
    if examples is None or size_in_bytes(examples) > _MOST_CENTRED_BYTES:
        return None
    step = max(len(examples) // 64, 1)
    if mesh_axes() and namespace(examples) is jnp:
        return gather(examples, np.arange(0, len(examples), step, dtype=np.int32))
    return examples[::step]


def split_weights(weights: Array) -> tuple[Array, Array]:
    """A scalar factor and per-feature weights. Keeping the factor out lets kernels share a product."""
    return (weights, 1.0) if jnp.ndim(weights) == 0 else (1.0, weights)


@dataclasses.dataclass
class _Notetaker(Pair):
    """An example and itself. Radial parts answer at several distances, with and without rounding error."""

    sample: Array | None
    notes: list[PyTree]
    centred: Array | None = None

    def radial(self, profile: Profile, weights: Array = 1.0) -> Array:
        factor, weights = split_weights(weights)
        x = self.x.astype(self.dtype)
        squared_norm = weighted_sum((x if self.centred is None else self.centred) ** 2, weights)
        self.notes.append(squared_norm)
        error = 2 * distances.rounding(x.size, self.dtype)
        probes = [
            [shift + share for share in (0, *(8.0**-power for power in range(6)))] for shift in (0, error)
        ]
        squares = lax.stop_gradient(factor * squared_norm) * jnp.array(probes, self.dtype)
        return jax.vmap(jax.vmap(profile))(squares.at[0, 0].set(0))

    def each(self, function: Callable[[Array], Array]) -> tuple[Array, Array]:
        self.notes.append(value := function(self.x))
        return value, value

    def mapped(self, function: Callable[[Array], Array], kernel: Kernel) -> Array:
        x, centred = function(self.x), None
        sample = None if self.sample is None else jax.vmap(function)(self.sample)
        # A kernel with a dot product stays uncentred, so that its distances can share that product.
        if sample is not None and kernel.shift is Shift.CHANGES_NOTHING:
            centred = x.astype(self.dtype) - lax.stop_gradient(sample.astype(self.dtype).mean(0))
        self.notes.append((x, centred, distances.fingerprint(x.astype(self.dtype))))
        return kernel.evaluate(_Notetaker(x, x, self.dtype, sample, self.notes, centred))
