"""The estimators give what scikit-learn's give, and work with its tools."""

import inspect
import pickle
import subprocess
import sys
import warnings

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import kernel_ridge, svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import RBF
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jkernels as jk
import jkernels.sklearn as ours

# Every fit has at most 64 rows of 2 features, so that few programs are compiled.
rng = np.random.default_rng(0)
CODES = rng.permutation(np.arange(60) % 4)
X = np.array([[0, 0], [2, 0], [0, 2], [2, 2]])[CODES] + rng.normal(0, 0.7, (60, 2))
QUERIES = rng.uniform(-1, 3, (50, 2))
MANY, TWO, TARGETS = np.array(list("dbca"))[CODES], np.where(CODES % 2, 7, 3), np.sin(X[:, 0]) + X[:, 1]


def theirs(name):
    return getattr(kernel_ridge if name == "KernelRidge" else svm, name)


def both(name, X, y, sample_weight=None, **params):
    params = params if name == "KernelRidge" else {"tol": 1e-5, **params}
    return [cls(**params).fit(X, y, sample_weight) for cls in (getattr(ours, name), theirs(name))]


def outputs(estimator, X):
    return getattr(estimator, "decision_function", estimator.predict)(X)


def gaussian(x, z):
    return jnp.exp(-0.5 * jnp.sum((x - z) ** 2))


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "KernelRidge"])
def test_parameters_and_defaults_are_scikit_learns(name):
    def signature(cls):
        parameters = inspect.signature(cls).parameters
        return {
            key: (p.kind, p.default) for key, p in parameters.items() if key not in ("probability", "centers")
        }

    assert signature(getattr(ours, name)) == signature(theirs(name))


@pytest.mark.parametrize(
    ("name", "y", "params"),
    [
        ("SVC", TWO, {}),
        ("SVC", TWO, {"gamma": "auto", "class_weight": {3: 2.5}}),
        ("SVC", TWO, {"kernel": "poly", "degree": 2, "coef0": 1.0}),
        ("SVC", MANY, {"C": 3.0}),
        ("SVC", np.where(MANY == "a", "b", MANY), {"class_weight": "balanced"}),
        ("SVC", MANY, {"decision_function_shape": "ovo"}),
        ("NuSVC", TWO, {}),
        ("NuSVC", MANY, {}),
        ("SVR", TARGETS, {"epsilon": 0.2}),
        ("NuSVR", TARGETS, {"nu": 0.4}),
        ("OneClassSVM", None, {"nu": 0.3}),
    ],
)
def test_attributes_and_outputs_are_scikit_learns(name, y, params):
    fitted, reference = both(name, X, y, **params)
    for attribute in ("support_", "support_vectors_", "n_support_", "classes_", "class_weight_"):
        if hasattr(fitted, attribute):
            assert_array_equal(getattr(fitted, attribute), getattr(reference, attribute))
    for attribute in ("dual_coef_", "intercept_", "offset_"):
        if hasattr(reference, attribute):
            assert_allclose(getattr(fitted, attribute), getattr(reference, attribute), atol=0.02, strict=True)
    assert_allclose(outputs(fitted, QUERIES), outputs(reference, QUERIES), atol=2e-3, strict=True)
    assert not hasattr(fitted, "coef_")


@pytest.mark.parametrize(("name", "y"), [("SVC", TWO), ("SVC", MANY), ("SVR", TARGETS)])
@pytest.mark.parametrize("offset", [0, 100])
def test_linear_weights_and_intercept_are_in_the_users_coordinates(name, y, offset):
    fitted, _ = both(name, X + offset, y, kernel="linear")
    _, reference = both(name, X, y, kernel="linear")
    assert np.asarray(fitted.model_.origin).any() == bool(offset)
    assert_allclose(fitted.coef_, reference.coef_, atol=1e-3, strict=True)
    assert_allclose(fitted.intercept_ + offset * fitted.coef_.sum(1), reference.intercept_, atol=1e-2)


