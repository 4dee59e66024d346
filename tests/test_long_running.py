"""What a process that fits for hours relies on."""

import concurrent.futures
import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import blobs, close, libsvm, normal

import jkernels as jk
from jkernels.learners import one_vs_one
from jkernels.runtime import compiling, loops
from jkernels.solvers.linear import iterative

FITS = {
    "svm": jk.fit_svm,
    "svr": jk.fit_svr,
    "ridge": jk.fit_ridge,
    "neighbors": jk.fit_neighbors,
    "perceptron": lambda k, X, y: jk.fit_perceptron(k, X, y, max_epochs=10_000),
}


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
def test_varied_sizes_and_fresh_lambdas_leave_nothing_behind(fit, compilations):
    def work(rows):
        X, y = blobs(rows, seed=rows)
        jk.predict(
            fit(lambda x, z: jnp.exp(-(4 + rows / 100) * ((x - z) ** 2).sum()), X, y), X[: rows % 8 + 1]
        )

    work(33)
    gc.collect()
    before = len(jax.live_arrays())
    with compilations() as compiled:
        for rows in range(34, 65):
            work(rows)
    gc.collect()
    assert not compiled and len(jax.live_arrays()) < before + 5


@pytest.mark.parametrize("classes", [2, 4])
def test_fits_repeat_exactly_alone_and_in_threads(classes):
    def fit(seed):
        model = jk.fit_svm(jk.rbf(0.5), *blobs(1200, classes=classes, seed=seed), C=3.0)
        return model, jk.decision_function(model, normal(50, 4))

    alone = list(map(fit, range(4)))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        jax.tree.map(np.testing.assert_array_equal, list(pool.map(fit, range(4))), alone)


def test_what_cannot_fit_is_refused_with_its_size():
    with pytest.raises(ValueError, match=r"\(2000000, 2000000\) takes 1.49e\+04 GiB.*gram_matvec"):
        jk.gram(jk.rbf(1.0), np.zeros((2_000_000, 1), np.float32))
    with pytest.raises(ValueError, match=r"100,000 classes takes .* GiB"):
        jk.fit_svm(jk.rbf(1.0), normal(100_000, 1), np.arange(100_000))


def test_small_classes_are_not_padded_to_a_large_one(monkeypatch, run):
    monkeypatch.setattr(one_vs_one, "_WORTH_A_COMPILATION", 0)
    y = np.repeat([0, 1, 2, 3], [20, 190, 30, 10])
    X, queries = normal(250, 4) + np.eye(4, dtype=np.float32)[y], normal(16, 4, seed=1)
    members = np.where(np.arange(192)[None] < np.bincount(y)[:, None], 0, -1)
    assert one_vs_one._heights(members, np.array([[0, 1], [0, 2]])).tolist() == [192, 64]
    model = run(lambda C: jk.fit_svm(jk.rbf(0.5), X, y, C=C, tol=1e-5), 1.0)
    close(
        jk.decision_function(model, queries, pairwise=True),
        -libsvm(X, y, 0.5).decision_function(queries),
        1e-3,
    )


def test_a_ridge_fit_in_short_calls_gives_the_same_model(monkeypatch):
    X, y = normal(150, 4), normal(150, seed=1)
    fit = lambda: jk.predict(jk.fit_ridge(jk.rbf(0.5), X, y, tol=1e-6, memory=2**16), X)
    whole = fit()
    monkeypatch.setattr(iterative, "_MULTIPLY_ADDS_IN_A_BAND", 2**16 // 3)
    loops._advance.clear_cache()
    close(fit(), whole, 1e-4)


def test_only_our_own_programs_are_dropped_when_memory_maps_run_out(monkeypatch, tmp_path, compilations):
    theirs, ours = jax.jit(jnp.cumsum), lambda: jk.gram(jk.linear(), [[1.0]])
    theirs(np.ones(3)), ours()
    (tmp_path / "limit").write_text("65530")
    (tmp_path / "maps").write_text("\n" * 50_000)  # The user's own, which dropping programs does not free.
    settings = {"_MOST_MAPS": tmp_path / "limit", "_MAPS": tmp_path / "maps", "_SECONDS_BETWEEN_LOOKS": 0}
    for name, value in (settings | {"_watch": compiling._Watch()}).items():
        monkeypatch.setattr(compiling, name, value)
    with compilations() as first:
        ours()
    with compilations() as later:
        ours(), theirs(np.ones(3))
    assert first and not later
