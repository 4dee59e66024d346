"""Work in 64-bit mode keeps its digits under each of JAX's transformations, called from 32-bit mode."""

import copy
import pickle

import jax
import jax.numpy as jnp
import pytest
from reference import close, points

import jkernels as jk
from jkernels.runtime.x64 import in_x64

BIG = 2.0**30


def cube(x):
    """x³, by way of float64 terms that float32 would round it out of."""
    terms = in_x64(lambda: jnp.stack([(wide := jnp.float64(x)) ** 3 + BIG * wide, BIG * wide]))
    return in_x64(lambda: (terms[0] - terms[1]).astype(jnp.float32))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (cube, 3.375),
        (jax.grad(cube), 6.75),
        (jax.jacfwd(cube), 6.75),
        (jax.hessian(cube), 9),
        (jax.grad(jax.grad(cube)), 9),
        (jax.grad(jax.checkpoint(cube)), 6.75),
        (jax.grad(lambda x: jax.vmap(cube)(jnp.stack([x, 2 * x])).sum()), 9 * 6.75),
        (jax.grad(lambda x: jax.lax.map(cube, jnp.stack([x, 2 * x])).sum()), 9 * 6.75),
    ],
    ids=["value", "reverse", "forward", "hessian", "reverse twice", "checkpoint", "vmap", "scan"],
)
def test_transformations(function, expected, run):
    close(run(function, 1.5), expected)


def test_a_result_that_does_not_move_has_no_tangent():
    def root_of_zero(x):
        moved, zero = in_x64(lambda: (2 * x, jnp.float32(0)))
        return moved + jnp.sqrt(zero)

    assert jax.jvp(root_of_zero, (1.0,), (1.0,))[1] == 2


def test_a_gradient_solves_once():
    def loops(transform):
        fit = lambda gamma: jk.fit_perceptron(jk.rbf(gamma), points(0, 1), [0, 1])
        program = jax.jit(transform(lambda gamma: jk.decision_function(fit(gamma), points(2))[0]))
        return program.lower(1.0).as_text().count("call @_advance")

    assert loops(jax.value_and_grad) == loops(lambda f: f) == 1


def test_your_own_rule_for_a_derivative_holds_in_float64():
    steep = jax.custom_jvp(lambda r: r)
    steep.defjvps(lambda tangent, *_: 5 * tangent)
    k = lambda scale: jk.dot_product(lambda product, scale: steep(scale * product), scale=scale)
    close(jax.grad(lambda scale: jk.predict(jk.expansion(k(scale), [[2.0]], [1.0]), [[3.0]])[0])(1.0), 30)


@pytest.fixture
def cancelling():
    """A model that is 0.1 at 1, and would be 0 with float32 coefficients."""
    return jk.expansion(jk.linear(), points(1, 1), [1e8 + 0.1, -1e8])


@pytest.mark.parametrize(
    "carry",
    [
        copy.deepcopy,
        lambda model: pickle.loads(pickle.dumps(model)),
        jax.jit(lambda model: model),
        jax.device_get,
    ],
)
def test_a_float64_model_keeps_its_digits(cancelling, carry):
    close(jk.predict(carry(cancelling), points(1)), [0.1])


def test_a_narrowed_model_is_an_error(cancelling):
    with pytest.raises(ValueError, match="narrowed to float32"):
        jax.jit(jk.predict)(jax.device_get(cancelling), points(1))


def test_your_own_arithmetic_on_a_float64_model(cancelling):
    assert cancelling.coef.sum() == pytest.approx(0.1) and jnp.abs(cancelling.coef).max() == 1e8
    size = lambda scale: jnp.square(jk.expansion(jk.linear(), points(1), [scale], scale).coef).sum()
    close(jax.jit(jax.grad(size))(3.0), 6)
