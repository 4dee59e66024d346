"""Folds that all have the same shapes and, for classes, the same labels, so that one program serves all."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jkernels.arrays import Array, PyTree, float_dtype, is_float, is_traced
from jkernels.checks import as_numbers, require_finite, whole_number
from jkernels.kernels.rounding import blur_of_gaps
from jkernels.labels import encode
from jkernels.model import Model, Neighbors

Fit = Callable[..., Model | Neighbors]


class Folds(NamedTuple):
    """`varying[f]` is what fold f passes to a compiled function.

    There, `apply(function, varying[f])` is `function(X, y, held_X, held_y)`.
    """

    varying: list[PyTree]
    apply: Callable[[Callable[..., PyTree], PyTree], PyTree]
    constant: list[tuple[Array, ...]] | None = None  # the folds, if each is compiled for itself


def read_data(X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    if is_traced(X, y):
        raise TypeError("tune and cross_validate run their own compiled loops. Call them outside jit.")
    X, y = as_numbers("X", X), np.asarray(y)
    require_finite("X", X)
    if not X.ndim or y.shape[:1] != X.shape[:1]:
        raise ValueError(
            f"y has shape {y.shape}, but X has shape {X.shape}. Pass one label or target per row."
        )
    return X, y


def one_split(X: np.ndarray, y: np.ndarray, held_X: np.ndarray, held_y: np.ndarray) -> Folds:
    return Folds([None], lambda function, _: function(X, y, held_X, held_y))


def make_folds(
    X: np.ndarray, y: np.ndarray, count: int, key: Array | None, classes: bool, first_only: bool
) -> Folds:
    """Each fold holds out 1 / `count` of each class, rounded down. The few rows left over always train."""
    count = whole_number("folds", count, 2)
    seed = 0 if key is None else int(jax.random.bits(key, dtype=jnp.uint32))
    shuffled = np.random.default_rng(seed).permutation(len(X))
    codes = encode(y, len(X)).codes[shuffled] if classes else np.zeros(len(X), np.int32)
    strata = [shuffled[codes == code] for code in range(codes.max(initial=0) + 1)]
    held = np.concatenate([rows[: len(rows) // count * count].reshape(count, -1) for rows in strata], 1)
    if not held.size:
        raise ValueError(
            f"{count} folds need at least {count} rows{' of some class' * classes}. Use fewer folds."
        )

    def rest(fold: np.ndarray) -> np.ndarray:
        return np.concatenate([rows[~np.isin(rows, fold)] for rows in strata])

    # The same shuffle of every fold mixes the classes, and keeps the label at each place.
    mixed = np.random.default_rng(seed).permutation(len(X) - held.shape[1])
    splits = [(rest(fold)[mixed], fold) for fold in held[: 1 if first_only else None]]
    y = y if classes else as_numbers("y", y)
    data = [tuple(values[rows] for rows in split for values in (X, y)) for split in splits]
    if first_only:
        return one_split(*data[0])
    # As constants the rows keep every digit, but each fold compiles.
    if _loses_digits(X) or _blurs_typical_rows(X):

        def switch(function: Callable[..., PyTree], number: Array) -> PyTree:
            return jax.lax.switch(number, [functools.partial(function, *fold) for fold in data])

        return Folds(list(np.arange(count, dtype=np.int32)), switch, data)
    if classes:
        _, labels, _, held_labels = data[0]
        return Folds(
            [fold[::2] for fold in data], lambda function, Xs: function(Xs[0], labels, Xs[1], held_labels)
        )
    return Folds(data, lambda function, fold: function(*fold))


def plan_fits(
    fit: Fit,
    point: PyTree,
    y: np.ndarray,
    folds_for: Callable[[bool], Folds],
    params_at: Callable[[PyTree], PyTree] = lambda point: point,
) -> tuple[Folds, Model | None]:
    """The folds that suit `fit`'s kind of model, and an all-zero model to start from if it takes `init=`."""

    def blank(folds: Folds) -> Any:
        folds = one_split(*folds.constant[0]) if folds.constant else folds

        def trial(point: PyTree, varying: PyTree) -> Any:
            return folds.apply(lambda X, y, *_: fit(params_at(point), X, y), varying)

        return jax.eval_shape(trial, point, folds.varying[0])

    # Only a guess, which saves tracing twice: the model says whether y holds classes.
    classes = y.dtype.kind not in "fiu" or (y.size == len(y) and len(np.unique(y)) <= min(20, len(y) // 5))
    folds = folds_for(classes)
    try:
        model = blank(folds)
    except (jax.errors.TracerArrayConversionError, ValueError):  # some classifiers need concrete labels
        if classes or (y % 1).any():
            raise
        model = blank(folds := folds_for(classes := True))
    if not isinstance(model, Model | Neighbors):
        raise TypeError(f"fit must return a model, got {type(model).__name__}.")
    if (model.labels is not None) != classes:
        model = blank(folds := folds_for(not classes))
    if model.labels is None and _loses_digits(as_numbers("y", y).astype(np.float64)):
        raise ValueError("y lies too far from 0 for float32 scores. Subtract its mean, or use 64-bit mode.")
    # Only the SVM family gains from a warm start; a perceptron would take it as more training.
    warm = (
        isinstance(model, Model) and model.info.gap is not None and takes(fit, "init") and not folds.constant
    )
    return folds, jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), model) if warm else None


def takes(fit: Fit, option: str) -> bool:
    arguments = inspect.signature(fit).parameters
    return option in arguments or any(each.kind is each.VAR_KEYWORD for each in arguments.values())


def fit_from(fit: Fit, params: PyTree, X: Array, y: Array, init: Model | None) -> tuple[Any, Model | None]:
    """The model, and the next fit's start."""
    if init is None:
        return fit(params, X, y), None
    model = fit(params, X, y, init=init)
    leaves = zip(jax.tree.leaves(model), jax.tree.leaves(init), strict=True)
    return model, jax.tree.unflatten(
        jax.tree.structure(init), [jnp.asarray(new, old.dtype) for new, old in leaves]
    )


def _loses_digits(values: np.ndarray) -> bool:
    """Whether a column lies so far from 0 that it would not survive as an argument of a compiled function."""
    narrow = values.astype(jax.dtypes.canonicalize_dtype(values.dtype))
    if narrow.dtype == values.dtype:
        return False
    errors = abs(narrow - values).max(0)
    return bool(
        ((errors > 1e-3 * values.std(0)) & (np.ptp(values, 0) > 0) if is_float(values) else errors).any()
    )


def _blurs_typical_rows(X: np.ndarray) -> bool:
    if X.dtype != np.float64 or float_dtype(X) == np.float64:
        return False
    blur, gaps = blur_of_gaps(X)
    return bool(len(gaps) and blur.max() > 1e-3 * min(np.median(gaps), 1))
