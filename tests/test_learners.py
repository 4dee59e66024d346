"""What all learners share: their errors, and their types when traced."""

import jax
import numpy as np
import pytest
from reference import blobs

import jkernels as jk

X, Y = blobs(64)
K = jk.rbf(0.5)
one_class = lambda k, X, y, **options: jk.fit_one_class(k, X, **options)
FITS = [jk.fit_ridge, jk.fit_svr, jk.fit_perceptron, jk.fit_neighbors, one_class]

MISTAKES = {
    "one-dimensional X": ({"X": X[:, 0]}, ()),
    "NaN in X": ({"X": np.where(X > 3, np.nan, X)}, ()),
    "text in X": ({"X": X.astype(str)}, ()),
    "no rows": ({"X": X[:0], "y": Y[:0]}, ()),
    "a matrix for a kernel": ({"k": X}, ()),
    "short y": ({"y": Y[1:]}, (one_class,)),
    "one class": ({"y": 0 * Y}, (jk.fit_ridge, jk.fit_svr, one_class)),
    "negative weights": ({"sample_weight": Y - 0.5}, (jk.fit_neighbors,)),
    "zero weights": ({"sample_weight": 0 * Y}, (jk.fit_neighbors,)),
    "little memory": ({"memory": 100}, (jk.fit_neighbors,)),
}


def error_of(fit, k=K, X=X, y=Y, **options):
    with pytest.raises((ValueError, TypeError)) as caught:
        fit(k, X, y, **options)
    return caught.type, str(caught.value)


@pytest.mark.parametrize("name", MISTAKES)
def test_errors_are_those_of_fit_svm(name):
    mistake, exempt = MISTAKES[name]
    assert {error_of(fit, **mistake) for fit in FITS if fit not in exempt} == {
        error_of(jk.fit_svm, **mistake)
    }


def test_missing_targets():
    for fit in FITS[:-1]:
        assert "y contains NaN" in error_of(fit, y=np.where(Y, np.nan, 0))[1]


CLASSES = {"classes": [0, 1, 2]}
PATHS = {
    "cholesky": lambda X, y, key: jk.fit_ridge(K, X, y),
    "eigenvalues": lambda X, y, key: jk.fit_ridge(K, X, y, alpha=0),
    "conjugate gradients": lambda X, y, key: jk.fit_ridge(K, X, y, memory=2**16),
    "centers": lambda X, y, key: jk.fit_ridge(K, X, y, centers=8, key=key),
    "perceptron": lambda X, y, key: jk.calibrate(
        jk.fit_perceptron(K, X, y, key=key, average=True, **CLASSES), X, y
    ),
    "neighbors": lambda X, y, key: jk.fit_neighbors(K, X, y),
    "svr": lambda X, y, key: jk.fit_svr(K, X, y),
    "one class": lambda X, y, key: jk.fit_one_class(K, X),
    "nu svm": lambda X, y, key: jk.fit_svm(K, X, y, nu=0.5, **CLASSES),
}


@pytest.mark.parametrize(("x64", "dtype"), [(False, np.float32), (True, np.float64)])
@pytest.mark.parametrize("name", PATHS)
def test_every_path_lowers_under_vmap_in_the_type_of_its_data(name, x64, dtype):
    scores = jax.vmap(lambda X, y, key: jk.decision_function(PATHS[name](X, y, key), X), (0, None, None))
    with jax.enable_x64(x64):
        assert (
            jax.jit(scores).lower(np.stack([X, X], dtype=dtype), Y, jax.random.key(0)).out_info.dtype == dtype
        )
