"""Other ways in: the estimator, one row at a time, composed and users' kernels, and wide sparse rows."""

from functools import partial

import numpy as np
import scipy.sparse
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel
from sklearn.preprocessing import normalize

import jkernels as jk
from benchmarks import ours, peers
from benchmarks.comparison import Contest, compare
from benchmarks.data import Problem, load
from benchmarks.options import Options, split_case
from benchmarks.processes import Work
from jkernels.sklearn import SVC

CASES = ["estimator:magic", "one-row:heart_scale", "composed:magic-10k", "own:adult-10k", "text:20000"]
BUNDLED = ["estimator:synth", "one-row:cancer", "composed:synth", "own:synth-sparse", "text:20000"]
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


def _one_row(name: str, options: Options) -> Contest:
    problem = load(name, options)
    problem = problem._replace(X_test=problem.X_test[:1], y_test=problem.y_test[:1])
    rivals = peers.svm_rivals(peers.SVC, problem, options.peers, C=problem.C, gamma=problem.gamma)
    return Contest(problem, partial(ours.fit_and_predict, "fit_svm", C=problem.C), rivals)


def _with_kernel(kind: str, name: str, options: Options) -> Contest:
    problem = load(name, options)
    kernel = partial(_MATRICES[kind], problem.gamma)
    rival = partial(
        peers.fit_and_predict, "scikit-learn", peers.SVC, kernel=kernel, C=problem.C, cache_size=2000
    )
    return Contest(problem, partial(_fit_with_kernel, kind), {"scikit-learn": {"callable": rival}})


def _fit_with_kernel(kind: str, problem: Problem) -> Work:
    gamma = problem.gamma
    composed = 0.5 * jk.rbf(gamma) + 0.5 * jk.normalize(jk.polynomial(2, gamma))
    k = composed if kind == "composed" else lambda x, z: 1 / (1 + gamma * ((x - z) ** 2).sum())
    return Work(
        lambda: jk.fit_svm(k, problem.X, problem.y, C=problem.C),
        lambda model: jk.predict(model, problem.X_test),
    )


def _composed_matrix(gamma: float, X: np.ndarray, Z: np.ndarray) -> np.ndarray:
    left, right = (
        normalize(np.c_[np.float32(gamma**0.5) * rows, np.ones(len(rows), rows.dtype)]) for rows in (X, Z)
    )
    return 0.5 * rbf_kernel(X, Z, gamma) + 0.5 * (left @ right.T) ** 2


def _own_matrix(gamma: float, X: np.ndarray, Z: np.ndarray) -> np.ndarray:
    return 1 / (1 + gamma * euclidean_distances(X, Z, squared=True))


_MATRICES = {"composed": _composed_matrix, "own": _own_matrix}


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


INTERFACES = {"estimator": _estimator, "one-row": _one_row, "text": _text}
INTERFACES |= {kind: partial(_with_kernel, kind) for kind in _MATRICES}
