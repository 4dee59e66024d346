"""Classification by the nearest neighbours in a kernel's feature space."""

from typing import Any

import jax

from jkernels.arrays import finite_rows
from jkernels.checks import whole_number
from jkernels.kernels.base import Shift
from jkernels.kernels.rounding import Widen, require_distinct
from jkernels.labels import encode, require_two_classes
from jkernels.learners.training import read_training
from jkernels.model import Neighbors


def fit_neighbors(
    k: Any, X: Any, y: Any, *, n_neighbors: int = 5, classes: Any = None, memory: int | None = None
) -> Neighbors:
    """A classifier that takes the vote of the rows nearest by d² = k(x, x) − 2 k(x, z) + k(z, z).

    A tied vote goes to the first class, and a tied distance to the earlier row.
    """
    training = read_training(k, X, None, Shift.CHANGES_THE_INTERCEPT, memory, Widen.ALWAYS)
    kernel, (X,), origin = training.examples
    if training.examples.is_wide:  # only the order of distances matters, so the kernel has no say
        require_distinct(X)
        X = X.astype(origin.dtype)
    if (n_neighbors := whole_number("n_neighbors", n_neighbors, 1)) > len(X):
        raise ValueError(f"n_neighbors is {n_neighbors}, but X has only {len(X)} rows. Lower it.")
    labels = encode(y, len(X), classes)
    valid = labels.valid & require_two_classes(labels, training.weights) & finite_rows(X).all()
    return jax.device_put(
        Neighbors(
            kernel,
            jax.tree.map(lambda rows: rows.copy(), X),
            labels.codes,
            origin,
            labels.classes,
            valid,
            n_neighbors,
            training.feature_names,
        )
    )
