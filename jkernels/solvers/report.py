"""What a fit says about itself."""

import contextvars
import enum
import inspect
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from jkernels.runtime.arrays import Array, fetch, namespace
from jkernels.runtime.tracing import known


class Status(enum.IntEnum):
    """Why a fit ended, from best to worst."""

    CONVERGED = 0
    MAX_ITER = 1
    STALLED = 2  # Rounding left no step that made progress.
    INVALID = 3  # There was a NaN, an overflow or an argument out of range, or float64 had too few digits.


class FitInfo(NamedTuple):
    """`model.info`. With many classes, `gap` is the worst pair's; `iterations` and `objective` are sums."""

    converged: Array
    iterations: Array
    status: Array
    gap: Array = None
    objective: Array = None


def report(converged: Array, iterations: Array, valid: Array) -> FitInfo:
    """The info of a fit that can only converge, reach its cap, or be invalid."""
    xp = namespace(converged, iterations, valid)
    status = xp.where(
        valid, xp.where(converged, Status.CONVERGED.value, Status.MAX_ITER.value), Status.INVALID.value
    )
    return FitInfo(converged & valid, xp.asarray(iterations, np.int32), status.astype(np.int32))


def combined(each: FitInfo) -> FitInfo:
    """The info of a stack of fits, as that of one."""
    steps = namespace(each).minimum(each.iterations, (2**31 - 1) // len(each.status)).sum(dtype=np.int32)
    of_a_dual = () if each.gap is None else (each.gap.max(), each.objective.sum())
    return FitInfo(each.converged.all(), steps, each.status.max(), *of_a_dual)


def stacked(infos: Sequence[FitInfo]) -> FitInfo:
    return jax.tree.map(lambda *leaves: namespace(leaves).stack(leaves), *infos)


class ConvergenceWarning(UserWarning):
    """A fit ended before it met its tolerance."""


# The estimators set this to a subclass that scikit-learn's filters also catch.
warning_class = contextvars.ContextVar("warning_class", default=ConvergenceWarning)


def ended_with(info: FitInfo, status: Status) -> bool:
    """Whether a fit is known to have ended so. A traced one only says it in its `info`."""
    return bool(fetch(known(info.status, -1)) == status.value)


def warn_unconverged(message: str) -> None:
    """Warn at the user's own line."""
    package = Path(__file__).parents[1]
    inside = [Path(frame.filename).is_relative_to(package) for frame in inspect.stack(0)]
    warnings.warn(message, warning_class.get(), stacklevel=inside.index(False) + 1)
