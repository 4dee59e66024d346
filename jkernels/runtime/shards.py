"""Work on rows that a mesh of devices shares out. Without a mesh, each function here is the plain operation.

Left alone, the compiler would gather all rows for a loop over tiles, a `top_k` or a long index.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import P, lax

from jkernels.runtime.arrays import Array, PyTree, apart, ceil_div, is_shared, length, map_own, pad, take
from jkernels.runtime.compiling import compiled
from jkernels.runtime.devices import mesh_axes, mesh_size

_FEW = 1024  # Every device may hold this many rows.


def is_few(count: int, beside: int) -> bool:
    """Whether every device can afford a copy of `count` rows, as it holds its share of `beside`."""
    return count * mesh_size() <= beside


def by_rows(rows: PyTree) -> PyTree:
    """`rows`, shared out."""
    return lax.with_sharding_constraint(rows, P(mesh_axes())) if mesh_axes() else rows


def on_shards(function: Callable[..., PyTree], rows: PyTree, *common: PyTree) -> PyTree:
    """`function(first, rows, *common)` on each device's rows, from row `first`, with a result for each."""
    if not mesh_axes():
        return function(0, rows, *common)
    return take(_manually(function, P(mesh_axes()), evenly(rows), *common), slice(length(rows)))


def over_shards(function: Callable[..., PyTree], rows: PyTree, *common: PyTree) -> PyTree:
    """The sum of `function(first, rows, *common)` over the devices. Pad the rows `evenly` first."""
    if not (axes := mesh_axes()):
        return function(0, rows, *common)
    return _manually(lambda *inputs: _total(function(*inputs), axes), P(), rows, *common)


def across_shards(function: Callable[..., PyTree], rows: PyTree, others: PyTree, *common: PyTree) -> PyTree:
    """Σ `function(first, rows, their_first, some, *common)`, as each shard of `others` visits every device.

    Pad the others `evenly` first. Passed round a ring, every shard would be kept for the backward pass.
    """
    axes, firsts = mesh_axes(), np.arange(0, length(others), length(others) // mesh_size(), dtype=np.int32)

    def local(first: Array, shards: tuple[PyTree, PyTree], *common: PyTree) -> PyTree:
        rows, others = shards

        @jax.checkpoint
        def visit(their_first: Array) -> PyTree:
            some = _total(_only_if(lax.axis_index(axes) * length(others) == their_first, others), axes)
            return function(first, rows, their_first, some, *common)

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(visit, firsts[0]))
        return lax.scan(lambda sums, each: (jax.tree.map(jnp.add, sums, visit(each)), None), zeros, firsts)[0]

    return take(_manually(local, P(axes), (evenly(rows), others), *common), slice(length(rows)))


def everywhere(function: Callable[..., PyTree], *inputs: PyTree) -> PyTree:
    """`function(*inputs)`, repeated by every device, which for small work is quicker than sharing it."""
    if not mesh_axes():
        return function(*inputs)
    return jax.shard_map(function, in_specs=P(), out_specs=P(), check_vma=False)(*inputs)


def evenly(rows: PyTree, fill: float | None = None) -> PyTree:
    """`rows`, padded so that every device gets as many."""
    return pad(rows, ceil_div(length(rows), mesh_size()) * mesh_size(), fill)


def gather(rows: PyTree, indices: Array) -> PyTree:
    """`rows[indices]`: on every device if they are few, and otherwise shared out."""
    if not mesh_axes():
        return take(rows, indices)
    own, rejoin = apart(rows)
    return rejoin(_gather(own, indices))


@compiled
def _gather(rows: PyTree, indices: Array) -> PyTree:
    def found(first: Array, some: PyTree, wanted: Array) -> PyTree:
        return _only_if((wanted >= first) & (wanted < first + length(some)), take(some, wanted - first))

    indices = jnp.minimum(indices, length(rows) - 1)
    if len(indices) <= _FEW or is_few(len(indices), length(rows)):
        return over_shards(found, evenly(rows), indices)
    return across_shards(lambda _, wanted, first, some: found(first, some, wanted), indices, evenly(rows))


def top_k(values: Array, count: int) -> Array:
    """The places of the largest values. Devices exchange only their own best."""
    if not (axes := mesh_axes()):
        return lax.top_k(values, count)[1]

    def merged(first: Array, own: Array) -> Array:
        best, places = lax.top_k(own, min(count, len(own)))
        best, places = lax.all_gather((best, first + places), axes, tiled=True)
        return places[lax.top_k(best, count)[1]]

    return _manually(merged, P(), evenly(values, -jnp.inf))


def _manually(function: Callable[..., PyTree], results: P, rows: PyTree, *common: PyTree) -> PyTree:
    axes = mesh_axes()
    specs = jax.tree.map(lambda node: P() if is_shared(node) else P(axes), rows, is_leaf=is_shared)
    local = lambda rows, common: function(lax.axis_index(axes) * length(rows), rows, *common)
    return jax.shard_map(local, in_specs=(specs, P()), out_specs=results, check_vma=False)(rows, common)


def _only_if(kept: Array, rows: PyTree) -> PyTree:
    """Zeros, but where `kept`, which is one flag or one for each row."""
    return map_own(
        lambda leaf: jnp.where(
            jnp.expand_dims(kept, range(kept.ndim, leaf.ndim)), leaf, jnp.zeros_like(leaf)
        ),
        rows,
    )


def _total(tree: PyTree, axes: tuple[str, ...]) -> PyTree:
    return map_own(lambda leaf: lax.psum(leaf, axes).astype(leaf.dtype), tree)
