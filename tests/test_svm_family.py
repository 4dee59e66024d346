"""SVR, the one-class SVM and the ν forms, against LIBSVM."""

import jax
import numpy as np
import pytest
from reference import close, normal, points
from sklearn.datasets import load_diabetes
from sklearn.svm import SVR, NuSVC, NuSVR, OneClassSVM

import jkernels as jk

DATA, TARGETS = load_diabetes(return_X_y=True)
X, QUERIES, Y = 20 * DATA[:128], 20 * DATA[128:160], TARGETS[:128] / 100
LABELS, THREE = (Y > 1.3) * 1, np.digitize(Y, [0.95, 1.65])
K = jk.rbf(0.1)

FORMS = {
    "svr": (jk.fit_svr, SVR, [Y], {"C": 3, "epsilon": 0.2}),
    "nu svr": (jk.fit_svr, NuSVR, [Y], {"C": 3, "nu": 0.4}),
    "nu svm": (jk.fit_svm, NuSVC, [LABELS], {"nu": 0.5}),
    "one class": (jk.fit_one_class, OneClassSVM, [], {"nu": 0.3}),
}


def libsvm_scores(name, weights=1, **changes):
    _, peer, targets, options = FORMS[name]
    peer = peer(gamma=0.1, tol=1e-8, **options | changes).fit(*(a.repeat(weights, 0) for a in [X, *targets]))
    return getattr(peer, "decision_function", peer.predict)(QUERIES)


@pytest.mark.parametrize("name", FORMS)
def test_agrees_with_libsvm_and_weights_repeat_rows(name):
    fit, _, targets, options = FORMS[name]
    model = fit(K, X, *targets, tol=1e-5, **options)
    assert model.info.converged and len(model.points) < len(X)
    close(jk.decision_function(model, QUERIES), libsvm_scores(name), 1e-3)
    weights = np.arange(128) % 3
    model = fit(K, X, *targets, tol=1e-5, sample_weight=weights, init=model, **options)
    close(jk.decision_function(model, QUERIES), libsvm_scores(name, weights), 1e-3)


@pytest.mark.parametrize("name", ["nu svr", "nu svm"])
def test_vmap_over_nu_under_jit(name):
    fit, _, targets, options = FORMS[name]

    def scores(nu, X, *targets):
        return jk.decision_function(fit(K, X, *targets, tol=1e-5, **options | {"nu": nu}), QUERIES)

    results = jax.jit(jax.vmap(scores, (0, None, None)))(np.array([0.4, 0.7, 1.5]), X, *targets)
    close(np.asarray(results)[:2], [libsvm_scores(name, nu=nu) for nu in (0.4, 0.7)], 1e-3)
    assert np.isnan(np.asarray(results)[2]).all()


def test_svr_closed_forms():
    model = jk.fit_svr(jk.rbf(1), points(0, 1), [0, 1], C=10)
    close(model.coef, [-0.632791, 0.632791], 1e-3)
    close(model.intercept, 0.5)
    model = jk.fit_svr(jk.rbf(1), points(0, 1), [1e9, 1e9 + 1], C=10)
    close(model.coef, [-0.632791, 0.632791], 1e-3)
    model = jk.fit_svr(jk.rbf(1), points(0, 1, 2), [5, 5.1, 5.4], epsilon=0.5)
    assert not len(model.points) and jk.norm(model) == 0
    close(jk.predict(model, points(0, 9)), [5.2, 5.2])


def test_one_class_leaves_out_at_most_the_share_nu():
    for nu in 0.2, 1:
        model = jk.fit_one_class(K, X, nu=nu, tol=1e-5)
        scores = np.concatenate([jk.decision_function(model, rows) for rows in np.split(X, 4)])
        assert (scores < -1e-3).mean() <= nu <= len(model.points) / len(X)
    model = jk.fit_one_class(K, X, nu=0.3, tol=1e-5)
    np.testing.assert_array_equal(jk.predict(model, QUERIES), np.sign(libsvm_scores("one class")))


def test_nu_with_many_classes():
    model = jk.fit_svm(K, X, THREE, nu=0.5, tol=1e-5)
    expected = NuSVC(nu=0.5, gamma=0.1, tol=1e-8, decision_function_shape="ovo").fit(X, THREE)
    close(jk.decision_function(model, QUERIES, pairwise=True), -expected.decision_function(QUERIES), 1e-3)


@pytest.mark.parametrize("absent", [0, 1, 2])
def test_nu_never_predicts_a_class_without_weight(absent):
    kept = absent != THREE
    model = jk.fit_svm(K, X, THREE, nu=0.5, sample_weight=kept, tol=1e-5)
    margins = np.asarray(jk.decision_function(model, QUERIES, pairwise=True))
    expected = NuSVC(nu=0.5, gamma=0.1, tol=1e-8).fit(X[kept], THREE[kept])
    close(margins[:, 2 - absent], expected.decision_function(QUERIES), 1e-3)
    np.testing.assert_array_equal(jk.predict(model, QUERIES), expected.predict(QUERIES))


def test_nu_takes_a_coarse_tolerance():
    assert jk.fit_svm(K, X, LABELS, nu=0.3, tol=0.5).info.gap <= 0.5


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda: jk.fit_svm(K, X, LABELS, nu=0.5, C=1), "not both"),
        (lambda: jk.fit_svr(K, X, Y, nu=0.5, epsilon=0.1), "not both"),
        (lambda: jk.fit_svm(K, X, Y > 2.5, nu=0.5), "infeasible"),
        (lambda: jk.fit_svm(K, X[:64].repeat(2, 0), np.arange(128) % 2, nu=0.5), "overlap"),
        (lambda: jk.fit_one_class(K, X, nu=0), "nu must be in"),
        (lambda: jk.fit_svr(K, X, Y, nu=1.5), "nu must be in"),
        (lambda: jk.fit_svr(K, X, Y, epsilon=-1), "epsilon must be non-negative"),
        (lambda: jk.fit_svr(K, X, X), "one value per row"),
    ],
)
def test_bad_options(fit, message):
    with pytest.raises(ValueError, match=message):
        fit()


@pytest.mark.parametrize("nu", [1e-6, 0.01, 0.1, 0.5])
@pytest.mark.parametrize("gamma", [1e-4, 0.25, 1, 100])
@pytest.mark.parametrize("rows", [200, 2000])
def test_one_class_keeps_the_promise_of_nu(rows, gamma, nu):
    X = normal(rows, 4) if rows == 200 else np.random.default_rng(0).random((rows, 4))
    model = jk.fit_one_class(jk.rbf(gamma), X, nu=nu)
    assert (jk.predict(model, X) == -1).mean() <= nu <= len(model.points) / rows
    assert jk.predict(model, X[:1] + 1000) == -1


def test_nu_without_a_margin_leads_with_that_cause():
    with pytest.raises(ValueError, match=r"^With nu=0\.1 there is no margin"):
        jk.fit_svm(jk.rbf(0.05), normal(300, 2), np.arange(300) % 2, nu=0.1)
