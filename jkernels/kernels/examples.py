"""Examples as a kernel sees them, and when they need float64."""

import functools
from collections.abc import Callable
from typing import NamedTuple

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
from jkernels.kernels.functions import functions_in
from jkernels.wide import Wide, rounded

FAR = 32  # from where rows are worth asking the kernel about
_REMEDY = 'Use 64-bit rows, in 64-bit mode: jax.config.update("jax_enable_x64", True).'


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
        return _as_blurred(examples) if _rounds_within(examples, slack) else examples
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
        return _refused_if_seen(examples, rounding.sensitivity(kernel, sizes), f"{cause} {_REMEDY}")
    if is_traced(kernel):
        shows = _rounds_within(examples, slack) or rounding.blurs_close_rows(exact(), slack)
    else:
        shows = float(rounding.sensitivity(kernel, sizes)) > rounding.NOTICEABLE
    return examples.widened() if shows else examples


def with_sound_constants(examples: Examples, least: float = FAR) -> Examples:
    """Widening gives no more digits to the numbers in a user's function. Rows past `least` test them."""
    if not examples.is_wide or not is_float(examples.sets[0]) or not functions_in(examples.kernel):
        return examples
    if (sizes := _known_sizes(examples)).max() <= least:
        return examples
    cause = f"On rows this far apart, the numbers in {examples.kernel} need more than float32."
    return _refused_if_seen(
        examples, rounding.sensitivity_to_constants(examples.kernel, sizes), f"{cause} {_REMEDY}"
    )


def _rounds_within(examples: Examples, slack: float) -> bool:
    """Whether a user's function would blur even exact rows, as by taking a phase of many turns."""
    kernel = examples.kernel
    of_examples = kernel.keeps_integers and any(not each.code.of_distance for each in functions_in(kernel))
    if not of_examples or not examples.can_widen:
        return False
    if np.spacing(np.float32((sizes := _known_sizes(examples)).max())) <= slack:
        return False
    return is_traced(kernel) or float(rounding.sensitivity(kernel, sizes)) > rounding.NOTICEABLE


def _as_blurred(examples: Examples) -> Examples:
    """With remainders of 0, so that a solver makes no attempt in float32."""
    zeros = lambda rows: (np.zeros(rows.shape, np.float32),) * 2
    return examples._replace(sets=[Wide(rows, zeros(rows)) for rows in examples.sets])


def _known_sizes(examples: Examples) -> np.ndarray:
    """A traced origin leaves only the rows as they were given."""
    sides = (
        own if is_traced(rows) else rows
        for own, rows in zip(examples.given, rounded(examples.sets), strict=True)
    )
    known = [rows for rows in sides if isinstance(rows, np.ndarray) and len(rows)]
    return rounding.farthest(known) if known else np.zeros(1)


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
        rounding.sensitivity(examples.kernel, sizes, np.float64),
        f"X has integers too far apart for float64 to tell close ones apart, as {examples.kernel} would. "
        "Use a coarser unit, or a wider kernel.",
    )


def _refused_if_seen(examples: Examples, seen: Array, message: str) -> Examples:
    if is_traced(seen):
        return examples._replace(sets=[_void_if(seen > rounding.RUINOUS, rows) for rows in examples.sets])
    if float(seen) > rounding.RUINOUS:
        raise ValueError(message)
    return examples


def _void_if(ruined: Array, rows: Array | Wide) -> Array | Wide:
    value = jnp.where(ruined, jnp.nan, rounded(rows))
    return rows.replace(value=value) if isinstance(rows, Wide) else value
