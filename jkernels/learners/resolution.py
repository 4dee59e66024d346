"""Whether float32 kernel values can tell the rows apart, for learners that have no measure of their noise."""

import functools

import jax
import numpy as np

from jkernels.arrays import Array, bucket, is_traced, pad, take
from jkernels.kernels.base import Kernel
from jkernels.kernels.examples import Examples
from jkernels.matrices.prepared import prepare
from jkernels.matrices.products import matrix
from jkernels.sparse import stored_values

_LEAST_SPREAD = 1000 * float(np.finfo(np.float32).eps)  # of squared distances, as a share of the values


def require_resolved(examples: Examples, memory: int) -> Array:
    """For a kernel that cannot widen. Traced, this returns False in place of raising."""
    kernel, (X,), _, _ = examples
    if examples.dtype != np.float32 or examples.can_widen:
        return np.True_
    swamped = _is_swamped(kernel, pad(X, bucket(len(X))), memory)
    if not is_traced(swamped) and swamped:
        raise ValueError(
            f"The values of {kernel} differ too little between these rows for float32 to tell them apart. "
            "Centre and scale the features, or use 64-bit mode."
        )
    return ~swamped


@functools.partial(jax.jit, static_argnames="memory")
def _is_swamped(kernel: Kernel, X: Array, memory: int) -> Array:
    data, values = prepare(kernel, X, X, np.dtype(np.float32), memory), stored_values(X)
    with_first = matrix(kernel, data, take(data, np.zeros(1, np.int32)), memory)[:, 0]
    spread = abs(data.diagonal - 2 * with_first + data.diagonal[0]).max()
    return (spread < _LEAST_SPREAD * abs(data.diagonal).max()) & (values != values[:1]).any()
