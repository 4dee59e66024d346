"""Kernels built from kernels."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import close, gaussian, normal, points

import jkernels as jk

X = normal(12, 3) / 2
X64 = X.astype(float)
rbf, linear = jk.rbf(0.5), jk.linear()
G, L = gaussian(0.5, X), X64 @ X64.T


def cosine(K):
    return K / np.sqrt(np.outer(K.diagonal(), K.diagonal()))


COMPOSITIONS = [
    (jk.add(rbf, linear, lambda x, z: x @ z), G + 2 * L),
    (jk.multiply(rbf, linear, rbf), G * L * G),
    (sum([np.float64(2) * rbf, linear * 3, 1]), 2 * G + 3 * L + 1),
    (jk.scale(jk.power(linear, 3), 2) + rbf**0, 2 * L**3 + 1),
    (jk.exp(rbf), np.exp(G)),
    (jk.power_series(linear + rbf, [1, 0, 2]), 1 + 2 * (L + G) ** 2),
    (jk.power_series(rbf, [3]), np.full_like(G, 3)),
    (0.5 * rbf + 0.5 * jk.normalize(jk.polynomial(2)), G / 2 + cosine((L + 1) ** 2) / 2),
    (jk.normalize(rbf + linear), cosine(G + L)),
    (jk.normalize(3 * rbf * linear**2), cosine(G * L**2)),
    (jk.normalize(jk.exp(2 * linear)), cosine(np.exp(2 * L))),
    (jk.normalize(jk.exp(0.5 * linear + rbf)), cosine(np.exp(L / 2 + G))),
    (jk.normalize(lambda x, z: (1 + x @ z) ** 2), cosine((1 + L) ** 2)),
    (jk.warp(rbf, lambda x, by: jnp.tanh(by * x), by=2.0), gaussian(0.5, np.tanh(2 * X64))),
    (jk.warp(rbf, jnp.sum), gaussian(0.5, X64.sum(1, keepdims=True))),
    (jk.normalize(jk.warp(linear, lambda x: jnp.outer(x, x))), cosine(L**2)),
    (
        jk.on_columns(rbf, [0, -1]) * jk.on_columns(linear, 1) + rbf,
        gaussian(0.5, X[:, [0, 2]]) * np.outer(X64[:, 1], X64[:, 1]) + G,
    ),
]


@pytest.mark.parametrize(("k", "expected"), COMPOSITIONS, ids=[repr(k) for k, _ in COMPOSITIONS])
def test_compositions_are_right_and_psd(k, expected):
    close(jk.gram(k, X), expected)
    close(jax.jit(lambda k, x, z: k(x, z))(k, X[0], X[1]), expected[0, 1])
    assert jk.check_kernel(k, X).ok


@pytest.mark.parametrize("columns", [[0, 1], slice(2), slice(0, 2), [True, True, False], range(2)])
def test_ways_to_name_columns(columns):
    close(jk.gram(jk.on_columns(rbf, columns), X), gaussian(0.5, X[:, :2]))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: -1 * rbf, "scale"),
        (lambda: jk.scale(rbf, np.nan), "scale"),
        (lambda: rbf + -1, "non-negative"),
        (lambda: rbf**0.5, "exponent"),
        (lambda: rbf**-1, "exponent"),
        (lambda: jk.power_series(rbf, [1, -1]), "coefficient"),
        (lambda: jk.power_series(rbf, []), "non-empty"),
        (lambda: jk.on_columns(rbf, []), "column"),
        (lambda: jk.on_columns(rbf, slice(-2, 3)), "column"),
        (lambda: jk.gram(jk.on_columns(rbf, [3]), X), "columns"),
    ],
)
def test_refusals(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_traced_weights_are_accepted_and_differentiated():
    def total(weight):
        return jk.gram(weight * rbf + jk.power_series(linear, [1, weight]), X).sum()

    close(jax.jit(jax.grad(total))(0.5), (G + L).sum())


@pytest.mark.parametrize("k", [jk.exponential(1), jk.exp(2 * linear), jk.exponential(0.5) ** 2], ids=repr)
def test_normalized_exponential_is_rbf_where_it_overflows(k, run):
    assert np.isinf(k([7], [7.5]))
    close(run(jk.gram, jk.normalize(k), points(7, 7.5)), gaussian(1, points(7, 7.5)))
    close(jk.normalize(k)([7], [7.5]), 0.778801)


def test_cosine_of_a_zero_vector_is_zero_with_a_finite_gradient(run):
    k, rows = jk.normalize(linear), np.array([[0.0, 0], [3, 4], [4, 3]])
    close(run(jk.gram, k, rows), [[0, 0, 0], [0, 1, 0.96], [0, 0.96, 1]])
    assert np.isfinite(run(jax.grad(lambda rows: jk.gram(k, rows).sum()), rows)).all()
    assert np.isfinite(run(jax.grad(k), rows[0], rows[1])).all()


def test_a_power_of_a_negative_value(run):
    value, gradient = run(jax.value_and_grad(linear**3), np.array([-2.0]), np.array([3.0]))
    close([value, gradient[0]], [-216, 324])


@pytest.mark.parametrize(
    "k",
    [0.5 * rbf + 0.5 * jk.normalize(jk.polynomial(2)), jk.radial(jnp.cos), jk.dot_product(jnp.sinh)],
    ids=repr,
)
def test_compositions_and_profiles_use_a_matrix_product(k):
    program = jax.jit(jk.gram).trace(k, normal(40, 123), normal(30, 123)).lower().as_text()
    assert "(tensor<40x123xf32>, tensor<123x30xf32>) -> tensor<40x30xf32>" in program
