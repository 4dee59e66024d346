"""Class labels of any type, and their codes 0, 1, 2, …"""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jkernels.runtime.arrays import Array, as_numpy, is_float, namespace
from jkernels.runtime.checks import NON_NEGATIVE, one_per_row, refuse_masked, require, setting
from jkernels.runtime.entry import callers_x64
from jkernels.runtime.tracing import is_traced


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class StaticClasses:
    """Labels as part of a tree's structure, so that strings pass through `jit`."""

    values: np.ndarray

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StaticClasses) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[Any, ...]:
        return self.values.dtype, *self.values.tolist()


class Labels(NamedTuple):
    classes: StaticClasses | Array  # They are an array only when the labels were traced.
    codes: Array
    valid: Array  # This is false if a traced label is none of the classes.

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(class_values(self.classes))


def class_values(classes: StaticClasses | Array) -> Array:
    return classes.values if isinstance(classes, StaticClasses) else classes


def encode(y: Any, rows: int, classes: Any = None) -> Labels:
    """Number the labels by their class, in sorted order."""
    if is_traced(classes):
        raise TypeError("classes is static and cannot be traced. Pass a list or a NumPy array.")
    known = None if classes is None else distinct("classes", as_labels("classes", classes))[0]
    if is_traced(y):
        y = one_per_row("y", jnp.asarray(y), rows)
        if known is not None and not _fits(known, y.dtype):
            raise ValueError(f"A traced y of {y.dtype} cannot hold classes={known.tolist()}.")
        values = jnp.stack([y.min(), y.max()]) if known is None else jnp.asarray(known, y.dtype)
        matches = y[:, None] == values[None]
        found = values if known is None else StaticClasses(known)
        return Labels(found, matches.argmax(1).astype(jnp.int32), matches.any(1).all())

    present, codes = distinct("y", one_per_row("y", as_labels("y", y), rows))
    if known is not None:
        numbers = {label: number for number, label in enumerate(known.tolist())}
        if strangers := [label for label in present.tolist() if label not in numbers]:
            raise ValueError(f"y has the label {strangers[0]!r}, which is not in classes={known.tolist()}.")
        present, codes = known, np.array([numbers[label] for label in present.tolist()])[codes]
    elif present.dtype.kind == "f" and len(present) > max(20, rows // 2) and (present % 1).any():
        raise ValueError(
            f"y has {len(present)} distinct fractional values. For regression, use fit_svr or fit_ridge."
        )
    return Labels(StaticClasses(present), codes.astype(np.int32), np.True_)


def decode(classes: StaticClasses | Array, codes: Array, valid: Array) -> Array:
    """The labels of `codes`. Traced rows that are not `valid` get NaN, or the integer type's minimum."""
    values = class_values(classes)
    if not is_traced(values, codes):
        return np.asarray(values)[np.asarray(codes)]
    if not is_traced(values):
        with np.errstate(over="ignore"):
            holdable = values.dtype.kind in "biuf" and np.array_equal(_markable(values), values)
        if not holdable:
            raise TypeError(
                f"Under jit, predict cannot return labels such as {values[-1]!r}. Use decision_function, "
                "and index model.classes with its sign or argmax outside."
            )
    values = jnp.asarray(_markable(values))
    marker = jnp.nan if is_float(values) else jnp.iinfo(values.dtype).min
    return jnp.where(valid, values[codes], marker)


def class_weights(class_weight: Any, labels: Labels, row_weights: Array) -> Array:
    """Each row's weight, times its class's."""
    if class_weight is None:
        return row_weights
    xp = namespace(labels.codes, row_weights)
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = class_totals(labels, row_weights)
        factors = totals.sum() / ((totals > 0).sum(dtype=totals.dtype) * xp.where(totals > 0, totals, 1))
    elif isinstance(class_weight, Mapping):
        if not isinstance(labels.classes, StaticClasses):
            raise ValueError("With traced labels, a class_weight mapping needs classes= to name them.")
        names = labels.classes.values.tolist()
        if strangers := [label for label in class_weight if label not in names]:
            raise ValueError(f"class_weight has the label {strangers[0]!r}, but the classes are {names}.")
        factors = [class_weight.get(name, 1.0) for name in names]
        factors = setting("class_weight", factors, NON_NEGATIVE, scalar=False)
    else:
        raise ValueError(
            f'class_weight must be "balanced" or a dict from label to weight, got {class_weight!r}.'
        )
    xp = namespace(labels.codes, row_weights, factors)
    return row_weights * xp.asarray(factors, row_weights.dtype)[labels.codes]


def class_totals(labels: Labels, weights: Array) -> Array:
    if is_traced(labels.codes, weights):
        return jax.ops.segment_sum(weights, labels.codes, labels.count)
    return np.bincount(labels.codes, weights, labels.count).astype(weights.dtype)


def require_two_classes(labels: Labels, weights: Array) -> Array:
    """Whether every row has a class, and at least two classes have weight. Raises if known not to."""
    enough = labels.count >= 2 and (class_totals(labels, weights) > 0).sum() >= 2
    require(
        enough, lambda: "y has only one class with positive weight. A classifier needs at least two classes."
    )
    return labels.valid & enough


def class_pairs(classes: int) -> tuple[np.ndarray, np.ndarray]:
    """(0, 1), (0, 2), …, as a vector of first classes and one of second classes."""
    first, second = np.triu_indices(classes, 1)
    return first.astype(np.int32), second.astype(np.int32)


def class_members(codes: Array, classes: int, used: Array = np.True_) -> Array:
    """The used rows of each class, in order: shape (classes, the largest class), padded with −1."""
    width = len(codes) if is_traced(codes) else max(np.bincount(codes, minlength=1).max(), 1)
    xp = namespace(codes, used)
    keys = xp.where(used, codes, classes)
    order = xp.argsort(keys, stable=True).astype(np.int32)
    starts = xp.searchsorted(keys[order], np.arange(classes + 1, dtype=np.int32)).astype(np.int32)
    places = starts[:-1, None] + np.arange(width, dtype=np.int32)[None]
    return xp.where(places < starts[1:, None], order[xp.minimum(places, len(codes) - 1)], -1).astype(np.int32)


def as_labels(name: str, values: Any) -> np.ndarray:
    refuse_masked(name, values)
    array = as_numpy(values)
    if array.dtype.kind in "US" and not hasattr(values, "dtype"):  # NumPy would turn 1 and NaN into text.
        mixed = np.asarray(values, object)
        array = array if all(isinstance(label, str | bytes) for label in mixed.flat) else mixed
    return array


def distinct(name: str, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    try:
        values, codes = np.unique(labels, return_inverse=True)
        missing = [
            label
            for label in values.tolist()
            if label is None or label != label or label in (np.inf, -np.inf)
        ]
    except TypeError as error:
        raise ValueError(
            f"{name} has missing labels, or labels of types that do not compare ({error})."
        ) from error
    if missing:
        raise ValueError(f"{name} contains NaN, infinity or a missing label: {missing[0]}. Drop those rows.")
    return values, codes


def _fits(labels: np.ndarray, dtype: Any) -> bool:
    """Whether the labels stay distinct numbers in `dtype`, and keep their values but for rounding."""
    if labels.dtype.kind not in "biuf":
        return False
    cast = labels.astype(dtype)
    return len(np.unique(cast)) == len(labels) if is_float(cast) else np.array_equal(cast, labels)


def _markable(values: Array) -> Array:
    """In a type that the caller can hold, with a value to spare: the least unsigned one is a likely label."""
    dtype = np.dtype(np.int64) if values.dtype.kind in "bu" else values.dtype
    return values.astype(dtype if callers_x64() else f"{dtype.kind}{min(dtype.itemsize, 4)}")
