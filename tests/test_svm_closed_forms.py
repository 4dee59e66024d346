"""Tiny SVMs with known answers, most of them degenerate."""

import jax
import numpy as np
import pytest
from reference import close, coefficients, points

import jkernels as jk

TOLERANCE = 1e-3


@jax.jit
def traced_fit(k, X, y, C, weights):
    return jk.fit_svm(k, X, y, C=C, sample_weight=weights)


@pytest.fixture(params=["eager", "jit"])
def fit(request):
    def fit(k, X, y, C, weights=None):
        if request.param == "eager":
            return jk.fit_svm(k, X, y, C=C, sample_weight=weights)
        # Rows of no weight bring every case to one shape, which compiles once.
        rows = np.arange(4) % len(X)
        weights = np.pad(weights or [1] * len(X), (0, 4 - len(X)))
        return traced_fit(k, np.array(X, float)[rows], np.array(y)[rows], float(C), weights)

    return fit


@pytest.mark.parametrize(
    ("gamma", "C", "a", "decisions"),
    [
        (1, 10, 1.581977, [-1, 1, 0.553002]),
        (1, 1, 1, [-0.632121, 0.632121, 0.349564]),
        (0.001, 100_000, 1000.500083, [-1, 1, 2.994007]),
    ],
)
def test_two_points(fit, gamma, C, a, decisions):
    model = fit(jk.rbf(gamma), points(0, 1), [-1, 1], C)
    close(coefficients(model, 4), [-a, a, 0, 0], TOLERANCE)
    close(model.intercept, 0, TOLERANCE)
    close(jk.decision_function(model, points(0, 1, 2)), decisions, TOLERANCE)


def test_weights_equal_repeated_rows(fit):
    weighted = fit(jk.rbf(1), points(0, 1, 2, 3), [-1, 1, -1, 1], 1, [2, 1, 0, 1])
    repeated = fit(jk.rbf(1), points(0, 0, 1, 3), [-1, -1, 1, 1], 1)
    for model in (weighted, repeated):
        close(jk.decision_function(model, points(0.5, 2)), [-0.217367, 0.892458], TOLERANCE)


def test_equal_rows_of_opposite_classes(fit):
    model = fit(jk.rbf(1), points(0, 0, 1), [-1, 1, 1], 1)
    close(coefficients(model, 4), [-1, 1, 0, 0], TOLERANCE)
    close(jk.decision_function(model, points(-3, 0, 1)), [1, 1, 1], TOLERANCE)


def test_a_linear_svm_on_badly_scaled_features(fit):
    X = [[1, 20000], [3, 20000]] * 2
    model = fit(jk.linear(), X, [-1, 1, -1, 1], 1, [1, 1, 0, 0])
    close(coefficients(model, 4), [-0.5, 0.5, 0, 0], TOLERANCE)
    close(jk.decision_function(model, X), [-1, 1, -1, 1], TOLERANCE)
    close(jax.jit(jk.decision_function)(model, np.array(X)), [-1, 1, -1, 1], TOLERANCE)


def test_a_linear_svm_on_xor_ends(fit):
    X = [[0, 0], [1, 1], [0, 1], [1, 0]]
    model = fit(jk.linear(), X, [-1, -1, 1, 1], 1000)
    assert model.info.converged
    close(model.coef, [-1000, -1000, 1000, 1000], TOLERANCE)
    close(jk.decision_function(model, X), np.zeros(4), TOLERANCE)


def test_64_bit_rows_keep_their_digits_in_a_model():
    X = 1_700_000_050 + points(0, 1, 2)
    model = jax.jit(lambda model: model)(jk.fit_svm(jk.rbf(1), X[:2], [-1, 1], C=10))
    close(jk.decision_function(model, X), [-1, 1, 0.553002], TOLERANCE)


def test_a_kernel_that_overflows_float32_is_solved_and_one_that_overflows_float64_is_an_error():
    X = points(1000, -1000)
    close(jk.decision_function(jk.fit_svm(jk.polynomial(7, coef0=0), X, [-1, 1]), X), [-1, 1], TOLERANCE)
    with pytest.raises(ValueError, match="overflow"):
        jk.fit_svm(jk.polynomial(71, coef0=0), X, [-1, 1])


def test_a_hard_margin(run):
    X, y = points(0, 1, 3, 4), [0, 0, 1, 1]
    model = run(lambda X: jk.fit_svm(jk.linear(), X, y, C=np.inf), X)
    close(jk.decision_function(model, X), [-2, -1, 1, 2], TOLERANCE)
    close(model.info.objective, 0.5, TOLERANCE)
    for rows in (X, points(0, 0, 0, 4)):
        with pytest.raises(ValueError, match="C=inf there is no margin"):
            jk.fit_svm(jk.linear(), rows, [0, 1, 0, 1], C=np.inf)


def test_a_hard_tube():
    close(
        jk.predict(jk.fit_svr(jk.linear(), points(0, 1), [0, 1], C=np.inf), points(0, 1)),
        [0.1, 0.9],
        TOLERANCE,
    )
    with pytest.raises(ValueError, match="Use a finite C"):
        jk.fit_svr(jk.linear(), points(0, 0), [0, 1], C=np.inf)


@pytest.mark.parametrize(
    "change",
    [
        {"X": points(0, np.nan, 2, 3)},
        {"X": points(0, np.inf, 2, 3)},
        {"C": -1.0},
        {"C": np.inf},
        {"y": np.array([1, 1, 1, 1])},
        {"y": np.array([0, 1, 2, 2])},
        {"weights": np.array([1, -1, 1, 1])},
        {"weights": np.array([1, 0, 1, 0])},
    ],
    ids=str,
)
def test_a_traced_failure_is_visible(change):
    good = {"X": points(0, 1, 2, 3), "y": np.array([-1, 1, -1, 1]), "C": 1.0, "weights": np.ones(4, int)}
    model = traced_fit(jk.rbf(1), *(good | change).values())
    assert not model.info.converged and model.info.status == jk.Status.INVALID
    assert np.isnan(model.coef).all()
    assert (jax.jit(jk.predict)(model, good["X"]) == np.iinfo(np.int32).min).all()
