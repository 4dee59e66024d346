"""What GPUs and TPUs run, checked on any device."""

import contextlib
import functools
import importlib.util

import jax
import numpy as np
import pytest
import scipy.sparse
from reference import blobs, close, gaussian, kkt_gap, libsvm

import jkernels as jk
from jkernels.runtime import devices
from jkernels.solvers.dual import plan, steps

HAS_TRITON = importlib.util.find_spec("jax.experimental.pallas.triton") is not None


@pytest.fixture
def accelerator_plan(monkeypatch):
    """No column cache, and pairs of classes solved side by side."""
    monkeypatch.setattr(plan, "on_cpu", lambda: False)


@pytest.mark.skipif(not HAS_TRITON, reason="this JAX has no Triton backend")
@pytest.mark.parametrize(("count", "groups"), [(20, 1), (100, 2)])
def test_the_pallas_loop_matches_the_xla_loop(count, groups):
    X, y = blobs(count)
    K, members = gaussian(0.5, X), np.arange(count, dtype=np.int32) % groups
    floats = (array.astype(np.float32) for array in (K, K.diagonal(), 2 * y - 1, y - 1, y))
    block = steps.Block(*floats, members, np.float32(1e-5), np.int32(10_000))
    pallas = jax.jit(functools.partial(steps.pallas_loop, groups=groups, interpret=True))
    move = np.asarray(pallas(block)[0])
    close(
        move,
        jax.jit(functools.partial(steps.solve_block, groups=groups, loop="plain"))(block)[0],
        1e-3,
    )
    gradient = 2 * y - 1 - K @ move
    for group in range(groups):
        own = members == group
        close(move[own].sum(), 0)
        assert kkt_gap(gradient[own], move[own], y[own] - 1, y[own]) < 1e-4
    assert pallas(block._replace(most_steps=np.int32(3)))[1] == 3


@pytest.mark.parametrize(("rows", "classes", "traced"), [(1280, 2, False), (1700, 3, True), (120, 4, False)])
def test_the_accelerator_plan_matches_libsvm(accelerator_plan, rows, classes, traced):
    X, y = blobs(rows, classes=classes)
    fit = lambda C: jk.fit_svm(jk.rbf(0.5), X, y, C=C, tol=1e-4)
    model = (jax.jit(fit) if traced else fit)(3.0)
    expected = libsvm(X, y, 0.5, C=3).decision_function(X[:32]) * (1 if classes == 2 else -1)
    close(jk.decision_function(model, X[:32], pairwise=True), expected, 1e-3)


def described(platform):
    """From JAX 0.11, lowering Pallas for a GPU that is absent needs its description."""
    if platform != "cuda" or jax.__version_info__ < (0, 11):
        return contextlib.nullcontext()
    device = jax.sharding.AbstractDevice("NVIDIA H100", None, "gpu")
    return jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), (), abstract_device=device))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("platform", "x64"), [("cuda", False), ("cuda", True), ("tpu", False)])
def test_a_fit_lowers_for_other_devices(accelerator_plan, monkeypatch, platform, x64, classes):
    monkeypatch.setattr(devices, "is_recent_gpu", lambda: True)
    X, y = blobs(1700, classes=classes)
    fit = jax.jit(lambda X, gamma: jk.predict(jk.fit_svm(jk.rbf(gamma), X, y), X))
    with described(platform), jax.enable_x64(x64):
        program = fit.trace(X.astype(float), 0.5).lower(lowering_platforms=(platform,)).as_text()
    assert ("triton" in program) == (platform == "cuda" and not x64 and HAS_TRITON)


@pytest.mark.parametrize(
    ("version", "expected"),
    [((0, 10, 2), True), ((0, 11, 0), False), ((0, 11, 1), False), ((0, 11, 2), True), ((0, 12, 2), False)],
)
def test_triton_is_used_only_where_it_takes_any_card(monkeypatch, version, expected):
    monkeypatch.setattr(devices, "is_recent_gpu", lambda: True)
    monkeypatch.setattr(jax, "__version_info__", version)
    assert devices.has_triton() == expected


X, Y = blobs(1100, classes=3)
SPARSE = scipy.sparse.random_array((40, 5000), density=0.004, format="csr", rng=0)
MODELS = {
    "svm": lambda k: jk.fit_svm(k, X, Y, C=k.gamma),
    "nu-svm": lambda k: jk.fit_svm(k, X[:60], Y[:60] > 0, nu=0.3),
    "svr": lambda k: jk.fit_svr(k, X[:60], Y[:60], solver="full"),
    "one class": lambda k: jk.fit_one_class(k, X[:60]),
    "ridge": lambda k: jk.fit_ridge(k, X[:60], Y[:60]),
    "iterative ridge": lambda k: jk.fit_ridge(k, X, Y, memory=2**20),
    "unpenalised ridge": lambda k: jk.fit_ridge(k, X[:60], Y[:60], alpha=0),
    "centers": lambda k: jk.fit_ridge(k, X, Y, centers=9, key=jax.random.key(0)),
    "perceptron": lambda k: jk.calibrate(
        jk.fit_perceptron(k + jk.linear(), X, Y, key=jax.random.key(0)), X, Y
    ),
    "neighbors": lambda k: jk.fit_neighbors(k + jk.polynomial(2), X, Y),
    "sparse": lambda k: jk.fit_svm(k, SPARSE, Y[:40], C=k.gamma),
}


@pytest.mark.parametrize("name", MODELS)
def test_every_fit_prediction_and_gradient_lowers_and_a_tpu_reads_no_bits_of_a_float64(
    accelerator_plan, name
):
    queries = SPARSE if name == "sparse" else X[:9]
    loss = lambda k: jk.decision_function(MODELS[name](k), queries, pairwise=True).sum()
    traced = jax.jit(jax.value_and_grad(loss)).trace(jk.rbf(0.5))
    programs = {
        platform: traced.lower(lowering_platforms=(platform,)).as_text() for platform in ("cuda", "tpu")
    }
    assert all("f64" in program for program in programs.values())
    assert not [line for line in programs["tpu"].splitlines() if "bitcast_convert" in line and "f64" in line]
