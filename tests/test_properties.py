"""Properties that hold for any input, on seeded random ones. Shapes repeat, so that little is compiled."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from reference import blobs, close, coefficients, gaussian, kkt_gap, normal

import jkernels as jk


def examples(count):
    return settings(max_examples=count, derandomize=True, deadline=None, database=None)


def decades(low, high):
    return st.floats(low, high).map(lambda power: float(np.float32(10**power)))


SEEDS, WIDTHS = st.integers(0, 2**20), decades(-1, 0)
BASE_KERNELS = st.one_of(
    st.just(jk.linear()),
    *(st.builds(make, WIDTHS) for make in (jk.rbf, jk.laplacian, jk.constant)),
    st.builds(jk.polynomial, st.integers(1, 3), WIDTHS),
    st.builds(jk.matern, st.sampled_from([0.5, 1.5, 2.5]), WIDTHS),
    st.builds(jk.bspline, st.sampled_from([1, 3]), decades(0, 1)),
    *(st.builds(make, WIDTHS, WIDTHS) for make in (jk.periodic, jk.rational_quadratic)),
    st.builds(lambda width: jk.radial(lambda r, width: 1 / (1 + (r / width) ** 2), width=width), WIDTHS),
)


def combined(kernels):
    return st.one_of(
        *(st.builds(join, kernels, kernels) for join in (jk.add, jk.multiply)),
        st.builds(jk.scale, kernels, WIDTHS),
        st.builds(jk.power, kernels.map(jk.normalize), st.integers(0, 3)),
        st.builds(jk.power_series, kernels.map(jk.normalize), st.lists(WIDTHS, min_size=1, max_size=3)),
        kernels.map(jk.normalize).map(jk.exp),
        kernels.map(lambda k: jk.warp(k, jax.numpy.sin)),
        kernels.map(lambda k: jk.on_columns(k, [0, -1])),
    )


@examples(20)
@given(combined(st.recursive(BASE_KERNELS, combined, max_leaves=3)), SEEDS)
def test_compositions_are_symmetric_psd_and_equal_pair_by_pair(k, seed):
    X = normal(40, 3, seed=seed)
    K = np.asarray(jk.gram(k, X, memory=2**16), np.float64)  # in several tiles
    by_pairs = jax.jit(jax.vmap(jax.vmap(k, (None, 0)), (0, None)))(X, X)
    largest = max(abs(K).max(), 1)
    close(K / largest, by_pairs / largest, 3e-5)
    close(K / largest, K.T / largest, 3e-5)
    assert np.linalg.eigvalsh(K).min() > -1e-4 * largest


def vectors(low, high):
    return arrays(np.float32, 9, elements=st.floats(low, high, width=32, allow_subnormal=False))


@examples(200)
@given(vectors(-100, 100), vectors(-4, 4), vectors(0, 8), st.floats(0, 1))
def test_the_projection_is_feasible_idempotent_and_nearest(v, lo, widths, share):
    hi = lo + widths
    total = float(lo.sum(dtype=float) + share * (hi - lo).sum(dtype=float))
    x = np.asarray(jk.project_box_hyperplane(v, lo, hi, total))
    assert (lo <= x).all() and (x <= hi).all()
    close(x.sum(dtype=float), total, 1e-4)
    close(jk.project_box_hyperplane(x, lo, hi, total), x, 1e-4)
    # It is the nearest if no coordinate that can rise is pulled harder than one that can fall.
    pull = v - x.astype(float)
    assert pull[x < hi - 1e-4].max(initial=-np.inf) <= pull[x > lo + 1e-4].min(initial=np.inf) + 1e-3


@pytest.mark.parametrize(("fewest", "most"), [(2, 64), (1100, 1152)], ids=["one block", "many blocks"])
@examples(15)
@given(st.data(), decades(-2, 2), decades(-2, 1), SEEDS)
def test_svms_meet_the_kkt_conditions(fewest, most, data, C, gamma, seed):
    X, y = blobs(data.draw(st.integers(fewest, most)), seed=seed)
    weights = np.random.default_rng(seed).integers(1, 4, len(X))
    model = jk.fit_svm(jk.rbf(gamma), X, y, C=C, sample_weight=weights)
    beta, signs, K, box = (
        coefficients(model, len(X)),
        2.0 * y - 1,
        gaussian(gamma, X),
        C * weights * (1 - 1e-6),
    )
    rounding = 2e-7 * (K @ abs(beta)).max()
    assert model.info.converged and (signs * beta >= 0).all() and (abs(beta) <= box * (1 + 2e-6)).all()
    assert abs(beta.sum()) <= 1e-6 * abs(beta).sum()
    assert kkt_gap(signs - K @ beta, beta, np.where(y, 0, -box), np.where(y, box, 0)) <= 1e-3 + rounding


@examples(25)
@given(st.integers(2, 64), decades(-2, 2), decades(-2, 1), SEEDS)
def test_the_block_and_full_solvers_agree(rows, C, gamma, seed):
    X, y = blobs(rows, seed=seed)
    block, full = (jk.fit_svm(jk.rbf(gamma), X, y, C=C, tol=1e-5, solver=name) for name in ("block", "full"))
    close(block.info.objective, full.info.objective, 1e-4)
    close(jk.decision_function(block, X), jk.decision_function(full, X), 2e-3)


LEARNERS = {
    "svm": lambda X, y, **options: jk.fit_svm(jk.rbf(0.3), X, y, C=2.0, tol=1e-5, **options),
    "svr": lambda X, y, **options: jk.fit_svr(jk.rbf(0.3), X, y + X[:, 0], tol=1e-5, **options),
    "one-class": lambda X, y, **options: jk.fit_one_class(jk.rbf(0.3), X, nu=0.33, tol=1e-5, **options),
    "ridge": lambda X, y, **options: jk.fit_ridge(jk.rbf(0.3), X, y + X[:, 0], tol=1e-6, **options),
}


@pytest.mark.parametrize("fit", LEARNERS.values(), ids=LEARNERS)
@examples(8)
@given(SEEDS)
def test_order_repeats_and_memory_change_no_prediction(fit, seed):
    random, queries = np.random.default_rng(seed + 2), normal(16, 4)
    X, y = blobs(60, classes=3, seed=seed)
    counts, order = random.permutation(np.arange(60) % 3), random.permutation(60)
    scores = lambda model: jk.decision_function(model, queries, pairwise=True)
    expected = scores(fit(X, y, sample_weight=counts))
    close(scores(fit(X[order], y[order], sample_weight=counts[order])), expected, 1e-3)
    close(scores(fit(X.repeat(counts, 0), y.repeat(counts))), expected, 1e-3)
    close(scores(fit(X, y, sample_weight=counts, memory=2**16)), expected, 1e-3)


@examples(15)
@given(SEEDS, st.permutations(["ash", "birch", "cedar"]) | st.permutations([-7, 0, 2**40]))
def test_renaming_labels_renames_the_predictions(seed, names):
    (X, y), queries, names = blobs(60, classes=3, seed=seed), normal(16, 4), np.array(names)
    numbered, named = (LEARNERS["svm"](X, labels) for labels in (y, names[y]))
    assert (jk.predict(named, queries) == names[jk.predict(numbered, queries)]).all()
