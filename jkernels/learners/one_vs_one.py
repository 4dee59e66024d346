"""A two-class SVM for each pair of classes."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jkernels.arrays import Array, bucket, is_traced, namespace, pad
from jkernels.float64 import exactly
from jkernels.labels import Labels
from jkernels.learners.training import Training, class_members
from jkernels.matrices.budget import require_room
from jkernels.model import class_pairs
from jkernels.solvers.columns import Subset
from jkernels.solvers.problem import Dual
from jkernels.solvers.report import FitInfo, combined
from jkernels.solvers.rounds import Task
from jkernels.solvers.stack import DualSolution, Settings, solve_many

Fit = tuple[Array, Array, FitInfo]  # coefficients, intercepts and info, of one problem or of a stack

_WORTH_A_COMPILATION = 2**19  # rows of padding, summed over pairs
_BYTES_PER_VARIABLE = 80  # all the vectors that state and solve a problem


def each_pair(
    form: Callable[..., Fit],
    training: Training,
    labels: Labels,
    weights: Array,
    start: Array,
    settings: Settings,
) -> Fit:
    """Each row's coefficient against each class, each pair's intercept, and the info of all."""
    advice = "Check that y holds classes, or merge the rare ones."
    require_room(
        f"One-vs-one for {labels.count:,} classes", labels.count**2 * 64 * _BYTES_PER_VARIABLE, advice
    )
    pairs, members = np.stack(class_pairs(labels.count), 1), class_members(labels.codes, labels.count)
    members = pad(members.T, bucket(members.shape[1]), -1).T

    def fit_tier(pairs: np.ndarray, height: int) -> tuple[Array, Array, Fit]:
        rows, opponents = members[:, :height][pairs], pairs[:, ::-1, None]  # rows: shape (pairs, 2, height)

        def by_variable(values: Array, *columns: Array) -> Array:
            xp = namespace(values, rows)
            return xp.where(rows >= 0, xp.asarray(values)[rows, *columns], 0).reshape(len(pairs), -1)

        def solve(dual: Dual, start: Array, valid: Array, settings: Settings) -> DualSolution:
            tasks = Task(
                dual, Subset(pairs, rows.clip(0)), start, namespace(valid).broadcast_to(valid, len(pairs))
            )
            return solve_many(training.examples, tasks, labels.count, settings)

        positive = np.broadcast_to(np.arange(2 * height) >= height, (len(pairs), 2 * height))
        first = None if start is None else by_variable(start, opponents)
        return rows, opponents, form(solve, positive, by_variable(weights), first, training.valid, settings)

    heights = _heights(members, pairs)
    tiers = [fit_tier(pairs[heights == height], height) for height in np.unique(heights).tolist()]
    betas, intercepts, infos = zip(*(fit for _, _, fit in tiers), strict=True)

    places = [(rows, np.broadcast_to(opponents, rows.shape)) for rows, opponents, _ in tiers]
    coef = exactly(functools.partial(_by_row_and_class, training.rows, labels.count), betas, places)
    in_order = np.argsort(np.argsort(heights, stable=True))
    intercept = exactly(lambda tiers: namespace(tiers).concatenate(tiers)[in_order], intercepts)
    return coef, intercept, combined(jax.tree.map(lambda *leaves: namespace(leaves).stack(leaves), *infos))


def _by_row_and_class(
    rows: int, classes: int, betas: list[Array], places: list[tuple[Array, Array]]
) -> Array:
    xp = namespace(betas, places)
    coef = xp.zeros((rows + 1, classes), betas[0].dtype)  # padding lands in the spare last row
    for place, beta in zip(places, betas, strict=True):
        if xp is jnp:
            coef = coef.at[place].set(beta.reshape(place[0].shape))
        else:
            coef[place] = beta.reshape(place[0].shape)
    return coef[:-1]


def _heights(members: Array, pairs: np.ndarray) -> np.ndarray:
    """The length that each pair's classes are padded to. Pairs of one length share a compiled solver."""
    heights = np.full(len(pairs), members.shape[1])
    if is_traced(members):
        return heights
    larger, height = (members >= 0).sum(1)[pairs].max(1), members.shape[1]
    while height > 64:
        small = larger <= (height := bucket(height // 3))
        if (heights[small] - height).sum() > _WORTH_A_COMPILATION:
            heights[small] = height
    return heights
