"""Evaluating a model on new rows."""

import weakref
from typing import Any

import numpy as np

from jkernels.data.examples import Examples, read_queries
from jkernels.data.frames import in_order
from jkernels.data.labels import decode
from jkernels.data.sparse import SparseRows, is_scipy
from jkernels.matrices.gram import undefined
from jkernels.models import expansions, neighbors
from jkernels.models.model import Model, Neighbors, require_all_digits
from jkernels.runtime.arrays import Array, cast_floats, fetch, is_sharded, namespace, to_device
from jkernels.runtime.checks import require
from jkernels.runtime.devices import mesh_axes, mesh_size
from jkernels.runtime.entry import public, result_dtype
from jkernels.runtime.loops import in_batches
from jkernels.runtime.memory import read_memory
from jkernels.runtime.mesh import on_any_mesh
from jkernels.runtime.tracing import is_eager


@on_any_mesh
@public
def decision_function(
    model: Model | Neighbors, X: Any, *, pairwise: bool = False, memory: int | None = None
) -> Array:
    """The model's scores on the rows of X.

    With two classes the shape is (n,), and a positive score means `classes[1]`. With more it is
    (n, classes): one-vs-one votes, plus less than half a vote that grows with the summed margins.
    Votes jump, so a loss should use `pairwise=True`: shape (n, pairs), ordered (0, 1), (0, 2), …,
    and positive for the later class. A calibrated model gives log-odds or log-probabilities.
    """
    return _as_result(scores_of(model, X, pairwise, memory), model)


@on_any_mesh
@public
def predict(model: Model | Neighbors, X: Any, *, memory: int | None = None) -> Array:
    """A regression's values, a classifier's labels in their own type, or +1 for inliers and −1 for outliers.

    Under `jit` a row with NaN or infinity gets NaN, or the integer type's minimum; eagerly it raises.
    """
    scores = scores_of(model, X, False, memory)
    if model.labels is None:
        return _as_result(scores, model)
    scores = fetch(scores)  # Labels live on the host.
    xp = namespace(scores)
    if scores.ndim == 1:
        return decode(model.labels, (scores > 0).astype(np.int32), ~xp.isnan(scores))
    return decode(model.labels, scores.argmax(1), ~xp.isnan(scores).any(1))


@on_any_mesh
@public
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
    return _as_result(shares, model)


def _as_result(scores: Array, model: Model | Neighbors) -> Array:
    return to_device(cast_floats(scores, result_dtype(model.origin)))


# Arranging a model's points costs more than predicting a few rows, so it is kept while the model lives.
_arranged: weakref.WeakKeyDictionary[Model | Neighbors, dict[Any, Any]] = weakref.WeakKeyDictionary()


def scores_of(model: Model | Neighbors, X: Any, pairwise: bool, memory: int | None) -> Array:
    """`decision_function`, with all the digits of its sums. An eager result stays on the host."""
    if not isinstance(model, Model | Neighbors):
        raise TypeError(f"Expected a fitted model first, then X; got {type(model).__name__}.")
    memory = read_memory(memory)
    if is_scipy(X) and not isinstance(model.points, SparseRows):
        step = max(memory // (32 * X.shape[1]), 1)
        if X.shape[0] > step:  # The rows must become dense, as the points are, so they go a batch at a time.
            X, starts = X.tocsr(), range(0, X.shape[0], step)
            pieces = [scores_of(model, X[start : start + step], pairwise, memory) for start in starts]
            return namespace(pieces).concatenate(pieces)
    examples = queries_for(model, X, memory)
    kernel, (X,) = examples.cast(examples.dtype)
    scorer: Any = neighbors if isinstance(model, Neighbors) else expansions
    classes = 0 if model.classes is None else len(model.classes)
    voters = classes if classes > 2 and not pairwise else 0

    def arrange() -> Any:
        points = model.points if is_sharded(model.points) else fetch(model.points)
        return scorer.arrange(model, kernel, points.astype(X.dtype), examples.dtype, memory)

    if not is_eager():
        return scorer.score(kernel, arrange(), X, voters, memory)
    remembered = _arranged.setdefault(model, {})
    if (key := (X.dtype, examples.dtype, mesh_size())) not in remembered:
        remembered[key] = arrange()
    threads = 1 if mesh_axes() else remembered[key].threads()
    score = lambda batch: scorer.score(kernel, remembered[key], batch, voters, memory // threads)
    scores = score(X) if is_sharded(X) else in_batches(score, X, threads)
    failed = fetch(namespace(scores).isnan(scores))
    require(
        not failed.any(),
        lambda: f"The model gave NaN for row {np.argwhere(failed)[0, 0]}. {_cause_of_nan(model)}",
    )
    return scores


def queries_for(model: Model | Neighbors, X: Any, memory: int) -> Examples:
    """New rows, to be evaluated with at least the model's precision."""
    require_all_digits(model)
    examples = read_queries(
        model.kernel, in_order(X, model.feature_names), model.points, model.origin, memory
    )
    return examples._replace(dtype=np.promote_types(examples.dtype, model.precision))


def _cause_of_nan(model: Model | Neighbors) -> str:
    fitted = model.valid if isinstance(model, Neighbors) else not np.isnan(fetch(model.weights)).any()
    return undefined(model.kernel) if fitted else "Its fit was invalid. Outside jit, the fit names the cause."
