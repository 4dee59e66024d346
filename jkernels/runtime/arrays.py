"""Small array tools that serve both concrete and traced values."""

import functools
import math
import operator
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import Tracer

from jkernels.runtime.compiling import compiled
from jkernels.runtime.devices import mesh_axes, one_device
from jkernels.runtime.tracing import is_eager, is_traced

Array: TypeAlias = Any  # This may be a JAX array, a NumPy array or a tracer.
PyTree: TypeAlias = Any


class Shared:
    """Marks a node, in a tree of rows, that all the rows share. The tools here never cut or pad it."""


def map_own(function: Callable[[Array], Array], rows: PyTree) -> PyTree:
    """`jax.tree.map` over the leaves that have an entry for each row."""
    return jax.tree.map(lambda node: node if is_shared(node) else function(node), rows, is_leaf=is_shared)


def apart(rows: PyTree) -> tuple[list[Array], Callable[[list[Array]], PyTree]]:
    """Those leaves, for JAX's own tools to cut, and a function that makes a tree of their pieces again."""
    nodes, tree = jax.tree.flatten(rows, is_leaf=is_shared)

    def rejoin(own: list[Array]) -> PyTree:
        return jax.tree.unflatten(
            tree, [node if leaf is None else leaf for node, leaf in zip(nodes, own, strict=True)]
        )

    return [None if is_shared(node) else node for node in nodes], rejoin


def is_shared(node: Any) -> bool:
    return isinstance(node, Shared)


def is_sharded(*trees: PyTree) -> bool:
    """Whether a concrete array lives on several devices, so that the host should not fetch it."""
    arrays = () if one_device() else (leaf for leaf in jax.tree.leaves(trees) if isinstance(leaf, jax.Array))
    return any(not isinstance(array, Tracer) and array.sharding.num_devices > 1 for array in arrays)


_identity = compiled(lambda value: value)


def to_device(tree: PyTree) -> PyTree:
    """`jax.device_put` of what is on the host. A scalar goes through a compiled call, which is quicker."""

    def put(leaf: Array) -> Array:
        if isinstance(leaf, jax.Array):
            return leaf
        return jax.device_put(leaf) if getattr(leaf, "ndim", 1) else _identity(leaf)

    return jax.tree.map(put, tree)


def as_operand(rows: PyTree) -> PyTree:
    """`rows` on the device. In a trace they go behind a barrier, or XLA would slowly fold work on them."""
    return to_device(rows) if is_eager() else lax.optimization_barrier(rows)


def fetch(tree: PyTree) -> PyTree:
    """Known arrays in NumPy, where further work on them compiles nothing. Tracers stay as they are."""
    return jax.tree.map(lambda leaf: leaf if isinstance(leaf, Tracer) else as_numpy(leaf), tree)


def stop_gradient(tree: PyTree) -> PyTree:
    """`lax.stop_gradient`, which leaves known values as they are."""
    return jax.tree.map(lambda leaf: lax.stop_gradient(leaf) if isinstance(leaf, Tracer) else leaf, tree)


def as_numpy(value: Any) -> np.ndarray:
    """`np.asarray`, also of an array that other processes hold parts of."""
    if isinstance(value, jax.Array) and not isinstance(value, Tracer):
        if not value.is_fully_addressable:
            everywhere = value.sharding.update(spec=jax.P())  # type: ignore[attr-defined]
            with jax.sharding.use_abstract_mesh(everywhere.mesh.abstract_mesh):
                value = jax.device_put(value, everywhere)
        value.block_until_ready()  # Unlike NumPy's own wait, this one hears Ctrl-C.
    return np.asarray(value)


def namespace(*trees: PyTree) -> ModuleType:
    """NumPy for values on one device, where `jax.numpy` would compile each operation for each shape."""
    return jnp if is_traced(trees) or is_sharded(trees) else np


def is_float(array: Array) -> bool:
    return _is_floating(getattr(array, "dtype", type(array)))  # type: ignore[arg-type]


@functools.cache
def _is_floating(dtype: Any) -> bool:
    return jnp.issubdtype(dtype, jnp.floating)


def finite_rows(rows: PyTree) -> Array:
    """Whether each row is free of NaN and infinity."""
    leaves = jax.tree.leaves(apart(rows)[0])
    flags = (namespace(leaf).isfinite(leaf).all(tuple(range(1, leaf.ndim))) for leaf in leaves)
    return functools.reduce(operator.and_, flags)


def cast_floats(tree: PyTree, dtype: Any) -> PyTree:
    """Give every float leaf one dtype, so that 0.5 and np.float32(0.5) share compiled code."""

    def cast(leaf: Array) -> Array:
        if not is_float(leaf) or (isinstance(leaf, jax.Array) and leaf.dtype == dtype and not leaf.weak_type):
            return leaf
        return jnp.asarray(leaf, dtype) if isinstance(leaf, jax.Array) else np.asarray(leaf, dtype)

    return jax.tree.map(cast, tree)


def length(tree: PyTree) -> int:
    return len(jax.tree.leaves(tree)[0])


