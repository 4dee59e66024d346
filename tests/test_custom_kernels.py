"""A user's own functions, and what they close over."""

import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import close, gaussian, normal, slope
from scipy.spatial.distance import cdist

import jkernels as jk

X = normal(12, 3)


def bell(x, z, gamma):
    return jnp.exp(-jnp.sum(gamma * (x - z) ** 2))


CLOSURES = {
    "function": lambda gamma: lambda x, z: bell(x, z, gamma),
    "radial": lambda gamma: jk.radial(lambda r: jnp.exp(-gamma * r**2)),
    "warp": lambda gamma: jk.warp(jk.rbf(1), lambda x: x * gamma**0.5),
    "inner jit": lambda gamma: jax.jit(lambda x, z: bell(x, z, gamma)),
    "kernel in a function": lambda gamma: lambda x, z: jk.rbf(gamma)(x, z),
}
PARAMETERS = {
    "kernel": lambda gamma: jk.kernel(bell, gamma=gamma),
    "squared": lambda gamma: jk.radial(lambda square, g: jnp.exp(-g * square), squared=True, g=gamma),
    "dot_product": lambda gamma: jk.normalize(jk.dot_product(lambda t, g: jnp.exp(2 * g * t), g=gamma)),
}
WAYS = CLOSURES | PARAMETERS


@pytest.mark.parametrize("way", WAYS)
def test_new_values_give_new_answers(way):
    for gamma in (0.5, 0.25, jnp.array(0.3), jnp.array(0.6)):
        close(jk.gram(WAYS[way](gamma), X), gaussian(float(gamma), X))


