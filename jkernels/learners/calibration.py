"""Probabilities from a classifier's margins."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jkernels.data.labels import class_pairs, class_totals, class_values, encode
from jkernels.data.training import read_weights
from jkernels.models.model import Model
from jkernels.models.prediction import decision_function
from jkernels.runtime.arrays import Array
from jkernels.runtime.checks import require
from jkernels.runtime.compiling import compiled
from jkernels.runtime.entry import public
from jkernels.runtime.tracing import known


@public
def calibrate(model: Model, X: Any, y: Any, *, sample_weight: Any = None, memory: int | None = None) -> Model:
    """A model for `predict_proba`, by Platt's sigmoid for each pair of classes.

    X and y must be held out from the fit, whose own margins look too sure, and hold every class.
    """
    if not isinstance(model, Model) or model.labels is None:
        raise ValueError(f"calibrate needs a classifier from fit_svm or fit_perceptron, got {model}.")
    margins = decision_function(model.replace(calibration=None), X, pairwise=True, memory=memory)
    return with_sigmoids(model, margins, y, sample_weight)


@public
def with_sigmoids(model: Model, margins: Array, y: Any, sample_weight: Any) -> Model:
    """`model`, calibrated on the pairwise margins of rows that the fit had not seen."""
    labels = encode(y, len(margins), known(model.classes))
    weights = read_weights(sample_weight, len(margins)).astype(margins.dtype)
    present = class_totals(labels, weights) > 0
    missing = lambda: np.asarray(class_values(labels.classes))[~present].tolist()
    valid = labels.valid & require(
        present.all(), lambda: f"calibrate needs held-out rows of every class, and has none of {missing()}."
    )
    if known(model.classes) is None:  # `encode` could not be given these classes, so it found its own.
        valid &= jnp.array_equal(
            *(class_values(each).astype(float) for each in (labels.classes, model.labels))
        )
    return model.replace(calibration=_sigmoids(margins, labels.codes, weights, valid, labels.count))


@compiled(static_argnames="classes")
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
        # Take the longest step that is no worse, to within rounding.
        return candidates[jnp.argmax(jax.vmap(loss)(candidates) <= loss(line) * (1 + 1e-5))], None

    slope, offset = lax.scan(improve, jnp.zeros(2, margins.dtype), length=25)[0]
    return jnp.stack([slope / spread, offset - slope * mean / spread])
