"""Our answers against LIBSVM's and scikit-learn's. A case is block:DATA, full:DATA or ridge:DATA."""

from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from benchmarks import ours, report
from benchmarks.data import Problem, load
from benchmarks.options import Options, split_case
from benchmarks.processes import Work, measure

OBJECTIVE_TOLERANCE = 1e-4  # relative
RMSE_TOLERANCE = 1e-3  # relative
ACCURACY_TOLERANCE = 0.1  # percentage points


class Answer(NamedTuple):
    score: float
    objective: float | None = None
    support_vectors: int | None = None  # shown but not checked, as duplicate rows leave it open


# From scikit-learn 1.9, with LIBSVM's tolerance of 1e-3. Other data sets are solved by it on the spot.
KNOWN = {
    "heart_scale": Answer(100 * 234 / 270, 100.8773, 132),
    "svmguide1": Answer(66.925),
    "svmguide1-scaled": Answer(96.15),
    "svmguide1-tuned": Answer(96.875),
    "adult": Answer(85.09, 10725.85, 11_600),
    "web": Answer(99.24, 5177.79, 3_000),
    "magic": Answer(87.51, 42411.66, 4_741),
    "letter": Answer(97.72, None, 8_717),
    "satimage": Answer(91.30, None, 1_610),
    "housing": Answer(0.5313),
    "protein": Answer(3.7655),
}
REGRESSION = ["housing", "protein"]
CASES = [
    *(f"block:{name}" for name in KNOWN if name not in REGRESSION),
    *(f"full:{name}" for name in ["heart_scale", "svmguide1-scaled", "svmguide1-tuned"]),
    *(f"ridge:{name}" for name in REGRESSION),
]
BUNDLED = ["block:cancer", "block:digits", "block:synth-3k", "full:cancer", "ridge:diabetes"]


def run(cases: list[str], options: Options) -> bool:
    report.header(
        "case", "score", "expected", "objective", "expected", "support vectors", "expected", "verdict"
    )
    verdicts = [_check(case, options) for case in cases]
    print(
        f"\n{sum(verdicts)} of {len(verdicts)} right: objective within {OBJECTIVE_TOLERANCE:g} and RMSE "
        f"within {RMSE_TOLERANCE:g}, relative; accuracy within {ACCURACY_TOLERANCE:g} point."
    )
    return all(verdicts)


def _check(case: str, options: Options) -> bool:
    kind, name = split_case(case, ["block", "full", "ridge"])
    problem = load(name, options)
    result = measure(partial(_ours, kind), problem, repeats=0)
    if result is None:
        report.row(case, "failed")
        return False
    found, expected = result.output, KNOWN.get(name) or _scikit_learn(problem)
    right = _agrees(found, expected, problem.regression)
    pairs = zip(_cells(found, problem), _cells(expected, problem), strict=True)
    report.row(case, *(cell for pair in pairs for cell in pair), "right" if right else "**miss**")
    return right


def _ours(kind: str, problem: Problem) -> Work:
    if kind == "ridge":
        fit, predict = ours.ridge(problem)
        return Work(lambda: Answer(problem.score(np.asarray(predict(fit())))))
    fit, predict = ours.fit_and_predict("fit_svm", problem, C=problem.C, solver=kind)

    def answer() -> Answer:
        model = fit()
        return Answer(problem.score(np.asarray(predict(model))), model.info.objective, len(model.support))

    return Work(answer)


def _scikit_learn(problem: Problem) -> Answer:
    X, gamma = problem.X.astype(np.float64), problem.gamma
    if problem.regression:
        ridge = KernelRidge(kernel="rbf", gamma=gamma, alpha=problem.alpha).fit(X, problem.y)
        return Answer(problem.score(ridge.predict(problem.X_test)))
    svc = SVC(C=problem.C, gamma=gamma).fit(X, problem.y)
    objective = None
    if len(svc.classes_) == 2:
        beta = svc.dual_coef_[0]
        objective = abs(beta).sum() - beta @ rbf_kernel(svc.support_vectors_, gamma=gamma) @ beta / 2
    return Answer(problem.score(svc.predict(problem.X_test)), objective, len(svc.support_))


def _agrees(found: Answer, expected: Answer, regression: bool) -> bool:
    # Rounding must not fail a difference of exactly the tolerance.
    allowed = RMSE_TOLERANCE * expected.score if regression else ACCURACY_TOLERANCE + 1e-9
    return bool(
        abs(found.score - expected.score) <= allowed
        and (
            expected.objective is None or abs(found.objective / expected.objective - 1) <= OBJECTIVE_TOLERANCE
        )
    )


def _cells(answer: Answer, problem: Problem) -> list[str]:
    return [problem.show(answer.score), *("" if value is None else f"{value:.7g}" for value in answer[1:])]
