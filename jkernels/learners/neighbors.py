"""Classification by the nearest neighbours in a kernel's feature space."""

from typing import Any

import jax
import numpy as np

from jkernels.data.labels import encode, require_two_classes
from jkernels.data.precision import dtype_for_order
from jkernels.data.training import read_training
from jkernels.kernels.base import Shift
from jkernels.models.model import Neighbors
from jkernels.models.ranking import is_a_distance, ranking
from jkernels.runtime.arrays import to_device
from jkernels.runtime.checks import whole_number
from jkernels.runtime.entry import public


@public
def fit_neighbors(
    k: Any, X: Any, y: Any, *, n_neighbors: int = 5, classes: Any = None, memory: int | None = None
) -> Neighbors:
    """A classifier that takes the vote of the rows nearest by d² = k(x, x) − 2 k(x, z) + k(z, z).

    A tied vote goes to the first class, and a tied distance to the earlier row.
    """
    training = read_training(k, X, None, Shift.CHANGES_THE_INTERCEPT, memory)
    if (n_neighbors := whole_number("n_neighbors", n_neighbors, 1)) > training.rows:
        raise ValueError(f"n_neighbors is {n_neighbors}, but X has only {training.rows} rows. Lower it.")
    labels, examples = encode(y, training.rows, classes), training.examples
    rank = ranking(examples.kernel)
    dtype = np.promote_types(
        examples.dtype, dtype_for_order(rank, is_a_distance(rank), examples.sets, examples.origin)
    )
    kernel, (points,) = examples.cast(dtype)
    model = Neighbors(
        kernel,
        jax.tree.map(lambda rows: rows.copy(), points),  # The user may yet change the rows.
        codes=labels.codes,
        origin=examples.origin,
        labels=labels.classes,
        valid=training.valid & require_two_classes(labels, training.weights),
        n_neighbors=n_neighbors,
        precision=dtype.name,
        feature_names=training.feature_names,
    )
    return to_device(model)
