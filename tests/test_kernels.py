"""The built-in kernels' values, derivatives and arguments."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import close, gaussian, normal, points, slope
from scipy.interpolate import BSpline
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import Matern, RationalQuadratic
from sklearn.metrics import pairwise

import jkernels as jk

X, Z = abs(normal(12, 3)) / 2, abs(normal(5, 3, seed=1)) / 2
W = np.array([0.5, 1.0, 2.0])


def periodic(period, lengthscale):
    return lambda X, Z: np.exp(-2 * ((np.sin(np.pi * (X[:, None] - Z) / period) / lengthscale) ** 2).sum(2))


def bspline(degree, lengthscale):
    B = BSpline.basis_element(np.arange(degree + 2) - (degree + 1) / 2, extrapolate=False)
    return lambda X, Z: (np.nan_to_num(B((X[:, None] - Z) / lengthscale)) / B(0)).prod(2)


BUILT_IN = [
    (jk.linear(), pairwise.linear_kernel),
    (jk.polynomial(3, 0.5, 2), lambda X, Z: pairwise.polynomial_kernel(X, Z, 3, 0.5, 2)),
    (jk.polynomial(2, W), lambda X, Z: (X * W @ Z.T + 1) ** 2),
    (jk.rbf(0.7), lambda X, Z: pairwise.rbf_kernel(X, Z, 0.7)),
    (jk.rbf(sigma=2), lambda X, Z: pairwise.rbf_kernel(X, Z, 1 / 8)),
    (jk.rbf(W), lambda X, Z: gaussian(1, X * W**0.5, Z * W**0.5)),
    (jk.exponential(0.3), lambda X, Z: np.exp(0.6 * X @ Z.T)),
    (jk.laplacian(0.7), lambda X, Z: pairwise.laplacian_kernel(X, Z, 0.7)),
    (jk.laplacian(W, norm=2), lambda X, Z: np.exp(-cdist(X * W, Z * W))),
    (jk.matern(0.5, 1.3), Matern(1.3, nu=0.5)),
    (jk.matern(1.5, W), Matern(W, nu=1.5)),
    (jk.matern(2.5, 1.3), Matern(1.3, nu=2.5)),
    (jk.rational_quadratic(0.8, 1.3), RationalQuadratic(1.3, 0.8)),
    (jk.periodic(0.9, W), periodic(0.9, W)),
    (jk.bspline(1), bspline(1, 1)),
    (jk.bspline(3, W), bspline(3, W)),
    (jk.bspline(9, 0.4), bspline(9, 0.4)),
    (jk.chi2(0.7), lambda X, Z: pairwise.chi2_kernel(X, Z, 0.7)),
    (jk.sigmoid(0.5, -1), lambda X, Z: pairwise.sigmoid_kernel(X, Z, 0.5, -1)),
    (jk.constant(2), lambda X, Z: np.full((len(X), len(Z)), 2)),
]
each_built_in = pytest.mark.parametrize(("k", "formula"), BUILT_IN, ids=[repr(k) for k, _ in BUILT_IN])


@each_built_in
def test_matrix_pairs_and_diagonal_match_the_formula(k, formula):
    expected = formula(X.astype(float), Z.astype(float))
    close(jk.gram(k, X, Z), expected)
    close([[k(x, z) for z in Z[:2]] for x in X[:3]], expected[:3, :2])
    close(jk.gram_diagonal(k, X), formula(X.astype(float), X.astype(float)).diagonal())


@each_built_in
def test_all_but_sigmoid_pass_check_kernel(k, formula):
    check = jk.check_kernel(k, X)
    assert check.symmetric
    assert check.ok == (k.name != "sigmoid")
    close(check.min_eigenvalue, np.linalg.eigvalsh(formula(X.astype(float), X.astype(float)))[0], 1e-4)


@each_built_in
def test_float64_values_and_gradients(k, formula):
    X64, Z64 = X.astype(float), Z.astype(float)

    def total(k, X):
        K = jk.gram(k, X, Z64)
        return K.sum(), K

    with jax.enable_x64():
        (by_kernel, by_rows), K = jax.jit(jax.grad(total, (0, 1), has_aux=True))(k, X64)
        assert K.dtype == np.float64
    close(K, formula(X64, Z64), 1e-11)
    close(np.sum(np.asarray(by_rows)), slope(lambda shift: formula(X64 + shift, Z64).sum(), 0.0, 1e-7))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(by_kernel))


def test_check_kernel_names_what_is_wrong():
    assert not jk.check_kernel(lambda x, z: x[0] * z[1], X).symmetric
    assert not jk.check_kernel(lambda x, z: -x @ z, X).diagonal_ok
    sine_of_distance = jk.radial(lambda r: jnp.exp(-2 * jnp.sin(jnp.pi * r) ** 2))
    check = jk.check_kernel(sine_of_distance, [[0, 0], [1, 0], [0, 1]])
    assert check.symmetric and check.diagonal_ok and not check.psd and not check.ok
    close(check.min_eigenvalue, -0.338386)


def test_check_kernel_fails_a_kernel_that_is_not_finite():
    assert not jk.check_kernel(jk.exponential(1000), X).ok
    assert not jk.check_kernel(lambda x, z: jnp.sqrt(x @ z - 1), X).ok


@pytest.mark.parametrize("k", [jk.periodic(1, 1), jk.bspline(1), jk.bspline(3)], ids=repr)
@pytest.mark.parametrize("features", [2, 40])
def test_periodic_and_bspline_are_psd_in_any_dimension(k, features):
    assert jk.check_kernel(k, normal(60, features) / features**0.5).ok


def test_closed_forms_in_two_dimensions():
    close(jk.gram(jk.periodic(1, 1), [[0, 0], [1, 0], [0, 1]]), np.ones((3, 3)))
    close(jk.periodic(1, 1)([0, 0], [0.25, 0.5]), 0.049787)
    close(jk.matern(2.5, 5)([0, 0], [3, 4]), 0.523994)


@pytest.mark.parametrize(("nu", "curvature"), [(1.5, 3), (2.5, 5 / 3)])
@pytest.mark.parametrize("through_gram", [False, True])
def test_matern_derivatives_at_zero_distance(nu, curvature, through_gram):
    k = jk.matern(nu, 1)

    def f(x, z):
        return jk.gram(k, x[None, None], z[None, None])[0, 0] if through_gram else k(x[None], z[None])

    first, second = jax.jit(jax.value_and_grad(jax.grad(f), 1))(0.0, 0.0)
    close([first, second], [0, curvature])


@pytest.mark.parametrize("k", [jk.laplacian(1), jk.laplacian(1, norm=2), jk.matern(0.5, 1)], ids=repr)
def test_a_kink_at_zero_distance_has_gradient_zero(k):
    close(jax.jit(jax.grad(k))(jnp.zeros(1), jnp.zeros(1)), [0])


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda lengthscale: jk.matern(1.5, lengthscale), 1.061527),
        (lambda lengthscale: jk.matern(2.5, lengthscale), 1.152881),
        (jk.laplacian, -0.735759),
        (lambda gamma: jk.laplacian(gamma, norm=2), -0.735759),
    ],
)
def test_hyperparameter_gradients_survive_the_diagonal(make, expected):
    close(jax.jit(jax.grad(lambda value: jk.gram(make(value), points(0, 1)).sum()))(1.0), expected)


def test_a_kernel_is_an_immutable_pytree_of_floats():
    close(jax.grad(lambda k: k([0], [1]))(jk.rbf(1)).gamma, -np.exp(-1))
    close(jax.vmap(lambda gamma: jk.rbf(gamma)([0], [1]))(W), np.exp(-W))
    assert jax.tree.leaves(jk.polynomial(3, 2, 4)) == [2.0, 4.0]
    with pytest.raises(AttributeError):
        jk.rbf(1).gamma = 2


def test_jit_tells_apart_kernels_with_the_same_fields():
    call = jax.jit(lambda k: k([1], [3]))
    close([call(make(0.5)) for make in (jk.rbf, jk.exponential, jk.chi2)], np.exp([-2, 3, -0.5]))


def test_precomputed_reads_row_numbers(run):
    K = gaussian(1, X)
    rows, columns = np.array([3, 0, 7]), np.array([1, 3])
    close(run(jk.gram, jk.precomputed(K), rows, columns), K[np.ix_(rows, columns)])
    close(jk.precomputed(K)(2, 5), K[2, 5])
    assert jk.check_kernel(jk.precomputed(K), np.arange(len(K))).ok


@pytest.mark.parametrize("row", [-1, 3, 0.5])
def test_precomputed_refuses_other_rows(row):
    with pytest.raises(ValueError, match="row numbers"):
        jk.gram(jk.precomputed(np.eye(3)), np.array([0, row]))


def test_default_gamma(run):
    close(run(jk.default_gamma, np.array([[0, 0], [2, 4]])), 0.181818)
    assert 0 < run(jk.default_gamma, np.full((2, 2), 7.0)) < np.inf


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: jk.rbf(-1), "gamma"),
        (lambda: jk.rbf(np.nan), "gamma"),
        (lambda: jk.rbf(), "exactly one"),
        (lambda: jk.rbf(1, sigma=1), "exactly one"),
        (lambda: jk.rbf(sigma=0), "sigma"),
        (lambda: jk.polynomial(1.5), "degree"),
        (lambda: jk.matern(2, 1), "nu"),
        (lambda: jk.matern(1.5, 0), "lengthscale"),
        (lambda: jk.laplacian(1, norm=3), "norm"),
        (lambda: jk.bspline(2), "degree"),
        (lambda: jk.constant(-1), "value"),
        (lambda: jk.precomputed(np.ones(3)), "matrix"),
        (lambda: jk.gram(jk.rbf([1, 2]), X), "one per feature"),
        (lambda: jk.gram(jk.chi2(1), -X), "non-negative"),
    ],
)
def test_bad_arguments_are_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