@pytest.fixture
def quick_collections():
    """JAX's check for leaks collects garbage often, which is slow on all that earlier tests left."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.mark.usefixtures("quick_collections")
@pytest.mark.parametrize("way", WAYS)
def test_traced_values_are_mapped_and_differentiated(way):
    gammas = np.array([0.25, 0.5])
    with jax.check_tracer_leaks(way != "inner jit"):  # JAX's own cache holds on to a jitted closure
        gradients = jax.jit(jax.vmap(jax.grad(lambda gamma: jk.gram(WAYS[way](gamma), X).sum())))(gammas)
    close(gradients, [slope(lambda gamma: gaussian(gamma, X).sum(), at) for at in gammas], 1e-4)


@pytest.mark.parametrize("way", PARAMETERS)
def test_new_parameters_compile_nothing(way, compilations):
    jk.gram(PARAMETERS[way](0.5), X)
    with compilations() as compiled:
        jk.gram(PARAMETERS[way](0.7), X)
    assert not compiled


@pytest.mark.parametrize("array", [np.array, jnp.array])
def test_new_closed_over_arrays_compile_nothing(array, compilations):
    first, second = array([0.5, 0.5, 0.5]), array([0.7, 0.7, 0.7])
    jk.gram(lambda x, z: jax.nn.relu(bell(x, z, first)), X)
    with compilations() as compiled:
        K = jk.gram(lambda x, z: jax.nn.relu(bell(x, z, second)), X)
    assert not compiled
    close(K, gaussian(0.7, X))


def test_one_function_follows_its_changing_closure():
    state = {"number": 1.0, "array": np.ones(3, np.float32)}
    k = jk.kernel(lambda x, z: bell(x, z, state["number"] * state["array"]))
    close(jk.gram(k, X), gaussian(1, X))
    state["number"] = 0.5
    close(jk.gram(k, X), gaussian(0.5, X))
    state["array"][:] = 0.5
    close(jk.gram(k, X), gaussian(0.25, X))


def test_a_wrapped_function_is_an_argument_of_jit():
    for gamma in (0.5, 0.25):
        close(jax.jit(jk.gram)(jk.kernel(bell, gamma=gamma), X), gaussian(gamma, X))


@pytest.mark.parametrize(("norm", "metric"), [(1, "cityblock"), (2, "euclidean")])
@pytest.mark.parametrize("squared", [False, True])
def test_radial_norms(norm, metric, squared):
    k = jk.radial(lambda r: 1 / (1 + r), norm=norm, squared=squared)
    close(jk.gram(k, X), 1 / (1 + cdist(X, X, metric) ** (1 + squared)))


def test_integers_and_text_are_static_options():
    def f(x, z, first, how):
        return getattr(jnp, how)(x[:first] * z[:first])

    for first in (1, 2):
        close(jk.gram(jk.kernel(f, first=first, how="sum"), X), X[:, :first] @ X[:, :first].T)


def test_a_function_sees_wide_unshifted_integers(run):
    rows = np.array([[100], [200]], np.uint8)
    close(run(lambda rows: jk.gram(lambda x, z: (x * z).sum(), rows), rows), [[1e4, 2e4], [2e4, 4e4]])
    tokens = np.array([[2**24, 1], [2**24 + 1, 1]])
    close(run(lambda rows: jk.gram(lambda x, z: (x == z).sum(), rows), tokens), [[2, 1], [1, 2]])


def test_unsigned_differences_do_not_wrap(run):
    rows = np.array([[1], [3]], np.uint32)
    close(run(lambda rows: jk.gram(lambda x, z: abs(x - z).sum(), rows), rows), [[0, 2], [2, 0]])


def test_a_function_may_return_a_constant_or_a_truth_value():
    k = jk.dot_product(lambda _: 1) + (lambda x, z: 2.0) + jk.radial(lambda r: r == 0)
    close(jk.gram(k, X), 3 + np.eye(len(X)))


def test_warp_looks_up_integers_in_a_table():
    tokens = np.array([[0, 3], [5, 1], [2, 2]])
    k = jk.warp(jk.rbf(0.5), lambda x, table: table[x], table=X)
    close(jk.gram(k, tokens), gaussian(0.5, X[tokens].reshape(3, -1)))


def test_examples_may_be_images():
    images = normal(6, 4, 4) / 3
    for k in (jk.rbf(0.5), jk.kernel(bell, gamma=0.5)):
        close(jk.gram(k, images), gaussian(0.5, images.reshape(6, -1)))


def test_a_function_may_use_a_loop_or_a_random_key():
    key = jax.random.key(0)
    projection = np.asarray(jax.random.normal(key, (3,)))
    k = jk.warp(jk.linear(), lambda x: x * jax.random.normal(key, (3,)))
    close(jk.gram(k, X), X * projection**2 @ X.T)
    looped = lambda x, z: jax.lax.fori_loop(0, 3, lambda i, total: total + x[i] * z[i], 0.0)
    close(jk.gram(looped, X), X @ X.T)


@pytest.mark.parametrize(
    ("k", "error", "cause"),
    [
        (lambda x, z: x * z, ValueError, "scalar"),
        (lambda x, z: np.exp(x @ z), TypeError, "jax.numpy"),
        (lambda x, z: 1.0 if x[0] > z[0] else 0.0, TypeError, "jnp.where"),
        ("rbf", TypeError, "Expected a kernel"),
        (jk.rbf, TypeError, "rbf"),
    ],
)
def test_unusable_functions_are_explained(k, error, cause):
    with pytest.raises(error, match=cause):
        jk.gram(k, X)


@pytest.mark.parametrize("mode", ["jvp", "vjp"])
def test_a_derivative_rule_follows_its_closure(mode):
    def kernel_with(factor):
        same = (jax.custom_jvp if mode == "jvp" else jax.custom_vjp)(lambda value: value)
        if mode == "jvp":
            same.defjvps(lambda tangent, *_: factor * tangent)
        else:
            same.defvjp(lambda value: (value, None), lambda _, cotangent: (factor * cotangent,))
        return lambda x, z: same(x @ z)

    one = np.ones((1, 1), np.float32)
    slopes = [jax.grad(lambda X, f=f: jk.gram(kernel_with(f), X, one).sum())(one) for f in (2.0, 3.0)]
    close(np.ravel(slopes), [2, 3])


@pytest.mark.parametrize(
    ("f", "recognised"),
    [
        (lambda x, z: jnp.exp(-jnp.sum((x - z) ** 2)), True),
        (lambda x, z: 1 / (1 + jnp.square(abs(z - x)).sum()), True),
        (lambda x, z: jnp.exp(-jnp.linalg.norm(x - z)), True),
        (lambda x, z: jax.nn.relu(3 - (d := x - z) @ d) + jnp.sqrt((d * d).sum()), True),
        (lambda x, z: ((x - z) * (z - x)).sum(), False),
        (lambda x, z: ((x - z) * abs(x - z)).sum(), False),
        (lambda x, z: ((x - z) ** 4).sum(), False),
        (lambda x, z: ((x - z)[:2] ** 2).sum(), False),
        (lambda x, z: ((x - z) ** 2).sum() + x[0] * z[0], False),
        (lambda x, z: ((x - x) ** 2).sum(), False),
        (lambda x, z: jnp.linalg.norm(x - z, 1), False),
        (lambda x, z: jnp.where(((x - z) ** 2).sum() <= 9, 1.0, 0.0), False),
    ],
)
def test_functions_of_a_distance_take_the_matrix_product(f, recognised):
    rows = 100 + normal(12, 5)
    assert bool(jk.expansion(f, rows, np.ones(12)).kernel.function.code.of_distance) == recognised
    close(jk.gram(f, rows), jax.vmap(jax.vmap(f, (None, 0)), (0, None))(rows, rows))


def rolling_hash(x, z):
    code = lambda row: jnp.abs((row * 1_103_515_245 + 12_345).sum()) // 65_536
    return code(x) * code(z) % 9973


def test_a_function_of_int32_rows_computes_what_it_computes_alone(run):
    rows = np.array([[50_000, 3], [60_000, -70_000], [5, 7]], np.int32)
    expected = [[rolling_hash(jnp.asarray(x), jnp.asarray(z)) for z in rows] for x in rows]
    close(run(lambda rows: jk.gram(rolling_hash, rows), rows), expected)
    close(run(jk.kernel(rolling_hash).__call__, rows[0], rows[1]), expected[0][1])


def test_other_integer_rows_have_64_bits():
    rows = np.array([[50_000, 3], [60_000, -70_000]])
    close(jk.gram(lambda x, z: x @ z, rows), rows @ rows.T)
    model = jk.fit_ridge(lambda x, z: x @ z, [[1], [2]], [1, 2], alpha=5, fit_intercept=False)
    close(jk.predict(model, [[3], [2**31 - 1]]), [1.5, 2**30])


def test_a_loop_that_insists_on_32_bits_still_runs():
    def total(dtype):
        return lambda x, z: jax.lax.scan(
            lambda total, term: (total + term, None), jnp.zeros((), dtype), x * z
        )[0]

    rows = np.array([[1, 2], [3, 4]])
    close(jk.gram(total(np.int32), rows), rows @ rows.T)
    close(jk.predict(jk.expansion(total(np.float32), 1.0 * rows, [1, 1]), rows), (rows @ rows.T).sum(1))


def test_random_features_are_the_same_in_a_float64_fit():
    key = jax.random.key(0)
    k, features = (
        jk.warp(jk.linear(), lambda x: x * jax.random.normal(key, (3,))),
        X * np.asarray(jax.random.normal(key, (3,))),
    )
    close(jk.predict(jk.expansion(k, X, np.ones(12)), X), (features @ features.T).sum(1))
