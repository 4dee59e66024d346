"""A user's functions. A file holds no code, so it names them, and checks those that it is handed."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import jax
import numpy as np

from jkernels.arrays import take
from jkernels.kernels.base import Kernel
from jkernels.kernels.examples import Examples
from jkernels.kernels.functions import functions_in, is_function
from jkernels.kernels.reading import read_examples
from jkernels.matrices.budget import read_memory
from jkernels.matrices.gram import unchecked_gram
from jkernels.model import Model, Neighbors
from jkernels.sparse import SparseRows

Functions: TypeAlias = Iterable[Callable[..., Any]] | Mapping[str, Callable[..., Any]]

_PROBED_POINTS = 8


def function_name(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__)


class FunctionNames(dict[str, Any]):
    """Functions by name. Different ones that share a name, as lambdas do, are numbered in order."""

    def add(self, function: Any, name: str | None = None) -> str:
        unique = name = name or function_name(function)
        count = 1
        while self.setdefault(unique, function) != function:
            unique = f"{name} {(count := count + 1)}"
        return unique


def match_functions(needed: list[str], functions: Functions) -> Mapping[str, Callable[..., Any]]:
    if not isinstance(functions, Mapping):
        listed, functions = [functions] if callable(functions) else functions, FunctionNames()
        for function in listed:
            functions.add(function)
    if missing := [name for name in needed if name not in functions]:
        raise ValueError(
            f"This model's kernel uses your own functions, and a file holds no code. Hand back {missing}: "
            f"load(path, functions=[f]), or under a new name, functions={{{missing[0]!r}: f}}."
        )
    return functions


def probe(model: Model | Neighbors) -> np.ndarray:
    """The Gram matrix of the first points, by which to recognise the functions later."""
    gram = functools.partial(unchecked_gram, memory=read_memory(None))
    return np.asarray(_first_examples(model).evaluate(gram))


def restore(model: Model | Neighbors, expected: np.ndarray) -> Model | Neighbors:
    """Trace the functions, give them the arrays that they closed over when saved, and check the result."""
    advice = "Pass the same code, with the same Python numbers in it."
    all_saved = iter(functions_in(model.kernel))

    def with_saved_arrays(traced: Any) -> Any:
        if not is_function(traced):
            return traced
        saved = next(all_saved)
        now, then = ([np.shape(array) for array in function.captured] for function in (traced, saved))
        if now != then:
            raise ValueError(f"{traced} closes over arrays of shapes {now}, but had {then}. {advice}")
        return traced.replace(captured=saved.captured, params=saved.params)

    bound = _first_examples(model).kernel
    kernel: Kernel = jax.tree.map(with_saved_arrays, bound, is_leaf=is_function)
    model = model.replace(kernel=kernel)
    if not np.allclose(probe(model), expected, rtol=1e-3, atol=1e-4 * abs(expected).max(initial=0)):
        raise ValueError(f"With these functions, {kernel} is not the kernel that was saved. {advice}")
    return model


def _first_examples(model: Model | Neighbors) -> Examples:
    """With endless slack: whether float32 rows widen must not change what a file expects."""
    points = take(jax.device_get(model.points), slice(_PROBED_POINTS))
    points = points.to_scipy().toarray() if isinstance(points, SparseRows) else points
    return read_examples(model.kernel, slack=np.inf, points=points)
