import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from reference import close, normal
from sklearn.datasets import load_wine
from sklearn.kernel_ridge import KernelRidge
from sklearn.preprocessing import scale

import jkernels as jk

X = normal(60, 2)
Y = np.sin(2 * X[:, 0]) + 0.1 * normal(60, seed=1)


def svm(params, X, y, **options):
    return jk.fit_svm(params["kernel"], X, y, C=params["C"], **options)


def ridge(params, X, y):
    return jk.fit_ridge(params["kernel"], X, y, alpha=params["alpha"], fit_intercept=False)


def fixed_model(params, X, y):
    """A model that only carries `params` to the loss, so that no solver is compiled."""
    return jk.expansion(jk.linear(), X[:1], np.ones(1)).replace(intercept=params)


def descend(params, loss, **options):
    return jk.tune(fixed_model, params, X, Y, loss=lambda model, *_: loss(model.intercept), **options)


def test_the_defaults_recover_from_a_gamma_100_times_too_large(compilations):
    """examples/learn_gamma.py starts from one 100 times too small."""
    X, y = load_wine(return_X_y=True)
    X, y = scale(X), np.array(["a", "b", "c"])[y]
    start = {"kernel": jk.rbf(100 * jk.default_gamma(X)), "C": 1}
    with compilations() as compiled:
        tuned = jk.tune(svm, start, X[::2], y[::2])
    assert sum("fold_loss" in message for message in compiled) == 1
    assert tuned.history.min() < 0.6 * tuned.history[0]
    assert (jk.predict(tuned.model, X[1::2]) == y[1::2]).mean() > 0.93
    close(tuned.model.kernel.gamma, tuned.params["kernel"].gamma)


def test_a_line_search_on_a_validation_set_with_a_fit_that_takes_no_options(compilations):
    def error(gamma, alpha):
        peer = KernelRidge(kernel="rbf", gamma=float(gamma), alpha=float(alpha)).fit(X[:40], Y[:40])
        return ((peer.predict(X[40:]) - Y[40:]) ** 2).mean()

    start, held = {"kernel": jk.rbf(0.05), "alpha": 1.0}, (X[40:], Y[40:])
    with compilations() as compiled:
        tuned = jk.tune(ridge, start, X[:40], Y[:40], validation=held, optimizer=optax.lbfgs(), steps=6)
    assert sum("(update)" in message for message in compiled) == 1
    assert len(tuned.history) == 6 and tuned.history.min() < tuned.history[0] / 4
    close(tuned.history[0], error(0.05, 1), 1e-4)
    close(tuned.history.min(), error(tuned.params["kernel"].gamma, tuned.params["alpha"]), 1e-4)
    assert len(tuned.model.points) == 60


def test_leaves_keep_their_ranges_and_frozen_ones_stay():
    start = {
        **dict.fromkeys(["C", "alpha", "epsilon", "nu", "free"], 0.5),
        "marked": jk.positive(np.ones(2)),
        "kernel": 0.5 * jk.polynomial(2, coef0=0) + jk.warp(jk.rbf(1), lambda x, W: x * W, W=np.ones(2)),
        "fixed": {"C": 2.0, "marked": jk.positive(3.0)},
        "count": 4,
    }
    lower = lambda params: (
        sum(jnp.sum(leaf).astype(float) for leaf in jax.tree.leaves(params)) - 2 * params["nu"]
    )
    frozen = {name: name == "fixed" for name in start}
    params = descend(start, lower, frozen=frozen, optimizer=optax.sgd(1.0), steps=5).params
    assert all(0 < params[name] < 0.5 for name in ("C", "alpha", "epsilon")) and 0.5 < params["nu"] < 1
    assert params["free"] < 0 and ((params["marked"] > 0) & (params["marked"] < 1)).all()
    assert params["fixed"] == {"C": 2.0, "marked": 3.0} and params["count"] == 4
    signs = np.sign(np.hstack(jax.tree.leaves(params["kernel"])))
    assert sorted(signs) == [-1, -1, 0, 1, 1, 1]  # the warp's weights are free, and coef0 stays at 0


@pytest.mark.parametrize("floor", [1.0, -1.0])
def test_the_default_schedule_ends_once_the_loss_settles(floor):
    tuned = descend({"C": 1.0}, lambda params: floor + (jnp.log(params["C"]) - 2) ** 2)
    assert len(tuned.history) < 30
    close(np.log(tuned.params["C"]), 2, 0.05)


def test_the_default_schedule_leaps_out_of_a_shallow_dip():
    loss = lambda log_C: jnp.minimum(1 + (log_C - 1) ** 2, 0.5 + (log_C - 3.5) ** 2)
    tuned = descend({"C": 1.0}, lambda params: loss(jnp.log(params["C"])))
    assert tuned.history.min() < 0.51


def test_a_failed_step_warns_and_goes_back():
    # Past 1 the loss is still finite and falling, but its gradient is NaN.
    loss = lambda params: jnp.where(params["x"] < 1, 0 * jnp.sqrt(1 - params["x"]), 0) - params["x"]
    with pytest.warns(jk.ConvergenceWarning, match="halfway"):
        tuned = descend({"x": 0.0}, loss, optimizer=optax.sgd(0.6), steps=4)
    close(tuned.params["x"], 0.9)
    assert np.isnan(tuned.history).tolist() == [False, False, True, False]


@pytest.mark.parametrize(
    ("params", "options", "message"),
    [
        ({"C": -1.0}, {}, "must not be negative"),
        ({"nu": 1.5}, {}, "at most 1"),
        ({"C": 1.0}, {"frozen": True}, "nothing to tune"),
        ({"C": 1.0}, {"frozen": {"c": True}}, "prefix of params"),
        ({"C": 1.0}, {"folds": 1}, "folds must be"),
        ({"C": 1.0}, {"folds": 61}, "Use fewer folds"),
        ({"C": 1.0}, {"steps": 0}, "steps must be"),
        ({"C": 1.0}, {"folds": 3, "validation": (X, Y)}, "not both"),
        ({"C": 1.0}, {"validation": 0.2}, "must be a pair"),
        ({"C": 1.0}, {"validation": (X[:, :1], Y)}, "rows like those of X"),
        ({"C": np.inf}, {}, "not finite at the start"),
    ],
)
def test_bad_arguments_are_named(params, options, message):
    with pytest.raises(ValueError, match=message):
        descend(params, lambda params: params["C"], **options)


def test_the_columns_of_data_frames_go_by_name():
    frame = pd.DataFrame(X, columns=["a", "b"])
    swapped = frame[["b", "a"]]
    start = {"kernel": jk.rbf(1.0), "alpha": 0.1}
    tuned = jk.tune(ridge, start, frame[:40], Y[:40], validation=(swapped[40:], Y[40:]), steps=1)
    np.testing.assert_allclose(jk.predict(tuned.model, swapped), jk.predict(ridge(start, X, Y), X), atol=1e-4)