@pytest.mark.parametrize(("break_ties", "winner"), [(False, 0), (True, 1)])
def test_tied_votes(break_ties, winner):
    rows, labels = [[3, 3], [3, 5], [1, 4], [4, 0]], [0, 1, 2, 2]
    for fitted in both("SVC", rows, labels, kernel="linear", C=100, break_ties=break_ties):
        assert fitted.predict([[1, 5]]) == winner


def test_support_counts_rows_of_weight_zero():
    weights = np.arange(60) % 3.0
    kept = np.flatnonzero(weights)
    fitted = ours.SVC(gamma=0.5, tol=1e-5).fit(X, TWO, weights)
    reference = svm.SVC(gamma=0.5, tol=1e-5).fit(X[kept], TWO[kept], weights[kept])
    assert_array_equal(fitted.support_, kept[reference.support_])


def test_no_support_vectors():
    fitted = ours.SVR(epsilon=10).fit(X, TARGETS)
    assert fitted.dual_coef_.shape == (1, 0) and fitted.n_support_ == 0


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", "laplacian", "cosine", "sigmoid", RBF(2.0)])
def test_ridge_is_scikit_learns(kernel):
    fitted, reference = both("KernelRidge", X, np.stack([TARGETS, X[:, 0]], 1), CODES + 1.0, kernel=kernel)
    assert_allclose(fitted.dual_coef_, reference.dual_coef_, atol=2e-3, strict=True)
    assert_allclose(fitted.predict(QUERIES), reference.predict(QUERIES), atol=2e-3, strict=True)


@pytest.mark.parametrize(("name", "y"), [("SVC", MANY), ("KernelRidge", TARGETS)])
def test_every_way_to_give_a_kernel_agrees(name, y):
    estimator, k = getattr(ours, name), lambda X, Z: rbf_kernel(X, Z, gamma=0.5)
    expected = outputs(estimator(kernel="rbf", gamma=0.5).fit(X, y), QUERIES)
    bare = k if name == "SVC" else lambda x, z: np.exp(-0.5 * np.sum((x - z) ** 2))
    for kernel in (jk.rbf(0.5), jk.kernel(gaussian), bare):
        assert_allclose(outputs(estimator(kernel=kernel).fit(X, y), QUERIES), expected, atol=5e-3)
    fitted = estimator(kernel="precomputed").fit(k(X, X), y)
    assert_allclose(outputs(fitted, k(QUERIES, X)), expected, atol=5e-3)


def test_a_bare_function_may_compare_strings():
    texts = ["a" * count + "b" * (60 - count) for count in range(60)]
    counts = lambda texts: np.array([text.count("a") / 10 for text in texts])
    k = lambda left, right: np.exp(-(np.subtract.outer(counts(left), counts(right)) ** 2))
    fitted = ours.SVC(kernel=k).fit(texts, np.arange(60) >= 30)
    assert fitted.predict(["a", "a" * 50]).tolist() == [False, True]


def test_cross_validation_cuts_a_precomputed_matrix_both_ways():
    K = rbf_kernel(X)
    scores = [cross_val_score(cls(kernel="precomputed"), K, TWO, cv=2) for cls in (ours.SVC, svm.SVC)]
    assert_array_equal(*scores)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (ours.SVC(kernel=lambda x, z: np.sum(x * z)), r"shape \(\), not \(60, 60\).*jk.kernel\(f\)"),
        (ours.SVC(kernel=lambda x, z: x @ z), r"jk.kernel\(f\)"),
        (ours.KernelRidge(kernel=lambda x, z: x * z), r"shape \(2,\).*two rows"),
        (ours.SVC(kernel="precomputed"), "square"),
        (ours.SVC(kernel="gaussian"), "kernel must be one of"),
        (ours.SVC(gamma="wide"), "gamma must be"),
        (ours.SVC(cache_size=0), "cache_size must be"),
        (ours.SVC(decision_function_shape="all"), "decision_function_shape must be"),
        (ours.KernelRidge(kernel="chi2"), "^chi2 needs non-negative features"),
    ],
)
def test_bad_parameters_are_named(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, TWO)


