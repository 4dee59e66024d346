"""The linear system of kernel ridge regression.

The exact fit solves (K + α/w) c + b = y with Σc = 0, and the Nyström fit its normal equations. Each
solver also takes any other right side, as the derivative needs. That has a row for each coefficient, and
then one for the sum.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp

from jkernels.kernels.base import Kernel
from jkernels.matrices.prepared import Prepared, prepare, reference_for
from jkernels.matrices.tiles import matmul
from jkernels.runtime.arrays import Array, cast_floats
from jkernels.runtime.records import Record, static


class Ridge(Record):
    kernel: Kernel
    X: Array  # Rows that float32 holds stay in it. They are widened when, and as far as, they are prepared.
    targets: Array  # Their shape is (rows, targets).
    weights: Array
    alpha: Array
    centers: Array | None  # These are points, in the same form as X.
    tol: Array
    max_iter: Array
    intercept: bool = static()
    epsilon: float = static()  # This is the least rounding that the kernel's values can have.
    memory: int = static()

    def prepare(self, rows: Array, dtype: Any) -> Prepared:
        kernel, rows, reference = cast_floats((self.kernel, rows, reference_for(self.X)), dtype)
        return prepare(kernel, rows, reference, dtype, self.memory)

    def mean(self, values: Array) -> Array:
        """Each column's weighted mean, as a row."""
        return matmul(self.weights / self.weights.sum(), values)[None]

    def spread(self, values: Array) -> Array:
        """Each column's standard deviation, or its size if it is constant. Errors are measured against it."""
        size, deviation = (jnp.sqrt(self.mean(each**2))[0] for each in (values, values - self.mean(values)))
        return jnp.where(deviation > 1e-14 * size, deviation, size)

    def sides(self, right: Array | None) -> Array:
        """The right sides of (K + α/w) c = ·, to be passed to `unknowns` once they are solved.

        An intercept takes up their means, and adds a column of ones.
        """
        sides = self.targets if right is None else right[:-1]
        if not self.intercept:
            return sides
        return jnp.concatenate([sides - self.mean(sides), jnp.ones_like(sides[:, :1])], 1)

    def unknowns(self, right: Array | None, coef: Array) -> Array:
        """The coefficients, and below them the intercept, which is what brings Σc to its total."""
        if not self.intercept:
            return jnp.concatenate([coef, jnp.zeros_like(coef[:1])])
        sides, total = (self.targets, 0) if right is None else (right[:-1], right[-1:])
        coef, per_unit = coef[:, :-1], coef[:, -1:]
        intercept = (coef.sum(0, keepdims=True) - total) / per_unit.sum()
        return jnp.concatenate([coef - per_unit * intercept, self.mean(sides) + intercept])


class Solved(NamedTuple):
    unknowns: Array
    converged: Array
    iterations: Array
    # The kernel's rounding moves the predictions by this many epsilons of the targets' spread.
    magnification: Array


def magnification(problem: Ridge, right: Array | None, kernel_error: Array, coef: Array) -> Array:
    """Large coefficients cancel in a prediction, and leave the kernel's rounding behind."""
    spread = problem.spread(problem.targets if right is None else right[:-1])
    sizes = jnp.linalg.norm(coef[:, : len(spread)], axis=0)
    return kernel_error * jnp.where(sizes == 0, 0, sizes / spread).max()


def solved_directly(problem: Ridge, data: Prepared, unknowns: Array) -> Solved:
    growth = magnification(problem, None, data.typical_error(), unknowns[:-1])
    return Solved(unknowns, jnp.bool(True), jnp.int32(1), growth)
