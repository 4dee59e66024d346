"""A user's functions. A file holds no code, so it names them, and checks those that it is handed."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import jax
import numpy as np

from jkernels.data.examples import Examples, with_origin
from jkernels.kernels.functions import function_name, functions_in, is_function
from jkernels.matrices.gram import unchecked_gram
from jkernels.models.model import Model, Neighbors
from jkernels.runtime.arrays import cast_floats, fetch, take
from jkernels.runtime.entry import result_dtype
from jkernels.runtime.memory import DEFAULT_MEMORY

Functions: TypeAlias = Iterable[Callable[..., Any]] | Mapping[str, Callable[..., Any]]

_PROBED_POINTS = 8
_ADVICE = "Pass the same code, with the same Python numbers in it."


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
    dtype = np.dtype(model.precision)
    return np.asarray(unchecked_gram(*_first_examples(model).cast(dtype), dtype, DEFAULT_MEMORY))


def restore(candidates: list[Model | Neighbors], expected: np.ndarray) -> Model | Neighbors:
    """The first of these models whose functions, once traced, give the `expected` probe."""
    for model in map(_with_saved_arrays, candidates):
        if np.allclose(probe(model), expected, rtol=1e-3, atol=1e-4 * abs(expected).max(initial=0)):
            return model
    raise ValueError(f"With these functions, {model.kernel} is not the kernel that was saved. {_ADVICE}")


def _with_saved_arrays(model: Model | Neighbors) -> Model | Neighbors:
    """The model with its functions traced, and given the arrays that they closed over when it was saved."""
    all_saved = iter(functions_in(model.kernel))

    def as_saved(traced: Any) -> Any:
        if not is_function(traced):
            return traced
        saved = next(all_saved)
        now, then = ([np.shape(array) for array in function.captured] for function in (traced, saved))
        if now != then:
            raise ValueError(f"{traced} closes over arrays of shapes {now}, but had {then}. {_ADVICE}")
        return cast_floats(traced, model.precision).replace(captured=saved.captured, params=saved.params)

    return model.replace(kernel=jax.tree.map(as_saved, _first_examples(model).kernel, is_leaf=is_function))


def _first_examples(model: Model | Neighbors) -> Examples:
    points = take(fetch(model.points), slice(_PROBED_POINTS))
    return with_origin(
        model.kernel, [points], np.zeros(model.origin.shape, result_dtype(model.origin)), queries=True
    )