def test_wide_sparse_input():
    wide = scipy.sparse.csr_array(np.pad(X, [(0, 0), (0, 50_000)]))
    fitted, reference = both("SVC", wide, TWO, kernel="linear")
    assert scipy.sparse.issparse(fitted.support_vectors_)
    assert_allclose(fitted.coef_, reference.coef_.toarray(), atol=1e-3)
    assert_allclose(fitted.decision_function(wide), reference.decision_function(wide), atol=2e-3)


def test_reordered_columns_are_refused():
    frame = pd.DataFrame(X, columns=["a", "b"])
    fitted = ours.SVC().fit(frame, pd.Series(MANY, dtype="category"))
    assert_array_equal(fitted.predict(frame), ours.SVC().fit(X, MANY).predict(X))
    with pytest.raises(ValueError, match="same order"):
        fitted.predict(frame[["b", "a"]])


def test_verbose_shows_progress(monkeypatch):
    seen = []

    def fit(*data, progress=False, **options):
        seen.append(progress)
        return jk.fit_svm(*data, **options)

    monkeypatch.setattr("jkernels.sklearn.svm.fit_svm", fit)
    for verbose in (False, True):
        ours.SVC(verbose=verbose).fit(X, TWO)
    assert seen == [False, True]


def test_perceptron_is_the_function_and_its_attributes_rebuild_it():
    fitted = ours.KernelPerceptron(gamma=10.0, eta0=0.5, shuffle=False).fit(X, TWO)
    expected = jk.decision_function(jk.fit_perceptron(jk.rbf(10.0), X, TWO, eta=0.5), QUERIES)
    rebuilt = fitted.dual_coef_[0] @ rbf_kernel(fitted.support_vectors_, QUERIES, gamma=10.0)
    assert_array_equal(fitted.decision_function(QUERIES), expected)
    assert_allclose(rebuilt + fitted.intercept_, expected, atol=1e-4)


def test_parallel_search_over_kernels_in_a_pipeline():
    grid = {"svc__kernel": [jk.rbf(1e-6), jk.rbf(0.5)]}
    search = GridSearchCV(make_pipeline(StandardScaler(), ours.SVC()), grid, cv=2, n_jobs=2).fit(X, TWO)
    assert search.best_index_ == 1 and search.best_score_ > 0.8


def test_calibration():
    fitted, reference = (CalibratedClassifierCV(cls(), cv=2).fit(X, MANY) for cls in (ours.SVC, svm.SVC))
    assert_allclose(fitted.predict_proba(QUERIES), reference.predict_proba(QUERIES), atol=0.02)


@pytest.mark.parametrize("kernel", [jk.rbf(0.5), jk.kernel(gaussian)], ids=["built-in", "own"])
def test_clone_and_pickle(kernel):
    fitted = ours.SVC(kernel=kernel).fit(X, MANY)
    for copy in (clone(fitted).fit(X, MANY), pickle.loads(pickle.dumps(fitted))):
        assert_array_equal(copy.decision_function(QUERIES), fitted.decision_function(QUERIES))


