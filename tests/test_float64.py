"""Float64 work keeps its digits under each of JAX's transformations, in 32-bit mode."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import close

import jkernels as jk
from jkernels.float64 import exactly, precisely
from jkernels.wide import Wide

BIG = 2.0**30


def cube(x):
    """x³, by way of wide terms that float32 would round it out of."""
    terms = exactly(lambda x: jnp.stack([x**3 + BIG * x, BIG * x]), Wide(jnp.float32(x)))
    return precisely(lambda _, terms: terms[0] - terms[1], np.dtype(np.float32), terms)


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
    ],
    ids=["value", "reverse", "forward", "hessian", "reverse twice", "checkpoint", "vmap"],
)
def test_transformations(function, expected, run):
    close(run(function, 1.5), expected)


def test_adding_up_the_parts_does_not_count_them_again():
    def total(x):
        square = exactly(jnp.square, Wide(x))
        return square.value + sum(square.remainders)

    close(jax.grad(total)(3.0), 6)


def test_your_own_rule_for_a_derivative_holds_in_float64():
    steep = jax.custom_jvp(lambda r: r)
    steep.defjvps(lambda tangent, *_: 5 * tangent)
    k = lambda scale: jk.dot_product(lambda product, scale: steep(scale * product), scale=scale)
    close(jax.grad(lambda scale: jk.predict(jk.expansion(k(scale), [[2.0]], [1.0]), [[3.0]])[0])(1.0), 30)
