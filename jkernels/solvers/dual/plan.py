"""The sizes that a dual solve uses, from the problem's shape, the device and the memory budget."""

import math
from typing import NamedTuple

from jkernels.runtime.arrays import ceil_div
from jkernels.runtime.devices import has_triton, mesh_axes, mesh_size, on_cpu
from jkernels.runtime.memory import require_budget
from jkernels.runtime.threads import workers
from jkernels.solvers.dual.cache import CHUNK
from jkernels.solvers.dual.steps import Loop

_FEW_FEATURES = 64  # Up to this many, computing an entry costs little more than moving one.


class Plan(NamedTuple):
    full: bool  # This is the plain ascent, and not the one on blocks.
    whole: bool  # The Gram matrix is stored.
    block: int
    slots: int  # This many columns are cached. With 0, they are recomputed.
    batch: int  # This many problems are solved side by side.
    workers: int  # This many threads each take a share of the problems.
    shares_columns: bool  # Costly entries pass from block to block, and from pair to pair.
    loop: Loop
    memory: int


class Shape(NamedTuple):
    problems: int
    variables: int
    height: int  # This is the length of one cached column.
    parts: int  # This many cached columns make up a whole one.
    features: int
    itemsize: int


def make_plan(solver: str, shape: Shape, memory: int, eager: bool) -> Plan:
    if solver == "full":
        needed = (8 + shape.itemsize) * shape.variables**2
        require_budget('With solver="full", the whole Gram matrix', needed, memory, "use the default solver")
        return Plan(True, True, shape.variables, 0, 1, 1, False, Loop.XLA, memory)
    block = _block_size(shape, memory)
    whole = block == shape.variables
    if mesh_axes():
        return Plan(False, whole, block, 0, 1, 1, True, _loop(shape, eager), memory)
    batch = 1 if on_cpu() else _batch_size(shape, block, memory)
    count = _workers(shape, block, memory) if eager else 1
    memory //= batch * count
    costly = shape.features > _FEW_FEATURES
    if not costly:
        shape = shape._replace(height=shape.parts * shape.height, parts=1)
    slots = _slots(shape, memory, eager) if on_cpu() and not whole else 0
    return Plan(False, whole, block, slots, batch, count, costly, _loop(shape, eager), memory)


def _workers(shape: Shape, block: int, memory: int) -> int:
    """With many features the products use every core already, and one shared cache spares more of them."""
    if block < shape.variables and shape.features > _FEW_FEATURES:
        return 1
    each = shape.itemsize * max(8 * block**2, shape.variables**2 // 2)
    return max(min(workers(), shape.problems, memory // each), 1)


def _loop(shape: Shape, eager: bool) -> Loop:
    if on_cpu() and eager:
        return Loop.CPU
    return Loop.TRITON if shape.itemsize == 4 and has_triton() else Loop.BY_PLATFORM


def _block_size(shape: Shape, memory: int) -> int:
    affordable = 2 ** max(int(math.log2(memory / (8 * shape.itemsize))) // 2, 5)
    if mesh_axes():  # Every device holds the block, which should be no more than its own share.
        affordable = min(affordable, 2 ** max(int(math.log2(shape.variables / mesh_size())), 6))
    if not on_cpu():
        return min(shape.variables, 1024, affordable)
    least = 512 if shape.problems == 1 else 256  # Pairs of classes have few support vectors for their size.
    if shape.variables <= min(2 * least, affordable):
        return shape.variables
    return min(2 ** round(math.log2(max(shape.variables / 16, least))), 1024, affordable)


def _slots(shape: Shape, memory: int, eager: bool) -> int:
    """A traced fit must zero its whole cache first, so it takes only what the kernel's cost repays."""
    affordable = memory * 3 // 4 // (shape.height * shape.itemsize) - 4 * CHUNK
    useful = 2 * shape.parts**2 * shape.height
    if not eager:
        useful = min(useful // 4, shape.parts * max(1024, 16 * shape.features))
    return max(min(affordable, useful), 0) // CHUNK * CHUNK


def _batch_size(shape: Shape, block: int, memory: int) -> int:
    each = shape.itemsize * (2 * shape.variables * shape.features + 2 * block**2 + 512 * shape.variables)
    return ceil_div(shape.problems, ceil_div(shape.problems, max(memory // each, 1)))
