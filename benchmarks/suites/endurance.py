"""What a long-running process needs: a quick Ctrl-C, and bounded memory over a thousand fits.

A case is interrupt:LEARNER, or repeat:sizes, repeat:lambdas or repeat:learners.
"""

import multiprocessing
import os
import signal
import subprocess
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import psutil

import jkernels as jk
from benchmarks import report
from benchmarks.data import load
from benchmarks.options import Options, choose, split_case

LONG_FITS = {
    "svm": ("synth1m-150k", partial(jk.fit_svm, C=10.0)),
    "wide-svm": ("synth-image-100k", jk.fit_svm),
    "svr": ("synth1m-regression-150k", jk.fit_svr),
    "ridge": ("synth1m-regression-100k", jk.fit_ridge),
    "centers": ("synth1m-regression", partial(jk.fit_ridge, centers=1024)),
    "perceptron": ("synth1m-150k", jk.fit_perceptron),
}
MOMENTS = 1, 3, 5, 8, 13  # seconds into a fit, of which the first attempts are still compiling
MOST_DELAY = 2
SMALL_FITS = [
    jk.fit_svm,
    jk.fit_svr,
    jk.fit_ridge,
    jk.fit_neighbors,
    partial(jk.fit_perceptron, max_epochs=3),
]
FITS = 1000

CASES = BUNDLED = [f"interrupt:{name}" for name in LONG_FITS] + [
    "repeat:sizes",
    "repeat:lambdas",
    "repeat:learners",
]


def interrupt(name: str, options: Options) -> bool:
    data, fit = LONG_FITS[choose(name, LONG_FITS)]
    problem, stops, recoveries = load(data, options), [], []
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
    small = lambda: jk.fit_svm(jk.rbf(1.0), [[0.0], [1.0]], [0, 1]).info.converged
    small()
    for moment in MOMENTS:
        # From another process, as a thread here would have to wait for the interpreter's lock.
        with subprocess.Popen(["sh", "-c", f"sleep {moment}; kill -INT {os.getpid()}"]) as sender:
            sent = time.monotonic() + moment
            try:
                jax.block_until_ready(fit(jk.rbf(problem.gamma), problem.X, problem.y))
                sender.wait()
            except KeyboardInterrupt:
                stops.append(time.monotonic() - sent)
        assert small()
        while psutil.Process().cpu_percent(0.1) > 30:  # work that was under way
            pass
        recoveries.append(time.monotonic() - sent - 0.1)
    report.row(name, "{:,} by {}".format(*problem.X.shape), f"{max(stops):.2f}", f"{max(recoveries):.2f}")
    return max(stops) <= MOST_DELAY


def repeat(name: str, _: Options) -> bool:
    choose(name, ["sizes", "lambdas", "learners"])
    random, compiled, marks = np.random.default_rng(0), [], []
    on_compile = lambda event, *_, **__: event.endswith("backend_compile_duration") and compiled.append(event)
    jax.monitoring.register_event_duration_secs_listener(on_compile)
    for count in range(FITS):
        rows, queries = (int(10 ** random.uniform(*ends)) for ends in ((1.3, 3.3), (0, 3)))
        X, gamma = (
            random.standard_normal((200 if name == "lambdas" else rows, 5)),
            10 ** random.uniform(-1, 0),
        )
        kernel = _fresh_lambda(gamma) if name == "lambdas" else jk.rbf(gamma)
        fit = SMALL_FITS[count % len(SMALL_FITS) if name == "learners" else 0]
        jk.predict(fit(kernel, X, X[:, 0] > np.median(X[:, 0])), random.standard_normal((queries, 5)))
        maps = Path("/proc/self/maps").read_text().count("\n")
        marks.append((len(compiled), psutil.Process().memory_info().rss // 2**20, maps))
    first, second = np.reshape(marks, (2, -1, 3)).max(1)
    report.row(name, *(f"{early:,} / {late:,}" for early, late in zip(first, second, strict=True)))
    return second[1] < 1.25 * first[1]


def _fresh_lambda(gamma: float) -> Callable[..., jax.Array]:
    return lambda x, z: jnp.exp(-gamma * jnp.abs(x - z).sum())


KINDS = {
    "interrupt": (
        interrupt,
        ["fit", "data", "longest wait for the error, s", "until the process is idle, s"],
    ),
    "repeat": (
        repeat,
        ["what varies", "compilations by fit 500 / 1,000", "peak MiB in each half", "memory maps"],
    ),
}


def _in_child(kind: str, name: str, options: Options) -> None:
    warnings.simplefilter("ignore", jk.ConvergenceWarning)
    raise SystemExit(0 if KINDS[kind][0](name, options) else 1)


def run(cases: list[str], options: Options) -> bool:
    passed, last = True, None
    for kind, name in (split_case(case, KINDS) for case in cases):
        if kind != last:
            print()
            report.header(*KINDS[last := kind][1])
        child = multiprocessing.get_context("spawn").Process(target=_in_child, args=(kind, name, options))
        child.start()
        child.join()
        passed &= child.exitcode == 0
    return passed
