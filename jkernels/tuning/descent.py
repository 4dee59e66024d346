"""Tuning by the gradient of a validation loss through the fit."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jkernels.arrays import Array, PyTree
from jkernels.checks import whole_number
from jkernels.frames import column_names, in_order
from jkernels.mesh import off_any_mesh
from jkernels.model import Model, Neighbors
from jkernels.progress import progress_bar
from jkernels.solvers.report import warn_unconverged
from jkernels.threads import in_parallel
from jkernels.tuning.losses import default_loss
from jkernels.tuning.ranges import Coordinates, Range
from jkernels.tuning.splits import Fit, fit_from, make_folds, one_split, plan_fits, read_data

_ENOUGH_TO_HOLD_OUT = 3000  # rows, from which a third of them gives a steady loss
_MOST_STEPS = 30
_PATIENCE = 5  # steps without a gain, after which the default schedule ends


class Tuned(NamedTuple):
    params: PyTree  # those with the lowest loss
    model: Model | Neighbors  # fitted with them on all the rows
    history: np.ndarray  # the loss at each step, from the start; NaN where a fit failed


@off_any_mesh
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
    progress: bool = False,
) -> Tuned:
    """Lower a validation loss by following its gradient in `params`.

    Args:
        fit: `fit(params, X, y, **options)` returns a model. Forward the options for warm starts.
        params: Any pytree. Kernels' positive leaves, `positive` values and the keys "C", "alpha" and
            "epsilon" move on a log scale, and "nu" on a logit scale.
        loss: `loss(model, X, y)`; by default the Brier score, or the mean squared error.
        folds: Cross-validate. By default 5 folds, or from 3,000 rows one held-out third.
        validation: `(X, y)` to validate on instead. The final model is fitted on these rows too.
        optimizer: Any optax optimiser; by default Adam.
        steps: How many losses to evaluate. By default up to 30, ending once the loss stops falling.
        frozen: A prefix of `params`, with True for what must not move.
        key: Shuffles the rows; by default a fixed seed does.
        progress: Show a bar with the loss.
    """
    names = column_names(X)
    X, y = read_data(X, y)
    coordinates = Coordinates(params, frozen)
    most = _MOST_STEPS if steps is None else whole_number("steps", steps, 1)
    if validation is None:
        hold_out = folds is None and len(X) >= _ENOUGH_TO_HOLD_OUT
        count = (3 if hold_out else 5) if folds is None else folds
        folds_for: Any = functools.partial(make_folds, X, y, count, key, first_only=hold_out)
    elif folds is None:
        held_X, held_y = _read_validation(validation, X, names)
        split = one_split(X, y, held_X, held_y)
        folds_for, X, y = lambda _: split, np.concatenate([X, held_X]), np.concatenate([y, held_y])
    else:
        raise ValueError("tune takes folds or validation, not both.")

    point = coordinates.start()
    splits, blank = plan_fits(fit, point, y, folds_for, coordinates.params)

    def fold_loss(point: PyTree, varying: PyTree, init: Model | None) -> tuple[Array, Model | None]:
        def on_fold(X: Array, y: Array, held_X: Array, held_y: Array) -> tuple[Array, Model | None]:
            model, start = fit_from(fit, coordinates.params(point), X, y, init)
            return (loss or default_loss)(model, held_X, held_y), start

        return splits.apply(on_fold, varying)

    descent = _Descent(
        fold_loss, splits.varying, blank, optimizer or _default_optimizer(coordinates, most), point
    )
    with progress_bar(progress, "steps", most) as report:
        leaps = optimizer is None and steps is None
        best, history = _search(descent, coordinates, most, steps is None, leaps, report)
    if np.isnan(history[0]):
        fit(coordinates.params(best), X, y)  # an eager fit names the cause, if it lies there
        raise ValueError("The loss or its gradient is not finite at the starting params.")
    params = coordinates.params(best)
    model = fit(params, X, y)
    if names is not None and model.points.shape[1:] == X.shape[1:]:
        model = model.replace(feature_names=names)
    return Tuned(params, model, np.array(history))


def _read_validation(
    validation: tuple[Any, Any], X: np.ndarray, names: tuple[str, ...] | None
) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        raise ValueError("validation must be a pair (X, y). To split the rows instead, pass folds=.")
    held_X, held_y = read_data(in_order(validation[0], names), validation[1])
    if held_X.shape[1:] != X.shape[1:] or not len(held_X):
        raise ValueError(f"validation needs rows like those of X, {X.shape}, but has shape {held_X.shape}.")
    return held_X, held_y


class _Descent:
    """An optimiser on the mean of `fold_loss(point, fold, init)`, which also gives the fold's next `init`."""

    def __init__(
        self,
        fold_loss: Callable[..., Any],
        folds: list[PyTree],
        blank: Model | None,
        optimizer: Any,
        point: PyTree,
    ) -> None:
        import optax  # slow to import

        optimizer = optax.with_extra_args_support(optimizer)

        def update(point: PyTree, state: PyTree, value: Array, grad: PyTree, folds: list[PyTree]) -> PyTree:
            def value_fn(point: PyTree) -> Array:  # traced only for an optimiser with a line search
                stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *folds)
                one = lambda _, fold: (None, fold_loss(point, *fold)[0])
                return jax.lax.scan(one, None, stacked, len(folds))[1].mean()

            with jax.numpy_dtype_promotion("standard"):  # optax's Adam fails under strict promotion
                updates, state = optimizer.update(
                    grad, state, point, value=value, grad=grad, value_fn=value_fn
                )
            return optax.apply_updates(point, updates), state

        self.folds = [(fold, blank) for fold in jax.device_put(folds)]
        self.state, self.update = jax.jit(optimizer.init)(point), jax.jit(update)
        with_gradient = jax.jit(jax.value_and_grad(fold_loss, has_aux=True))
        self.with_gradient = with_gradient.lower(point, *self.folds[0]).compile()

    def evaluate(self, point: PyTree) -> tuple[float, PyTree]:
        """The loss and its gradient. The loss is NaN if either is not finite."""
        outputs = in_parallel(lambda fold: self.with_gradient(point, *fold), self.folds)
        results = jax.device_get([(value, grad) for (value, _), grad in outputs])
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(results)):
            return np.nan, None
        self.folds = [(fold, init) for (fold, _), ((_, init), _) in zip(self.folds, outputs, strict=True)]
        return jax.tree.map(lambda *leaves: np.mean(leaves, 0), *results)

    def advance(self, point: PyTree, value: float, grad: PyTree) -> PyTree:
        state = jax.device_get(self.state)  # drops weak types, for which a line search would compile again
        point, self.state = self.update(point, state, value, grad, self.folds)
        return point


