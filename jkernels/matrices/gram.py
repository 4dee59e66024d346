"""Gram matrices for users."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jkernels.arrays import Array, is_sharded, is_traced, map_tiles
from jkernels.checks import as_numbers, require_finite
from jkernels.kernels.base import Kernel
from jkernels.kernels.examples import Examples
from jkernels.kernels.reading import read_examples
from jkernels.matrices.budget import read_memory, require_room
from jkernels.matrices.pairwise import footprint
from jkernels.matrices.prepared import prepare
from jkernels.matrices.products import matrix, product
from jkernels.matrices.sparsity import hold
from jkernels.mesh import on_any_mesh
from jkernels.sparse import stored_values

UNDEFINED = (
    "It may overflow or underflow (rescale the features, lower gamma or the degree, or use normalize), or "
    "the data may be outside its domain (chi2 needs non-negative features; precomputed, valid row numbers)."
)

_compiled = functools.partial(jax.jit, static_argnames=("dtype", "memory"))


@on_any_mesh
def gram(k: Any, X: Any, Z: Any = None, *, memory: int | None = None) -> Array:
    """The matrix of k(x, z) for each row x of X and z of Z, or of X again."""
    examples = _read(k, memory, X=X) if Z is None else _read(k, memory, X=X, Z=Z)
    shape = len(examples.sets[0]), len(examples.sets[-1])
    advice = "Use gram_matvec, or a fit, which never hold it; or call gram on bands of rows."
    itemsize = 8 + 4 if examples.is_wide else examples.dtype.itemsize
    require_room(f"A Gram matrix of shape {shape}", math.prod(shape) * itemsize, advice)
    return _evaluate(unchecked_gram, examples, memory)


def gram_diagonal(k: Any, X: Any, *, memory: int | None = None) -> Array:
    """k(x, x) for each row x of X."""
    return _evaluate(_diagonal, _read(k, memory, X=X), memory)


@on_any_mesh
def gram_matvec(k: Any, X: Any, Z: Any, V: Any, *, memory: int | None = None) -> Array:
    """K(X, Z) @ V for a vector or a matrix V, without holding K, in the backward pass either."""
    examples, V = _read(k, memory, X=X, Z=Z), as_numbers("V", V)
    Z = examples.sets[1]
    if V.ndim not in (1, 2) or len(V) != len(Z):
        raise ValueError(
            f"V must be a vector or a matrix with a row for each of Z's {len(Z)}, got {V.shape}."
        )
    require_finite("V", V)
    return _evaluate(_matvec, examples, memory, V.astype(examples.dtype))


def _read(k: Any, memory: int | None, **sets: Any) -> Examples:
    return read_examples(k, **dict(zip(sets, hold(k, memory, *sets.values()), strict=True)))


def _evaluate(
    function: Callable[..., Array], examples: Examples, memory: int | None, *operands: Array
) -> Array:
    values = examples.evaluate(functools.partial(function, memory=read_memory(memory)), *operands)
    if not is_traced(values) and values.size and _has_nan(values):
        raise undefined(examples.kernel)
    return values


@_compiled
def unchecked_gram(dtype: Any, kernel: Kernel, sets: list[Array], memory: int) -> Array:
    if not all(map(len, sets)):
        return jnp.zeros((len(sets[0]), len(sets[-1])), dtype)
    prepared = [prepare(kernel, rows, sets[-1], dtype, memory) for rows in sets]
    return matrix(kernel, prepared[0], prepared[-1], memory)


@_compiled
def _diagonal(dtype: Any, kernel: Kernel, sets: list[Array], memory: int) -> Array:
    if not len(X := stored_values(sets[0])):
        return jnp.zeros(0, dtype)
    diagonal = functools.partial(kernel.diagonal, dtype=dtype)
    return map_tiles(jax.vmap(diagonal), X, max(memory // footprint(diagonal, X[0]), 1))


@_compiled
def _matvec(dtype: Any, kernel: Kernel, sets: list[Array], V: Array, memory: int) -> Array:
    X, Z = sets
    if not len(X) or not len(Z):
        return jnp.zeros((len(X), *V.shape[1:]), dtype)
    rows, columns = (prepare(kernel, examples, Z, dtype, memory) for examples in (X, Z))
    return product(kernel, rows, columns, V, memory)


def undefined(kernel: Kernel) -> ValueError:
    return ValueError(f"The kernel {kernel} gave NaN or infinity on this data. {UNDEFINED}")


def _has_nan(values: Array) -> bool:
    on_host = not is_sharded(values) and all(device.platform == "cpu" for device in values.devices())
    return bool(np.isnan(np.asarray(values).max()) if on_host else jnp.isnan(values.max()))
