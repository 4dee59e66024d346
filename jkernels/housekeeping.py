"""Keeping a process alive that compiles hundreds of different programs."""

import gc
import time
from pathlib import Path

import jax

from jkernels.arrays import is_eager

_MAPS, _MOST_MAPS = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
_SECONDS_BETWEEN_LOOKS = 5
_last_look = time.monotonic()


def make_room_to_compile() -> None:
    """Each compiled program holds memory maps, and XLA crashes when Linux has no more to give."""
    global _last_look
    if time.monotonic() - _last_look < _SECONDS_BETWEEN_LOOKS or not is_eager():
        return
    _last_look = time.monotonic()
    if _MOST_MAPS.exists() and _MAPS.read_bytes().count(b"\n") > 0.75 * int(_MOST_MAPS.read_text()):
        jax.clear_caches()
        gc.collect()
