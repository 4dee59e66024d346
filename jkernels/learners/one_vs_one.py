"""A two-class SVM for each pair of classes."""

from collections.abc import Callable

import numpy as np

from jkernels.data.labels import Labels, class_members, class_pairs
from jkernels.data.training import Training
from jkernels.runtime.arrays import Array, bucket, namespace, pad, set_at
from jkernels.runtime.memory import require_room
from jkernels.runtime.tracing import known
from jkernels.solvers.dual.columns import Subset
from jkernels.solvers.dual.solve import Settings, Solution, solve_many
from jkernels.solvers.report import combined, stacked

_WORTH_A_COMPILATION = 2**19  # This counts rows of padding, summed over the pairs.
_BYTES_PER_VARIABLE = 128  # This counts all the vectors that state and solve a problem.


def each_pair(
    form: Callable[..., Solution],
    training: Training,
    labels: Labels,
    weights: Array,
    start: Array | None,
    settings: Settings,
) -> Solution:
    """Each row's coefficient against each class, each pair's intercept, and the info of all."""
    advice = "Check that y holds classes, or merge the rare ones."
    require_room(
        f"One-vs-one for {labels.count:,} classes", labels.count**2 * 64 * _BYTES_PER_VARIABLE, advice
    )
    all_pairs, members = np.stack(class_pairs(labels.count), 1), class_members(labels.codes, labels.count)
    members = pad(members.T, bucket(members.shape[1]), -1).T
    heights, solutions = _heights(members, all_pairs), []
    coef, intercepts = np.zeros((training.rows + 1, labels.count)), np.zeros(len(all_pairs))

    def solve_pairs(pairs: np.ndarray, rows: Array) -> Solution:
        def by_variable(values: Array, *columns: Array) -> Array:
            xp = namespace(values, rows)
            return xp.where(rows >= 0, xp.asarray(values)[rows, *columns], 0).reshape(len(pairs), -1)

        subsets = Subset(pairs, rows.clip(0))
        solve = lambda duals, starts: solve_many(training, duals, starts, settings, subsets, labels.count)
        positive = np.broadcast_to(np.repeat([False, True], rows.shape[2]), (len(pairs), 2 * rows.shape[2]))
        first = None if start is None else by_variable(start, pairs[:, ::-1, None])
        return form(solve, positive, by_variable(weights), first)

    for height in np.unique(heights).tolist():
        pairs = all_pairs[places := np.flatnonzero(heights == height)]
        rows = members[:, :height][pairs]  # Its shape is (pairs, 2, height), and −1 means the spare last row.
        solutions.append(solution := solve_pairs(pairs, rows))
        coef = set_at(coef, (rows, pairs[:, ::-1, None]), solution.beta.reshape(rows.shape))
        intercepts = set_at(intercepts, places, solution.multipliers)
    info = combined(stacked([each.info for each in solutions]))
    return Solution(coef[:-1], intercepts, info, None, np.result_type(*(each.dtype for each in solutions)))


def _heights(members: Array, pairs: np.ndarray) -> np.ndarray:
    """The length that each pair's classes are padded to. Pairs of one length share a compiled solver."""
    heights = np.full(len(pairs), members.shape[1])
    if known(members) is None:
        return heights
    larger, height = (members >= 0).sum(1)[pairs].max(1), members.shape[1]
    while height > 64:
        small = larger <= (height := bucket(height // 3))
        if (heights[small] - height).sum() > _WORTH_A_COMPILATION:
            heights[small] = height
    return heights
