"""A two-class SVM for each pair of classes."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jkernels.data.labels import Labels, class_members, class_pairs
from jkernels.data.training import Training
from jkernels.runtime.arrays import Array, bucket, ceil_div, namespace, pad, set_at
from jkernels.runtime.memory import require_room
from jkernels.runtime.tracing import known
from jkernels.solvers.dual.columns import Subset
from jkernels.solvers.dual.problem import Dual
from jkernels.solvers.dual.solve import Settings, Solution, solve_many
from jkernels.solvers.report import FitInfo, combined, stacked

_WORTH_A_COMPILATION = 2**19  # This counts rows of padding, summed over the pairs.
_BYTES_PER_VARIABLE = 128  # This counts all the vectors that state and solve a problem.
_MANY_PAIRS = 100  # From this many, small classes are padded only a little, for which they compile anew.


class Fit(NamedTuple):
    coef: Array
    intercept: Array
    info: FitInfo
    dtype: np.dtype  # The kernel's values need this type.


class Form(NamedTuple):
    """A kind of two-class SVM. Both functions take one problem, or a stack of them."""

    state: Callable[[Array, Array], Dual]  # It takes which rows are positive, and their weights.
    finish: Callable[[Dual, Solution], Fit]


def each_pair(
    form: Form, training: Training, labels: Labels, weights: Array, start: Array | None, settings: Settings
) -> Fit:
    """Each row's coefficient against each class, or with centres a column of theirs for each pair."""
    advice = "Check that y holds classes, or merge the rare ones."
    require_room(f"One-vs-one for {labels.count:,} classes", labels.count**2 * _BYTES_PER_VARIABLE, advice)
    all_pairs, members = np.stack(class_pairs(labels.count), 1), class_members(labels.codes, labels.count)
    members = pad(members.T, _height(members.shape[1], len(all_pairs)), -1).T
    shape = (
        (len(all_pairs), len(settings.centers.support))
        if settings.centers
        else (training.rows + 1, labels.count)
    )
    coef, intercepts, infos, dtypes = np.zeros(shape), np.zeros(len(all_pairs)), [], []

    for places, height in _batches(members, all_pairs, settings.memory):
        pairs = all_pairs[places]
        # `rows` has shape (pairs, 2, height).
        rows, opponents = members[:, :height][pairs], pairs[:, ::-1, None]
        positive = np.broadcast_to(np.repeat([False, True], height), (len(pairs), 2 * height))
        duals = form.state(positive, _by_variable(weights, rows))
        starts = None if start is None else _by_variable(start, rows, opponents)
        subsets = Subset(pairs, rows.clip(0))
        fit = form.finish(duals, solve_many(training, duals, starts, settings, subsets, labels.count))
        if settings.centers:
            coef = set_at(coef, places, fit.coef)
        else:  # The padding's −1 lands in the spare last row.
            coef = set_at(coef, (rows, opponents), fit.coef.reshape(rows.shape))
        intercepts = set_at(intercepts, places, fit.intercept)
        infos.append(combined(fit.info))
        dtypes.append(fit.dtype)
    return Fit(
        coef.T if settings.centers else coef[:-1],
        intercepts,
        combined(stacked(infos)),
        np.result_type(*dtypes),
    )


def _by_variable(values: Array, rows: Array, *columns: Array) -> Array:
    xp = namespace(values, rows)
    return xp.where(rows >= 0, xp.asarray(values)[rows, *columns], 0).reshape(len(rows), -1)


def _height(rows: int, pairs: int) -> int:
    return bucket(rows, 2, finest=4) if rows < 64 and pairs >= _MANY_PAIRS else bucket(rows)


def _batches(members: Array, pairs: np.ndarray, memory: int) -> Iterator[tuple[np.ndarray, int]]:
    """The places of some pairs, and the length to which their classes are padded. A batch fits in memory."""
    heights = _heights(members, pairs)
    for height in np.unique(heights).tolist():
        places = np.flatnonzero(heights == height)
        most = max(max(memory // 4, 2**22) // (2 * height * _BYTES_PER_VARIABLE), 1)
        yield from ((some, height) for some in np.array_split(places, ceil_div(len(places), most)))


def _heights(members: Array, pairs: np.ndarray) -> np.ndarray:
    """The length that each pair's classes are padded to. Pairs of one length share a compiled solver."""
    heights = np.full(len(pairs), height := members.shape[1])
    if known(members) is None:
        return heights
    larger = (members >= 0).sum(1)[pairs].max(1)
    while height > (height := _height(height // 3, len(pairs))):
        if (heights[small := larger <= height] - height).sum() > _WORTH_A_COMPILATION:
            heights[small] = height
    return heights
