"""A user's function gets integers, and its arithmetic on them does not wrap."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import close

import jkernels as jk
from jkernels.kernels.magnitudes import stays_in_range

X = np.array([[50_000, 3], [60_000, -70_000], [60_001, -70_000], [5, 7]])
FORMULAS = {
    "product": lambda xp, x, z: x @ z,
    "past 64 bits": lambda xp, x, z: (x * z).sum() ** 3,
    "exact though it cancels": lambda xp, x, z: x @ x - 2 * (x @ z) + z @ z,
    "compared": lambda xp, x, z: xp.where(((x - z) ** 2).sum() < 10, 1.0, 0.0),
    "guarded at 0": lambda xp, x, z: xp.where((((x - z) * 2**16) ** 2).sum() == 0, 1.0, 0.0),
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
        lambda x, z: jnp.zeros(2, int).at[z % 2].add(x * z).sum(),
        lambda x, z: jax.lax.fori_loop(0, 2, lambda i, total: total + x[i] * z[i], 0),
        lambda x, z: jax.lax.scan(lambda total, term: (total + term,) * 2, 0, x * z, reverse=True)[1].max(),
        lambda x, z: jax.lax.while_loop(
            lambda state: state[0] < jnp.sum(x > 0),
            lambda state: (state[0] + 1, state[1] + x[state[0]] * z[state[0]]),
            (0, 0),
        )[1],
    ],
    ids=["custom rule", "checkpoint", "cond", "scatter", "fori_loop", "scan", "while_loop"],
)
def test_products_within_calls_and_loops(f):
    close(jk.gram(f, abs(X)), abs(X) @ abs(X).T)


def test_sums_that_cancel_after_a_loop_or_a_branch():
    def squared_distance(x, z):
        add = lambda i, sums: sums + jnp.stack([x[i] * x[i], x[i] * z[i], z[i] * z[i]])
        xx, xz, zz = jax.lax.fori_loop(0, 2, add, jnp.zeros(3, int))
        return xx + zz + jax.lax.cond(x[0] > 0, lambda: -2 * xz, lambda: 0)

    close(jk.gram(squared_distance, X[1:3]), [[0, 1], [1, 0]])


@jax.custom_jvp
def root_of_product(scale, count):
    return jnp.sqrt(scale * count.astype(float))


root_of_product.defjvps(lambda tangent, root, scale, count: tangent * root / scale / 2, None)


@pytest.mark.parametrize(
    "root",
    [
        root_of_product,
        lambda scale, n: jax.lax.cond(n > 0, lambda: jnp.sqrt(scale * n.astype(float)), lambda: 0.0),
    ],
    ids=["custom rule", "cond"],
)
def test_a_guarded_root_keeps_its_derivative(root):
    k = lambda scale: lambda x, z: jnp.exp(-root(scale, ((x - z) ** 2).sum()))
    close(jax.grad(lambda scale: jk.gram(k(scale), [[0], [1]]).sum())(1.0), -np.exp(-1))


def test_counting_common_subsequences():
    """Words of 20 equal letters share C(40, 20) − 1 pairs of them."""

    def count(x, z):
        def read(counts, letter):
            return counts + jnp.append(0, jnp.cumsum(jnp.where(z == letter, counts[:-1], 0))), None

        return jax.lax.scan(read, jnp.ones(len(z) + 1, int), x)[0][-1] - 1

    words = np.stack([np.zeros(20, int), np.arange(20)])
    close(jk.gram(count, words), [[math.comb(40, 20) - 1, 20], [20, 2**20 - 1]])


def edit_distance(x, z, cost=1):
    def cell(letter, left, above):
        best = jnp.minimum(above[0] + cost * (letter != above[2]), jnp.minimum(left, above[1]) + cost)
        return best, best

    def row(last, letter):
        rest = jax.lax.scan(functools.partial(cell, letter), last[0] + cost, (last[:-1], last[1:], z))[1]
        return jnp.append(last[0] + cost, rest), None

    return jax.lax.scan(row, cost * jnp.arange(len(z) + 1), x)[0][-1]


@pytest.mark.parametrize("cost", [1, 10**9])
@jax.numpy_dtype_promotion("standard")
def test_an_edit_distance_runs_as_written_unless_it_could_wrap(cost):
    words = np.array([list(word.encode()) for word in ("kitten", "sittin", "banana")])
    distance = functools.partial(edit_distance, cost=cost)
    close(jk.gram(distance, words[:1], words) / cost, [[0, 2, 6]])
    assert stays_in_range(jax.make_jaxpr(distance)(words[0], words[1])) == (cost == 1)


@pytest.mark.parametrize(
    ("turn", "turns", "expected"),
    [
        (lambda n: n + n, 40, 2**40),
        (lambda n: n + 2**20, 4096, 2**32 + 1),
        (lambda n: (n + 1) * n, 6, 10650056950806),
    ],
)
def test_a_loop_that_outgrows_a_small_start(turn, turns, expected):
    grown = lambda x, z: jax.lax.fori_loop(0, turns, lambda _, n: turn(n), (x == z).all().astype(int))
    close(jk.gram(grown, X[:1]), [[expected]])


def test_an_operation_that_floats_cannot_follow_fails_clearly():
    largest = lambda x, z: jax.lax.reduce(x * z, 0, lambda a, b: jnp.maximum(a, b), [0])
    close(jk.gram(largest, X[3:]), [[49]])
    with pytest.raises(ValueError, match="may overflow"):
        jk.gram(largest, X)


def test_a_map_that_squares(run):
    close(run(lambda X: jk.gram(jk.warp(jk.linear(), jnp.square), X), X), X**2.0 @ X.T**2.0)


def test_a_hash_still_wraps(run):
    bucket = lambda x: abs((x * 1_103_515_245 + 12_345).min()) // 256 % 2**4
    codes = np.array([bucket(row) for row in X.astype(np.int32)])
    close(run(lambda X: jk.gram(lambda x, z: bucket(x) * 16 + bucket(z), X), X), codes[:, None] * 16 + codes)


def test_a_rolling_hash_still_wraps():
    roll = lambda code, letter: code * 1_000_003 + letter
    bucket = lambda x: jax.lax.fori_loop(0, 2, lambda i, code: roll(code, x[i]), 7) % 101
    codes = roll(roll(np.full(4, 7, np.int32), np.int32(X[:, 0])), np.int32(X[:, 1])) % 101
    close(jk.gram(lambda x, z: bucket(x) * bucket(z), X), np.outer(codes, codes))


def test_a_fit_on_small_integers_predicts_for_large_ones():
    model = jk.fit_ridge(lambda x, z: x @ z, [[1], [2]], [1, 2], alpha=5, fit_intercept=False)
    close(jk.predict(model, [[3], [2**31 - 1]]), [1.5, 2**30])
