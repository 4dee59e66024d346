"""Gram matrices for users."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jkernels.data.examples import Examples, read_examples
from jkernels.data.precision import in_enough_digits
from jkernels.data.sparse import stand_ins
from jkernels.kernels.base import Kernel
from jkernels.matrices.pairwise import footprint
from jkernels.matrices.prepared import prepare
from jkernels.matrices.products import matrix, product
from jkernels.runtime.arrays import Array, cast_floats, is_sharded, map_tiles
from jkernels.runtime.checks import as_numbers, require, require_finite
from jkernels.runtime.compiling import compiled
from jkernels.runtime.devices import on_cpu
from jkernels.runtime.entry import public
from jkernels.runtime.memory import read_memory, require_room
from jkernels.runtime.mesh import on_any_mesh
from jkernels.runtime.tracing import is_eager


@on_any_mesh
@public
def gram(k: Any, X: Any, Z: Any = None, *, memory: int | None = None) -> Array:
    """The matrix of k(x, z) for each row x of X and z of Z, or of X again."""
    examples = read_examples(k, memory=read_memory(memory), X=X, **({} if Z is None else {"Z": Z}))
    shape = len(examples.sets[0]), len(examples.sets[-1])
    advice = "Use gram_matvec, or a fit, which never hold it; or call gram on bands of rows."
    itemsize = sum(dtype.itemsize for dtype in {examples.dtype, examples.result_dtype})
    require_room(f"A Gram matrix of shape {shape}", math.prod(shape) * itemsize, advice)
    return _evaluate(unchecked_gram, examples, memory)


@public
def gram_diagonal(k: Any, X: Any, *, memory: int | None = None) -> Array:
    """k(x, x) for each row x of X."""
    return _evaluate(_diagonal, read_examples(k, memory=read_memory(memory), X=X), memory)


@on_any_mesh
@public
def gram_matvec(k: Any, X: Any, Z: Any, V: Any, *, memory: int | None = None) -> Array:
    """K(X, Z) @ V for a vector or a matrix V, without holding K, in the backward pass either."""
    examples, V = read_examples(k, memory=read_memory(memory), X=X, Z=Z), as_numbers("V", V)
    if V.ndim not in (1, 2) or len(V) != len(examples.sets[1]):
        raise ValueError(
            f"V must be a vector or matrix as long as Z, {len(examples.sets[1])}; got {V.shape}."
        )
    require_finite("V", V)
    return _evaluate(_matvec, examples, memory, V)


def undefined(kernel: Kernel) -> str:
    """The message for a kernel that gave NaN or infinity."""
    needs = dict.fromkeys(f"{part.name} needs {part.domain}. " for part in kernel.walk() if part.domain)
    return (
        f"{''.join(needs)}The kernel {kernel} gave NaN or infinity on this data. If the data is in its "
        "domain, it may overflow: rescale the features, lower gamma or the degree, or use normalize."
    )


def _evaluate(function: Callable[..., Array], examples: Examples, memory: Any, *operands: Array) -> Array:
    def attempt(dtype: np.dtype, _: Any) -> tuple[tuple[Array, bool], bool]:
        cast = (operand.astype(dtype) for operand in operands)
        values = function(*examples.cast(dtype), *cast, dtype=dtype, memory=read_memory(memory))
        defined = not _has_nan(values)  # A NaN may only be an overflow or an underflow of float32.
        return (values, defined), defined

    (values, defined), _ = in_enough_digits(
        attempt, examples.dtype, len(examples.sets[0]), surely_enough=True
    )
    require(defined, lambda: undefined(examples.kernel))
    return cast_floats(values, examples.result_dtype)


def _has_nan(values: Array) -> bool:
    if not is_eager() or not values.size:
        return False
    return bool(
        np.isnan(np.asarray(values).max()) if on_cpu() and not is_sharded(values) else jnp.isnan(values.max())
    )


@compiled(static_argnames=("dtype", "memory"))
def unchecked_gram(kernel: Kernel, sets: list[Array], dtype: Any, memory: int) -> Array:
    if not all(map(len, sets)):
        return jnp.zeros((len(sets[0]), len(sets[-1])), dtype)
    prepared = [prepare(kernel, rows, sets[-1], dtype, memory) for rows in sets]
    return matrix(kernel, prepared[0], prepared[-1], memory)


@compiled(static_argnames=("dtype", "memory"))
def _diagonal(kernel: Kernel, sets: list[Array], dtype: Any, memory: int) -> Array:
    if not len(X := stand_ins(sets[0])):
        return jnp.zeros(0, dtype)
    diagonal = lambda x: kernel.diagonal(x, dtype)
    return map_tiles(jax.vmap(diagonal), X, max(memory // footprint(diagonal, X[0]), 1))


@compiled(static_argnames=("dtype", "memory"))
def _matvec(kernel: Kernel, sets: list[Array], V: Array, dtype: Any, memory: int) -> Array:
    X, Z = sets
    if not len(X) or not len(Z):
        return jnp.zeros((len(X), *V.shape[1:]), dtype)
    rows, columns = (prepare(kernel, examples, Z, dtype, memory) for examples in (X, Z))
    return product(kernel, rows, columns, V, memory)
