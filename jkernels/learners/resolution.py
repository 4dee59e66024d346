"""Whether float32 kernel values can tell the rows apart, for learners that have no measure of their noise."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jkernels.arrays import Array, bucket, is_traced, pad, take
from jkernels.kernels.base import Kernel
from jkernels.kernels.examples import Examples
from jkernels.matrices.prepared import prepare
from jkernels.matrices.products import matrix
from jkernels.sparse import stored_values

_LEAST_SPREAD = 100 * float(np.finfo(np.float32).eps)  # of squared distances, as a share of the values


def require_resolved(examples: Examples, memory: int) -> Array:
    """For a kernel that cannot widen. Traced, this returns False in place of raising."""
    kernel, (X,), _, _ = examples
    if examples.dtype != np.float32 or examples.can_widen:
        return np.True_
    swamped = _is_swamped(kernel, pad(X, bucket(len(X))), np.int32(len(X)), memory)
    if not is_traced(swamped) and swamped:
        raise ValueError(
            f"The values of {kernel} differ too little between these rows for float32 to tell them apart. "
            "Centre and scale the features, or use 64-bit mode."
        )
    return ~swamped


@functools.partial(jax.jit, static_argnames="memory")
def _is_swamped(kernel: Kernel, X: Array, rows: Array, memory: int) -> Array:
    """Whether most distances from a few of the rows are lost. One of 0 may be right, unless all are."""
    data, values = prepare(kernel, X, X, np.dtype(np.float32), memory), stored_values(X)
    anchors = take(data, np.arange(5, dtype=np.int32) * rows // 5)
    sizes = data.diagonal[:, None], anchors.diagonal[None]
    squares = abs(sizes[0] - 2 * matrix(kernel, data, anchors, memory) + sizes[1])
    counts = (squares > 0) & (np.arange(len(X), dtype=np.int32) < rows)[:, None]
    lost = squares < _LEAST_SPREAD * jnp.maximum(*map(abs, sizes))
    return ((counts & lost).sum() >= (counts & ~lost).sum()) & (values != values[:1]).any()
