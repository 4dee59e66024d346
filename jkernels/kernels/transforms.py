"""Kernels on transformed examples."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jkernels.kernels.base import UNKNOWN, Kernel, Shift, as_kernel
from jkernels.kernels.functions import Function
from jkernels.kernels.pair import Pair
from jkernels.runtime.arrays import Array
from jkernels.runtime.records import static


class Transformed(Kernel):
    kernel: Kernel

    @property
    def largest_value(self) -> Array:
        return self.kernel.largest_value


class Warp(Transformed):
    takes_integers, finest_scale = True, UNKNOWN
    function: Function

    def bind(self, example: jax.ShapeDtypeStruct, dtype: Any) -> Kernel:
        function = self.function.trace(example, 1, dtype)
        return Warp(self.kernel.bind(function.result, dtype), function)

    def evaluate(self, pair: Pair) -> Array:
        return pair.mapped(functools.partial(self.function, pair.dtype), self.kernel)

    def __repr__(self) -> str:
        return f"warp({self.kernel}, {self.function})"


def warp(kernel: Any, f: Callable[..., Any], /, **params: Any) -> Kernel:
    """k(f(x, **params), f(z, **params)). In a Gram matrix or a fit, `f` runs once per example."""
    return Warp(as_kernel(kernel), Function.wrap(f, params))


class OnColumns(Transformed):
    name = "on_columns"
    columns: tuple[int, ...] = static()

    @property
    def shift_effect(self) -> Shift:
        return self.kernel.shift_effect

    def bind(self, example: jax.ShapeDtypeStruct, dtype: Any) -> Kernel:
        width = example.shape[-1] if example.shape else 0
        if not -width <= min(self.columns) <= max(self.columns) < width:
            raise ValueError(f"on_columns asks for columns {list(self.columns)}, but examples have {width}.")
        selected = jax.ShapeDtypeStruct((*example.shape[:-1], len(self.columns)), example.dtype)
        return self.replace(kernel=self.kernel.bind(selected, dtype))

    def evaluate(self, pair: Pair) -> Array:
        return pair.mapped(lambda example: example[..., np.array(self.columns, np.int32)], self.kernel)


def on_columns(kernel: Any, columns: Any) -> Kernel:
    """`kernel` on some columns alone: a position, a list of them, a boolean mask or a slice with a stop."""
    if isinstance(columns, slice) and (columns.stop or 0) > (columns.start or 0) >= 0:
        columns = range(columns.stop)[columns]
    positions = np.atleast_1d(columns)
    if positions.dtype == bool:
        positions = np.flatnonzero(positions)
    if positions.ndim != 1 or positions.size == 0 or positions.dtype.kind not in "iu":
        raise ValueError(f"on_columns needs at least one column position, such as [0, 2], got {columns!r}.")
    return OnColumns(as_kernel(kernel), tuple(positions.tolist()))
