"""The table of us beside our rivals, for every suite that has rivals."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from benchmarks import report
from benchmarks.data import Problem
from benchmarks.peers import Rivals
from benchmarks.processes import Result, Setup, measure
from benchmarks.timing import SLOW, Timing

FASTEST = "the fastest on each case"


def show_score(problem: Problem, result: Result) -> str:
    return problem.show(problem.score(result.output))


class Contest(NamedTuple):
    problem: Problem
    ours: Setup
    rivals: Rivals
    describe: Callable[[Problem, Result], str] = show_score


class Speedup(NamedTuple):
    """A rival's time over ours."""

    fit: float | None = None
    predict: float | None = None


def compare(contests: Iterable[tuple[str, Contest]], repeats: int) -> bool:
    """Print the table, and return whether all of our runs finished."""
    times = ("first call, s", "warm, s", "predict, s")
    report.header("case", "library", *times, "peak, MiB", "result", "our speed", "our predict speed")
    speedups: dict[str, list[Speedup]] = defaultdict(list)
    finished = True
    for case, contest in contests:
        ours = measure(contest.ours, contest.problem, repeats)
        finished &= ours is not None
        _print_row(case, "jkernels", contest, ours, Speedup())
        for library, speedup in _run_rivals(case, contest, ours, repeats).items():
            speedups[library].append(speedup)
    print(f"\n{report.FIRST_CALL_NOTE} Peak is the growth of host memory in the first call.")
    _print_means(speedups)
    return finished


def _run_rivals(case: str, contest: Contest, ours: Result | None, repeats: int) -> dict[str, Speedup]:
    speedups = {}
    for library, settings in contest.rivals.items():
        setting, theirs = _at_best(settings, contest.problem, repeats)
        if ours and theirs:
            speedups[library] = Speedup(_over(theirs.fit, ours.fit), _over(theirs.predict, ours.predict))
        name = f"{library} ({setting})" if setting else library
        _print_row(case, name, contest, theirs, speedups.get(library, Speedup()))
    if speedups:
        speedups[FASTEST] = Speedup(*(min(stage, default=None) for stage in _by_stage(speedups.values())))
    return speedups


def _at_best(settings: dict[str, Setup], problem: Problem, repeats: int) -> tuple[str, Result | None]:
    """The setting that fits fastest, credited with the fastest prediction of any that finished."""
    results: dict[str, Result] = {}
    for setting, setup in settings.items():
        to_beat = min((result.fit.first for result in results.values()), default=math.inf)
        if result := measure(setup, problem, repeats, limit=max(to_beat, SLOW)):
            results[setting] = result
    if not results:
        return "", None
    best = min(results, key=lambda setting: results[setting].fit.best)
    predictions = [result.predict for result in results.values() if result.predict]
    return best, results[best]._replace(predict=min(predictions, key=lambda t: t.best, default=None))


def _over(theirs: Timing | None, ours: Timing | None) -> float | None:
    return theirs.best / ours.best if theirs and ours else None


def _by_stage(speedups: Iterable[Speedup]) -> list[list[float]]:
    return [[value for value in stage if value is not None] for stage in zip(*speedups, strict=True)]


def _print_row(case: str, library: str, contest: Contest, result: Result | None, speedup: Speedup) -> None:
    if result is None:
        report.row(case, library, "failed")
        return
    compiling = f" ({result.fit.compiling:.2g} compiling)" if result.fit.compiling else ""
    times = f"{result.fit.first:.3g}{compiling}", report.seconds(result.fit), report.seconds(result.predict)
    outcome = contest.describe(contest.problem, result)
    report.row(case, library, *times, report.mebibytes(result.memory), outcome, *map(report.ratio, speedup))


def _print_means(speedups: dict[str, list[Speedup]]) -> None:
    if speedups:
        print()
        report.header("geometric mean against", "cases", "our speed", "our predict speed")
    for library in sorted(speedups, key=lambda name: name == FASTEST):
        report.row(
            library, str(len(speedups[library])), *map(report.mean_ratio, _by_stage(speedups[library]))
        )
