"""Other ways in: the scikit-learn estimator beside the function that it wraps, and wide sparse rows."""

from functools import partial

import numpy as np
import scipy.sparse
from sklearn.preprocessing import normalize

from benchmarks import ours, peers
from benchmarks.comparison import Contest, compare
from benchmarks.data import Problem, load
from benchmarks.options import Options, split_case
from benchmarks.processes import Work
from jkernels.sklearn import SVC

CASES = ["estimator:magic", "text:20000"]
BUNDLED = ["estimator:synth", "text:20000"]
WORDS, WORDS_PER_TEXT = 50_000, 50


def run(cases: list[str], options: Options) -> bool:
    def contest(case: str) -> tuple[str, Contest]:
        interface, name = split_case(case, INTERFACES)
        return case, INTERFACES[interface](name, options)

    return compare(map(contest, cases), options.repeats)


def _estimator(name: str, options: Options) -> Contest:
    problem = load(name, options)
    function = partial(ours.fit_and_predict, "fit_svm", C=problem.C)
    return Contest(problem, _through_estimator, {"fit_svm": {"": function}})


def _through_estimator(problem: Problem) -> Work:
    model = SVC(C=problem.C, gamma=problem.gamma)
    return Work(lambda: model.fit(problem.X, problem.y), lambda fitted: fitted.predict(problem.X_test))


def _text(rows: str, options: Options) -> Contest:
    """Unit rows of 50 words from 50,000, labelled by a hidden direction."""
    random, count, tests = np.random.default_rng(0), int(rows), 2000
    shape = count + tests, WORDS
    X = normalize(scipy.sparse.random_array(shape, density=WORDS_PER_TEXT / WORDS, format="csr", rng=random))
    y = np.where(X @ random.standard_normal(WORDS) > 0, 1, -1)
    problem = Problem(X[:count], y[:count], X[count:], y[count:], gamma=1.0, C=1.0, alpha=1.0)
    rivals = {
        name: {"CSR": partial(peers.fit_and_predict, name, peers.SVC, gamma=1.0, cache_size=2000)}
        for name in peers.offering(peers.SVC, options.peers)
    }
    return Contest(problem, partial(ours.fit_and_predict, "fit_svm"), rivals)


INTERFACES = {"estimator": _estimator, "text": _text}
