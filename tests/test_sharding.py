"""Rows shared out over four virtual devices give what one device gives."""

import compiled
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from reference import close, gaussian, libsvm, normal

import jkernels as jk

FEATURES = 11
X, QUERIES = normal(1200, FEATURES), normal(400, FEATURES, seed=1)
TARGETS = np.sin(X[:, 0]) + X[:, 1] + 0.3 * normal(1200, seed=2)
SIGNS, THIRDS = np.where(TARGETS > 0, 1, -1), np.digitize(TARGETS, [-0.5, 0.5])

FITS = {
    "svm": lambda k, X, y: jk.fit_svm(k, X, y > 0, tol=1e-5),
    "svr": lambda k, X, y: jk.fit_svr(k, X, y, epsilon=0.5, tol=1e-5),
    "ridge": lambda k, X, y: jk.fit_ridge(k, X, y, tol=1e-6),
    "nystrom": lambda k, X, y: jk.fit_ridge(k, X, y, centers=50),
}


@pytest.fixture(autouse=True)
def on_the_cpu():
    with jax.default_device("cpu"):
        yield


def make_mesh(kind=AxisType.Auto, shape=(4,)):
    devices = jax.devices("cpu")[: np.prod(shape)]
    return jax.make_mesh(shape, ("rows", "other")[: len(shape)], (kind,) * len(shape), devices=devices)


def shard(arrays, mesh=None):
    return jax.device_put(arrays, NamedSharding(mesh or make_mesh(), jax.P("rows")))


def rows_held(array):
    return max(len(piece.data) for piece in array.addressable_shards)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("shape", [(4,), (3,), (2, 2)])
def test_products_on_any_mesh(kind, shape, run):
    rows, columns, v = shard((X[:312], X[:612], TARGETS[:612]), make_mesh(kind, shape))
    result = run(jk.gram_matvec, jk.rbf(0.1), rows, columns, v)
    close(result, gaussian(0.1, X[:312], X[:612]) @ TARGETS[:612], 1e-4)


@pytest.mark.parametrize(("rows", "columns"), [(8, 1200), (1200, 8), (1200, 1200)])
def test_gradients_of_products(rows, columns):
    slopes = jax.jit(jax.grad(lambda *arguments: (jk.gram_matvec(*arguments) ** 2).mean(), (0, 1, 2, 3)))
    arrays, mesh = (X[:rows], X[-columns:], TARGETS[:columns]), make_mesh(AxisType.Explicit)
    with jax.set_mesh(mesh):
        found = slopes(jk.rbf(0.1), *shard(arrays, mesh))
    jax.tree.map(lambda ours, alone: close(ours, alone, 1e-4), found, slopes(jk.rbf(0.1), *arrays))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_an_eager_svm_matches_libsvm_and_stays_sharded(kind):
    labels, mesh = np.array(["a", "b", "c"])[THIRDS], make_mesh(kind)
    model, reference = jk.fit_svm(jk.rbf(0.1), shard(X, mesh), labels, tol=1e-5), libsvm(X, labels, 0.1)
    scores = jk.decision_function(model, shard(QUERIES, mesh), pairwise=True)
    assert rows_held(model.points) == 300 and rows_held(scores) == 100
    close(scores, -reference.decision_function(QUERIES), 1e-3)
    assert (jk.predict(model, QUERIES[:5]) == reference.predict(QUERIES[:5])).all()


@pytest.mark.parametrize("name", ["svr", "ridge", "nystrom"])
def test_eager_regressions(name):
    model = FITS[name](jk.rbf(0.1), *shard((X, TARGETS)))
    close(jk.predict(model, shard(QUERIES)), jk.predict(FITS[name](jk.rbf(0.1), X, TARGETS), QUERIES), 1e-3)


@pytest.mark.parametrize("name", ["svm", "ridge"])
def test_gradients_of_fits_without_gathering_the_rows(name):
    def loss(gamma, X, y, queries):
        return (jk.decision_function(FITS[name](jk.rbf(gamma), X, y), queries) ** 2).mean()

    with_slope, arguments = jax.jit(jax.value_and_grad(loss)), (0.1, *shard((X, TARGETS, QUERIES)))
    program = with_slope.lower(*arguments).compile()
    close(program(*arguments), with_slope(0.1, X, TARGETS, QUERIES), 2e-3)
    assert compiled.most_rows(program.as_text(), FEATURES) <= 512  # a quarter, or one tile, of 1,200


@pytest.mark.parametrize("name", ["svm", "svr"])
def test_traffic_per_round_does_not_grow_with_the_rows(name):
    def traffic(rows):
        sharding = NamedSharding(make_mesh(), jax.P("rows"))
        data = (
            jax.ShapeDtypeStruct(shape, jnp.float32, sharding=sharding)
            for shape in [(rows, FEATURES), (rows,)]
        )
        program = jax.jit(lambda X, y: FITS[name](jk.rbf(0.1), X, y).coef).lower(*data).compile().as_text()
        assert compiled.most_rows(program, FEATURES) <= 0.55 * rows  # an SVR has each row twice
        return compiled.traffic_per_round(program)

    assert 1024 * FEATURES < traffic(2**15) == traffic(2**19) < 8 * 1024 * FEATURES  # the block, a few times


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_a_jitted_function_may_close_over_sharded_rows(kind):
    rows = shard(X, make_mesh(kind))
    result = jax.jit(lambda gamma: jk.gram_matvec(jk.rbf(gamma), rows, rows, TARGETS))(0.1)
    close(result, gaussian(0.1, X) @ TARGETS, 1e-4)


def test_a_bad_row_is_named():
    with pytest.raises(ValueError, match="NaN or infinity in row 700"):
        jk.fit_svm(jk.rbf(0.1), shard(np.where(np.arange(1200)[:, None] == 700, np.nan, X)), SIGNS)


def test_a_sharded_model_is_saved_whole(tmp_path):
    model = FITS["svr"](jk.rbf(0.1), *shard((X, TARGETS)))
    jk.save(tmp_path / "model", model)
    close(jk.predict(jk.load(tmp_path / "model"), QUERIES), jk.predict(model, shard(QUERIES)))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_your_own_functions_on_a_mesh(kind):
    k = jk.warp(jk.rbf(0.1), jnp.tanh) + (lambda x, z: jnp.exp(-abs(x - z).sum()))
    arrays = X[:120], X[:120], TARGETS[:120]
    close(jk.gram_matvec(k, *shard(arrays, make_mesh(kind))), jk.gram_matvec(k, *arrays), 1e-4)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_sharded_and_plain_arguments_mix(kind):
    mesh, plain = make_mesh(kind), FITS["svr"](jk.rbf(0.1), X, TARGETS)
    expected = jk.predict(plain, QUERIES)
    close(jk.predict(plain, shard(QUERIES, mesh)), expected, 1e-4)
    close(jk.predict(FITS["svr"](jk.rbf(0.1), X, shard(TARGETS, mesh)), QUERIES), expected, 1e-3)
    close(jk.norm(FITS["svr"](jk.rbf(0.1), shard(X, mesh), TARGETS)), jk.norm(plain), 1e-3)


def test_cross_validation_ignores_the_mesh():
    fit = lambda C, X, y, **options: jk.fit_svm(jk.rbf(0.1), X, y, C=C, **options)
    with jax.set_mesh(make_mesh()):
        scores = jk.cross_validate(fit, np.array([0.5, 1.0]), shard(X[:120]), SIGNS[:120])
    assert scores.shape == (2, 5) and scores.mean() > 0.7
