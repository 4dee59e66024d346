"""The centres of a Nyström approximation."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jkernels.data.examples import Examples, read_alike
from jkernels.data.frames import in_order
from jkernels.data.training import Training
from jkernels.runtime.arrays import Array, fetch, namespace
from jkernels.runtime.checks import as_numbers, read_indices, whole_number


class Centers(NamedTuple):
    examples: Examples  # Its one set holds the centres, with the training rows' kernel and origin.
    support: Array  # This is each centre's training row, or −1.


def read_centers(centers: Any, training: Training, key: Array | None) -> tuple[Centers | None, Training]:
    """From a number of rows to draw, their row numbers, or points. Traced row numbers may be out of range."""
    if centers is None:
        return None, training
    if getattr(centers, "ndim", None) != 2:
        centers = as_numbers("centers", centers)
    if centers.ndim > 1 and centers.shape[0]:
        points = read_alike(training.examples, "centers", in_order(centers, training.feature_names))
        points = points.take(np.arange(centers.shape[0]))  # This is a copy, which the model will keep.
        return Centers(points, np.full(centers.shape[0], -1, np.int32)), training
    if centers.ndim > 1 or centers.dtype == bool or not centers.size:
        raise ValueError("centers must be a count, row numbers or points. For a mask, use flatnonzero.")
    if centers.ndim:
        support, in_range = read_indices("centers", centers, training.rows)
        training = training.requiring(in_range)
    else:
        support = _drawn(whole_number("centers", centers, 1), training.weights, key)
    return Centers(training.examples.take(support), support), training


def _drawn(count: int, weights: Array, key: Array | None) -> Array:
    """Rows of weight 0 are passed over. If the weights are traced, such rows come last."""
    rows = len(weights)
    order = (
        np.random.default_rng(0).permutation(rows)
        if key is None
        else fetch(jax.random.permutation(key, rows))
    )
    xp = namespace(order, weights)
    order = xp.asarray(order)[xp.argsort(xp.asarray(weights)[order] == 0, stable=True)]
    available = np.count_nonzero(weights) if isinstance(weights, np.ndarray) else rows
    return xp.sort(order[: min(count, available)]).astype(np.int32)
