"""From the margins of pairs of classes to a score for each class."""

import jax
import jax.numpy as jnp

from jkernels.data.labels import class_pairs
from jkernels.runtime.arrays import Array, finite_rows


def tally(for_first: Array, for_second: Array, classes: int) -> Array:
    """Each class's sum over its pairs: from shape (n, pairs) to (n, classes)."""
    first, second = class_pairs(classes)
    zeros = jnp.zeros((classes, len(for_first)), for_first.dtype)
    return zeros.at[first].add(for_first.T).at[second].add(for_second.T).T


def votes(margins: Array, classes: int) -> Array:
    wins, summed = (margins > 0).astype(margins.dtype), tally(-margins, margins, classes)
    return tally(1 - wins, wins, classes) + summed / (3 * (abs(summed) + 1))


def log_probabilities(log_odds: Array, classes: int) -> Array:
    """p(a) ∝ 1 / (1 + Σ odds against a), which is exact when the pairs' odds agree with each other."""
    first, second = class_pairs(classes)
    against = jnp.zeros((len(log_odds), classes, classes), log_odds.dtype)
    against = against.at[:, first, second].set(log_odds).at[:, second, first].set(-log_odds)
    return jax.nn.log_softmax(-jax.nn.logsumexp(against, 2), 1)


def unless_invalid(scores: Array, X: Array) -> Array:
    """NaN for rows that are not finite. An infinite one is far from every point, and would look ordinary."""
    finite = finite_rows(X)
    return jnp.where(jnp.expand_dims(finite, range(1, scores.ndim)), scores, jnp.nan)
