"""Independent work side by side. Much of a fit runs on one core, so a CPU takes a few at once."""

import concurrent.futures
import contextvars
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jkernels.runtime.devices import on_cpu

_MOST_WORKERS = 4
# In a worker, this is the event that tells it that nobody waits for its result any more.
_abandoned: contextvars.ContextVar[threading.Event | None] = contextvars.ContextVar("abandoned", default=None)


def workers() -> int:
    """How many threads to use. A worker starts none of its own."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MOST_WORKERS) if on_cpu() and _abandoned.get() is None else 1


def stop_if_abandoned() -> None:
    """Long work calls this now and then, so that Ctrl-C or an error elsewhere ends it too."""
    if (abandoned := _abandoned.get()) and abandoned.is_set():
        raise concurrent.futures.CancelledError


def in_parallel(function: Callable[[Any], Any], items: Sequence[Any], count: int | None = None) -> list[Any]:
    """`function` of each item, in up to `count` threads."""
    if (count := min(count or workers(), len(items))) <= 1:
        return list(map(function, items))
    # JAX keeps these settings for each thread.
    x64, device = jax.config.read("jax_enable_x64"), jax.config.jax_default_device  # type: ignore[attr-defined]
    abandoned = threading.Event()

    def work(item: Any) -> Any:
        _abandoned.set(abandoned)
        stop_if_abandoned()
        with jax.enable_x64(x64), jax.default_device(device):
            return jax.block_until_ready(function(item))

    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        try:
            jobs = [pool.submit(contextvars.copy_context().run, work, item) for item in items]
            for job in concurrent.futures.as_completed(jobs):
                job.result()  # The first error to happen is the one to raise.
            return [job.result() for job in jobs]
        finally:
            abandoned.set()
