"""Markdown output. Rows are printed as they come, so an interrupted run still leaves a table."""

import multiprocessing
import os
import platform
import re
from collections.abc import Collection
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from statistics import geometric_mean

import psutil

from benchmarks import ours
from benchmarks.timing import Timing

FIRST_CALL_NOTE = "† Not repeated: the time of the first call, with any compiling."


def machine(peers: list[str]) -> str:
    # Starting JAX's backend here would keep a GPU's memory from the measured processes.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        device = pool.apply(ours.device)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory = psutil.virtual_memory().total / 2**30
    versions = ", ".join(f"{name} {_version(name)}" for name in ["jkernels", "jax", "numpy", *peers])
    hardware = f"{_processor()}, {cores} cores, {memory:.0f} GiB; JAX on {device}"
    return f"{hardware}. Python {platform.python_version()}, {versions}."


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return match[1] if match else platform.processor() or platform.machine()


def _version(name: str) -> str:
    try:
        return version(name)
    except PackageNotFoundError:
        return "from source"


def header(*titles: str) -> None:
    row(*titles)
    row(*["---"] * len(titles))


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def seconds(timing: Timing | None) -> str:
    return "" if timing is None else f"{timing.best:.3g}{' †' if timing.warm is None else ''}"


def mebibytes(count: int) -> str:
    return f"{count / 2**20:.0f}"


def ratio(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}×"


def mean_ratio(values: Collection[float]) -> str:
    return ratio(geometric_mean(values)) if values else ""
