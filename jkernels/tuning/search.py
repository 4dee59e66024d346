"""Cross-validation of many candidates."""

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jkernels.data.precision import FLOAT64, dtype_for_targets
from jkernels.models.model import Model
from jkernels.runtime.arrays import Array, PyTree, is_float, take
from jkernels.runtime.entry import callers_x64
from jkernels.runtime.mesh import off_any_mesh
from jkernels.runtime.threads import in_parallel, stop_if_abandoned, workers
from jkernels.solvers.report import ConvergenceWarning, warn_unconverged
from jkernels.tuning.folds import Fit, Fold, make_folds, read_data, require_a_model, starts_warm
from jkernels.tuning.losses import default_score
from jkernels.tuning.ranges import unwrap


class _Result(NamedTuple):
    score: Array
    converged: bool
    error: ValueError | None = None


@off_any_mesh
def cross_validate(
    fit: Fit,
    params: PyTree,
    X: Any,
    y: Any,
    *,
    folds: int = 5,
    score: Callable[..., Array] | None = None,
    key: Array | None = None,
) -> Array:
    """Scores of shape (candidates, folds), for `params` whose leaves have a leading axis of candidates.

    `fit(params, X, y, **options)` returns a model, as for `tune`. `score(model, X, y)` is accuracy or R²
    by default. Rows are shuffled by `key`, or by a fixed seed, and each is held out exactly once.
    """
    X, y = read_data(X, y)
    # A score of the user's own would lose the differences between far targets in float32.
    precise = y.dtype.kind in "fiu" and dtype_for_targets(y, np.ones(len(y))) == FLOAT64
    X = X.astype(np.float64) if precise and is_float(X) else X
    params = jax.tree.map(np.asarray, unwrap(params))
    counts = {leaf.shape[:1] for leaf in jax.tree.leaves(params)}
    if len(counts) != 1 or counts & {(), (0,)}:
        shapes = [leaf.shape for leaf in jax.tree.leaves(params)]
        raise ValueError(
            f"Every leaf of params needs the same leading axis of candidates, got shapes {shapes}."
        )

    def run(job: tuple[Fold, np.ndarray]) -> list[_Result]:
        """Fits are eager, so that folds of any size share their compiled code."""
        (train, held), numbers = job
        rows, results = (X[train], y[train]), []
        options: dict[str, Any] = {}
        for number in numbers:
            stop_if_abandoned()
            try:
                model = require_a_model(fit(take(params, number), *rows, **options))
            except ValueError as error:
                results.append(_Result(np.nan, False, error))
                continue
            options = {"init": model} if starts_warm(fit, model) else {}
            converged = not isinstance(model, Model) or bool(model.info.converged)
            results.append(_Result(np.asarray((score or default_score)(model, X[held], y[held])), converged))
        return results

    splits, order = make_folds(y, folds, key), _warm_order(params)
    # There are enough jobs that no thread is left with a last fold to itself.
    shares = np.array_split(order, min(workers() // math.gcd(workers(), len(splits)), len(order)))
    # One warning below sums up those of the fits.
    with (
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        jax.enable_x64(precise or callers_x64()),
    ):
        jobs = in_parallel(run, [(fold, share) for fold in splits for share in shares])
    results = [result for job in jobs for result in job]
    _report_failures(results, np.tile(order, len(splits)))
    scores = np.stack(np.broadcast_arrays(*(result.score for result in results)))
    scores = scores.reshape(len(splits), len(order), *scores.shape[1:])
    return jax.device_put(scores.swapaxes(0, 1)[np.argsort(order)])


def _report_failures(results: list[_Result], candidates: np.ndarray) -> None:
    errors = [result.error for result in results if result.error]
    if len(errors) == len(results):
        raise errors[0]
    if failed := np.unique(candidates[[not result.converged for result in results]]).tolist():
        cause = f" A fit that failed scores NaN: {errors[0]}" if errors else ""
        warn_unconverged(f"Some fits of the candidates {failed} did not converge.{cause}")


def _warm_order(params: PyTree) -> np.ndarray:
    """The candidates by kernel, then by rising C: a solution carries over best when only C changes."""
    leaves = sorted(
        jax.tree.leaves_with_path(params), key=lambda found: "'C'" not in jax.tree_util.keystr(found[0])
    )
    return np.lexsort([leaf.reshape(len(leaf), -1).sum(1) for _, leaf in leaves])
