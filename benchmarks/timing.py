"""Timing a call, within one process."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

SLOW = 5  # seconds; noise matters little in a longer run, so it is not repeated
BRIEF = 0.2  # a quick call is repeated until this long has passed


class Timing(NamedTuple):
    first: float
    warm: float | None  # the best repeat, if there was one
    compiling: float  # within the first call

    @property
    def best(self) -> float:
        return self.first if self.warm is None else self.warm


class Run(NamedTuple):
    value: Any
    seconds: float
    compiling: float


def run_once(call: Callable[[], Any]) -> Run:
    compiles = []

    def listen(event: str, duration_secs: float, **_: Any) -> None:
        if event.endswith(("backend_compile_duration", "jaxpr_to_mlir_module_duration")):
            compiles.append(duration_secs)

    jax.monitoring.register_event_duration_secs_listener(listen)
    start = time.perf_counter()
    value = jax.block_until_ready(call())
    seconds = time.perf_counter() - start
    jax.monitoring.unregister_event_duration_listener(listen)
    return Run(value, seconds, sum(compiles))


def repeat(call: Callable[[], Any], first: Run, repeats: int) -> Timing:
    """A first call is always repeated if over a tenth of it was compiling."""
    times: list[float] = []
    latest = 0 if first.compiling > first.seconds / 10 else first.seconds
    while repeats and (len(times) < repeats or sum(times) < BRIEF) and latest <= SLOW:
        times.append(latest := run_once(call).seconds)
    return Timing(first.seconds, min(times, default=None), first.compiling)
