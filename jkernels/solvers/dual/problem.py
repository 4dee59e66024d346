"""The dual problem, and the conditions for its optimum.

    maximise  linear·β − ½ βᵀKβ   subject to  lo ≤ β ≤ hi,  and Σβ = total in each group.

Its gradient is g = linear − Kβ. At the optimum each group has a multiplier b, with g ≤ b wherever β
can rise and g ≥ b wherever it can fall. The KKT gap is the most by which a pair breaks that.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jkernels.runtime.arrays import Array, PyTree
from jkernels.runtime.shards import gather

ERROR_IN_TOLERANCES = 3  # The estimate of rounding, which errs high, may be this many times the tolerance.


class Scale(NamedTuple):
    """With no linear term, only the solution says what a large decision is: |weights · multipliers|.

    That is a ν-SVM's margin, or a one-class SVM's threshold. Below `least`, it counts as none.
    """

    weights: Array
    least: Array


class Dual(NamedTuple):
    linear: Array
    lo: Array
    hi: Array
    total: Array  # It has an entry for each group.
    groups: Array | None = None  # This is each variable's group. None means one group.
    rows: Array | None = None  # This is each variable's example. None means one each, in order.
    scale: Scale | None = None

    def membership(self) -> Array:
        """Shape (groups, variables)."""
        if self.groups is None:
            return jnp.ones((1, len(self.lo)), bool)
        return jnp.arange(len(self.total), dtype=self.groups.dtype)[:, None] == self.groups[None]

    def spread(self, per_group: Array) -> Array:
        """Each variable's value, from its group's."""
        return per_group[0] if self.groups is None else per_group[self.groups]

    def group_sums(self, values: Array) -> Array:
        return jnp.where(self.membership(), values[None], 0).sum(1)

    def rows_of(self, variables: Array) -> Array:
        return variables if self.rows is None else gather(self.rows, variables)

    def by_variable(self, per_row: PyTree) -> PyTree:
        return per_row if self.rows is None else gather(per_row, self.rows)

    def by_row(self, per_variable: Array, rows: int) -> Array:
        """The sum of each example's variables."""
        if self.rows is None:
            return per_variable
        return jnp.zeros(rows, per_variable.dtype).at[self.rows].add(per_variable)

    def map_variables(self, function: Callable[[PyTree], PyTree]) -> "Dual":
        """This problem with `function` applied to the fields that have an entry for each variable."""
        return function(self._replace(total=None, scale=None))._replace(total=self.total, scale=self.scale)

    def is_valid(self) -> Array:
        """A traced argument that was out of range has left a NaN in the problem."""
        return (self.lo <= self.hi).all() & jnp.isfinite(self.total).all()

    def is_free(self, beta: Array) -> Array:
        return (self.lo < beta) & (beta < self.hi)


class Iterate(NamedTuple):
    """A solver's state. β and g are float64 whatever the kernel's type, so that the gap is the true one."""

    beta: Array
    gradient: Array
    steps: Array
    stalled: Array
    gradient_error: Array  # Large moves round even a float64 gradient, by about this much.
    scratch: PyTree  # This is whatever else one solver carries.


def extremes(dual: Dual, beta: Array, gradient: Array) -> tuple[Array, Array]:
    """For each group, the largest gradient that can rise and the smallest that can fall."""
    members = dual.membership()
    highest = jnp.where(members & (beta < dual.hi)[None], gradient[None], -jnp.inf).max(1)
    lowest = jnp.where(members & (beta > dual.lo)[None], gradient[None], jnp.inf).min(1)
    return highest, lowest


def kkt_gap(dual: Dual, beta: Array, gradient: Array) -> Array:
    """0 at the optimum, and NaN if anything has overflowed."""
    highest, lowest = extremes(dual, beta, gradient)
    return jnp.where(jnp.isfinite(gradient.sum()), jnp.maximum((highest - lowest).max(), 0), jnp.nan)


def middle(highest: Array, lowest: Array) -> Array:
    """Halfway between the extremes that exist."""
    ends = jnp.stack([highest, lowest])
    exists = ~jnp.isinf(ends)
    return jnp.where(exists, ends, 0).sum(0) / jnp.maximum(exists.sum(0, dtype=ends.dtype), 1)


def tolerance(dual: Dual, beta: Array, gradient: Array, tol: Array) -> Array:
    """The gap at which to stop: `tol`, as a share of the problem's own scale if that is under 1.

    A gap that shows the scale to be under its least is enough too: more steps would be wasted.
    """
    if dual.scale is None:
        return tol
    size = abs((dual.scale.weights * middle(*extremes(dual, beta, gradient))).sum())
    return jnp.maximum(tol * jnp.minimum(size, 1), dual.scale.least - size)


def anchors(dual: Dual, beta: Array, gradient: Array) -> Array:
    """The weights that average a group's gradient to its multiplier.

    They fall evenly on the free variables; with none, on the two ends of the range that is allowed.
    """

    def evenly(chosen: Array) -> Array:
        return chosen / dual.spread(jnp.maximum(dual.group_sums(chosen), 0.5))

    highest, lowest = map(dual.spread, extremes(dual, beta, gradient))
    ends = (beta < dual.hi) & (gradient == highest), (beta > dual.lo) & (gradient == lowest)
    free, upper, lower = (evenly(mask.astype(gradient.dtype)) for mask in (dual.is_free(beta), *ends))
    return jnp.where(dual.spread(dual.group_sums(free)) > 0, free, evenly(upper + lower))


def objective(dual: Dual, beta: Array, gradient: Array) -> Array:
    return (beta * (dual.linear + gradient)).sum() / 2


def feasible_near(dual: Dual, start: Array, rescale: bool = True) -> Array:
    """A feasible point that differs from `start` in few places and adds few non-zeros."""
    beta, members = (
        jnp.clip(_rescaled(dual, start) if rescale else start, dual.lo, dual.hi),
        dual.membership(),
    )
    zero = jnp.clip(0, dual.lo, dual.hi)
    # Mend each sum with the free coefficients, then by moving any toward zero, then by filling boxes.
    reaches = [
        (jnp.where(dual.is_free(beta), dual.lo, beta), jnp.where(dual.is_free(beta), dual.hi, beta)),
        (jnp.minimum(beta, zero), jnp.maximum(beta, zero)),
        (dual.lo, dual.hi),
    ]

    def mend(beta: Array, reach: Array) -> tuple[Array, None]:
        missing = dual.spread(dual.total - dual.group_sums(beta))
        missing = jnp.where(abs(missing) > 1e-14 * abs(beta).sum(), missing, 0)
        bound = jnp.where(missing > 0, reach[1], reach[0])
        room = jnp.minimum(abs(bound - beta), abs(missing))
        before = jnp.where(members, jnp.cumsum(jnp.where(members, room[None], 0), 1), 0).sum(0) - room
        move = jnp.clip(abs(missing) - before, 0, room)
        return jnp.where(move >= abs(bound - beta), bound, beta + jnp.sign(missing) * move), None

    return lax.scan(mend, beta, jnp.array(reaches))[0]


def _rescaled(dual: Dual, start: Array) -> Array:
    """`start`, scaled to these boxes. Those that fill the largest share were bounded under another C."""
    bound = jnp.where(start > 0, dual.hi, dual.lo)
    share = jnp.where(bound != 0, start / bound, 0)
    bounded = (share > 1e-4) & (share >= share.max() * (1 - 1e-6))
    return jnp.where(bounded.sum() > 1, jnp.where(bounded, bound, start / share.max()), start)
