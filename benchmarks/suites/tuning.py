"""Choosing hyperparameters, timed once, with compiling.

tune:DATA is gradient tuning beside a 6 × 6 grid, with the same rows held out and a refit on all rows.
cross-validate:DATA is a 5-fold search over the same 10 × 10 grid on both sides.
Classes get an SVM, and real targets get ridge.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.model_selection import GridSearchCV, ParameterGrid, train_test_split

import jkernels as jk
from benchmarks import peers
from benchmarks.comparison import Contest, compare
from benchmarks.data import Problem, load
from benchmarks.options import Options, split_case
from benchmarks.processes import Result, Work

CASES = ["tune:magic", "tune:satimage", "tune:housing", "cross-validate:magic-3k"]
BUNDLED = ["tune:synth-3k", "tune:digits", "tune:synth-regression-3k", "cross-validate:synth-3k"]
FOLDS = 5


def run(cases: list[str], options: Options) -> bool:
    def contest(case: str) -> tuple[str, Contest]:
        search, name = split_case(case, SEARCHES)
        problem = load(name, options)
        return case, SEARCHES[search](problem, peers.offering(_estimator(problem), options.peers))

    return compare(map(contest, cases), repeats=0)


def _tune(problem: Problem, names: list[str]) -> Contest:
    # scikit-learn takes minutes over these grids, so it runs only where its accelerated version cannot.
    names = [name for name in names if name == "scikit-learn-intelex"] or names
    return Contest(problem, _our_tune, {name: {"6 × 6 grid": partial(_peer_tune, name)} for name in names})


def _cross_validate(problem: Problem, names: list[str]) -> Contest:
    def describe(problem: Problem, result: Result) -> str:
        return f"best mean score {result.output.max():.4f}"

    rivals = {
        name: {f"n_jobs={jobs}": partial(_peer_cross_validate, name, jobs) for jobs in _jobs(name)}
        for name in names
    }
    return Contest(problem, _our_cross_validate, rivals, describe)


def _our_tune(problem: Problem) -> Work:
    train, held = _split(problem)
    X, y, validation = problem.X[train], problem.y[train], (problem.X[held], problem.y[held])
    fit = _our_fit(problem, lambda p: p["kernel"])

    def tune() -> jk.Model:
        start = {"kernel": jk.rbf(jk.default_gamma(X)), _penalty(problem): 1.0}
        return jk.tune(fit, start, X, y, validation=validation).model

    return Work(tune, lambda model: jk.predict(model, problem.X_test))


def _peer_tune(name: str, problem: Problem) -> Work:
    scoring = "neg_mean_squared_error" if problem.regression else None
    search = _grid_search(name, problem, 6, cv=[_split(problem)], scoring=scoring)
    return Work(lambda: search.fit(problem.X, problem.y), lambda fitted: fitted.predict(problem.X_test))


def _our_cross_validate(problem: Problem) -> Work:
    grid = _grid(problem, 10)
    candidates = {name: np.float32([point[name] for point in ParameterGrid(grid)]) for name in grid}
    fit = _our_fit(problem, lambda p: jk.rbf(p["gamma"]))
    return Work(lambda: jk.cross_validate(fit, candidates, problem.X, problem.y, folds=FOLDS).mean(1))


def _peer_cross_validate(name: str, jobs: int, problem: Problem) -> Work:
    search = _grid_search(name, problem, 10, cv=FOLDS, refit=False, n_jobs=jobs)
    return Work(lambda: search.fit(problem.X, problem.y).cv_results_["mean_test_score"])


def _our_fit(problem: Problem, kernel: Callable[[Any], jk.Kernel]) -> Callable[..., jk.Model]:
    if problem.regression:
        return lambda p, X, y, **options: jk.fit_ridge(kernel(p), X, y, alpha=p["alpha"], **options)
    return lambda p, X, y, **options: jk.fit_svm(kernel(p), X, y, C=p["C"], **options)


def _grid_search(name: str, problem: Problem, size: int, **arguments: Any) -> GridSearchCV:
    estimator = peers.build(name, _estimator(problem), kernel="rbf")
    return GridSearchCV(estimator, _grid(problem, size), error_score="raise", **arguments)


def _grid(problem: Problem, size: int) -> dict[str, list[float]]:
    usual_gamma = 1 / (problem.X.shape[1] * problem.X.var())
    penalties = np.geomspace(0.01, 10, size) if problem.regression else np.geomspace(0.25, 256, size)
    return {
        _penalty(problem): penalties.tolist(),
        "gamma": (usual_gamma * np.geomspace(0.1, 30, size)).tolist(),
    }


def _split(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    strata = None if problem.regression else problem.y
    return tuple(
        train_test_split(np.arange(len(problem.y)), test_size=1 / 3, stratify=strata, random_state=0)
    )


def _jobs(name: str) -> list[int]:
    """LIBSVM has one thread, so it always gains from processes. oneDAL may prefer its own threads."""
    return [-1] if name == "scikit-learn" else [-1, 1]


def _estimator(problem: Problem) -> str:
    return peers.RIDGE if problem.regression else peers.SVC


def _penalty(problem: Problem) -> str:
    return "alpha" if problem.regression else "C"


SEARCHES = {"tune": _tune, "cross-validate": _cross_validate}
