"""Examples as a kernel sees them, and when they need float64."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jkernels.arrays import (
    Array,
    is_float,
    is_traced,
    namespace,
)
from jkernels.float64 import precisely
from jkernels.kernels import rounding
from jkernels.kernels.base import Kernel
from jkernels.kernels.conversion import (
    difference,
    has_more_digits,
    with_all_digits,
)
from jkernels.wide import Wide, rounded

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


def in_enough_digits(examples: Examples, slack: float) -> Examples:
    """Widened if the rounding would show. If that cannot help, this raises, or traced gives NaN."""
    kernel, sets, origin, given = examples
    if not is_float(sets[0]):
        return examples.widened() if any(map(functools.partial(_may_be_long, kernel), given)) else examples
    if any(isinstance(rows, np.ndarray) and rows.dtype in (np.int64, np.uint64) for rows in given):
        examples = _unless_too_long(examples)
    sides = zip(given, sets, strict=True)
    if not (fine := [(own, rows) for own, rows in sides if has_more_digits(own, rows) and len(rows)]):
        return examples
    if any(namespace(own) is jnp for own, _ in fine):  # their values are unknown
        return examples.widened()

    def exact() -> np.ndarray:
        shift = np.zeros(origin.shape) if is_traced(origin) else np.asarray(origin, np.float64)
        return np.concatenate([difference(own, shift) for own, _ in fine])

    sizes = rounding.farthest([own if is_traced(rows) else rows for own, rows in fine])
    if not examples.can_widen:
        if not rounding.blurs_close_rows(exact(), rounding.RUINOUS / 30, np.inf):
            return examples
        cause = f"X has close rows so far from 0 that float32 cannot tell them apart, as {kernel} would."
        return _refused_if_seen(examples, sizes, np.float32, f"{cause} {_REMEDY}")
    if is_traced(kernel):
        shows = rounding.blurs_close_rows(exact(), slack)
    else:
        shows = float(rounding.sensitivity(kernel, sizes)) > rounding.NOTICEABLE
    return examples.widened() if shows else examples


def require_float32_constants(given: Kernel, examples: Examples) -> None:
    """Widening a user's function gives no more digits to the numbers in it."""
    if not examples.is_wide or not is_float(examples.sets[0]):
        return
    known = [rows for rows in rounded(examples.sets) if isinstance(rows, np.ndarray) and len(rows)]
    if known and rounding.needs_float64_constants(given, examples.kernel, known):
        raise ValueError(f"On rows this far apart, the numbers in {given} need more than float32. {_REMEDY}")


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
