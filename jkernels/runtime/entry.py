"""The way into the package. Below a `public` function, JAX is in 64-bit mode and arrays keep their types."""

import contextlib
import contextvars
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np

from jkernels.runtime.arrays import Array, is_float
from jkernels.runtime.compiling import make_room_to_compile
from jkernels.runtime.tracing import is_eager, is_traced
from jkernels.runtime.x64 import in_x64

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# This is None outside the package, and so also while a user's function is being traced.
_callers_x64: contextvars.ContextVar[bool | None] = contextvars.ContextVar("callers_x64", default=None)
_first_process = functools.cache(os.getpid)


def public(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run `function` in 64-bit mode, under any transformation."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if _callers_x64.get() is not None:
            return function(*args, **kwargs)
        refuse_a_forked_process()
        with _mode(inner=True, callers=jax.config.read("jax_enable_x64")):
            if is_eager():
                make_room_to_compile()
                return function(*args, **kwargs)
            if _may_hold_tracers([*args, *kwargs.values()]):
                return in_x64(lambda: function(*args, **kwargs))
            with jax.core.eval_context():  # Under `grad` or `vmap` alone, a call on known values is eager.
                return function(*args, **kwargs)

    return call


def callers_x64() -> bool:
    """Whether the user's own code runs in 64-bit mode."""
    mode = _callers_x64.get()
    return jax.config.read("jax_enable_x64") if mode is None else mode


def result_dtype(*arrays: Array) -> np.dtype:
    """float32, unless the user is in 64-bit mode and some array is not a narrower float."""
    narrow = all(is_float(array) and array.dtype.itemsize <= 4 for array in arrays)
    return np.dtype(np.float64 if callers_x64() and not narrow else np.float32)


def as_a_caller(x64: bool) -> contextlib.AbstractContextManager[None]:
    """A context in which to run a user's code."""
    return _mode(inner=x64, callers=None)


def refuse_a_forked_process() -> None:
    if os.getpid() != _first_process():
        raise RuntimeError(
            "This process was forked after jkernels had run, and JAX would hang in it. "
            'Start processes with multiprocessing.get_context("spawn").'
        )


@contextlib.contextmanager
def _mode(inner: bool, callers: bool | None) -> Iterator[None]:
    token = _callers_x64.set(callers)
    try:
        with jax.enable_x64(inner):
            yield
    finally:
        _callers_x64.reset(token)


def _may_hold_tracers(arguments: list[Any]) -> bool:
    """A kernel may hide one in a closure, and under `jit` even an operation on constants gives one."""
    return any(map(callable, arguments)) or is_traced(arguments, jax.lax.neg(0.0))
