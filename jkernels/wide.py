"""Numbers with float64's digits, in a form that JAX's 32-bit mode leaves alone."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

from jkernels.arrays import Array, PyTree, cast_floats, is_float, is_traced, namespace, take
from jkernels.records import Record

LEAST = float(np.finfo(np.float32).tiny)  # below which the parts hold nothing


class Wide(Record):
    """An array to be used in float64, held as float32 parts to be summed, so that it passes through `jit`."""

    value: Array  # rounded to float32, unless it holds integers
    remainders: tuple[Array, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @property
    def dtype(self) -> Any:
        return self.value.dtype

    def __len__(self) -> int:
        return len(self.value)

    def __getitem__(self, index: Any) -> "Wide":
        return take(self, index)


def is_wide(node: Any) -> bool:
    return isinstance(node, Wide)


def _map(function: Callable[..., Any], tree: PyTree) -> PyTree:
    return jax.tree.map(function, tree, is_leaf=is_wide)


def holds_wide(*trees: PyTree) -> bool:
    return any(jax.tree.leaves(_map(is_wide, trees)))


def in_parts(values: Array) -> Wide:
    """Float64 values, with every digit."""
    parts = []
    for _ in range(3):
        # Without an explicit rounding, XLA may keep the excess digits and leave no remainder.
        part = lax.reduce_precision(values, 8, 23) if is_traced(values) else values.astype(np.float32)
        parts.append(part.astype(np.float32))
        values = values - part.astype(values.dtype)
    return Wide(parts[0], tuple(parts[1:]))


def all_in_parts(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: in_parts(leaf) if is_float(leaf) else leaf, summed(tree))


def rounded(tree: PyTree) -> PyTree:
    return _map(lambda node: node.value if isinstance(node, Wide) else node, tree)


def summed(tree: PyTree) -> PyTree:
    """With every float in float64. JAX arrays need 64-bit mode for that."""

    def total(node: Any) -> Array:
        return functools.reduce(operator.add, node.remainders, node.value) if isinstance(node, Wide) else node

    return _map(total, cast_floats(tree, np.float64))


def in_type(dtype: Any, tree: PyTree) -> PyTree:
    return summed(tree) if dtype == np.float64 else rounded(tree)


def parted(array: Array | Wide) -> tuple[Array, Array | None]:
    """The value and a stack of the remainders, as a model's fields hold them."""
    remainders = array.remainders if isinstance(array, Wide) else ()
    return rounded(array), namespace(remainders).stack(remainders) if remainders else None


def joined(value: Array, remainders: Array | None) -> Array | Wide:
    return value if remainders is None else Wide(value, tuple(namespace(remainders).asarray(remainders)))
