"""Implicit steps: the linear kernel at any C and scaling, and the SVM on centres."""

import jax
import numpy as np
import pytest
from reference import close, gaussian
from sklearn import svm
from sklearn.datasets import load_breast_cancer, load_diabetes

import jkernels as jk
from jkernels.sklearn import SVC, SVR, KernelRidge

RANDOM = np.random.default_rng(0)
X, QUERIES = RANDOM.standard_normal((300, 3)), RANDOM.standard_normal((40, 3))
TARGETS = np.sin(2 * X[:, 0]) + X[:, 1] + 0.3 * RANDOM.standard_normal(300)
LABELS = {2: TARGETS > 0, 3: np.digitize(TARGETS, [-0.5, 0.5])}
CENTERS = np.arange(20)


def features(rows, gamma=0.5):
    factor = np.linalg.cholesky(gaussian(gamma, X[CENTERS]) + 1e-6 * np.eye(len(CENTERS)))
    return np.linalg.solve(factor, gaussian(gamma, X[CENTERS], rows)).T


def relative_duality_gap(model, rows, y, C, loss):
    beta = np.asarray(model.coef, np.float64)
    w = beta @ rows[model.support]
    primal = w @ w / 2 + C * loss(np.asarray(jk.decision_function(model, rows)), y).sum()
    return abs(primal / model.info.objective - 1)


@pytest.mark.parametrize("C", [1e-3, 100, 1e4])
def test_a_linear_svm_converges_on_raw_features(C):
    rows, y = load_breast_cancer(return_X_y=True)
    model = jk.fit_svm(jk.linear(), rows, y, C=C, max_iter=20_000)
    assert relative_duality_gap(model, rows, 2 * y - 1, C, lambda f, y: np.maximum(1 - y * f, 0)) < 2e-3


def test_a_linear_svr_converges_on_raw_features():
    rows, y = load_diabetes(return_X_y=True, scaled=False)
    model = jk.fit_svr(jk.linear(), rows, y, C=100, epsilon=1, max_iter=20_000)
    assert relative_duality_gap(model, rows, y, 100, lambda f, y: np.maximum(abs(f - y) - 1, 0)) < 1e-4


def test_labels_that_are_pure_noise():
    y = np.random.default_rng(1).integers(2, size=300)
    assert jk.fit_svm(jk.linear(), X * [0.01, 30, 1000], y, C=1e3, max_iter=20_000).info.converged


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("options", [{"C": 3.0}, {"nu": 0.4}], ids=str)
def test_an_svm_on_centres_is_the_linear_svm_on_their_features(classes, options):
    y = LABELS[classes]
    peer = (svm.SVC if "C" in options else svm.NuSVC)(
        kernel="linear", tol=1e-6, decision_function_shape="ovo"
    )
    expected = peer.set_params(**options).fit(features(X), y).decision_function(features(QUERIES))
    model = jk.fit_svm(jk.rbf(0.5), X, y, centers=CENTERS, tol=1e-4, **options)
    close(jk.decision_function(model, QUERIES, pairwise=True), expected * (1 if classes == 2 else -1), 5e-3)
    assert model.info.converged


def test_an_svr_on_centres_is_the_linear_svr_on_their_features():
    expected = svm.SVR(kernel="linear", tol=1e-6).fit(features(X), TARGETS).predict(features(QUERIES))
    close(SVR(gamma=0.5, centers=CENTERS).fit(X, TARGETS).predict(QUERIES), expected, 5e-3)


@pytest.mark.parametrize(
    ("fit", "y"), [(jk.fit_svm, LABELS[2]), (jk.fit_svr, TARGETS), (jk.fit_ridge, TARGETS)]
)
def test_centres_may_be_a_count_rows_or_points(fit, y):
    drawn = fit(jk.rbf(0.5), X + 100, y, centers=20)
    assert len(drawn.points) == 20
    for centers in (drawn.support, (X + 100)[drawn.support].tolist()):
        other = fit(jk.rbf(0.5), X + 100, y, centers=centers)
        close(jk.decision_function(other, QUERIES + 100), jk.decision_function(drawn, QUERIES + 100), 1e-4)


@pytest.mark.parametrize(("fit", "y"), [(jk.fit_svm, LABELS[3]), (jk.fit_svr, TARGETS)])
def test_derivatives_on_centres_match_finite_differences(fit, y):
    def results(numbers):
        gamma, C, shift = numbers
        model = fit(jk.rbf(gamma), X, y, C=C, centers=X[CENTERS] + shift, tol=1e-7)
        loss = (jk.decision_function(model, QUERIES, pairwise=True) ** 2).mean()
        return jax.numpy.stack([loss, model.info.objective])

    with jax.enable_x64():
        at, step = np.array([0.5, 2.0, 0.1]), 1e-5
        differences = [(results(at + move) - results(at - move)) / (2 * step) for move in step * np.eye(3)]
        np.testing.assert_allclose(jax.jit(jax.jacrev(results))(at).T, np.array(differences), 5e-3, 1e-4)


def test_estimators_describe_their_centres():
    points = X[CENTERS] + 0.1
    svc = SVC(gamma=0.5, centers=points, decision_function_shape="ovo", probability=True).fit(X, LABELS[3])
    formula = gaussian(0.5, QUERIES, svc.support_vectors_) @ svc.dual_coef_.T + svc.intercept_
    close(svc.decision_function(QUERIES), formula, 1e-3)
    assert (svc.predict_proba(X).argmax(1) == svc.predict(X)).mean() > 0.9
    ridge = KernelRidge(kernel="rbf", gamma=0.5, centers=20).fit(X, TARGETS)
    close(ridge.predict(QUERIES), gaussian(0.5, QUERIES, ridge.X_fit_) @ ridge.dual_coef_, 1e-3)


def test_a_model_on_centres_is_saved_and_calibrated(tmp_path):
    model = jk.calibrate(jk.fit_svm(jk.rbf(0.5), X, LABELS[3], centers=20), X, LABELS[3])
    jk.save(tmp_path / "model", model)
    close(jk.predict_proba(jk.load(tmp_path / "model"), QUERIES), jk.predict_proba(model, QUERIES), 1e-6)


def test_too_many_centres_for_the_memory():
    with pytest.raises(ValueError, match="fewer centers"):
        jk.fit_svm(jk.rbf(0.5), X, LABELS[2], centers=200, memory=2**20)


@pytest.mark.parametrize("seed", range(8))
def test_a_step_that_is_solved_exactly_is_taken(seed):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(200, 4))
    y = rows[:, 0] * rows[:, 1] + rows[:, 2] + 0.3 * random.normal(size=200) > 0
    assert jk.fit_svm(jk.linear(), rows, y, C=1e4).info.iterations < 100


def test_many_small_classes_of_raw_features():
    random, y = np.random.default_rng(0), np.arange(15).repeat(40)
    rows = (random.normal(size=(15, 4))[y] + random.normal(size=(600, 4))) * [1, 10, 100, 300]
    many = jk.fit_svm(jk.linear(), rows, y, max_iter=20_000)
    first_pair = jk.fit_svm(jk.linear(), rows[:80], y[:80])
    close(
        jk.decision_function(many, rows[:80], pairwise=True)[:, 0],
        jk.decision_function(first_pair, rows[:80]),
        1e-2,
    )


def test_centres_of_an_indefinite_kernel():
    with pytest.raises(ValueError, match="positive semi-definite"):
        jk.fit_svm(jk.sigmoid(0.5), X, LABELS[2], centers=CENTERS)
