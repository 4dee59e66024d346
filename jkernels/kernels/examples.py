"""Turning what users pass into the examples that a kernel sees."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jkernels.arrays import (
    Array,
    cast_floats,
    float_dtype,
    is_float,
    is_sharded,
    is_traced,
    namespace,
    to_host,
)
from jkernels.checks import as_numbers, require_finite
from jkernels.devices import mesh_axes
from jkernels.float64 import precisely
from jkernels.frames import column_names, in_order
from jkernels.kernels import rounding
from jkernels.kernels.base import Kernel, Shift
from jkernels.kernels.conversion import (
    as_integers,
    difference,
    has_more_digits,
    lossless_origin,
    shifted,
    with_all_digits,
)
from jkernels.kernels.custom import as_kernel
from jkernels.kernels.nonstationary import Precomputed
from jkernels.kernels.pair import Pair
from jkernels.sparse import SparseRows
from jkernels.wide import Wide, rounded

_FAR = 32  # from where queries are worth asking the kernel about
_REMEDY = 'Use 64-bit mode: jax.config.update("jax_enable_x64", True).'


class Examples(NamedTuple):
    """A kernel bound to one or more sets of examples, from which `origin` has been removed.

    The sets have the working type, that of `origin`. They are `Wide` if work on them needs float64.
    """

    kernel: Kernel
    sets: list[Array]
    origin: Array
    given: list[Array]  # the sets before any shift or rounding

    @property
    def dtype(self) -> np.dtype:
        return self.origin.dtype

    @property
    def is_wide(self) -> bool:
        return isinstance(self.sets[0], Wide)

    @property
    def can_widen(self) -> bool:
        return self.dtype == np.float32 and not self.kernel.has_fixed_precision

    def widened(self) -> "Examples":
        """For work in float64, if that would gain digits."""
        if self.is_wide or not self.can_widen:
            return self
        sides = zip(self.given, self.sets, strict=True)
        return self._replace(sets=[with_all_digits(given, rows, self.origin) for given, rows in sides])

    def widened_if_unbounded(self) -> "Examples":
        """For sums that would cancel, and whose noise nothing else measures."""
        return self if self.kernel.is_bounded else self.widened()

    def evaluate(self, function: Callable[..., Array], *operands: Array) -> Array:
        """`function(dtype, kernel, sets, *operands)`, in the type that the sets need."""
        if self.is_wide:
            return precisely(function, self.dtype, self.kernel, self.sets, *operands)
        return function(self.dtype, self.kernel, self.sets, *operands)


def read_examples(
    k: Any, tolerated: Shift = Shift.CHANGES_NOTHING, slack: float = rounding.SLACK_OF_VALUES, **sets: Any
) -> Examples:
    """Check and convert the named sets, shifting them if that has no more than the `tolerated` effect."""
    kernel = as_kernel(k)
    names = column_names(next(iter(sets.values())))
    arrays = [read_rows(kernel, name, in_order(rows, names)) for name, rows in sets.items()]
    return convert(kernel, arrays, _origin(kernel, arrays, tolerated), slack)


def read_pair(k: Any, x: Any, z: Any) -> Examples:
    kernel, arrays = as_kernel(k), [as_numbers("x", x)[None], as_numbers("z", z)[None]]
    return convert(kernel, arrays, _origin(kernel, arrays, Shift.CHANGES_NOTHING))


def as_pair(sets: list[Array], dtype: Any) -> Pair:
    return Pair(jnp.asarray(sets[0][0]), jnp.asarray(sets[1][0]), dtype)


def evaluate_pair(k: Any, x: Any, z: Any) -> Array:
    value = lambda dtype, kernel, sets: jnp.asarray(kernel.evaluate(as_pair(sets, dtype)), dtype)
    return read_pair(k, x, z).evaluate(value)


def read_rows(kernel: Kernel, name: str, rows: Any) -> Array:
    if isinstance(rows, SparseRows):
        require_finite(name, values := as_numbers(name, rows.values))
        return rows.replace(values=values)
    array = rows if mesh_axes() and is_sharded(rows) and hasattr(rows, "shape") else as_numbers(name, rows)
    if array.ndim < (1 if _takes_row_numbers(kernel) else 2) and array.size:
        raise ValueError(
            f"{name} must have shape (n_samples, n_features), got {array.shape}. "
            f"For a single feature, pass {name}[:, None]; for a single example, {name}[None]."
        )
    if 0 in array.shape[1:]:
        raise ValueError(f"{name} has no features: its shape is {array.shape}.")
    require_finite(name, array)
    return array


def convert(
    kernel: Kernel, arrays: list[Array], origin: Array, slack: float = rounding.SLACK_OF_VALUES
) -> Examples:
    """Remove `origin`, bind the kernel, and widen if the rounding would show."""
    examples = _in_enough_digits(_rounded(kernel, arrays, origin), slack)
    known = [
        rows
        for rows in rounded(examples.sets)
        if isinstance(rows, np.ndarray) and is_float(rows) and len(rows)
    ]
    if examples.is_wide and known and rounding.needs_float64_constants(kernel, examples.kernel, known):
        raise ValueError(f"On rows this far apart, the numbers in {kernel} need more than float32. {_REMEDY}")
    return examples


def convert_queries(kernel: Kernel, X: Array, points: Array, origin: Array) -> Examples:
    """New rows for a model with these points and this origin."""
    if origin.dtype == np.float64:
        origin = origin.astype(jax.dtypes.canonicalize_dtype(origin.dtype))
    if kernel.keeps_integers and is_float(points) and not is_float(X):
        X = X.astype(float)
    examples = _rounded(kernel, [X], origin)
    if isinstance(points, Wide):
        return examples.widened()
    if isinstance(X, np.ndarray):
        rows = X if is_traced(examples.sets) else examples.sets[0]
        if not len(X) or max(-float(rows.min()), float(rows.max())) < _FAR:
            return examples
        if is_float(X) and not is_traced(origin) and to_host(origin).any():  # the shift itself may round
            examples = examples._replace(given=[X.astype(np.float64)])
    return _in_enough_digits(examples, rounding.SLACK_OF_VALUES)


def _origin(kernel: Kernel, arrays: list[Array], tolerated: Shift) -> Array:
    zeros = np.zeros(arrays[0].shape[1:], float_dtype(*arrays))
    shiftable = kernel.shift >= tolerated and not isinstance(arrays[0], SparseRows)
    if not shiftable or not len(arrays[0]) or any(array.shape[1:] != zeros.shape for array in arrays):
        return zeros
    # Concrete sets decide, as they can hold the most digits.
    known = [array for array in arrays if namespace(array) is np and len(array)]
    origin = lossless_origin(known or arrays[:1], zeros.dtype)
    return origin if is_traced(origin) else to_host(origin)


def _rounded(kernel: Kernel, arrays: list[Array], origin: Array) -> Examples:
    for array in arrays:
        if array.shape[1:] != origin.shape:
            raise ValueError(
                f"Examples differ in shape: got {array.shape[1:]} features, expected {origin.shape}. "
                "Pass the same features, in the same order."
            )
    if isinstance(arrays[0], SparseRows):
        sets = [rows.replace(values=shifted(rows.values, np.zeros(1, origin.dtype))) for rows in arrays]
    elif kernel.keeps_integers and not any(map(is_float, arrays)):
        sets = list(map(as_integers, arrays))
    else:
        sets = [shifted(array, origin) for array in arrays]
    bound = kernel.bind(jax.ShapeDtypeStruct(origin.shape, sets[0].dtype), origin.dtype)
    return Examples(cast_floats(bound, origin.dtype), sets, origin, arrays)


def _in_enough_digits(examples: Examples, slack: float) -> Examples:
    """Widened if the rounding would show. If that cannot help, this raises, or traced gives NaN."""
    kernel, sets, origin, given = examples
    if not is_float(sets[0]):
        return examples.widened() if any(map(functools.partial(_may_be_long, kernel), given)) else examples
    if any(isinstance(rows, np.ndarray) and rows.dtype in (np.int64, np.uint64) for rows in given):
        examples = _unless_too_long(examples)
    fine = [
        (own, rows) for own, rows in zip(given, sets, strict=True) if has_more_digits(own, rows) and len(rows)
    ]
    if not fine:
        return examples
    if any(namespace(own) is jnp for own, _ in fine):  # their values are unknown
        return examples.widened()
    known = np.zeros(origin.shape) if is_traced(origin) else to_host(origin)
    exact = lambda: np.concatenate([difference(own, known.astype(np.float64)) for own, _ in fine])
    sizes = lambda: rounding.farthest([own if is_traced(rows) else rows for own, rows in fine])
    if not examples.can_widen:
        if not rounding.blurs_close_rows(exact(), rounding.RUINOUS / 30, np.inf):
            return examples
        cause = (
            f"X has close rows so far from 0 that float32 cannot tell them apart, and {kernel} cannot widen."
        )
        return _refused_if_seen(examples, sizes(), np.float32, f"{cause} {_REMEDY}")
    if is_traced(kernel):
        shows = rounding.blurs_close_rows(exact(), slack)
    else:
        shows = float(rounding.sensitivity(kernel, sizes())) > rounding.NOTICEABLE
    return examples.widened() if shows else examples


def _may_be_long(kernel: Kernel, integers: Array) -> bool:
    """Whether integers that a kernel gets as such could be rounded within it."""
    if integers.dtype.itemsize < 4 or not len(integers):
        return False
    return kernel.casts_integers if namespace(integers) is jnp else rounding.is_blurred([Wide(integers)])


def _unless_too_long(examples: Examples) -> Examples:
    """Nanoseconds over a year, say, have more digits than even float64."""
    if namespace(examples.sets) is jnp or not all(map(len, examples.sets)):
        return examples
    if (sizes := rounding.farthest(examples.sets)).max() < 2**53:
        return examples
    return _refused_if_seen(
        examples,
        sizes,
        np.float64,
        f"X has integers too far apart for float64 to tell close ones apart, as {examples.kernel} would. "
        "Use a coarser unit, or a wider kernel.",
    )


def _refused_if_seen(examples: Examples, sizes: np.ndarray, dtype: Any, message: str) -> Examples:
    seen = rounding.sensitivity(examples.kernel, sizes, dtype)
    if is_traced(seen):
        return examples._replace(
            sets=[jnp.where(seen > rounding.RUINOUS, jnp.nan, rows) for rows in examples.sets]
        )
    if float(seen) > rounding.RUINOUS:
        raise ValueError(message)
    return examples


def _takes_row_numbers(kernel: Kernel) -> bool:
    return isinstance(kernel, Precomputed) or any(map(_takes_row_numbers, kernel.parts().values()))
