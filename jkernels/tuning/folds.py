"""Splitting rows into folds."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jkernels.data.labels import as_labels, distinct
from jkernels.models.model import Model, Neighbors
from jkernels.runtime.arrays import Array
from jkernels.runtime.checks import as_numbers, require_finite, whole_number
from jkernels.runtime.entry import refuse_a_forked_process
from jkernels.runtime.tracing import is_eager

Fit = Callable[..., Model | Neighbors]


class Fold(NamedTuple):
    """The numbers of the rows to fit on, and of those to score."""

    train: np.ndarray
    held: np.ndarray


def read_data(X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    refuse_a_forked_process()
    if not is_eager():
        raise TypeError("tune and cross_validate run their own loops. Call them outside jit.")
    X, y = as_numbers("X", X), as_labels("y", y)
    require_finite("X", X)
    if not X.ndim or y.shape[:1] != X.shape[:1]:
        raise ValueError(
            f"y has shape {y.shape}, but X has shape {X.shape}. Pass one label or target per row."
        )
    return X, y


def make_folds(y: np.ndarray, count: int, key: Array | None) -> list[Fold]:
    """Shuffled folds that hold out every row once. Rows with equal y are dealt evenly among them."""
    if (count := whole_number("folds", count, 2)) > len(y):
        raise ValueError(f"{count} folds need at least {count} rows. Use fewer folds.")
    random = np.random.default_rng(0 if key is None else int(jax.random.bits(key, dtype=jnp.uint32)))
    codes = distinct("y", y.ravel())[1] if y.size == len(y) else np.zeros(len(y), int)
    order = np.lexsort([random.permutation(len(y)), random.permutation(codes.max() + 1)[codes]])
    fold_of = np.argsort(order) % count
    return [Fold(np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)) for fold in range(count)]


def takes(fit: Fit, option: str) -> bool:
    arguments = inspect.signature(fit).parameters
    return option in arguments or any(each.kind is each.VAR_KEYWORD for each in arguments.values())


def require_a_model(model: Any) -> Any:
    if not isinstance(model, Model | Neighbors):
        raise TypeError(f"fit must return a model, got {type(model).__name__}.")
    return model


def starts_warm(fit: Fit, model: Model | Neighbors) -> bool:
    """Only the SVM family gains from `init=`. A perceptron would take it as more training."""
    return isinstance(model, Model) and model.info.gap is not None and takes(fit, "init")
