"""A user's function gets integers, and its arithmetic on them does not wrap."""

import jax.numpy as jnp
import numpy as np
import pytest
from reference import close

import jkernels as jk

X = np.array([[50_000, 3], [60_000, -70_000], [60_001, -70_000], [5, 7]])
FORMULAS = {
    "product": lambda xp, x, z: x @ z,
    "past 64 bits": lambda xp, x, z: (x * z).sum() ** 3,
    "exact though it cancels": lambda xp, x, z: x @ x - 2 * (x @ z) + z @ z,
    "compared": lambda xp, x, z: xp.where(((x - z) ** 2).sum() < 10, 1.0, 0.0),
    "capped": lambda xp, x, z: xp.minimum(abs(x * z), 100).sum(),
    "counted": lambda xp, x, z: (x == z).sum() ** 40,
}


@pytest.mark.parametrize("formula", FORMULAS.values(), ids=FORMULAS)
def test_sums_and_products(formula, run):
    expected = [[float(formula(np, x, z)) for z in X.astype(object)] for x in X.astype(object)]
    close(run(lambda X: jk.gram(lambda x, z: formula(jnp, x, z), X), X), expected)


def test_a_map_that_squares(run):
    close(run(lambda X: jk.gram(jk.warp(jk.linear(), jnp.square), X), X), X**2.0 @ X.T**2.0)


def test_a_hash_still_wraps(run):
    bucket = lambda x: (x[0] * 1_000_003 + x[1]) % 2**4
    codes = np.array([bucket(row) for row in X])
    close(run(lambda X: jk.gram(lambda x, z: bucket(x) * 16 + bucket(z), X), X), codes[:, None] * 16 + codes)


def test_a_fit_on_small_integers_predicts_for_large_ones():
    model = jk.fit_ridge(lambda x, z: x @ z, [[1], [2]], [1, 2], alpha=5, fit_intercept=False)
    close(jk.predict(model, [[3], [2**31 - 1]]), [1.5, 2**30])
