"""The learners other than the SVM classifier. A case is LEARNER:DATA."""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks import ours, peers, references
from benchmarks.comparison import Contest, compare, show_score
from benchmarks.data import Problem, load
from benchmarks.options import Options, split_case
from benchmarks.processes import Result, Setup, Work, measure

CASES = [
    "ridge:housing",
    "budget:protein",
    "svr:housing",
    "one-class:magic",
    "perceptron:magic",
    "neighbors:magic",
    "neighbors:adult",
]
BUNDLED = [
    "ridge:synth-regression",
    "budget:synth-regression",
    "svr:synth-regression",
    "one-class:synth",
    "perceptron:synth",
    "neighbors:synth",
    "neighbors:digits",
]
BUDGET_GIB = 2


def run(cases: list[str], options: Options) -> bool:
    def contest(case: str) -> tuple[str, Contest]:
        learner, name = split_case(case, LEARNERS)
        return case, LEARNERS[learner](load(name, options), options.peers)

    return compare(map(contest, cases), options.repeats)


def _ridge(problem: Problem, names: list[str]) -> Contest:
    exact = measure(references.exact_ridge, problem, repeats=0)

    def describe(problem: Problem, result: Result) -> str:
        distance = (
            "unknown distance" if exact is None else f"at most {abs(result.output - exact.output).max():.1e}"
        )
        return f"{show_score(problem, result)}, {distance} from exact"

    parameters = {"kernel": "rbf", "gamma": problem.gamma, "alpha": problem.alpha}
    rivals = {
        name: {"": partial(peers.fit_and_predict, name, peers.RIDGE, **parameters)}
        for name in peers.offering(peers.RIDGE, names)
    }
    return Contest(problem, ours.ridge, rivals, describe)


def _budget(problem: Problem, _: list[str]) -> Contest:
    """Ridge within a memory budget. It has no rival, as the peers hold the whole Gram matrix."""
    budget = BUDGET_GIB * 2**30

    def describe(problem: Problem, result: Result) -> str:
        verdict = "inside" if result.memory <= budget else "**over**"
        return f"{show_score(problem, result)}, {verdict} {BUDGET_GIB} GiB"

    return Contest(problem, partial(ours.ridge, memory=budget), {}, describe)


def _svr(problem: Problem, names: list[str]) -> Contest:
    parameters = {"C": problem.C, "epsilon": 0.1}
    rivals = peers.svm_rivals(peers.SVR, problem, names, gamma=problem.gamma, **parameters)
    return Contest(problem, partial(ours.fit_and_predict, "fit_svr", **parameters), rivals)


def _one_class(problem: Problem, names: list[str]) -> Contest:
    def describe(_: Problem, result: Result) -> str:
        return f"{100 * np.mean(result.output > 0):.2f} % inliers"

    nu = 0.5
    rivals = peers.svm_rivals(peers.ONE_CLASS, problem, names, gamma=problem.gamma, nu=nu)
    return Contest(
        problem, partial(ours.fit_and_predict, "fit_one_class", labelled=False, nu=nu), rivals, describe
    )


def _perceptron(problem: Problem, _: list[str]) -> Contest:
    epochs = 10
    rivals = {"NumPy": {"stored Gram matrix": partial(references.perceptron, max_epochs=epochs)}}
    return Contest(problem, partial(ours.fit_and_predict, "fit_perceptron", max_epochs=epochs), rivals)


def _neighbors(problem: Problem, names: list[str]) -> Contest:
    def whole(fit_and_predict: Callable[..., Work], *arguments: str, **parameters: str) -> Setup:
        return partial(_in_one_stage, partial(fit_and_predict, *arguments, n_neighbors=5, **parameters))

    rivals = {
        name: {"brute force": whole(peers.fit_and_predict, name, peers.NEIGHBORS, algorithm="brute")}
        for name in peers.offering(peers.NEIGHBORS, names)
    }
    return Contest(problem, whole(ours.fit_and_predict, "fit_neighbors"), rivals)


def _in_one_stage(setup: Setup, problem: Problem) -> Work:
    """Fitting neighbours only stores the rows, so the fit and the prediction are timed as one."""
    fit, predict = setup(problem)
    return Work(lambda: predict(fit()))


LEARNERS = {
    "ridge": _ridge,
    "budget": _budget,
    "svr": _svr,
    "one-class": _one_class,
    "perceptron": _perceptron,
    "neighbors": _neighbors,
}
