"""Running a compiled function on any number of rows."""

from collections.abc import Callable

import numpy as np

from jkernels.arrays import Array, as_numpy, bucket, ceil_div, pad
from jkernels.threads import in_parallel

_MOST_ROWS = 2**14  # between which Ctrl-C is heard
_FEWEST_SHARED_ROWS = 1024  # in a thread's batch


def in_batches(function: Callable[[Array], Array], rows: Array, threads: int = 1) -> np.ndarray:
    """`function(rows)`, padded and cut on the host so that a new length seldom compiles."""
    batches = max(ceil_div(len(rows), _MOST_ROWS), min(threads, len(rows) // _FEWEST_SHARED_ROWS), 1)
    size = ceil_div(len(rows), batches)
    size = bucket(size, 1 if size <= 1024 else 4, finest=8)

    def run(start: int) -> np.ndarray:
        batch = rows[start : start + size]
        return as_numpy(function(pad(batch, size)))[: len(batch)]

    if batches == 1:
        return run(0)
    return np.concatenate(in_parallel(run, range(0, len(rows), size), threads))
