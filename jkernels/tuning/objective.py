"""The loss on each fold as a pure function, arranged so that folds share compiled programs.

Folds differ by a row or so in each class, and labels are part of a program. So a fit that takes
`sample_weight` gets rows of weight 0, which make all folds alike. Any other is compiled for each form.
"""

import collections
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jkernels.data.labels import distinct
from jkernels.data.precision import FLOAT64, dtype_for_rows, dtype_for_targets
from jkernels.kernels.base import Kernel
from jkernels.runtime.arrays import Array, PyTree, is_float, pad, to_device
from jkernels.runtime.checks import as_numbers
from jkernels.runtime.entry import result_dtype
from jkernels.runtime.x64 import in_x64
from jkernels.tuning.folds import Fit, Fold, require_a_model, starts_warm, takes
from jkernels.tuning.losses import default_loss


class Objective(NamedTuple):
    """`function(point, fold, start)` is a fold's loss, and the weights from which its next fit may start."""

    function: Callable[..., tuple[Array, Array | None]]
    folds: list[PyTree]
    start: Array | None


class _Side(NamedTuple):
    """The rows that a fold fits on, or those that it scores."""

    X: Array
    y: Array
    weights: Array | None = None


def objectives(
    fit: Fit,
    loss: Callable[..., Array] | None,
    point: PyTree,
    X: np.ndarray,
    y: np.ndarray,
    folds: list[Fold],
) -> list[Objective]:
    """`fit(point, X, y, **options)` and `loss(model, X, y)` on the folds, grouped by their program."""
    first = folds[0].train
    trial = require_a_model(jax.eval_shape(lambda point: fit(point, X[first], y[first]), point))
    classes = trial.labels is not None
    y = y if classes else as_numbers("y", y)
    codes = distinct("y", y.ravel())[1] if classes else np.zeros(len(y), int)
    # JAX would narrow the folds' rows as arguments, and the scores as results. `Kernel()` stands for
    # one of unknown scale, since the point may yet move it.
    precise = (not classes and dtype_for_targets(y, np.ones(len(y))) == FLOAT64) or (
        len(folds) > 1 and dtype_for_rows(Kernel(), [X], np.zeros(X.shape[1:], np.float32)) == FLOAT64
    )

    X = X.astype(np.float64) if precise and is_float(X) else X

    def sides(parts: list[np.ndarray], may_pad: Callable[[], bool]) -> list[_Side]:
        counts = np.stack([np.bincount(codes[rows], minlength=codes.max() + 1) for rows in parts])
        most = counts.max(0) if (counts != counts[0]).any() and may_pad() else None
        return [_side(X, y, codes, rows, most) for rows in parts]

    trains = sides([fold.train for fold in folds], lambda: _heeds_weights(fit, point, X[first], y[first]))
    helds = sides([fold.held for fold in folds], lambda: loss is None)
    by_form = collections.defaultdict(list)
    for train, held in zip(trains, helds, strict=True):
        by_form[_form(train, classes)].append((train, held))
    return [
        _objective(fit, loss, point, alike, classes, precise, starts_warm(fit, trial))
        for alike in by_form.values()
    ]


def _side(
    X: np.ndarray, y: np.ndarray, codes: np.ndarray, rows: np.ndarray, counts: np.ndarray | None
) -> _Side:
    """`rows`, padded to `counts` rows of each class, in an order that depends only on those numbers."""
    weights = np.ones(len(rows), np.float32)
    if counts is not None:
        candidates = np.concatenate([rows, np.arange(len(X))])  # A class's own rows come first.
        spare = candidates[np.unique(codes[candidates], return_index=True)[1]]
        rows = np.concatenate([rows, spare.repeat(counts - np.bincount(codes[rows], minlength=len(counts)))])
        weights = pad(weights, len(rows), 0)
    order = np.argsort(codes[rows], stable=True)[np.random.default_rng(0).permutation(len(rows))]
    return _Side(X[rows[order]], y[rows[order]], None if counts is None else weights[order])


def _form(side: _Side, classes: bool) -> Any:
    """What a compiled program knows of these rows."""
    return tuple(side.y.ravel().tolist()) if classes else len(side.y)


def _heeds_weights(fit: Fit, point: PyTree, X: np.ndarray, y: np.ndarray) -> bool:
    if not takes(fit, "sample_weight"):
        return False
    try:
        program = jax.make_jaxpr(lambda weights, point: fit(point, X, y, sample_weight=weights))(
            np.ones(len(X)), point
        )
    except (TypeError, ValueError):  # It has weights or rows of its own, or its learner takes no weights.
        return False
    return any(program.jaxpr.invars[0] is atom for step in program.eqns for atom in step.invars)


def _objective(
    fit: Fit,
    loss: Callable[..., Array] | None,
    point: PyTree,
    folds: list[tuple[_Side, _Side]],
    classes: bool,
    precise: bool,
    warm: bool,
) -> Objective:
    """Of folds whose training rows are alike. Each form of their held-out rows is a branch."""
    forms, longest = {_form(held, classes): held for _, held in folds}, max(len(held.X) for _, held in folds)

    def as_argument(side: _Side) -> _Side:
        """A field of None is compiled in as a constant: labels, and all the data of a lone fold."""
        return _Side(None, None) if len(folds) == 1 else side._replace(y=None if classes else side.y)

    def filled(argument: _Side, known: _Side) -> _Side:
        parts = zip(argument, known, strict=True)
        return _Side(*(own if given is None else given[: len(known.X)] for given, own in parts))

    def fitted(point: PyTree, train: _Side, **options: Any) -> Any:
        X, y, weights = filled(train, folds[0][0])
        return fit(point, X, y, **options, **({} if weights is None else {"sample_weight": weights}))

    def held_loss(model: Any, held: _Side, known: _Side) -> Array:
        X, y, weights = filled(held, known)
        return jnp.asarray(loss(model, X, y) if loss else default_loss(model, X, y, weights), dtype)

    def evaluate(
        point: PyTree, fold: tuple[_Side, _Side, Array], start: Array | None
    ) -> tuple[Array, Array | None]:
        train, held, form = fold
        options = {} if start is None else {"init": blank.replace(weights=start)}
        model = fitted(point, train, **options)
        branches = [functools.partial(held_loss, model, held, known) for known in forms.values()]
        return jax.lax.switch(form, branches), None if start is None else model.weights.astype(start.dtype)

    def fold_loss(*arguments: PyTree) -> tuple[Array, Array | None]:
        return in_x64(lambda: evaluate(*arguments)) if precise else evaluate(*arguments)

    dtype = result_dtype(np.zeros(()))
    with jax.enable_x64(precise or dtype == FLOAT64):
        numbers = {form: np.int32(number) for number, form in enumerate(forms)}
        arguments = [
            (as_argument(train), as_argument(held), numbers[_form(held, classes)]) for train, held in folds
        ]
        lengthened = lambda rows: pad(rows, longest)
        arguments = to_device(
            [(train, jax.tree.map(lengthened, held), form) for train, held, form in arguments]
        )
        shapes = jax.eval_shape(fitted, point, arguments[0][0]) if warm else None
    if shapes is None:
        return Objective(fold_loss, arguments, None)
    blank = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    blank = blank.replace(support=np.arange(len(blank.support), dtype=np.int32))
    return Objective(fold_loss, arguments, np.zeros(blank.weights.shape, dtype))
