"""Data, and answers that owe nothing to jkernels."""

import jax
import numpy as np
from scipy.spatial.distance import cdist
from sklearn.svm import SVC


def close(actual, expected, tolerance=1e-5):
    """Equal in shape, and to within `tolerance`, which is relative above 1."""
    assert np.shape(actual) == np.shape(expected)
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    scale = np.maximum(abs(expected), 1)
    np.testing.assert_allclose(actual / scale, expected / scale, rtol=0, atol=tolerance, equal_nan=False)


def points(*values):
    """Rows of one feature."""
    return np.array(values, np.float64)[:, None]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def blobs(rows, features=4, classes=2, seed=0):
    """Overlapping classes, so that a fit has free, bounded and zero coefficients."""
    y = np.random.default_rng(seed).permutation(rows) % classes
    return normal(rows, features, seed=seed + 1) + np.eye(classes, features, dtype=np.float32)[y] * 2, y


def gaussian(gamma, X, Z=None):
    return np.exp(-gamma * cdist(X, X if Z is None else Z, "sqeuclidean"))


def libsvm(X, y, gamma, sample_weight=None, **options):
    svc = SVC(gamma=gamma, tol=1e-7, decision_function_shape="ovo", **options)
    return svc.fit(np.asarray(X, np.float64), y, sample_weight=sample_weight)


def libsvm_objective(svc):
    beta = svc.dual_coef_[0]
    return abs(beta).sum() - beta @ gaussian(svc.gamma, svc.support_vectors_) @ beta / 2


def coefficients(model, rows):
    """A two-class model's coefficient for each training row."""
    beta = np.zeros(rows)
    beta[np.asarray(model.support)] = model.coef
    return beta


def kkt_gap(gradient, beta, lo, hi):
    return gradient[beta < hi - 1e-7].max() - gradient[beta > lo + 1e-7].min()


def svm_gap(K, y, C, beta):
    return kkt_gap(2.0 * y - 1 - K @ beta, beta, np.where(y, 0, -C), np.where(y, C, 0))


def slope(f, at, step=1e-5):
    """A central difference."""
    return (f(at + step) - f(at - step)) / (2 * step)


def working_bytes(f, *arguments):
    """The temporary memory of a compiled call, less the workspace that a GPU's matrix products reserve."""
    workspace = 0 if jax.default_backend() == "cpu" else 2**26
    return jax.jit(f).lower(*arguments).compile().memory_analysis().temp_size_in_bytes - workspace
