"""The route and the sizes of a dual solve, from the problem's shape, the device and the memory budget."""

import math
from collections.abc import Callable
from typing import NamedTuple

from jkernels.runtime.arrays import bucket, ceil_div
from jkernels.runtime.devices import has_triton, mesh_axes, mesh_size, on_cpu
from jkernels.runtime.memory import require_budget
from jkernels.runtime.threads import workers
from jkernels.solvers.dual.cache import CHUNK

_FEW_FEATURES = 64  # Up to this many, computing an entry costs little more than moving one.
_MOST_LINEAR_FEATURES = 1024  # An iteration of an implicit step factorises a matrix of this size.
_BLOCKS_FOR_NEIGHBOURS = 24  # With fewer blocks than this, any block holds enough neighbours.
_FEW_VARIABLES, _MANY_PROBLEMS = 128, 100
_VERY_FEW_FEATURES = 32
_STEPS_OF_A_TRY = 6  # This many for each variable solve an easy linear problem.
_VARIABLES_IN_A_BATCH = 2**13  # The vectors of so many stay in a CPU's cache.


class Plan(NamedTuple):
    """How a stack of dual problems is solved."""

    memory: int
    block: int
    stores_gram: bool  # The whole problem is one block, and its Gram matrix is kept.
    plain_ascent: bool = False  # It steps on all coordinates at once, in place of the ascent on blocks.
    implicit_start: bool = False  # Implicit steps on explicit features come first.
    slots: int = 0  # This many columns are cached. With 0, they are recomputed.
    batch: int = 1  # This many problems are solved side by side.
    workers: int = 1  # This many threads each take a share of the problems.
    shares_columns: bool = False  # Costly entries pass from block to block, and from pair to pair.
    near_blocks: bool = False  # Where the kernel is narrow, a block is one variable's neighbourhood.
    patience: int | None = None  # Past this many steps, another plan should take over.
    loop: str = "plain"


class Shape(NamedTuple):
    problems: int
    variables: int
    height: int  # This is the length of one cached column.
    parts: int  # This many cached columns make up a whole one.
    features: int
    itemsize: int
    linear: bool  # The kernel is a multiple of x·z.
    coupled_share: Callable[[], float]  # This measures how wide the kernel is.
    sparse: bool

    @property
    def many_and_small(self) -> bool:
        """Whether calling a solver for each problem would take longer than solving it."""
        return self.variables <= _FEW_VARIABLES and self.problems >= _MANY_PROBLEMS and not self.sparse


def make_plan(solver: str, shape: Shape, memory: int, eager: bool) -> Plan:
    """The one place that chooses among the routes to a dual solution."""
    if solver == "full":
        needed = (8 + shape.itemsize) * shape.variables**2
        require_budget('With solver="full", the whole Gram matrix', needed, memory, "use the default solver")
        return Plan(memory, shape.variables, stores_gram=True, plain_ascent=True)
    side_by_side = shape.many_and_small and on_cpu() and not mesh_axes()
    plan = _side_by_side(shape, memory, eager) if side_by_side else _on_blocks(shape, memory, eager)
    if not _has_low_rank(shape, memory):
        return plan
    # Blocks are quicker on an easy problem, so they get a try in float32. Implicit steps follow in float64.
    if shape.itemsize == 4:
        return plan._replace(patience=max(_STEPS_OF_A_TRY * shape.variables, 2000))
    return plan._replace(implicit_start=True, slots=0, batch=plan.batch if side_by_side else 1)


def skips_the_try(shape: Shape, memory: int) -> bool:
    """With very few features, implicit steps cost less than even a short try on blocks."""
    return _has_low_rank(shape, memory) and shape.features <= _VERY_FEW_FEATURES and not shape.many_and_small


def _has_low_rank(shape: Shape, memory: int) -> bool:
    """With fewer variables than features, blocks converge quickly."""
    modest = shape.features <= _MOST_LINEAR_FEATURES and 32 * shape.features**2 <= memory
    return shape.linear and modest and shape.features < shape.variables


def _side_by_side(shape: Shape, memory: int, eager: bool) -> Plan:
    count = workers() if eager else 1
    each = 4 * shape.itemsize * shape.variables * (2 * shape.variables + shape.features)
    most = max(min(memory // (count * each), _VARIABLES_IN_A_BATCH // shape.variables), 1)
    batch = min(2 ** int(math.log2(most)), bucket(ceil_div(shape.problems, count), 2, finest=8))
    return Plan(memory // count, shape.variables, stores_gram=True, batch=batch, workers=count)


def _on_blocks(shape: Shape, memory: int, eager: bool) -> Plan:
    block, loop = _block_size(shape, memory), "cuda" if shape.itemsize == 4 and has_triton() else "cpu"
    plan = Plan(memory, block, stores_gram=block == shape.variables, shares_columns=True, loop=loop)
    if mesh_axes():
        return plan
    batch = 1 if on_cpu() else _batch_size(shape, block, memory)
    count = _workers(shape, block, memory) if eager else 1
    memory //= batch * count
    costly = shape.features > _FEW_FEATURES
    if not costly:
        shape = shape._replace(height=shape.parts * shape.height, parts=1)
    slots = _slots(shape, memory, eager) if on_cpu() and not plan.stores_gram else 0
    large = not costly and batch == 1 and shape.variables >= _BLOCKS_FOR_NEIGHBOURS * block
    near = large and shape.coupled_share() * shape.variables < block
    return plan._replace(
        memory=memory, slots=slots, batch=batch, workers=count, shares_columns=costly, near_blocks=near
    )


def _workers(shape: Shape, block: int, memory: int) -> int:
    """With many features the products use every core already, and one shared cache spares more of them."""
    if block < shape.variables and shape.features > _FEW_FEATURES:
        return 1
    each = shape.itemsize * max(8 * block**2, shape.variables**2 // 2)
    return max(min(workers(), shape.problems, memory // each), 1)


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
