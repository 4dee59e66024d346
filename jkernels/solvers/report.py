"""What a fit says about itself."""

import enum
import inspect
import warnings
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jkernels.arrays import Array, namespace


class Status(enum.IntEnum):
    """Why a fit ended, from best to worst."""

    CONVERGED = 0
    MAX_ITER = 1
    STALLED = 2  # rounding left no step that made progress
    INVALID = 3  # NaN, an overflow, arguments out of range, or too few digits


class FitInfo(NamedTuple):
    """`model.info`. With many classes, `gap` is the worst pair's; `iterations` and `objective` are sums."""

    converged: Array
    iterations: Array
    status: Array
    gap: Array = None
    objective: Array = None


def report(converged: Array, iterations: Array, valid: Array) -> FitInfo:
    """The info of a fit that can only converge, reach its cap, or be invalid."""
    status = jnp.where(
        valid, jnp.where(converged, Status.CONVERGED.value, Status.MAX_ITER.value), Status.INVALID.value
    )
    return FitInfo(converged & valid, jnp.asarray(iterations, jnp.int32), status.astype(jnp.int32))


def combined(each: FitInfo) -> FitInfo:
    """The info of a stack of SVMs, as that of one."""
    steps = namespace(each).minimum(each.iterations, (2**31 - 1) // len(each.gap)).sum(dtype=np.int32)
    return FitInfo(each.converged.all(), steps, each.status.max(), each.gap.max(), each.objective.sum())


class ConvergenceWarning(UserWarning):
    """A fit ended before it met its tolerance."""


def warn_unconverged(message: str) -> None:
    """Warn at the user's own line."""
    package = Path(__file__).parents[1]
    inside = [Path(frame.filename).is_relative_to(package) for frame in inspect.stack(0)]
    warnings.warn(message, ConvergenceWarning, stacklevel=inside.index(False) + 1)
