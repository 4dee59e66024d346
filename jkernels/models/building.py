"""From a learner's coefficients to its model, and back for a warm start."""

from typing import Any

import numpy as np

from jkernels.data.centers import Centers
from jkernels.data.labels import class_members
from jkernels.data.training import Training
from jkernels.models.model import Model
from jkernels.runtime.arrays import Array, cast_floats, fetch, is_sharded, namespace, set_at, take, to_device
from jkernels.runtime.tracing import is_traced
from jkernels.solvers.report import FitInfo


def build_model(
    training: Training,
    dtype: np.dtype,
    weights: Array,
    intercept: Array,
    info: FitInfo,
    points: Centers | None = None,
    **fields: Any,
) -> Model:
    """The expansion with these `weights` on `points`, which are by default all the training rows."""
    examples, support = points or (training.examples, np.arange(training.rows, dtype=np.int32))
    if points is None and namespace(examples.sets) is np:
        examples = examples.take(support)  # This is a copy, since the user may yet change the rows.
    kernel, (rows,) = examples.cast(dtype)
    weights, intercept = cast_floats((weights, intercept), dtype)
    model = Model(
        kernel,
        rows,
        weights,
        intercept,
        origin=examples.origin,
        support=support,
        info=cast_floats(info, examples.result_dtype),
        precision=dtype.name,
        feature_names=training.feature_names,
        **fields,
    )
    return to_device(model)


def support_model(
    training: Training,
    dtype: np.dtype,
    weights: Array,
    intercept: Array,
    info: FitInfo,
    codes: Array | None = None,
    **fields: Any,
) -> Model:
    """A model of the rows with non-zero `weights`. `codes` are the rows' classes in one-vs-one.

    A traced or sharded one cannot drop the others. It holds every row, and lists those that count.
    """
    used, support, members = (weights != 0).reshape(training.rows, -1).any(1), None, None
    if not is_traced(weights) and not is_sharded(training.examples.sets):
        support = np.flatnonzero(used).astype(np.int32)
        weights, used, codes = take((weights, used, codes), support)
    if codes is not None:
        members = class_members(codes, weights.shape[1], used)
    elif support is None:
        members = class_members(np.zeros(training.rows, np.int32), 1, used)
    points = None if support is None else Centers(training.examples.take(support), support)
    return build_model(training, dtype, weights, intercept, info, points, members=members, **fields)


def weights_by_row(init: Model | None, rows: int, shape: tuple[int, ...] = ()) -> Array | None:
    """An earlier model's weights, placed on the training rows that its `support` names."""
    if init is None:
        return None
    if not isinstance(init, Model) or init.weights.shape[1:] != shape:
        raise ValueError(f"init must be a model of the same kind, with the same classes; got {init}.")
    support, weights = fetch((init.support, init.weights))
    xp = namespace(support, weights)
    with_a_spare = np.zeros((rows + 1, *shape))  # Points past the last row land in the spare one.
    return set_at(with_a_spare, xp.minimum(support, rows), xp.nan_to_num(weights).astype(np.float64))[:-1]
