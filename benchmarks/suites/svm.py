"""Fitting and predicting with a Gaussian SVM. A case is any data set with classes."""

from functools import partial

from benchmarks import ours, peers
from benchmarks.comparison import Contest, compare
from benchmarks.data import Problem, load
from benchmarks.options import Options

CASES = ["magic", "adult", "web", "letter", "satimage", "fashion"]
BUNDLED = ["cancer", "digits", "synth", "synth-sparse"]


def run(cases: list[str], options: Options) -> bool:
    return compare(((case, _contest(load(case, options), options.peers)) for case in cases), options.repeats)


def _contest(problem: Problem, names: list[str]) -> Contest:
    rivals = peers.svm_rivals(peers.SVC, problem, names, C=problem.C, gamma=problem.gamma)
    return Contest(problem, partial(ours.fit_and_predict, "fit_svm", C=problem.C), rivals)
