"""Whether a SciPy matrix stays sparse."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jkernels.data.sparse import SparseRows, is_scipy
from jkernels.kernels.base import Kernel
from jkernels.kernels.pair import Pair, Profile
from jkernels.runtime.arrays import Array, cast_floats
from jkernels.runtime.memory import show_bytes
from jkernels.runtime.tracing import is_traced

# From this width, and below this share of non-zeros, even rows that would fit dense are better left sparse.
_WIDE, _THIN = 4096, 1 / 100


def keep_sparse(kernel: Kernel, memory: int, sets: list[Any]) -> list[Any]:
    """All the sets as `SparseRows` if any SciPy matrix should stay sparse, and otherwise as they are."""
    matrices = list(filter(is_scipy, sets))
    size = sum(math.prod(matrix.shape) * max(matrix.dtype.itemsize, 4) for matrix in matrices)
    thin = any(each.shape[1] >= _WIDE and each.nnz <= _THIN * math.prod(each.shape) for each in matrices)
    already = any(isinstance(rows, SparseRows) for rows in sets)
    if already or ((thin or size > memory) and _needs_only_products(kernel) and not is_traced(sets)):
        return list(map(SparseRows.of, sets))
    if size > memory:
        raise ValueError(
            f"The kernel {kernel} needs dense rows, which would take {show_bytes(size)}, and memory is "
            f"{show_bytes(memory)}. Raise memory=, or use a kernel of x·z or ‖x − z‖² with a single gamma."
        )
    return sets


class _NeedsRows(Exception):
    pass


class _ProductsOnly(Pair):
    """Answers only what a dot product can."""

    def dot(self, profile: Profile, weights: Array = 1.0) -> Array:
        return self.apply(None) if np.ndim(weights) else jnp.ones((), self.dtype)

    radial = dot

    def apply(self, function: Any) -> Array:
        raise _NeedsRows

    def mapped(self, function: Any, kernel: Kernel) -> Array:
        raise _NeedsRows

    def each(self, function: Any) -> tuple[Array, Array]:
        return jnp.ones((), self.dtype), jnp.ones((), self.dtype)


def _needs_only_products(kernel: Kernel) -> bool:
    if any(part.takes_integers for part in kernel.walk()):  # These read whole examples.
        return False
    kernel = kernel.bind(jax.ShapeDtypeStruct((2**30,), np.float32), np.float32)
    try:
        jax.eval_shape(
            lambda kernel: kernel.evaluate(_ProductsOnly(None, None, np.float32)),
            cast_floats(kernel, np.float32),
        )
    except _NeedsRows:
        return False
    return True
