"""Time and memory at n and 10 n synthetic rows, with a 1 GiB budget. A case is LEARNER:n in thousands."""

from functools import partial

from benchmarks import ours, report
from benchmarks.data import load
from benchmarks.options import Options, split_case
from benchmarks.processes import measure

BUDGET = 2**30
_fit = lambda name, **options: partial(ours.fit_and_predict, name, memory=BUDGET, **options)
LEARNERS = {
    "svm": ("synth1m", _fit("fit_svm", C=10.0)),
    "wide-svm": ("synth500k", _fit("fit_svm")),
    # For its memory alone: it stops early, though late enough to fill its cache.
    "image-svm": ("synth-image", _fit("fit_svm", max_iter=1000)),
    "svr": ("synth1m-regression", _fit("fit_svr")),
    "one-class": ("synth1m", _fit("fit_one_class", labelled=False)),
    "ridge": ("synth1m-regression", _fit("fit_ridge")),
    "centers": ("synth1m-regression", _fit("fit_ridge", centers=512)),
    "perceptron": ("synth1m", _fit("fit_perceptron", max_epochs=3)),
    "neighbors": ("synth1m", _fit("fit_neighbors")),
}
CASES = BUNDLED = ["svm:15", "svr:8", "one-class:8", "ridge:4", "centers:100", "perceptron:5", "neighbors:15"]


def run(cases: list[str], options: Options) -> bool:
    report.header("learner", "rows", "first call, s", "warm, s", "predict, s", "peak, MiB", "result")
    finished = True
    for learner, thousands in (split_case(case, LEARNERS) for case in cases):
        data, setup = LEARNERS[learner]
        for rows in (int(thousands), 10 * int(thousands)):
            problem = load(f"{data}-{rows}k", options)
            if (result := measure(setup, problem, options.repeats)) is None:
                finished = False
                report.row(learner, f"{1000 * rows:,}", "failed")
                continue
            times = f"{result.fit.first:.3g}", report.seconds(result.fit), report.seconds(result.predict)
            score = "" if learner == "one-class" else problem.show(problem.score(result.output))
            report.row(learner, f"{1000 * rows:,}", *times, report.mebibytes(result.memory), score)
    print(f"\n{report.FIRST_CALL_NOTE}")
    return finished
