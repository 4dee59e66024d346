"""Work on rows that a mesh of devices shares out. Without a mesh, each function here is the plain operation.

Left alone, the compiler would gather all rows for a loop over tiles, a `top_k` or a long index.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import P, lax

from jkernels.arrays import Array, PyTree, ceil_div, length, pad, take
from jkernels.devices import mesh_axes, mesh_size

_FEW = 1024  # rows, which every device may hold


def is_few(count: int, beside: int) -> bool:
    """Whether every device can afford a copy of `count` rows, as it holds its share of `beside`."""
    return count * mesh_size() <= beside


def by_rows(rows: PyTree) -> PyTree:
    """`rows`, shared out."""
    return lax.with_sharding_constraint(rows, P(mesh_axes())) if mesh_axes() else rows


def on_shards(function: Callable[..., PyTree], rows: PyTree, *common: PyTree) -> PyTree:
    """`function(axes, rows, *common)`, with a result for each row, run by each device on its own rows."""
    if not mesh_axes():
        return function((), rows, *common)
    return take(_manually(function, P(mesh_axes()), evenly(rows), common), slice(length(rows)))


def over_shards(function: Callable[..., PyTree], rows: PyTree, *common: PyTree) -> PyTree:
    """The sum of `function(axes, rows, *common)` over the devices. Pad the rows `evenly` first."""
    if not mesh_axes():
        return function((), rows, *common)
    return _manually(lambda axes, *inputs: _total(function(axes, *inputs), axes), P(), rows, common)


def everywhere(function: Callable[..., PyTree], *inputs: PyTree) -> PyTree:
    """`function(*inputs)`, repeated by every device, which for small work is quicker than sharing it."""
    return (
        _manually(lambda _, __, *inputs: function(*inputs), P(), (), inputs)
        if mesh_axes()
        else function(*inputs)
    )


def across_shards(function: Callable[..., PyTree], rows: PyTree, others: PyTree, *common: PyTree) -> PyTree:
    """Σ `function(axes, rows, some, first, *common)`, as each shard of `others` visits every device.

    `first` is the number of the visitor's first row. Pad the others `evenly` first.
    """

    def local(axes: tuple[str, ...], shards: tuple[PyTree, PyTree], *common: PyTree) -> PyTree:
        rows, others = shards

        @jax.checkpoint  # or the backward pass would keep every visitor
        def visit(owner: Array) -> PyTree:
            some = _total(_only_if(lax.axis_index(axes) == owner, others), axes)
            return function(axes, rows, some, owner * length(others), *common)

        owners = jnp.arange(lax.axis_size(axes), dtype=jnp.int32)
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(visit, owners[0]))
        return lax.scan(lambda sums, owner: (jax.tree.map(jnp.add, sums, visit(owner)), None), zeros, owners)[
            0
        ]

    return take(_manually(local, P(mesh_axes()), (evenly(rows), others), common), slice(length(rows)))


def evenly(rows: PyTree, fill: float | None = None) -> PyTree:
    """`rows`, padded so that every device gets as many."""
    return pad(rows, ceil_div(length(rows), mesh_size()) * mesh_size(), fill)


def first_row(axes: tuple[str, ...], rows: PyTree) -> Array:
    """The number of this device's first row."""
    return lax.axis_index(axes) * length(rows) if axes else 0


def gather(rows: PyTree, indices: Array) -> PyTree:
    """`rows[indices]`: on every device if they are few, and otherwise shared out."""
    return _gather(rows, indices) if mesh_axes() else take(rows, indices)


@jax.jit
def _gather(rows: PyTree, indices: Array) -> PyTree:
    def found(some: PyTree, places: Array) -> PyTree:
        return _only_if((places >= 0) & (places < length(some)), take(some, places))

    indices = jnp.minimum(indices, length(rows) - 1)
    if len(indices) <= _FEW or is_few(len(indices), length(rows)):
        return over_shards(
            lambda axes, own, wanted: found(own, wanted - first_row(axes, own)), evenly(rows), indices
        )
    return across_shards(lambda _, wanted, some, first: found(some, wanted - first), indices, evenly(rows))


def top_k(values: Array, count: int) -> Array:
    """The places of the largest values. Devices exchange only their own best."""
    if not mesh_axes():
        return lax.top_k(values, count)[1]

    def merged(axes: tuple[str, ...], own: Array) -> Array:
        best, places = lax.top_k(own, min(count, len(own)))
        best, places = lax.all_gather((best, places + first_row(axes, own)), axes, tiled=True)
        return places[lax.top_k(best, count)[1]]

    return _manually(merged, P(), evenly(values, -jnp.inf), ())


def _manually(
    function: Callable[..., PyTree], results: P, rows: PyTree, common: tuple[PyTree, ...]
) -> PyTree:
    axes = mesh_axes()
    local = lambda rows, common: function(axes, rows, *common)
    return jax.shard_map(local, in_specs=(P(axes), P()), out_specs=results, check_vma=False)(rows, common)


def _only_if(kept: Array, rows: PyTree) -> PyTree:
    """Zeros, but where `kept`, which is one flag or one for each row."""
    return jax.tree.map(
        lambda leaf: jnp.where(
            jnp.expand_dims(kept, range(kept.ndim, leaf.ndim)), leaf, jnp.zeros_like(leaf)
        ),
        rows,
    )


def _total(tree: PyTree, axes: tuple[str, ...]) -> PyTree:
    return jax.tree.map(lambda leaf: lax.psum(leaf, axes).astype(leaf.dtype), tree)
