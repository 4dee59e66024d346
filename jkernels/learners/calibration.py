"""Probabilities from a classifier's margins."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jkernels.arrays import Array, is_traced, namespace
from jkernels.checks import row_weights
from jkernels.labels import class_totals, class_values, encode
from jkernels.model import Model, class_pairs
from jkernels.prediction import decision_function


def calibrate(model: Model, X: Any, y: Any, *, sample_weight: Any = None, memory: int | None = None) -> Model:
    """A model for `predict_proba`, by Platt's sigmoid for each pair of classes.

    X and y must be held out from the fit, whose own margins look too sure, and hold every class.
    """
    if not isinstance(model, Model) or model.labels is None:
        raise ValueError(f"calibrate needs a classifier from fit_svm or fit_perceptron, got {model}.")
    margins = decision_function(model.replace(calibration=None), X, pairwise=True, memory=memory)
    labels = encode(y, len(margins), None if is_traced(model.classes) else model.classes)
    weights = row_weights(sample_weight, len(margins)).astype(margins.dtype)
    present = class_totals(labels, weights) > 0
    if not is_traced(present, model.classes) and not present.all():
        missing = np.asarray(model.classes)[~present].tolist()
        raise ValueError(f"calibrate needs held-out rows of every class, and has none of {missing}.")
    valid = labels.valid & namespace(present).all(present)
    if is_traced(model.classes):  # `encode` could not be given them
        valid &= jnp.array_equal(
            class_values(labels.classes).astype(float), class_values(model.labels).astype(float)
        )
    return model.replace(calibration=_sigmoids(margins, labels.codes, weights, valid, labels.count))


@functools.partial(jax.jit, static_argnames="classes")
def _sigmoids(margins: Array, codes: Array, weights: Array, valid: Array, classes: int) -> Array:
    def of_pair(pair: tuple[Array, Array, Array]) -> Array:
        margins, first, second = pair
        return _platt(margins, jnp.where(codes == first, weights, 0), jnp.where(codes == second, weights, 0))

    fitted = lax.map(of_pair, (margins.reshape(len(margins), -1).T, *class_pairs(classes)))
    return jnp.where(valid, fitted.T.reshape(2, *margins.shape[1:]), jnp.nan)


def _platt(margins: Array, negative: Array, positive: Array) -> Array:
    """The slope and offset that fit the log-odds, by Newton's method with a line search."""
    weights = (negative + positive) / (negative + positive).sum()
    # Targets short of 0 and 1 keep the slope finite when the margins separate the classes.
    targets = jnp.where(positive > 0, (positive.sum() + 1) / (positive.sum() + 2), 1 / (negative.sum() + 2))
    mean = (weights * margins).sum()
    spread = jnp.sqrt((weights * (margins - mean) ** 2).sum() + 1e-30)
    # Margins that differ only by rounding say nothing, and get a slope of 0.
    spread = jnp.where(
        spread > 100 * float(jnp.finfo(margins.dtype).eps) * abs(mean) + 2e-15, spread, jnp.inf
    )
    standard = (margins - mean) / spread

    def loss(line: Array) -> Array:
        log_odds = line[0] * standard + line[1]
        return (weights * (jax.nn.softplus(log_odds) - targets * log_odds)).sum()

    def improve(line: Array, _: None) -> tuple[Array, None]:
        step = jnp.linalg.solve(
            jax.hessian(loss)(line) + 1e-8 * jnp.eye(2, dtype=line.dtype), jax.grad(loss)(line)
        )
        candidates = line[None] - 0.25 ** jnp.arange(6, dtype=line.dtype)[:, None] * step[None]
        # The longest step that is no worse, to within rounding.
        return candidates[jnp.argmax(jax.vmap(loss)(candidates) <= loss(line) * (1 + 1e-5))], None

    slope, offset = lax.scan(improve, jnp.zeros(2, margins.dtype), length=25)[0]
    return jnp.stack([slope / spread, offset - slope * mean / spread])
