"""Tuning by the gradient of a validation loss through the fit."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jkernels.data.frames import column_names, in_order
from jkernels.models.model import Model, Neighbors
from jkernels.runtime.arrays import Array, PyTree
from jkernels.runtime.checks import whole_number
from jkernels.runtime.mesh import off_any_mesh
from jkernels.runtime.progress import progress_bar
from jkernels.runtime.threads import in_parallel
from jkernels.runtime.x64 import in_x64
from jkernels.solvers.report import warn_unconverged
from jkernels.tuning.folds import Fit, Fold, make_folds, read_data
from jkernels.tuning.objective import Objective, objectives
from jkernels.tuning.ranges import Coordinates, Range

_ENOUGH_TO_HOLD_OUT = 3000  # From this many rows, a third of them gives a steady loss.
_MOST_STEPS = 30
_PATIENCE = 5  # After this many steps without a gain, the default schedule ends.


class Tuned(NamedTuple):
    params: PyTree  # These had the lowest loss.
    model: Model | Neighbors  # It was fitted with them on all the rows.
    history: np.ndarray  # This is the loss at each step, from the start, and NaN where a fit failed.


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
        fit: `fit(params, X, y, **options)` returns a model. Forward the options, which make tuning faster.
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
        splits = make_folds(y, 3, key)[:1] if hold_out else make_folds(y, 5 if folds is None else folds, key)
    elif folds is None:
        held_X, held_y = _read_validation(validation, X, names)
        splits = [Fold(np.arange(len(X)), len(X) + np.arange(len(held_X)))]
        X, y = np.concatenate([X, held_X]), np.concatenate([y, held_y])
    else:
        raise ValueError("tune takes folds or validation, not both.")

    point, fit_at = coordinates.start(), _at_points(fit, coordinates)
    descent = _Descent(
        objectives(fit_at, loss, point, X, y, splits),
        optimizer or _default_optimizer(coordinates, most),
        point,
    )
    with progress_bar(progress, "steps", most) as report:
        leaps = optimizer is None and steps is None
        best, history = _search(descent, coordinates, most, steps is None, leaps, report)
    if np.isnan(history[0]):
        fit(coordinates.params(best), X, y)  # An eager fit names the cause, if it lies there.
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


def _at_points(fit: Fit, coordinates: Coordinates) -> Fit:
    """`fit`, with the same options, but at a point in place of the params that it stands for."""
    return functools.wraps(fit)(
        lambda point, X, y, **options: fit(coordinates.params(point), X, y, **options)
    )


class _Descent:
    """An optimiser on the mean loss of the folds. Each fold's fit starts from its last."""

    def __init__(self, groups: list[Objective], optimizer: Any, point: PyTree) -> None:
        import optax  # It is slow to import.

        optimizer, count = optax.with_extra_args_support(optimizer), sum(len(each.folds) for each in groups)

        def mean_loss(folds: list[PyTree], point: PyTree) -> Array:
            """Only an optimiser with a line search traces this."""
            total = 0
            for objective, own in zip(groups, folds, strict=True):
                stacked = in_x64(lambda: jax.tree.map(lambda *leaves: jnp.stack(leaves), *own))  # noqa: B023
                total += jax.lax.map(lambda fold: objective.function(point, *fold)[0], stacked).sum()  # noqa: B023
            return total / count

        def update(point: PyTree, state: PyTree, value: Array, grad: PyTree, folds: list[PyTree]) -> PyTree:
            extras = {"value": value, "grad": grad, "value_fn": functools.partial(mean_loss, folds)}
            with jax.numpy_dtype_promotion("standard"):  # optax's Adam fails under strict promotion.
                updates, state = optimizer.update(grad, state, point, **extras)
            return optax.apply_updates(point, updates), state

        self.folds = [[(fold, each.start) for fold in each.folds] for each in groups]
        self.state, self.update = jax.jit(optimizer.init)(point), jax.jit(update)
        with_gradients = (jax.jit(jax.value_and_grad(each.function, has_aux=True)) for each in groups)
        lowered = [each.lower(point, *own[0]) for each, own in zip(with_gradients, self.folds, strict=True)]
        self.programs = in_parallel(lambda program: program.compile(), lowered)

    def evaluate(self, point: PyTree) -> tuple[float, PyTree]:
        """The loss and its gradient. The loss is NaN if either is not finite."""
        places = [(group, number) for group, own in enumerate(self.folds) for number in range(len(own))]
        outputs = in_parallel(lambda at: self.programs[at[0]](point, *self.folds[at[0]][at[1]]), places)
        results = jax.device_get([(value, grad) for (value, _), grad in outputs])
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(results)):
            return np.nan, None
        for (group, number), ((_, start), _) in zip(places, outputs, strict=True):
            self.folds[group][number] = self.folds[group][number][0], start
        return jax.tree.map(lambda *leaves: np.mean(leaves, 0), *results)

    def advance(self, point: PyTree, value: float, grad: PyTree) -> PyTree:
        # This drops weak types, for which a line search would compile again.
        state = jax.device_get(self.state)
        point, self.state = self.update(point, state, value, grad, self.folds)
        return point


def _search(
    descent: _Descent,
    coordinates: Coordinates,
    most: int,
    stops_early: bool,
    leaps: bool,
    report: Callable[..., None] | None,
) -> tuple[PyTree, list[float]]:
    """The best point, and the loss at each step."""
    best = point = coordinates.start()
    history: list[float] = []
    settled = False
    for step in range(most):
        value, grad = descent.evaluate(point)
        history.append(value)
        if report:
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