def size_in_bytes(tree: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def take(tree: PyTree, rows: Array) -> PyTree:
    return map_own(lambda leaf: leaf[rows], tree)


def set_at(array: Array, places: Any, values: Array) -> Array:
    """`array.at[places].set(values)`, also for a NumPy array, which is changed in place."""
    if namespace(array, places, values) is jnp:
        return jnp.asarray(array).at[places].set(values)
    array[places] = values
    return array


def pick(array: Array, index: Array) -> Array:
    """`array[index]`, without the steps that a negative index would need."""
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def ceil_div(count: Array, size: int) -> Array:
    return -(-count // size)


def bucket(count: int, steps: int = 8, finest: int = 64) -> int:
    """Round up to one of `steps` sizes per doubling, so that nearby sizes share compiled code."""
    step = max(2 ** math.ceil(math.log2(max(count, 1))) // (2 * steps), finest)
    return ceil_div(max(count, 1), step) * step


def pad(rows: PyTree, count: int, fill: Any = None) -> PyTree:
    """Extend to `count` rows with `fill`, or with the first row, which any kernel accepts."""

    def extend(array: Array) -> Array:
        xp = namespace(array)
        row = array[:1] if fill is None and len(array) else xp.asarray(fill or 0, array.dtype)
        if xp is np:
            longer = _aligned((count, *array.shape[1:]), array.dtype)
            longer[: len(array)], longer[len(array) :] = array, row
            return longer
        if not mesh_axes():
            return jnp.concatenate([array, jnp.broadcast_to(row, (count - len(array), *array.shape[1:]))])
        # Joining along a sharded axis would put the whole array on each device.
        padded = jnp.pad(array, [(0, count - len(array))] + [(0, 0)] * (array.ndim - 1))
        return jnp.where(lax.broadcasted_iota(jnp.int32, padded.shape, 0) < len(array), padded, row)

    return rows if length(rows) == count else map_own(extend, rows)


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array. JAX on a CPU takes a large one as it is, since it starts on a cache line."""
    if (size := math.prod(shape) * dtype.itemsize) < 2**20:
        return np.empty(shape, dtype)
    memory = np.empty(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def dividing(rows: PyTree, most: int) -> int:
    """`most`, or for large rows a little less if that divides them, as padding would copy them all."""
    count, tiles = length(rows), ceil_div(length(rows), most)
    even = (count // each for each in range(tiles, 2 * tiles) if count % each == 0)
    return next(even, most) if size_in_bytes(rows) > 2**26 else most


def split(tree: PyTree, most: int, fill: Any = None) -> PyTree:
    """Reshape the rows into equal tiles of at most `most`, padding the last."""
    tiles = ceil_div(length(tree), most)
    size = ceil_div(length(tree), tiles)
    return map_own(lambda leaf: pad(leaf, tiles * size, fill).reshape(tiles, size, *leaf.shape[1:]), tree)


def scan_rows(step: Callable[[PyTree, PyTree], PyTree], carry: PyTree, rows: PyTree) -> PyTree:
    own, rejoin = apart(rows)
    return lax.scan(lambda carry, each: step(carry, rejoin(each)), carry, own)


def map_rows(function: Callable[[PyTree], PyTree], rows: PyTree) -> PyTree:
    """`lax.map`, with each step recomputed in the backward pass instead of stored."""
    # The barrier fills in the cotangents of unused results, which JAX 0.10's scan cannot take as absent.
    own, rejoin = apart(rows)
    return lax.optimization_barrier(lax.map(jax.checkpoint(lambda each: function(rejoin(each))), own))


def map_tiles(function: Callable[[PyTree], PyTree], rows: PyTree, most: int) -> PyTree:
    """`function(rows)`, at most `most` rows at a time, in the backward pass too."""
    count = length(rows)
    if count <= most:
        return function(rows)
    tiles = map_rows(function, split(rows, dividing(rows, most)))
    return jax.tree.map(lambda leaf: leaf.reshape(math.prod(leaf.shape[:2]), *leaf.shape[2:])[:count], tiles)


@jax.custom_batching.custom_vmap
def any_in_batch(flag: Array) -> Array:
    """`flag`, or under `vmap` whether any member has it, so that a `cond` still skips work."""
    return flag


any_in_batch.def_vmap(lambda _, __, flags: (any_in_batch(flags.any()), False))


def vanishing_root(square: Array) -> Array:
    """The square root, with derivative 0 at 0."""
    zero = square == 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, square)))


def first_where(*masks: Array) -> Array:
    """All positions, ordered by how many of the masks hold there, most first, and otherwise kept in order."""
    count = len(masks[0])
    keys = sum(((~mask).astype(jnp.uint32) * count for mask in masks), jnp.arange(count, dtype=jnp.uint32))
    # Sorting one array of keys is five times as fast as `argsort`.
    return lax.rem(lax.sort(keys), jnp.uint32(count)).astype(jnp.int32)


def marked_batch(counts: Array, number: Array, size: int) -> Array:
    """One batch of the positions where a mask holds, from its cumulative sum. Spare ones lie past the end."""
    return jnp.searchsorted(counts, number * size + jnp.arange(1, size + 1, dtype=jnp.int32))
