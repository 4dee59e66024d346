"""Tuning by the gradient of a validation loss through the fit."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jkernels.arrays import Array, PyTree
from jkernels.checks import whole_number
from jkernels.model import Model, Neighbors
from jkernels.solvers.report import warn_unconverged
from jkernels.tuning.losses import default_loss
from jkernels.tuning.ranges import Coordinates, Range
from jkernels.tuning.splits import Fit, fit_from, in_parallel, make_folds, one_split, plan_fits, read_data

_ENOUGH_TO_HOLD_OUT = 3000  # rows, from which a third of them gives a steady loss
_PATIENCE = 5  # steps without a gain, after which the default schedule ends


class Tuned(NamedTuple):
    params: PyTree  # those with the lowest loss
    model: Model | Neighbors  # fitted with them on all the rows
    history: np.ndarray  # the loss at each step, from the start


def tune(
    fit: Fit,
    params: PyTree,
    X: Any,
    y: Any,
    *,
    loss: Callable[..., Array] | None = None,
    folds: int | None = None,
    validation: tuple[Any, Any] | None = None,
    optimizer: Any = None,
    steps: int | None = None,
    frozen: PyTree = None,
    key: Array | None = None,
) -> Tuned:
    """Lower a validation loss by following its gradient in `params`.

    Args:
        fit: `fit(params, X, y, **options)` returns a model. Forward the options for warm starts.
        params: Any pytree. Kernels' positive leaves, `positive` values and the keys "C", "alpha" and
            "epsilon" move on a log scale, and "nu" on a logit scale.
        loss: `loss(model, X, y)`; by default a log loss, or the mean squared error.
        folds: Cross-validate. By default 5 folds, or from 3,000 rows one held-out third.
        validation: `(X, y)` to validate on instead. The final model is fitted on these rows too.
        optimizer: Any optax optimiser; by default Adam.
        steps: How many losses to evaluate. By default up to 30, ending once the loss stops falling.
        frozen: A prefix of `params`, with True for what must not move.
        key: Shuffles the rows; by default a fixed seed does.
    """
    import optax  # slow to import

    X, y = read_data(X, y)
    coordinates = Coordinates(params, frozen)
    point = coordinates.start()
    if validation is None:
        hold_out = folds is None and len(X) >= _ENOUGH_TO_HOLD_OUT
        count = (3 if hold_out else 5) if folds is None else folds
        folds_for: Any = functools.partial(make_folds, X, y, count, key, first_only=hold_out)
    elif folds is None:
        held = read_data(*validation)
        split = one_split(X, y, *held)
        folds_for, X, y = lambda _: split, np.concatenate([X, held[0]]), np.concatenate([y, held[1]])
    else:
        raise ValueError("tune takes folds or validation, not both.")
    splits, blank = plan_fits(fit, coordinates.params(point), y, folds_for)

    def fold_loss(point: PyTree, varying: PyTree, init: Model | None) -> tuple[Array, Model | None]:
        X, y, held_X, held_y = splits.assemble(varying)
        model, init = fit_from(fit, coordinates.params(point), X, y, init)
        return (loss or default_loss)(model, held_X, held_y), init

    varying, starts = jax.device_put(splits.varying), [blank] * len(splits.varying)
    evaluate = jax.jit(jax.value_and_grad(fold_loss, has_aux=True)).lower(point, varying[0], blank).compile()
    most = 30 if steps is None else whole_number("steps", steps, 1)
    optimizer = optax.with_extra_args_support(optimizer or _default_optimizer(coordinates, most))

    @jax.jit
    def advance(point: PyTree, state: PyTree, results: PyTree, varying: PyTree, starts: PyTree) -> PyTree:
        def value_fn(point: PyTree) -> Array:  # traced only for an optimiser with a line search
            stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *zip(varying, starts, strict=True))
            return jax.lax.map(
                lambda fold: fold_loss(point, *fold[:2])[0], (*stacked, np.arange(len(starts)))
            ).mean()

        value, grad = jax.tree.map(lambda *leaves: jnp.stack(leaves).mean(0), *results)
        updates, state = optimizer.update(grad, state, point, value=value, grad=grad, value_fn=value_fn)
        return optax.apply_updates(point, updates), state

    state, history, best, best_step = jax.jit(optimizer.init)(point), [], point, 0
    for step in range(most):
        outputs = in_parallel(
            functools.partial(lambda at, fold: evaluate(at, *fold), point), zip(varying, starts, strict=True)
        )
        results = jax.device_get([(value, grad) for (value, _), grad in outputs])
        history.append(np.mean([value for value, _ in results]))
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(results)):
            if step == 0:
                fit(coordinates.params(point), X, y)  # an eager fit names the cause, if it lies there
                raise ValueError("The loss or its gradient is not finite at the starting params.")
            warn_unconverged(
                f"A fit failed at step {step} of tune, so it went halfway back to the best params."
            )
            point = jax.tree.map(lambda here, there: (here + there) / 2, point, best)
            continue
        if history[-1] <= np.nanmin(history):
            best, best_step = point, step if history[-1] < 0.998 * history[best_step] else best_step
        if steps is None and step - best_step >= _PATIENCE and abs(history[-1] / history[0] - 1) > 0.01:
            break
        starts = [init for (_, init), _ in outputs]
        point, state = advance(point, state, results, varying, starts)

    params = coordinates.params(best)
    return Tuned(params, fit(params, X, y), np.array(history))


def _default_optimizer(coordinates: Coordinates, steps: int) -> Any:
    """Adam with a short memory: gradients shrink or grow by orders of magnitude on the way.

    A step of 0.5 suits a logarithm, but would wreck free leaves such as a network's weights.
    """
    import optax

    def adam(rate: float) -> Any:
        return optax.adam(optax.cosine_decay_schedule(rate, steps, 0.1), b1=0.5, b2=0.7, eps=1e-20)

    labels = {place: "free" if kind is Range.FREE else "log" for place, kind in coordinates.ranges.items()}
    return optax.multi_transform({"log": adam(0.6), "free": adam(0.03)}, labels)
