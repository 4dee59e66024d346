"""Classification by the nearest neighbours in a kernel's feature space."""

from typing import Any

import jax
import numpy as np

from jkernels.arrays import finite_rows, namespace
from jkernels.checks import whole_number
from jkernels.kernels.base import Shift
from jkernels.kernels.conversion import difference, has_more_digits
from jkernels.kernels.ranking import is_a_distance, ranking
from jkernels.kernels.rounding import blurs_close_rows
from jkernels.labels import encode, require_two_classes
from jkernels.learners.resolution import require_resolved
from jkernels.learners.training import read_training
from jkernels.matrices.budget import read_memory
from jkernels.model import Neighbors, stored


def fit_neighbors(
    k: Any, X: Any, y: Any, *, n_neighbors: int = 5, classes: Any = None, memory: int | None = None
) -> Neighbors:
    """A classifier that takes the vote of the rows nearest by d² = k(x, x) − 2 k(x, z) + k(z, z).

    A tied vote goes to the first class, and a tied distance to the earlier row.
    """
    training = read_training(k, X, None, Shift.CHANGES_THE_INTERCEPT, memory)
    kernel, (X,), origin, (given,) = examples = training.examples
    # Only the order of distances matters, so the kernel's width has no say.
    if not examples.is_wide and has_more_digits(given, X) and namespace(given) is np:
        X = examples.widened().sets[0] if blurs_close_rows(difference(given, origin)) else X
    if (n_neighbors := whole_number("n_neighbors", n_neighbors, 1)) > len(X):
        raise ValueError(f"n_neighbors is {n_neighbors}, but X has only {len(X)} rows. Lower it.")
    labels = encode(y, len(X), classes)
    valid = labels.valid & require_two_classes(labels, training.weights) & finite_rows(X).all()
    if not is_a_distance(ranking(kernel)):
        valid &= require_resolved(examples, read_memory(memory))
    return jax.device_put(
        Neighbors(
            kernel,
            **stored(points=jax.tree.map(lambda rows: rows.copy(), X)),
            codes=labels.codes,
            origin=origin,
            labels=labels.classes,
            valid=valid,
            n_neighbors=n_neighbors,
            feature_names=training.feature_names,
        )
    )
