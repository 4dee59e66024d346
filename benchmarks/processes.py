"""Measuring one library on one problem, in a fresh process, so that nothing is compiled or allocated yet."""

import contextlib
import math
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import jax
import numpy as np
import psutil

from benchmarks.data import Problem
from benchmarks.timing import Timing, repeat, run_once

# These pin OpenBLAS to kernels that may be slower than the processor's best.
BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


class Work(NamedTuple):
    fit: Callable[[], Any]
    predict: Callable[[Any], Any] | None = None  # takes what `fit` returns


Setup = Callable[[Problem], Work]  # untimed; it must pickle, so a module's function or a partial of one


class Result(NamedTuple):
    fit: Timing
    predict: Timing | None
    output: Any  # of the last stage
    memory: int = 0  # the growth of resident host memory in the first fit, in bytes


def measure(setup: Setup, problem: Problem, repeats: int, limit: float = math.inf) -> Result | None:
    """None if the process failed, or its first fit passed `limit` seconds."""
    for name in BLAS_OVERRIDES:
        os.environ.pop(name, None)
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_work, args=(setup, problem, repeats, sender))
    child.start()
    sender.close()
    process = psutil.Process(child.pid)
    try:
        result = _watch(process, receiver, limit)
        if result is not None:
            child.join(timeout=5)  # time to remove its temporary files
        return result
    except (EOFError, psutil.NoSuchProcess):
        child.join()
        print(f"A run ended with exit code {child.exitcode}.", file=sys.stderr)
        return None
    finally:
        _stop(process)
        child.join()


def _work(setup: Setup, problem: Problem, repeats: int, parent: Connection) -> None:
    fit, predict = setup(problem)
    parent.send(_resident(psutil.Process()))
    fitted = run_once(fit)
    parent.send(_resident(psutil.Process()))
    fit_time, predict_time, last = repeat(fit, fitted, repeats), None, fitted
    if predict is not None:
        call = lambda: predict(fitted.value)
        last = run_once(call)
        predict_time = repeat(call, last, repeats)
    parent.send(Result(fit_time, predict_time, jax.tree.map(np.asarray, last.value)))


def _watch(process: psutil.Process, child: Connection, limit: float) -> Result | None:
    """Memory is sampled from outside, as a peer may hold the interpreter's lock for its whole fit."""
    peak = before = child.recv()
    deadline = time.monotonic() + limit
    while not child.poll(0.005):
        if time.monotonic() > deadline:
            return None
        peak = max(peak, _resident(process))
    peak = max(peak, child.recv())
    return child.recv()._replace(memory=peak - before)


def _resident(process: psutil.Process) -> int:
    return process.memory_info().rss


def _stop(process: psutil.Process) -> None:
    """A grid search's workers would otherwise run on into the next measurement."""
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in [*process.children(recursive=True), process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.terminate()
