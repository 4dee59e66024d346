"""Making a large dual smaller before it is solved. Categorical data repeats many of its rows."""

from typing import NamedTuple

import numpy as np

from jkernels.runtime.arrays import Array
from jkernels.solvers.dual.problem import Dual


class Merge(NamedTuple):
    """Variables with the same example and the same linear term act as one, whose box is the sum of theirs."""

    order: np.ndarray  # These are the variables, with equal ones side by side.
    firsts: np.ndarray  # This is where in `order` each run starts.

    @property
    def leaders(self) -> np.ndarray:
        return self.order[self.firsts]

    def sums(self, values: Array) -> np.ndarray:
        return np.add.reduceat(values[self.order], self.firsts)

    def problem(self, dual: Dual) -> Dual:
        return dual._replace(linear=dual.linear[self.leaders], lo=self.sums(dual.lo), hi=self.sums(dual.hi))

    def share(self, dual: Dual, merged: Array) -> np.ndarray:
        """Each merged coefficient dealt to its variables, filling one box after another."""
        sizes = np.diff(self.firsts, append=len(self.order))
        full = (merged <= self.sums(dual.lo)) | (merged >= self.sums(dual.hi))
        amount, full = np.repeat(merged, sizes), np.repeat(full & (merged != 0), sizes)
        room = abs(np.where(amount > 0, dual.hi[self.order], dual.lo[self.order]))
        before = np.cumsum(room) - room
        before -= np.repeat(before[self.firsts], sizes)
        beta = np.empty(len(self.order), merged.dtype)
        beta[self.order] = np.sign(amount) * np.where(full, room, np.clip(abs(amount) - before, 0, room))
        return beta


def find_merge(X: np.ndarray, dual: Dual) -> Merge | None:
    """None unless merging removes a tenth of the variables."""
    finite_boxes_round_zero = ((dual.lo <= 0) & (dual.hi >= 0) & np.isfinite(dual.hi - dual.lo)).all()
    if (
        not isinstance(X, np.ndarray)
        or dual.rows is not None
        or dual.groups is not None
        or not finite_boxes_round_zero
    ):
        return None
    flat = X.reshape(len(X), -1)
    direction = np.random.default_rng(0).standard_normal(flat.shape[1], np.float32)
    keys = np.einsum("ij,j->i", flat, direction) + dual.linear
    order = np.argsort(keys, stable=True)
    alike = np.flatnonzero(keys[order[1:]] == keys[order[:-1]])
    left, right = order[alike], order[alike + 1]
    repeats = alike[(flat[left] == flat[right]).all(1) & (dual.linear[left] == dual.linear[right])] + 1
    if len(repeats) < len(X) / 10:
        return None
    # The runs go back to the order of first appearance, since sorted rows would make poor first blocks.
    starts_run = np.ones(len(X), bool)
    starts_run[repeats] = False
    leader = np.empty_like(order)
    leader[order] = order[starts_run][np.cumsum(starts_run) - 1]
    order = np.argsort(leader, stable=True)
    return Merge(order, np.flatnonzero(np.diff(leader[order], prepend=-1)))
