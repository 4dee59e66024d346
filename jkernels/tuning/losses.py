"""The default loss and score for each kind of model."""

import jax
import jax.numpy as jnp
import numpy as np

from jkernels.data.labels import class_pairs, encode
from jkernels.models.model import Model, Neighbors
from jkernels.models.prediction import decision_function, predict, scores_of
from jkernels.runtime.arrays import Array, fetch
from jkernels.runtime.entry import public


def default_loss(model: Model, X: Array, y: Array, weights: Array | None) -> Array:
    """The mean squared error of a regression, or a classifier's Brier score at its best temperature.

    A bounded loss follows accuracy, where a log loss would follow the few worst rows.
    Margins have no fixed scale as log-odds, and without the temperature the loss would tune theirs.
    """
    if isinstance(model, Neighbors):
        raise TypeError("Neighbours have no derivative to tune by. Use cross_validate.")
    scores = decision_function(model, X, pairwise=True)
    weights = jnp.asarray(np.ones(len(X)) if weights is None else weights, scores.dtype)
    if model.classes is None:
        errors = (scores - jnp.asarray(y, scores.dtype).reshape(scores.shape)).reshape(len(X), -1)
        return jnp.average((errors**2).mean(1), weights=weights)
    # A class of one row is unknown to the fit that holds it out. No margin can help that row.
    seen, (first, second) = np.isin(y.ravel(), model.classes), class_pairs(len(model.classes))
    codes = encode(np.where(seen, y.ravel(), model.classes[0]), len(X), model.classes).codes[:, None]
    # Each row has a margin in each pair that holds its class.
    pairs = np.argsort((codes != first[None]) & (codes != second[None]), 1, stable=True)[
        :, : len(model.classes) - 1
    ]
    margins = jnp.take_along_axis(scores.reshape(len(X), -1), pairs, 1)
    margins = jnp.where(codes == second[pairs], margins, -margins)

    def brier(sharpness: Array) -> Array:
        misses = jnp.where(seen, jax.nn.sigmoid(jax.nn.logsumexp(-sharpness * margins, 1)), 1)
        return jnp.average(misses**2, weights=weights)

    candidates = np.geomspace(0.5, 16, 21, dtype=scores.dtype)
    best = jnp.argmin(jax.vmap(brier)(candidates))
    return brier(jnp.asarray(candidates)[best])


@public
def default_score(model: Model | Neighbors, X: np.ndarray, y: np.ndarray) -> Array:
    """Accuracy, or for a regression R², averaged over its targets."""
    if model.classes is not None:
        return np.mean(predict(model, X) == y.ravel())
    scores = fetch(scores_of(model, X, False, None))
    y = y.astype(np.float64).reshape(scores.shape)
    with np.errstate(divide="ignore", invalid="ignore"):  # A fold of one row has no variance.
        return (1 - ((scores - y) ** 2).mean(0) / y.var(0)).mean()
