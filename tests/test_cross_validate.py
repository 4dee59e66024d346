import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import blobs, close, gaussian, libsvm, normal

import jkernels as jk
from jkernels.tuning.losses import default_loss


def held_rows(y, fit, **options):
    """The rows that each fold holds out, read from a score that marks them."""
    numbers = np.arange(len(y), dtype=np.float32)[:, None]
    marks = jk.cross_validate(
        fit, np.ones(1), numbers, y, score=lambda _, X, y: np.isin(numbers[:, 0], X), **options
    )
    return [np.flatnonzero(fold) for fold in marks[0]]


def neighbors(_, X, y):
    return jk.fit_neighbors(jk.linear(), X, y, n_neighbors=1)


@pytest.mark.parametrize(("sizes", "folds"), [([42, 5, 10], 5), ([50, 9], 10), ([7, 1, 2], 4)])
def test_every_row_is_held_out_once_in_stratified_folds_that_the_key_shuffles(sizes, folds):
    y = np.repeat(list("abc")[: len(sizes)], sizes)
    held = held_rows(y, neighbors, folds=folds)
    assert sorted(np.concatenate(held)) == list(range(len(y)))
    counts = np.array([[(y[rows] == label).sum() for label in set(y)] + [len(rows)] for rows in held])
    assert np.ptp(counts, 0).max() <= 1
    assert held_rows(y, neighbors, folds=folds, key=jax.random.key(1))[0].tolist() != held[0].tolist()


def test_a_small_class_of_pure_noise_counts():
    X, y = normal(59, 4), np.repeat([0, 1], [50, 9])
    scores = jk.cross_validate(
        lambda C, X, y: jk.fit_svm(jk.rbf(0.25), X, y, C=C), np.array([0.1]), X, y, folds=10
    )
    close(scores.mean(), 0.85, 0.01)


def test_accuracies_are_those_of_libsvm_and_a_second_call_compiles_nothing(compilations):
    X, y = blobs(92, classes=3)
    params = {"k": jk.rbf(np.array([0.01, 0.3, 3, 0.3])), "C": np.array([1, 1, 10, 100])}
    fit = lambda params, X, y, **options: jk.fit_svm(X=X, y=y, **params, **options, tol=1e-5)
    jk.cross_validate(fit, params, X, y, folds=3)
    with compilations() as compiled:
        scores = jk.cross_validate(fit, params, X, y, folds=3)
    assert not compiled

    def accuracy(gamma, C, rows):
        peer = libsvm(np.delete(X, rows, 0), np.delete(y, rows), gamma, C=C)
        return peer.set_params(decision_function_shape="ovr", break_ties=True).score(X[rows], y[rows])

    held, candidates = held_rows(y, neighbors, folds=3), zip(params["k"].gamma, params["C"], strict=True)
    close(scores, [[accuracy(*candidate, rows) for rows in held] for candidate in candidates])


def test_a_regression_scores_r_squared_and_an_invalid_candidate_nan():
    X, y = normal(30, 2), np.arange(30) % 3  # targets that look like classes
    fit = lambda alpha, X, y: jk.fit_ridge(jk.rbf(0.5), X, y, alpha=alpha, fit_intercept=False)
    with pytest.warns(jk.ConvergenceWarning, match=r"candidates \[0\]"):
        scores = jk.cross_validate(fit, np.array([-1, 0.5]), X, y, folds=2)
    assert jnp.isnan(scores[0]).all()
    held = held_rows(y, lambda _, X, y: jk.expansion(jk.linear(), X[:1], np.ones(1)), folds=2)
    for score, test, train in zip(scores[1], held, held[::-1], strict=True):
        coef = np.linalg.solve(gaussian(0.5, X[train]) + 0.5 * np.eye(15), y[train])
        errors = gaussian(0.5, X[test], X[train]) @ coef - y[test]
        close(score, 1 - (errors**2).mean() / y[test].var(), 1e-4)


def test_many_small_classes_reach_the_fit_as_concrete_labels():
    y = np.arange(50) % 25
    held = held_rows(y, lambda _, X, y: jk.fit_svm(jk.linear(), X, y, class_weight={0: 2}), folds=2)
    close([np.sort(y[rows]) for rows in held], [np.arange(25)] * 2)


@pytest.mark.parametrize("params", [1.0, np.ones(0), (np.ones(2), np.ones(3))])
def test_leaves_need_one_axis_of_candidates(params):
    with pytest.raises(ValueError, match="leading axis of candidates"):
        jk.cross_validate(neighbors, params, *blobs(20))


def test_a_fit_must_return_a_model():
    with pytest.raises(TypeError, match="must return a model"):
        jk.cross_validate(lambda params, X, y: params, np.ones(2), *blobs(20))


FITS = {
    "forwards its options": lambda p, X, y, **options: jk.fit_svm(
        jk.rbf(0.3), X, y, C=p, tol=1e-6, **options
    ),
    "takes none": lambda p, X, y: jk.fit_svm(jk.rbf(0.3), X, y, C=p, tol=1e-6),
    "drops them": lambda p, X, y, **_: jk.fit_ridge(jk.rbf(0.3), X, y, alpha=p),
}


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
@pytest.mark.parametrize("own_loss", [False, True])
def test_the_loss_of_tune_is_that_of_a_plain_loop_over_unequal_folds(fit, own_loss):
    X, y = normal(23, 2), np.repeat([0, 1], [20, 3])
    squares = lambda model, X, y: ((jk.decision_function(model, X) - jnp.asarray(y, float)) ** 2).mean()
    loss = squares if own_loss else functools.partial(default_loss, weights=None)
    found = jk.tune(
        fit, jk.positive(2.0), X, y, folds=2, steps=1, loss=squares if own_loss else None
    ).history[0]
    held = held_rows(y, neighbors, folds=2)
    close(
        found,
        np.mean(
            [loss(fit(2.0, np.delete(X, rows, 0), np.delete(y, rows)), X[rows], y[rows]) for rows in held]
        ),
        1e-4,
    )
