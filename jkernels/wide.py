"""Working in float64 while JAX is in its 32-bit mode."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

from jkernels.arrays import Array, PyTree, cast_floats, is_eager, is_traced, namespace, take
from jkernels.derivatives import with_derivative_of
from jkernels.records import Record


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


def _map(function: Callable[..., Any], *trees: PyTree) -> PyTree:
    return jax.tree.map(function, *trees, is_leaf=lambda node: isinstance(node, Wide))


def holds_wide(*trees: PyTree) -> bool:
    return any(jax.tree.leaves(_map(lambda node: isinstance(node, Wide), trees)))


def in_parts(values: Array) -> Wide:
    """Float64 values, with every digit."""
    parts = []
    for _ in range(3):
        # Without an explicit rounding, XLA may keep the excess digits and leave no remainder.
        part = lax.reduce_precision(values, 8, 23) if is_traced(values) else values.astype(np.float32)
        parts.append(part.astype(np.float32))
        values = values - part.astype(values.dtype)
    return Wide(parts[0], tuple(parts[1:]))


def rounded(tree: PyTree) -> PyTree:
    return _map(lambda node: node.value if isinstance(node, Wide) else node, tree)


def summed(tree: PyTree) -> PyTree:
    """With every float in float64. JAX arrays need 64-bit mode for that."""

    def total(node: Any) -> Array:
        return functools.reduce(operator.add, node.remainders, node.value) if isinstance(node, Wide) else node

    return _map(total, cast_floats(tree, np.float64))


def with_values(tree: PyTree, values: PyTree) -> PyTree:
    """`tree` with `values` in place of `rounded(tree)`, such as the same numbers with a derivative."""
    return _map(
        lambda node, value: node.replace(value=value) if isinstance(node, Wide) else value, tree, values
    )


def parted(array: Array | Wide) -> tuple[Array, Array | None]:
    """The value and a stack of the remainders, as a model's fields hold them."""
    remainders = array.remainders if isinstance(array, Wide) else ()
    return rounded(array), namespace(remainders).stack(remainders) if remainders else None


def joined(value: Array, remainders: Array | None) -> Array | Wide:
    return value if remainders is None else Wide(value, tuple(namespace(remainders).asarray(remainders)))


def in_float64(function: Callable[..., PyTree], *inputs: PyTree, keeping: tuple[PyTree, ...] = ()) -> PyTree:
    """`function` on float64 copies of `inputs`, then on `keeping` as it is, whatever JAX's mode.

    It must cast its own results back. A transformation from outside would rebuild the float64 operations
    in 32-bit mode, so none reaches them: there is no derivative, and `vmap` runs its members in turn.
    """

    def run(inputs: PyTree, keeping: PyTree) -> PyTree:
        with jax.enable_x64():
            return function(*summed(inputs), *keeping)

    if is_traced(inputs, keeping):  # under `grad` alone, this leaves plain values
        inputs, keeping = lax.stop_gradient((inputs, keeping))
    return (run if is_eager(inputs, keeping) else jax.custom_batching.sequential_vmap(run))(inputs, keeping)


def precisely(function: Callable[..., Array], dtype: np.dtype, *inputs: PyTree) -> Array:
    """`function(dtype, *inputs)`, with its value from float64 and its derivative from `dtype`."""
    value = in_float64(lambda *inputs: function(np.dtype(np.float64), *inputs).astype(dtype), *inputs)
    return with_derivative_of(functools.partial(function, dtype), value, *rounded(inputs))


def exactly(function: Callable[..., Array], *inputs: PyTree) -> Array | Wide:
    """`function(*inputs)`, which is wide if any input is."""
    if not holds_wide(inputs):
        return function(*inputs)
    result = in_float64(lambda *inputs: in_parts(function(*inputs)), *inputs)
    return with_values(result, with_derivative_of(function, result.value, *rounded(inputs)))
