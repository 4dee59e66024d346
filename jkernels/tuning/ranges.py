"""The ranges of hyperparameters, and the free coordinates in which an optimiser moves them."""

import enum
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jkernels.kernels.base import Kernel
from jkernels.kernels.nonstationary import Precomputed
from jkernels.runtime.arrays import Array, PyTree, is_float
from jkernels.runtime.checks import POSITIVE, parameter
from jkernels.runtime.records import Record


class Positive(Record):
    value: Array


def positive(value: Any) -> Positive:
    """Mark a number or an array in `tune`'s params as one that must stay above zero. `fit` gets it plain."""
    return Positive(parameter("A positive value", value, POSITIVE, scalar=False))


class Range(enum.Enum):
    FIXED = enum.auto()
    FREE = enum.auto()
    POSITIVE = enum.auto()
    FRACTION = enum.auto()


_BY_KEY = {"C": Range.POSITIVE, "alpha": Range.POSITIVE, "epsilon": Range.POSITIVE, "nu": Range.FRACTION}


def unwrap(params: PyTree) -> PyTree:
    is_marked = lambda node: isinstance(node, Positive)
    return jax.tree.map(lambda node: node.value if is_marked(node) else node, params, is_leaf=is_marked)


class Coordinates:
    """The leaves of `params` that can move, each mapped onto the whole real line."""

    def __init__(self, params: PyTree, frozen: PyTree) -> None:
        self.tree, self.leaves = jax.tree.structure(unwrap(params)), jax.tree.leaves(params)
        paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(params)]
        spread = lambda flag, subtree: [bool(flag)] * len(jax.tree.leaves(subtree))
        try:
            flags = jax.tree.leaves(jax.tree.map(spread, False if frozen is None else frozen, params))
        except ValueError as error:
            raise ValueError(
                f"frozen must be a prefix of params, with booleans as leaves: {error}"
            ) from error
        self.ranges: dict[int, Range] = {}
        for place, (leaf, kind, fixed) in enumerate(zip(self.leaves, _ranges(params), flags, strict=True)):
            if fixed or kind is Range.FIXED or (kind is Range.FREE and not _is_real(leaf)):
                continue
            if kind is not Range.FREE and np.min(leaf) < 0 and not paths[place].endswith("coef0"):
                raise ValueError(f"params{paths[place]} must not be negative, got {np.min(leaf)}.")
            if kind is Range.FRACTION and np.max(leaf) > 1:
                raise ValueError(
                    f'params{paths[place]} is {np.max(leaf)}, but the key "nu" is for a share of the rows, '
                    "at most 1. Rename or freeze it."
                )
            self.ranges[place] = kind if np.min(leaf) >= 0 else Range.FREE
        if not self.ranges:
            raise ValueError("params has nothing to tune: every leaf is frozen, or is not a float.")

    def start(self) -> dict[int, Array]:
        def free(value: np.ndarray, kind: Range) -> np.ndarray:
            if kind is Range.FRACTION:
                value = np.minimum(value, 0.999) / (1 - np.minimum(value, 0.999))
            return value if kind is Range.FREE else np.log(np.where(value > 0, value, 1))

        values = {
            place: free(np.asarray(self.leaves[place], float), kind) for place, kind in self.ranges.items()
        }
        return {place: jax.device_put(value.astype(self._dtype(place))) for place, value in values.items()}

    def params(self, point: dict[int, Array]) -> PyTree:
        """A positive leaf that starts at 0, such as the `coef0` of a homogeneous polynomial, stays there."""
        leaves = list(self.leaves)
        for place, kind in self.ranges.items():
            leaves[place] = point[place]
            if kind is not Range.FREE:
                squash = jnp.exp if kind is Range.POSITIVE else jax.nn.sigmoid
                leaves[place] = jnp.where(np.asarray(self.leaves[place]) > 0, squash(point[place]), 0)
        return jax.tree.unflatten(self.tree, leaves)

    def beyond(self, point: dict[int, Array]) -> dict[int, Array]:
        """`point`, with each leaf that has a range ten times further the way it has come from the start."""
        start, point = jax.device_get((self.start(), point))
        for place, kind in self.ranges.items():
            if kind is not Range.FREE:
                point[place] = point[place] + math.log(10) * np.sign(point[place] - start[place])
        return jax.device_put(point)

    def _dtype(self, place: int) -> Any:
        leaf = self.leaves[place]
        return jnp.result_type(leaf) if hasattr(leaf, "dtype") and is_float(leaf) else jnp.result_type(float)


def _is_real(leaf: Any) -> bool:
    return isinstance(leaf, float | np.floating | np.ndarray | jax.Array) and is_float(leaf)


def _ranges(node: PyTree, inherited: Range = Range.FREE) -> list[Range]:
    """A range for each leaf, in order."""
    if jax.tree_util.all_leaves([node]):
        return [inherited]
    found = []
    for (key,), child in jax.tree.leaves_with_path(node, is_leaf=lambda other: other is not node):
        name = getattr(key, "key", getattr(key, "name", None))
        if isinstance(node, Precomputed) or (isinstance(node, Record) and name in ("captured", "numbers")):
            kind = Range.FIXED  # This is data, and no hyperparameter.
        elif isinstance(node, Positive) or (isinstance(node, Kernel) and name in node.positive):
            kind = Range.POSITIVE
        elif isinstance(node, Record) and name == "params":  # A user's own names promise nothing.
            found += [
                _ranges(leaf)[0] for leaf in jax.tree.leaves(child, is_leaf=lambda x: isinstance(x, Positive))
            ]
            continue
        else:
            kind = _BY_KEY.get(name, inherited) if isinstance(name, str) else inherited
        found += _ranges(child, kind)
    return found
