"""A user's function gets integers, and its arithmetic on them does not wrap."""

import jax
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
    "weighted": lambda xp, x, z: (x * z) @ xp.array([0.5, 0.25]),
    "rearranged": lambda xp, x, z: xp.sort(xp.concatenate([x * z, xp.stack([x[0] ** 2, z[1]])]))[
        xp.array([0, 3])
    ].sum(),
    "added up in Python": lambda xp, x, z: sum(xp.cumsum(x * z)),
    "counted": lambda xp, x, z: (x == z).sum() ** 40,
}


@pytest.mark.parametrize("formula", FORMULAS.values(), ids=FORMULAS)
@jax.numpy_dtype_promotion("standard")
def test_sums_and_products(formula, run):
    expected = [[float(formula(np, x, z)) for z in X.astype(object)] for x in X.astype(object)]
    close(run(lambda X: jk.gram(lambda x, z: formula(jnp, x, z), X), X), expected)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, z: jax.nn.relu(x @ z),
        jax.checkpoint(lambda x, z: x @ z),
        lambda x, z: jax.lax.cond(x[0] > 0, lambda: x @ z, lambda: 0),
    ],
    ids=["custom rule", "checkpoint", "cond"],
)
def test_products_within_calls(f):
    close(jk.gram(f, abs(X)), abs(X) @ abs(X).T)


def test_an_operation_that_floats_cannot_follow_fails_clearly():
    scattered = lambda x, z: jnp.zeros(2, int).at[z % 2].add(x * z).sum()
    close(jk.gram(scattered, X[3:]), [[74]])
    with pytest.raises(ValueError, match="may overflow"):
        jk.gram(scattered, X)


def test_a_map_that_squares(run):
    close(run(lambda X: jk.gram(jk.warp(jk.linear(), jnp.square), X), X), X**2.0 @ X.T**2.0)


def test_a_hash_still_wraps(run):
    bucket = lambda x: abs((x * 1_103_515_245 + 12_345).min()) // 256 % 2**4
    codes = np.array([bucket(row) for row in X.astype(np.int32)])
    close(run(lambda X: jk.gram(lambda x, z: bucket(x) * 16 + bucket(z), X), X), codes[:, None] * 16 + codes)


def test_a_fit_on_small_integers_predicts_for_large_ones():
    model = jk.fit_ridge(lambda x, z: x @ z, [[1], [2]], [1, 2], alpha=5, fit_intercept=False)
    close(jk.predict(model, [[3], [2**31 - 1]]), [1.5, 2**30])
