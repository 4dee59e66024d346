"""Probabilities from margins."""

import jax
import numpy as np
import pytest
from reference import blobs, close
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import jkernels as jk

K, WEIGHTS = jk.rbf(0.3), 1.0 + np.arange(64) % 3
HELD_OUT, LABELS = blobs(64, seed=3)


@pytest.fixture(scope="module")
def model():
    return jk.fit_svm(K, *blobs(64))


def platt(margins, y, weights):
    """Log-odds from a logistic regression on Platt's softened targets."""
    margins = np.asarray(margins, np.float64)[:, None]
    targets = np.where(y, 1 - 1 / (weights @ y + 2), 1 / (weights @ (1 - y) + 2))
    shares = np.concatenate([weights * (1 - targets), weights * targets])
    regression = LogisticRegression(tol=1e-10)  # huge weights leave its penalty no say
    regression.fit(np.tile(margins, (2, 1)), np.repeat([0, 1], len(y)), 1e9 * shares)
    return regression.decision_function(margins)


@pytest.mark.parametrize("kind", ["held out", "separated", "reversed"])
def test_two_classes_get_platts_sigmoid(model, kind):
    margins = np.asarray(jk.decision_function(model, HELD_OUT))
    y = {"held out": LABELS, "separated": (margins > 0) * 1, "reversed": 1 - LABELS}[kind]
    calibrated, expected = jk.calibrate(model, HELD_OUT, y, sample_weight=WEIGHTS), platt(margins, y, WEIGHTS)
    close(jk.decision_function(calibrated, HELD_OUT), expected, 1e-3)
    close(jk.predict_proba(calibrated, HELD_OUT), expit(np.stack([-expected, expected], 1)), 1e-3)
    np.testing.assert_array_equal(jk.predict(calibrated, HELD_OUT), expected > 0)
    close(jk.calibrate(calibrated, HELD_OUT, y, sample_weight=WEIGHTS).calibration, calibrated.calibration)


def test_equal_margins_give_the_base_rate_everywhere(model):
    y = (np.arange(64) < 16) * 1
    calibrated = jk.calibrate(model, HELD_OUT + 100, y, sample_weight=WEIGHTS)
    rate = expit(platt(np.zeros(64), y, WEIGHTS))
    close(jk.predict_proba(calibrated, HELD_OUT), np.stack([1 - rate, rate], 1), 1e-3)


def test_many_classes_predict_the_likeliest():
    (X, y), (held_out, labels) = blobs(64, classes=3), blobs(64, classes=3, seed=3)
    names = np.array(["a", "b", "c"])
    model = jk.fit_svm(K, X, names[y])
    calibrated = jk.calibrate(model, held_out, names[labels])
    probabilities = np.asarray(jk.predict_proba(calibrated, held_out))
    close(probabilities.sum(1), np.ones(64))
    np.testing.assert_array_equal(jk.predict(calibrated, held_out), names[probabilities.argmax(1)])
    assert np.log(probabilities[np.arange(64), labels]).mean() > -0.7
    margins, log_odds = (
        np.asarray(jk.decision_function(each, held_out, pairwise=True))[labels != 1, 1]
        for each in (model, calibrated)
    )
    close(log_odds, platt(margins, labels[labels != 1] // 2, np.ones(len(margins))), 1e-3)


def test_traced_labels_must_be_the_models(model):
    def log_odds(classes, y):
        traced = model.replace(labels=classes)  # as a fit on traced labels gives
        return jk.decision_function(jk.calibrate(traced, HELD_OUT, y), HELD_OUT)

    labels = np.stack([LABELS, 0 * LABELS, LABELS + 1])
    results = np.asarray(jax.jit(jax.vmap(log_odds, (None, 0)))(np.arange(2), labels))
    close(results[0], platt(jk.decision_function(model, HELD_OUT), LABELS, np.ones(64)), 1e-3)
    assert np.isnan(results[1:]).all()


def test_misuse(model):
    with pytest.raises(ValueError, match="Call calibrate"):
        jk.predict_proba(model, HELD_OUT)
    with pytest.raises(ValueError, match=r"has none of \[1\]"):
        jk.calibrate(model, HELD_OUT, 0 * LABELS)
    with pytest.raises(ValueError, match="label 2"):
        jk.calibrate(model, HELD_OUT, LABELS + 1)
    with pytest.raises(ValueError, match="needs a classifier"):
        jk.calibrate(jk.expansion(K, HELD_OUT, LABELS), HELD_OUT, LABELS)
