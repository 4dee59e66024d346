"""The one float32 step in the derivative of a float64 fit.

A hyperparameter moves a prediction through the kernel and through the coefficients. With large coefficients
the two effects nearly cancel, and JAX adds them in the hyperparameter's own type.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jkernels.arrays import Array, is_float, is_traced
from jkernels.derivatives import trusted_if
from jkernels.float64 import in_float64
from jkernels.kernels.base import Kernel
from jkernels.matrices.budget import read_memory
from jkernels.matrices.prepared import prepare, sample_of
from jkernels.matrices.products import product
from jkernels.model import Model

_MOST_ERROR = 5e-5  # of a derivative in the hyperparameters' logarithms, as a share of the predictions
_STEP = 1e-6


def guarded(model: Model, memory: int | None) -> Model:
    """The model, whose derivatives in its kernel are NaN if that sum would lose their digits."""
    if model.remainders is None or not is_traced(model.kernel):
        return model
    keeps = functools.partial(_keeps_its_digits, memory=read_memory(memory))
    trusted = in_float64(keeps, model.kernel, model.wide_points, model.wide_weights)
    return model.replace(kernel=trusted_if(trusted, model.kernel))


@functools.partial(jax.jit, static_argnames="memory")
def _keeps_its_digits(kernel: Kernel, points: Array, weights: Array, memory: int) -> Array:
    def sums(factor: Array) -> tuple[Array, Array]:
        scaled = jax.tree.map(lambda leaf: factor * leaf if is_float(leaf) else leaf, kernel)
        rows, columns = (
            prepare(scaled, side, None, weights.dtype, memory) for side in (sample_of(points), points)
        )
        return product(scaled, rows, columns, weights, memory), abs(rows.diagonal).max()

    (here, beside), largest = jax.lax.map(sums, np.array([1, 1 + _STEP]))
    # A large effect need not cancel, as a period's does not, unless the terms of the sum are large too.
    effect, terms = abs(beside - here).max() / _STEP, largest[0] * abs(weights).max()
    return (
        2.0**-24 * jnp.minimum(effect, terms) <= _MOST_ERROR * jnp.ptp(here, 0).max() + 1e-7 * abs(here).max()
    )
