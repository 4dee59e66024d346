"""Gram matrices and products: shapes, tiles and memory."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import close, gaussian, normal, slope, working_bytes
from scipy.spatial.distance import cdist

import jkernels as jk
from jkernels.matrices import prepared

X, Z, V = normal(301, 5), normal(203, 5, seed=1), normal(203, 2, seed=2)
SMALL = 2**16
MIXED = jk.rbf(0.3) * jk.laplacian(0.2) + jk.normalize(jk.linear())


def mixed(X, Z):
    return gaussian(0.3, X, Z) * np.exp(-0.2 * cdist(X, Z, "cityblock")) + 1 - cdist(X, Z, "cosine")


@pytest.mark.parametrize("memory", [None, SMALL])
def test_the_budget_changes_no_result(memory):
    close(jk.gram(MIXED, X, Z, memory=memory), mixed(X, Z))
    close(jk.gram_diagonal(MIXED, X, memory=memory), np.full(len(X), 2))
    close(jk.gram_matvec(MIXED, X, Z, V, memory=memory), mixed(X, Z) @ V, 1e-4)


def test_gradients_through_tiles():
    def total(gamma):
        k = jk.rbf(gamma)
        return jk.gram_matvec(k, X, Z, V[:, 0], memory=SMALL).sum() + jk.gram(k, X, Z, memory=SMALL).sum()

    expected = slope(lambda gamma: (gaussian(gamma, X, Z) @ (V[:, 0] + 1.0)).sum(), 0.3)
    close(jax.jit(jax.grad(total))(0.3), expected, 1e-4)


@pytest.mark.parametrize("k", [jk.rbf(1), jk.kernel(lambda x, z: jnp.outer(x, z).max())], ids=repr)
def test_products_and_their_gradients_never_hold_the_matrix(k):
    rows = jax.ShapeDtypeStruct((8192, 4), np.float32)
    total = lambda X: jk.gram_matvec(k, X, X, X[:, 0], memory=2**22).sum()
    for f in (total, jax.grad(total)):
        assert working_bytes(f, rows) < 2**23


def test_more_entries_than_int32_can_count():
    parity = np.arange(46_341) % 2
    v = np.zeros(len(parity))
    v[-1] = 1
    close(jk.gram_matvec(jk.rbf(1), parity[:, None], parity[:, None], v), np.exp(-parity))


def test_rows_too_large_for_float32():
    close(jk.gram(jk.rbf(1), [[0.0], [1e300]]), np.eye(2))
    close(jk.gram(jk.rbf(1), [[1e300], [1e300]]), np.ones((2, 2)))


def test_no_rows():
    assert jk.gram(MIXED, X[:0], Z).shape == (0, len(Z))
    assert jk.gram_diagonal(MIXED, X[:0]).shape == (0,)
    close(jk.gram_matvec(MIXED, X, Z[:0], V[:0]), np.zeros((len(X), 2)))


def test_new_hyperparameters_compile_nothing(compilations):
    jk.gram(jk.rbf(0.5), Z)
    with compilations() as compiled:
        for gamma in (1, 2.0, np.float32(3), np.array(4)):
            jk.gram(jk.rbf(gamma), Z)
    assert not compiled
    with compilations() as compiled:
        jk.gram(jk.rbf(0.5), Z[:77])
    assert compiled


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda k: jk.gram(k, X[:, 0]), r"X\[:, None\]"),
        (lambda k: jk.gram(k, X, Z[:, :1]), "differ in shape"),
        (lambda k: k(X[0], Z[0, :1]), "differ in shape"),
        (lambda k: jk.gram(k, X[:, :0]), "no features"),
        (lambda k: jk.gram(k, X, Z * np.nan), "Z contains NaN"),
        (lambda k: jk.gram(k, [[1, 2], [3]]), "rectangular"),
        (lambda k: jk.gram(k, [["a"]]), "real numbers"),
        (lambda k: jk.gram(k, X + 1j), "real numbers"),
        (lambda k: jk.gram(k, np.ma.masked_less(X, 0)), "masked"),
        (lambda k: jk.gram(k, X, memory=100), "memory"),
        (lambda k: jk.gram_matvec(k, X, Z, V[1:]), "V must"),
        (lambda k: jk.check_kernel(k, X[:0]), "rows"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call(jk.rbf(1))


def test_rows_too_large_to_copy_give_the_same_products(monkeypatch):
    """They go uncentred, in tiles that divide them."""
    monkeypatch.setattr(prepared, "_MOST_CENTRED_BYTES", 2**26)
    Z, V = np.tile(normal(9, 2048) + 3, (1000, 1)), normal(9000, seed=1)
    found = jk.gram_matvec(jk.rbf(1 / 2048), Z[:3], Z, V, memory=2**20)
    close(found, gaussian(1 / 2048, Z[:3], Z[:9]) @ np.float64(V).reshape(1000, 9).sum(0), 1e-4)
