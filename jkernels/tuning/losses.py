"""The default loss and score for each kind of model."""

import jax
import jax.numpy as jnp
import numpy as np

from jkernels.arrays import Array
from jkernels.labels import encode
from jkernels.model import Model, Neighbors, class_pairs
from jkernels.prediction import decision_function


def default_loss(model: Model, X: Array, y: Array) -> Array:
    """The mean squared error of a regression, or a classifier's Brier score at its best temperature.

    A bounded loss follows accuracy, where a log loss would follow the few worst rows.
    Margins have no fixed scale as log-odds, and without the temperature the loss would tune theirs.
    """
    if isinstance(model, Neighbors):
        raise TypeError("Neighbours have no derivative to tune by. Use cross_validate.")
    scores = decision_function(model, X, pairwise=True)
    if model.classes is None:
        return ((scores - jnp.asarray(y, scores.dtype).reshape(scores.shape)) ** 2).mean()
    codes, (first, second) = encode(y, len(X), model.classes).codes[:, None], class_pairs(len(model.classes))
    # Each row has a margin in each pair that holds its class.
    pairs = np.argsort((codes != first[None]) & (codes != second[None]), 1, stable=True)[
        :, : len(model.classes) - 1
    ]
    margins = jnp.take_along_axis(scores.reshape(len(X), -1), pairs, 1)
    margins = jnp.where(codes == second[pairs], margins, -margins)

    def brier(sharpness: Array) -> Array:
        return (jax.nn.sigmoid(jax.nn.logsumexp(-sharpness * margins, 1)) ** 2).mean()

    candidates = np.geomspace(0.5, 16, 21, dtype=scores.dtype)
    best = jnp.argmin(jax.vmap(brier)(candidates))
    return brier(jnp.asarray(candidates)[best])


def default_score(model: Model | Neighbors, X: Array, y: Array) -> Array:
    """Accuracy, or for a regression R², averaged over its targets. NaN if the fit was invalid."""
    scores = decision_function(model, X)
    if model.classes is None:
        y = jnp.asarray(y, scores.dtype).reshape(scores.shape)
        return (1 - ((scores - y) ** 2).mean(0) / y.var(0)).mean()
    guesses = (scores > 0).astype(jnp.int32) if scores.ndim == 1 else scores.argmax(1).astype(jnp.int32)
    accuracy = (guesses == encode(y, len(X), model.classes).codes).mean(dtype=scores.dtype)
    return jnp.where(jnp.isnan(scores).any(), jnp.nan, accuracy)
