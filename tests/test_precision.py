"""Inputs on which plain float32 arithmetic goes wrong."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import close, gaussian, normal, points, slope
from scipy.spatial.distance import cdist

import jkernels as jk


def far_clusters(features, distance):
    """Close points round two opposite centres, which no shift brings near the origin."""
    centres = np.repeat([[distance], [-distance]], 20, 0) * normal(1, features, seed=1)
    return (centres + normal(40, features) / features**0.5).astype(np.float32)


@pytest.mark.parametrize("rows", [points(4096, 4096.5), points(4096, 4096.5, -4096, -4096.5)])
def test_close_points_far_from_zero(rows, run):
    K = np.asarray(run(jk.gram, jk.rbf(1), rows.astype(np.float32)))
    close(K, gaussian(1, rows))
    assert (K.diagonal() == 1).all()


@pytest.mark.parametrize("features", [2, 300])
@pytest.mark.parametrize(
    ("k", "formula"),
    [
        (jk.rbf(1), lambda r: np.exp(-(r**2))),
        (jk.matern(0.5, 1), lambda r: np.exp(-r)),
        (jk.radial(lambda r: jnp.maximum(1 - r / 2, 0) ** 2), lambda r: np.maximum(1 - r / 2, 0) ** 2),
        (jk.rbf(1) + 0 * jk.linear(), lambda r: np.exp(-(r**2))),
    ],
    ids=["rbf", "matern", "radial", "mixed"],
)
def test_cancellation_at_every_scale(k, formula, features):
    for distance in (0, 0.1, 0.3, 1, 3, 10, 100, 4096):
        X = far_clusters(features, distance)
        K = np.asarray(jk.gram(k, X))
        close(K, formula(cdist(X, X)))
        assert (K.diagonal() == 1).all()


def test_cancellation_in_tiled_products_and_their_gradients():
    X, v = far_clusters(300, 100), abs(normal(40))
    total = lambda gamma: jk.gram_matvec(jk.rbf(gamma), X[::3], X, v, memory=2**16).sum()
    expected = lambda gamma: (gaussian(gamma, X[::3], X) @ v).sum()
    close(jax.jit(jax.value_and_grad(total))(1.0), [expected(1.0), slope(expected, 1.0)])


def test_norms_that_overflow():
    close(jk.gram(jk.rbf(1), points(1e30, -1e30, 0, 1)), gaussian(1, points(1e30, -1e30, 0, 1)))


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_64_bit_input_keeps_its_digits(dtype):
    X = points(1_700_000_000, 1_700_000_001).astype(dtype)
    close(jk.gram(jk.rbf(1), X)[0, 1], 0.367879)
    close(jk.rbf(1)(*X), 0.367879)
    close(jax.jit(lambda gamma: jk.gram(jk.rbf(gamma), X[:1], X[1:]))(1.0), [[0.367879]])


def test_small_integers_do_not_wrap(run):
    X = points(100, 200).astype(np.uint8)
    close(run(jk.gram, jk.linear(), X)[0, 1], 20000)
    close(run(jk.gram, jk.rbf(0.0001), X), gaussian(0.0001, X))
    close(run(jk.gram, jk.laplacian(0.01), X), gaussian(0.0001, X))


def test_products_are_not_rounded_to_tf32():
    X = np.full((128, 64), 1 + 2**-12, np.float32)
    close(jk.gram(jk.linear(), X), np.full((128, 128), 64.031254))
    close(jk.gram(lambda x, z: x @ z, X), np.full((128, 128), 64.031254))
    close(jk.gram_matvec(jk.linear(), X, X, X), np.full((128, 64), 128 * 64 * (1 + 2**-12) ** 3))
    close(jax.grad(lambda Z: jk.gram(jk.linear(), Z, X).sum())(X), 128 * X)


def test_a_users_products_ask_for_full_precision():
    program = jax.jit(lambda X: jk.gram(lambda x, z: x @ z, X)).lower(normal(8, 4)).as_text()
    products = [line for line in program.splitlines() if "dot_general" in line and "xf32>" in line]
    assert products and all("HIGHEST" in line for line in products)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int32, bool])
@pytest.mark.parametrize("x64", [False, True])
def test_result_types(dtype, x64):
    k = jk.rbf(0.5) + jk.normalize(jk.polynomial(2)) * jk.radial(jnp.cos) + (lambda x, z: (x * z).sum())
    with jax.enable_x64(x64):
        result = jax.eval_shape(jk.gram, k, np.ones((3, 2), dtype))
    assert result.dtype == (np.float64 if x64 and dtype not in (np.float16, np.float32) else np.float32)
