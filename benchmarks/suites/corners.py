"""SVM fits that need a route of their own. A case is KIND:DATA, where KIND is linear, rbf or centers."""

from functools import partial

import jkernels as jk
from benchmarks import peers
from benchmarks.comparison import Contest, compare
from benchmarks.data import Problem, load
from benchmarks.options import Options, split_case
from benchmarks.processes import Work

BUNDLED = [
    "linear:cancer-raw",
    "linear:classes100",
    "rbf:classes300",
    "rbf:classes1000",
    "linear:text-1k",
    "linear:text",
    "rbf:binary3",
    "rbf:unequal7",
    "rbf:clusters10",
    "centers:synth",
]
CASES = [
    *BUNDLED[:-1],
    "linear:magic",
    "linear:adult",
    "rbf:ijcnn",
    "rbf:flights-100k",
    "rbf:covtype2",
    "rbf:covtype",
    "centers:flights",
]
CENTERS = 1000


def run(cases: list[str], options: Options) -> bool:
    def contest(case: str) -> tuple[str, Contest]:
        kind, name = split_case(case, ("linear", "rbf", "centers"))
        problem, names = load(name, options), [] if kind == "centers" else options.peers
        rivals = peers.svm_rivals(peers.SVC, problem, names, kernel=kind, C=problem.C, gamma=problem.gamma)
        return case, Contest(problem, partial(_ours, kind), rivals)

    return compare(map(contest, cases), options.repeats)


def _ours(kind: str, problem: Problem) -> Work:
    kernel = jk.linear() if kind == "linear" else jk.rbf(problem.gamma)
    centers = CENTERS if kind == "centers" else None
    return Work(
        lambda: jk.fit_svm(kernel, problem.X, problem.y, C=problem.C, centers=centers),
        lambda model: jk.predict(model, problem.X_test),
    )