def _search(
    descent: _Descent,
    coordinates: Coordinates,
    most: int,
    stops_early: bool,
    leaps: bool,
    report: Callable[..., None],
) -> tuple[PyTree, list[float]]:
    """The best point, and the loss at each step."""
    best = point = coordinates.start()
    history: list[float] = []
    settled = False
    for step in range(most):
        value, grad = descent.evaluate(point)
        history.append(value)
        report(step + 1, loss=value)
        if (step == 0 and np.isnan(value)) or (settled and not value < np.nanmin(history[:-1])):
            break
        if np.isnan(value):
            warn_unconverged(
                f"A fit failed at step {step} of tune, so it went halfway back to the best params."
            )
            point = jax.tree.map(lambda here, there: (here + there) / 2, point, best)
            continue
        if value <= np.nanmin(history):
            best = point
        # With few free support vectors the loss is jagged, and its gradient can stall on a long slope.
        # So the default optimiser tries one leap before it gives up.
        settled = stops_early and _has_settled(history)
        if step + 1 == most or (settled and not leaps):
            break
        point = coordinates.beyond(best) if settled else descent.advance(point, value, grad)
    return best, history


def _has_settled(history: list[float]) -> bool:
    """Whether the last steps gained nothing. A loss that has yet to move may only be on a plateau."""
    if len(history) <= _PATIENCE or abs(history[-1] - history[0]) <= 0.01 * abs(history[0]):
        return False
    before = np.nanmin(history[:-_PATIENCE])
    return np.nanmin(history) >= before - 0.002 * abs(before)


def _default_optimizer(coordinates: Coordinates, steps: int) -> Any:
    """Adam with a short memory: gradients shrink or grow by orders of magnitude on the way.

    A step of 0.5 suits a logarithm, but would wreck free leaves such as a network's weights.
    """
    import optax

    def adam(rate: float) -> Any:
        return optax.adam(optax.cosine_decay_schedule(rate, steps, 0.1), b1=0.5, b2=0.7, eps=1e-20)

    labels = {place: "free" if kind is Range.FREE else "log" for place, kind in coordinates.ranges.items()}
    return optax.multi_transform({"log": adam(0.6), "free": adam(0.03)}, labels)
