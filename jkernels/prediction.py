"""Evaluating a model on new rows."""

import weakref
from typing import Any

import numpy as np

from jkernels.arrays import Array, as_numpy, is_eager, is_sharded, is_traced, namespace, to_device
from jkernels.batches import in_batches
from jkernels.devices import mesh_axes, mesh_size
from jkernels.frames import in_order
from jkernels.kernels.reading import convert_queries, read_rows
from jkernels.labels import decode
from jkernels.matrices.budget import read_memory
from jkernels.matrices.gram import UNDEFINED
from jkernels.matrices.sparsity import hold
from jkernels.mesh import on_any_mesh
from jkernels.model import Model, Neighbors
from jkernels.scoring import expansions, neighbors
from jkernels.sparse import SparseRows


@on_any_mesh
def decision_function(
    model: Model | Neighbors, X: Any, *, pairwise: bool = False, memory: int | None = None
) -> Array:
    """The model's scores on the rows of X.

    With two classes the shape is (n,), and a positive score means `classes[1]`. With more it is
    (n, classes): one-vs-one votes, plus less than half a vote that grows with the summed margins.
    Votes jump, so a loss should use `pairwise=True`: shape (n, pairs), ordered (0, 1), (0, 2), …,
    and positive for the later class. A calibrated model gives log-odds or log-probabilities.
    """
    return to_device(scores_of(model, X, pairwise, memory))


@on_any_mesh
def predict(model: Model | Neighbors, X: Any, *, memory: int | None = None) -> Array:
    """A regression's values, a classifier's labels in their own type, or +1 for inliers and −1 for outliers.

    Under `jit` a row with NaN or infinity gets NaN, or the integer type's minimum; eagerly it raises.
    """
    scores = scores_of(model, X, False, memory)
    if model.labels is None:
        return to_device(scores)
    scores = scores if is_traced(scores) else as_numpy(scores)  # labels live on the host
    xp = namespace(scores)
    if scores.ndim == 1:
        return decode(model.labels, (scores > 0).astype(np.int32), ~xp.isnan(scores))
    return decode(model.labels, scores.argmax(1), ~xp.isnan(scores).any(1))


@on_any_mesh
def predict_proba(model: Model | Neighbors, X: Any, *, memory: int | None = None) -> Array:
    """Probabilities, with a column for each of `model.classes`, from a calibrated model or neighbours."""
    if isinstance(model, Model) and model.calibration is None:
        raise ValueError(
            "predict_proba needs a calibrated model. Call calibrate(model, X, y) on held-out rows."
        )
    scores = scores_of(model, X, False, memory)
    xp = namespace(scores)
    if isinstance(model, Neighbors):
        shares = xp.stack([1 - scores, 1 + scores], 1) / 2 if scores.ndim == 1 else scores
    else:
        shares = xp.exp(-xp.logaddexp(0, xp.stack([scores, -scores], 1)) if scores.ndim == 1 else scores)
    return to_device(shares)


# Preparing a model's points costs more than predicting a few rows, so it is kept while the model lives.
_prepared: weakref.WeakKeyDictionary[Model | Neighbors, dict[Any, Any]] = weakref.WeakKeyDictionary()


def scores_of(model: Model | Neighbors, X: Any, pairwise: bool, memory: int | None) -> Array:
    """`decision_function`, whose eager result stays on the host."""
    if not isinstance(model, Model | Neighbors):
        raise TypeError(f"Expected a fitted model first, then X; got {type(model).__name__}.")
    memory = read_memory(memory)
    if isinstance(model.points, SparseRows):
        X = hold(model.kernel, memory, in_order(X, model.feature_names), model.points)[0]
    elif hasattr(X, "tocsr"):  # dense as the points are, a batch at a time
        X, step = X.tocsr(), max(memory // (32 * X.shape[-1]), 1)
        batches = (X[start : start + step].toarray() for start in range(0, max(X.shape[0], 1), step))
        pieces = [scores_of(model, batch, pairwise, memory) for batch in batches]
        return namespace(pieces).concatenate(pieces)
    X = read_rows(model.kernel, "X", in_order(X, model.feature_names))
    examples = convert_queries(model.kernel, X, model.wide_points, model.origin)
    kernel, (X,) = examples.kernel, examples.sets
    scorer: Any = neighbors if isinstance(model, Neighbors) else expansions
    if not is_eager(model, X):
        return scorer.score(kernel, scorer.arrange(model, examples, memory), X, pairwise, memory)

    remembered = _prepared.setdefault(model, {})
    if (key := (X.dtype, examples.is_wide, examples.dtype, mesh_size())) not in remembered:
        remembered[key] = scorer.arrange(model, examples, memory)
    arranged = remembered[key]
    threads = 1 if mesh_axes() else scorer.threads_for(arranged)
    score = lambda batch: scorer.score(kernel, arranged, batch, pairwise, memory // threads)
    scores = score(X) if is_sharded(X) else in_batches(score, X, threads)
    if (undefined := as_numpy(namespace(scores).isnan(scores))).any():
        row = np.argwhere(undefined)[0, 0]
        raise ValueError(
            f"The model gave NaN for row {row}. If its fit succeeded, the kernel failed. {UNDEFINED}"
        )
    return scores
