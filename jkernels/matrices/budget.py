"""How much memory each kind of work may take."""

from typing import Any

from jkernels.checks import whole_number
from jkernels.devices import on_cpu

DEFAULT_MEMORY = 2 * 2**30
SMALLEST_MEMORY = 2**16

# Copies of a tile that may be alive at once: its product, its values, and their cotangents.
_TILE_COPIES = 8


def read_memory(memory: Any) -> int:
    return DEFAULT_MEMORY if memory is None else whole_number("memory, in bytes,", memory, SMALLEST_MEMORY)


def scratch_bytes(memory: int) -> int:
    """The share of one tile. A CPU wants it in cache, and an accelerator as large as can be."""
    return min(memory // 2, 2**25) if on_cpu() else memory // 2


def tile_entries(memory: int, itemsize: int) -> int:
    return max(scratch_bytes(memory) // (_TILE_COPIES * itemsize), 1)


def tile_shape(rows: int, columns: int, memory: int, itemsize: int) -> tuple[int, int]:
    """The most rows and columns of a tile of a `rows` × `columns` matrix."""
    entries = tile_entries(memory, itemsize)
    width = min(columns, max(entries // max(rows, 1), min(256 if on_cpu() else 1024, int(entries**0.5))))
    return max(entries // max(width, 1), 1), max(width, 1)


def show_bytes(count: float) -> str:
    return f"{count / 2**30:.3g} GiB" if count >= 2**30 else f"{count / 2**20:.3g} MiB"
