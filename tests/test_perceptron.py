"""The kernel perceptron, against the primal one."""

import jax
import numpy as np
import pytest
from reference import close, coefficients, points

import jkernels as jk

pytestmark = pytest.mark.filterwarnings("ignore::jkernels.ConvergenceWarning")

# Small integers keep the arithmetic exact, so even ties must fall as in the primal form.
X = np.random.default_rng(0).integers(-5, 6, (40, 2)).astype(np.float32)
SEPARABLE, NOISY, THREE = (X @ [2, -1] > 2) * 1, np.arange(40) % 2, np.digitize(X @ [2, -1], [-3.5, 3.5])


def primal(X, y, epochs, rates=1.0, intercept=True):
    """Each row's summed updates, the weights after each row visited, and the passes made."""
    rows, signs = np.pad(X, ((0, 0), (0, 1)), constant_values=intercept), 2.0 * y - 1
    steps, updates, history = signs * rates, np.zeros(len(X)), [np.zeros(rows.shape[1])]
    for _ in range(epochs):
        before = updates.copy()
        for i, row in enumerate(rows):
            step = steps[i] * (signs[i] * row @ history[-1] <= 0)
            updates[i] += step
            history.append(history[-1] + step * row)
        if (updates == before).all():
            break
    return updates, np.array(history[1:]), len(history) // len(X)


def values(weights):
    return X @ weights[:-1] + weights[-1]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("y", [SEPARABLE, NOISY])
def test_it_makes_the_primal_updates(y, intercept):
    weights = np.arange(40) % 3
    options = {"eta": 0.5, "max_epochs": 30, "fit_intercept": intercept, "sample_weight": weights}
    updates, history, passes = primal(X, y, 30, 0.5 * weights, intercept)
    model = jk.fit_perceptron(jk.linear(), X, y, **options)
    np.testing.assert_array_equal(coefficients(model, 40), updates)
    assert model.intercept == history[-1, -1] and np.all(np.asarray(model.coef) != 0)
    assert model.info.iterations == passes and model.info.converged == (passes < 30)
    averaged = jk.fit_perceptron(jk.linear(), X, y, average=True, **options)
    close(jk.decision_function(averaged, X), values(history.mean(0)), 1e-3)


def test_exclusive_or():
    rows, y = np.array([[0, 0], [1, 1], [0, 1], [1, 0]]), np.array([-1, -1, 1, 1])
    model = jk.fit_perceptron(jk.rbf(1), rows, y, fit_intercept=False, max_epochs=10**12)
    close(model.coef, y)
    close(jk.decision_function(model, rows), 0.399576 * y)
    assert model.info.converged and model.info.iterations == 3


def test_the_cap_is_reported():
    with pytest.warns(jk.ConvergenceWarning, match="max_epochs"):
        info = jk.fit_perceptron(jk.linear(), X, NOISY).info
    assert not info.converged and info.status == jk.Status.MAX_ITER and info.iterations == 100


def test_shuffling_follows_the_key_eagerly_and_under_jit():
    fit = lambda key: jk.fit_perceptron(jk.linear(), X, SEPARABLE, key=key)
    first, second = (fit(jax.random.key(seed)) for seed in (0, 1))
    np.testing.assert_array_equal(jk.predict(first, X), SEPARABLE)
    assert not np.array_equal(coefficients(first, 40), coefficients(second, 40))
    close(jax.jit(fit)(jax.random.key(0)).coef, coefficients(first, 40))


def test_many_classes_have_a_perceptron_for_each_pair():
    names = np.array(["a", "b", "c"])[THREE]
    model = jk.fit_perceptron(jk.linear(), X, names, max_epochs=1000)
    pairs = [(a == THREE) | (b == THREE) for a, b in [(0, 1), (0, 2), (1, 2)]]
    expected = [values(primal(X[rows], THREE[rows] == THREE[rows].max(), 1000)[1][-1]) for rows in pairs]
    close(jk.decision_function(model, X, pairwise=True), np.transpose(expected))
    np.testing.assert_array_equal(jk.predict(model, X), names)


@pytest.mark.parametrize("absent", [0, 1, 2])
def test_a_class_without_weight_is_never_predicted_until_it_is_learnt(absent):
    model = jk.fit_perceptron(jk.linear(), X, THREE, sample_weight=absent != THREE, fit_intercept=False)
    assert model.classes.tolist() == [0, 1, 2]
    assert absent not in np.concatenate([jk.predict(model, scale * X) for scale in (0, 1, -100)])
    continued = jk.fit_perceptron(jk.linear(), X, THREE, init=model, max_epochs=1000)
    np.testing.assert_array_equal(jk.predict(continued, X), THREE)


@pytest.mark.parametrize("y", [NOISY, np.arange(40) % 3])
def test_continuing_is_one_longer_pass(y):
    first = jk.fit_perceptron(jk.linear(), X[::-1], y, max_epochs=1)
    model = jk.fit_perceptron(jk.linear(), X, y, max_epochs=1, init=first)
    rows, labels = np.concatenate([X[::-1], X]), np.tile(y, 2)
    expected = values(primal(rows[labels < 2], labels[labels < 2], 1)[1][-1])
    close(np.reshape(np.asarray(jk.decision_function(model, X, pairwise=True)), (40, -1))[:, 0], expected)
    support, old = np.asarray(model.support), len(first.points)
    assert (support[:old] == -1).all()
    close(np.asarray(model.points)[old:], X[support[old:]])


def test_vmap_over_traced_labels_and_eta():
    def scores(X, y, eta):
        first = jk.fit_perceptron(jk.linear(), X, y, eta=eta, max_epochs=1, classes=[0, 1])
        model = jk.fit_perceptron(jk.linear(), X, y, eta=eta, max_epochs=4, init=first)
        return jk.decision_function(model, X)

    labels, etas = np.stack([SEPARABLE, NOISY, NOISY, THREE]), np.array([1, 2, -1, 1.0])
    results = np.asarray(jax.jit(jax.vmap(scores, (None, 0, 0)))(X, labels, etas))
    close(results[:2], [values(primal(X, labels[i], 5, etas[i])[1][-1]) for i in (0, 1)])
    assert np.isnan(results[2:]).all()


def test_overflow_is_an_error():
    with pytest.raises(ValueError, match="NaN or infinity"):
        jk.fit_perceptron(jk.linear(), 1e200 * np.float64(X), NOISY)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eta": 0}, "eta must be positive"),
        ({"max_epochs": 0}, "max_epochs must be"),
        ({"init": jk.expansion(jk.linear(), points(0), [1])}, "init must be a classifier"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        jk.fit_perceptron(jk.linear(), X, NOISY, **options)
