"""Independent work side by side. Much of a fit runs on one core, so a CPU takes a few at once."""

import concurrent.futures
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

from jkernels.devices import on_cpu

_MOST_WORKERS = 4


def workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MOST_WORKERS) if on_cpu() else 1


def in_threads(jobs: Sequence[Iterator[Any]], count: int) -> list[Any]:
    """Run each job to its end, and give its last yield. An error or Ctrl-C stops all at their next yield."""
    # These settings are local to a thread.
    x64, device = jax.config.read("jax_enable_x64"), jax.config.jax_default_device  # type: ignore[attr-defined]
    abandoned = threading.Event()

    def finish(job: Iterator[Any]) -> Any:
        last = None
        while not abandoned.is_set():
            try:
                last = next(job)
            except StopIteration:
                break
        return last

    def finish_as_caller(job: Iterator[Any]) -> Any:
        try:
            with jax.enable_x64(x64), jax.default_device(device):
                return finish(job)
        except Exception:
            abandoned.set()
            raise

    if min(count, len(jobs)) == 1:
        return list(map(finish, jobs))
    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        try:
            return list(pool.map(finish_as_caller, jobs))
        finally:
            abandoned.set()


def in_parallel(function: Callable[[Any], Any], items: Sequence[Any], count: int | None = None) -> list[Any]:
    """`function` of each item, computed."""

    def job(item: Any) -> Iterator[Any]:
        yield jax.block_until_ready(function(item))

    return in_threads(list(map(job, items)), count or workers())
