"""Cross-validation of many candidates."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jkernels.arrays import Array, PyTree, take, to_host
from jkernels.mesh import off_any_mesh
from jkernels.model import Model
from jkernels.solvers.report import warn_unconverged
from jkernels.threads import in_threads, workers
from jkernels.tuning.losses import default_score
from jkernels.tuning.ranges import unwrap
from jkernels.tuning.splits import Fit, fit_from, make_folds, plan_fits, read_data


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
    by default. Rows are shuffled by `key`, or by a fixed seed, and folds are stratified for classes.
    """
    X, y = read_data(X, y)
    params = jax.tree.map(np.asarray, unwrap(params))
    counts = {leaf.shape[:1] for leaf in jax.tree.leaves(params)}
    if len(counts) != 1 or counts & {(), (0,)}:
        shapes = [leaf.shape for leaf in jax.tree.leaves(params)]
        raise ValueError(
            f"Every leaf of params needs the same leading axis of candidates, got shapes {shapes}."
        )
    order = _warm_order(params)
    candidates = [take(params, index) for index in order]
    folds_for = functools.partial(make_folds, X, y, folds, key, first_only=False)
    splits, blank = plan_fits(fit, candidates[0], y, folds_for)

    def evaluate(params: PyTree, varying: PyTree, init: Model | None) -> tuple[Array, Array, Model | None]:
        def on_fold(X: Array, y: Array, held_X: Array, held_y: Array) -> tuple[Array, Array, Model | None]:
            model, start = fit_from(fit, params, X, y, init)
            converged = model.info.converged if isinstance(model, Model) else True
            return (score or default_score)(model, held_X, held_y), converged, start

        return splits.apply(on_fold, varying)

    compiled = jax.jit(evaluate).lower(candidates[0], splits.varying[0], blank).compile()

    def run(varying: PyTree, share: np.ndarray) -> Iterator[list[list[Array]]]:
        varying, init, results = jax.device_put(varying), blank, []
        for place in share:  # each starts from the one before
            *result, init = compiled(candidates[place], varying, init)
            results.append(to_host(result))
            yield results

    # Enough jobs that no thread is left with a last fold to itself.
    shares = np.array_split(
        np.arange(len(order)), min(workers() // math.gcd(workers(), len(splits.varying)), len(order))
    )
    jobs = [run(varying, share) for varying in splits.varying for share in shares]
    results = [result for job in in_threads(jobs, workers()) for result in job]
    scores, converged = (
        np.reshape(part, (-1, len(order), *np.shape(part[0]))) for part in zip(*results, strict=True)
    )
    if not converged.all():
        failed = sorted(order[~converged.all(0)].tolist())
        warn_unconverged(f"Some fits of the candidates {failed} did not converge. An invalid fit scores NaN.")
    return jax.device_put(scores.swapaxes(0, 1)[np.argsort(order)])


def _warm_order(params: PyTree) -> np.ndarray:
    """The candidates by kernel, then by rising C: a solution carries over best when only C changes."""
    leaves = sorted(
        jax.tree.leaves_with_path(params), key=lambda found: "'C'" not in jax.tree_util.keystr(found[0])
    )
    return np.lexsort([leaf.reshape(len(leaf), -1).sum(1) for _, leaf in leaves])
