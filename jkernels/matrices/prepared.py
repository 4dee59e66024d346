"""The work that a kernel does once per example, not once per pair.

`prepare` runs the kernel's formula on each example and itself, and notes norms, warped examples and
the like in the order that the formula asks for them. `tile` runs it again, and reads the notes.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jkernels.data.sparse import SparseRows, entries_per_row, stand_ins
from jkernels.kernels.base import Kernel, Shift
from jkernels.kernels.pair import Pair, Profile, weighted_sum
from jkernels.matrices import distances
from jkernels.matrices.pairwise import footprint
from jkernels.runtime.arrays import (
    Array,
    PyTree,
    as_operand,
    fetch,
    map_tiles,
    namespace,
    size_in_bytes,
)
from jkernels.runtime.compiling import compiled
from jkernels.runtime.devices import mesh_axes
from jkernels.runtime.shards import gather, on_shards

_MOST_CENTRED_BYTES = 2**28
_MOST_ERROR = 84  # Past this many epsilons, float32 distances are repaired.


class Prepared(NamedTuple):
    """Examples made ready for one kernel. Every leaf has a row for each."""

    notes: list[PyTree]
    diagonal: Array
    # This is the most that the rounding of a distance could move a kernel value, as a share of that value.
    distance_error: Array | None

    @property
    def cancelling(self) -> Array | None:
        """The examples for which that is too much, so that their short distances need differences."""
        return (
            None if self.distance_error is None else ~(self.distance_error <= distances.tolerance(self.dtype))
        )

    @property
    def dtype(self) -> Any:
        return self.diagonal.dtype

    @property
    def features(self) -> int:
        return entries_per_row(self.rows)

    @property
    def rows(self) -> Array:
        """The examples as they came."""
        return self.notes[0][0]

    def flat(self) -> Array:
        return self.rows.reshape(len(self.diagonal), -1)

    def typical_value(self) -> Array:
        """The root mean square of k(x, x), in float64."""
        diagonal = fetch(self.diagonal).astype(np.float64)
        with np.errstate(over="ignore"):
            return (diagonal**2).mean() ** 0.5

    def typical_error(self) -> Array:
        """The rounding error of a typical kernel value, in multiples of its type's epsilon."""
        eps = float(np.finfo(self.dtype).eps)
        # The formula may magnify the error of a dot product, as a power does.
        if self.distance_error is None:
            return self.typical_value() * 1.5 * distances.product_error(self.features, self.dtype) / eps
        errors = fetch(self.distance_error).astype(np.float64) / eps
        xp = namespace(errors)
        return self.typical_value() * xp.maximum(xp.fmin(errors, _MOST_ERROR).mean() / 4, 0.5)


def prepare(kernel: Kernel, X: Array, reference: Array | None, dtype: Any, memory: int) -> Prepared:
    """Sets that meet in a tile must share the `reference` set, on which they are centred, or None."""
    sample, X = reference_for(reference), as_operand(X)
    prepared = _prepare(kernel, X, sample, dtype, memory)
    (_, *first), *others = prepared.notes  # X joins them here, since a compiled call would return a copy.
    return prepared._replace(notes=[(X, *first), *others])


@compiled(static_argnames=("dtype", "memory"))
def _prepare(kernel: Kernel, X: Array, sample: Array | None, dtype: Any, memory: int) -> Prepared:
    if isinstance(X, SparseRows):
        prepared = _prepare(kernel, stand_ins(X), None, dtype, memory)
        return prepared._replace(notes=[(None, None, X.fingerprints), *prepared.notes[1:]])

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

    Both sides of a tile must get the same centre. So the budget has no say, and a sample stays as it is.
    """
    if examples is None or isinstance(examples, SparseRows) or size_in_bytes(examples) > _MOST_CENTRED_BYTES:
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
        error = 2 * distances.product_error(x.size, self.dtype)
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
        if sample is not None and kernel.shift_effect is Shift.CHANGES_NOTHING:
            centred = x.astype(self.dtype) - lax.stop_gradient(sample.astype(self.dtype).mean(0))
        self.notes.append((x, centred, distances.fingerprint(x.astype(self.dtype))))
        return kernel.evaluate(_Notetaker(x, x, self.dtype, sample, self.notes, centred))
