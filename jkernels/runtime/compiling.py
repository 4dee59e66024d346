"""The package's compiled functions, and keeping a process alive that compiles hundreds of them.

Each compiled program holds memory maps, and XLA crashes when Linux has no more to give.
"""

import dataclasses
import functools
import gc
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

_MAPS, _MOST_MAPS = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
_SECONDS_BETWEEN_LOOKS = 5
_ours: list[Any] = []


@dataclasses.dataclass
class _Watch:
    last_look: float = time.monotonic()
    others: int = 0  # These maps remained when our programs were last dropped, so they are not ours.


_watch = _Watch()


def compiled(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`jax.jit`, for a function at the top of a module. Its programs may be dropped to make room."""
    if function is None:
        return functools.partial(compiled, **options)
    _ours.append(jitted := jax.jit(function, **options))
    return jitted


def make_room_to_compile() -> None:
    """Drop our own programs, and no others, once they could have filled most of the maps that were free."""
    if time.monotonic() - _watch.last_look < _SECONDS_BETWEEN_LOOKS or not _MOST_MAPS.exists():
        return
    _watch.last_look = time.monotonic()
    if _maps_in_use() - _watch.others > 0.75 * (int(_MOST_MAPS.read_text()) - _watch.others):
        for function in _ours:
            function.clear_cache()
        gc.collect()
        _watch.others = _maps_in_use()


def _maps_in_use() -> int:
    return _MAPS.read_bytes().count(b"\n")