def test_a_missing_extra_says_what_to_install():
    program = """
import importlib, sys
sys.modules.update(sklearn=None, matplotlib=None)
import jkernels
for name in ("sklearn", "plot"):
    try:
        importlib.import_module("jkernels." + name)
    except ImportError as error:
        print(error)
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert "jkernels[sklearn]" in printed.stdout and "jkernels[plot]" in printed.stdout


@pytest.mark.parametrize("y", [TWO, CODES % 3], ids=["two", "three"])
@pytest.mark.parametrize(("scale", "shift"), [([300, 1], 0), (1, 1e5)], ids=["unscaled", "far"])
def test_the_linear_attributes_give_the_decisions_on_awkward_features(y, scale, shift):
    rows = X * scale + shift
    svc = ours.SVC(kernel="linear", decision_function_shape="ovo").fit(rows, y)
    assert svc.model_.origin.any() if shift else svc.model_.precision == "float64"
    assert_allclose((rows @ svc.coef_.T + svc.intercept_).squeeze(), svc.decision_function(rows), atol=1e-3)


def test_the_model_of_an_estimator_remembers_its_columns():
    frame = pd.DataFrame(X, columns=["a", "b"])
    svc = ours.SVC().fit(frame, TWO)
    assert_array_equal(jk.predict(svc.model_, frame[["b", "a"]]), svc.predict(frame))


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "KernelRidge"])
def test_scikit_learns_own_parameters_fit_and_give_all_its_attributes(name):
    reference = theirs(name)().fit(X, TWO)
    fitted = getattr(ours, name)(**reference.get_params()).fit(X, TWO)
    assert not hasattr(fitted, "predict_proba")
    assert [
        key for key in vars(reference) if key.endswith("_") and key[0] != "_" and not hasattr(fitted, key)
    ] == []


@pytest.mark.parametrize(
    "params", [{"alpha": [0.1, 3]}, {"kernel": "poly", "degree": 2.5}, {"kernel": "additive_chi2"}], ids=str
)
def test_ridge_takes_what_scikit_learns_takes(params):
    with warnings.catch_warnings(action="ignore"):  # scikit-learn warns of an indefinite kernel.
        fitted, reference = both("KernelRidge", abs(X), np.stack([TARGETS, X[:, 0]], 1), **params)
    assert_allclose(fitted.predict(abs(QUERIES)), reference.predict(abs(QUERIES)), atol=2e-3)


@pytest.mark.parametrize("y", [TWO, MANY], ids=["two", "many"])
@pytest.mark.parametrize("name", ["SVC", "NuSVC"])
def test_probabilities(name, y):
    fitted = getattr(ours, name)(probability=True, random_state=0).fit(X, y)
    reference = CalibratedClassifierCV(theirs(name)(), ensemble=False).fit(X, y)
    probabilities = fitted.predict_proba(QUERIES)
    assert_allclose(probabilities.sum(1), 1, atol=1e-6)
    assert (
        abs(probabilities - reference.predict_proba(QUERIES)).mean() < 0.1
    )  # They couple pairs differently.
    assert_array_equal(
        fitted.decision_function(QUERIES), getattr(ours, name)().fit(X, y).decision_function(QUERIES)
    )
    if y is TWO:
        log_odds = fitted.probB_ - fitted.probA_ * fitted.decision_function(QUERIES)
        assert_allclose(probabilities[:, 1], 1 / (1 + np.exp(-log_odds)), atol=1e-5)


@pytest.mark.parametrize(
    "estimator", [ours.SVR(), ours.NuSVR(), ours.OneClassSVM(), ours.SVC(class_weight="balanced")], ids=repr
)
def test_rows_of_weight_zero_have_no_say(estimator):
    kept, estimator = np.arange(60) % 5 > 0, clone(estimator).set_params(tol=1e-5)
    rows, y = np.where(kept[:, None], X, 9 * X), np.where(kept, TWO, 3)
    expected = outputs(clone(estimator).fit(rows[kept], y[kept]), QUERIES)
    assert_allclose(outputs(estimator.fit(rows, y, sample_weight=kept), QUERIES), expected, atol=1e-3)


@pytest.mark.parametrize("category", [ConvergenceWarning, jk.ConvergenceWarning])
def test_a_filter_on_either_convergence_warning_catches_the_estimators(category):
    with pytest.warns(category, match="max_iter=1 ") as warned:
        ours.SVC(max_iter=1).fit(X, TWO)
    assert warned[0].filename == __file__
