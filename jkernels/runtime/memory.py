"""How much memory each kind of work may take."""

import math
from typing import Any

from jkernels.runtime.checks import whole_number
from jkernels.runtime.devices import device_memory, mesh_size, on_cpu

DEFAULT_MEMORY = 2 * 2**30
SMALLEST_MEMORY = 2**16


def read_memory(memory: Any) -> int:
    return DEFAULT_MEMORY if memory is None else whole_number("memory, in bytes,", memory, SMALLEST_MEMORY)


def require_room(what: str, size: int, advice: str) -> None:
    """Refuse at once what would only end in the system killing the process."""
    if size > 2**30 and size > (room := device_memory() * mesh_size()):
        raise ValueError(f"{what} takes {show_bytes(size)}, and the device has {show_bytes(room)}. {advice}")


def require_budget(what: str, size: int, memory: int, alternative: str) -> None:
    if size > memory:
        raise ValueError(
            f"{what} takes {show_bytes(size)}, and memory is {show_bytes(memory)}. "
            f"Raise memory=, or {alternative}."
        )


def scratch_bytes(memory: int) -> int:
    """The share of one tile. A CPU wants it in cache, and an accelerator as large as can be."""
    return min(memory // 2, 2**25) if on_cpu() else memory // 2


def tile_shape(rows: int, columns: int, memory: int, itemsize: int) -> tuple[int, int]:
    """The most rows and columns of a tile of a `rows` × `columns` matrix."""
    # Several copies are alive at once: the product, the values, cotangents. A GPU fuses more of them away.
    entries = max(scratch_bytes(memory) // ((8 if on_cpu() else 3) * itemsize), 1)
    width = max(min(columns, max(entries // max(rows, 1), min(256, math.isqrt(entries)))), 1)
    return max(entries // width, 1), width


def show_bytes(count: float) -> str:
    return f"{count / 2**30:.3g} GiB" if count >= 2**30 else f"{count / 2**20:.3g} MiB"
