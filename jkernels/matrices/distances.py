"""Squared distances by a matrix product, and their repair where it cancels.

‖x‖² + ‖z‖² − 2 x·z is many times faster than differences, but its error grows with the norms,
not with the distance.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jkernels.data.sparse import SparseRows, entries_per_row
from jkernels.kernels.pair import per_feature, squared_distance
from jkernels.matrices.pairwise import pairwise
from jkernels.runtime.arrays import Array, ceil_div, map_tiles, marked_batch, take
from jkernels.runtime.derivatives import with_derivative_of
from jkernels.runtime.devices import on_cpu
from jkernels.runtime.memory import scratch_bytes

_LINES = 64  # This many rows or columns are repaired at a time.


class Points(NamedTuple):
    """One side of a tile, for one distance."""

    values: Array
    squared_norms: Array  # They are taken after centring.
    fingerprints: Array


def product_error(features: int, dtype: Any) -> float:
    """The error of a product's squared distance, as a share of ‖x‖² + ‖z‖² (measured, not worst-case)."""
    return (1 + math.sqrt(features)) * float(jnp.finfo(dtype).eps) / 2


def tolerance(dtype: Any) -> float:
    """The relative error that a kernel value may have: 1e-5 in float32."""
    return 1e-5 if dtype == jnp.float32 else 1e-12


def fingerprint(x: Array) -> Array:
    """A hash of one example. Equal examples are common, and must be at distance 0 exactly."""
    rest, parts = lax.stop_gradient(x).ravel(), []
    for _ in range(3 if x.dtype == jnp.float64 else 1):  # A TPU cannot read the bits of a 64-bit float.
        parts.append(lax.reduce_precision(rest, 8, 23) if x.dtype == jnp.float64 else rest)
        rest -= parts[-1]
    words = lax.bitcast_convert_type(jnp.concatenate(parts).astype(jnp.float32), jnp.uint32)
    multipliers = np.random.default_rng(0).integers(2**32, size=words.size, dtype=np.uint32) | 1
    return jnp.dot(words ^ (words >> 16), multipliers)


def from_products(products: Array, rows: Points, columns: Points) -> Array:
    norms = rows.squared_norms[:, None] + columns.squared_norms[None]
    squares = norms - 2 * products
    cleaned = jnp.where(_equal(rows, columns) & (squares < norms / 1024), 0, jnp.maximum(squares, 0))
    return with_derivative_of(lambda raw: raw, cleaned, squares)


def repaired(
    squares: Array,
    rows: Points,
    columns: Points,
    weights: Array,
    cancelling: tuple[Array, Array],
    memory: int,
) -> Array:
    """`squares`, taken again wherever two `cancelling` examples lost too many digits."""
    allowed = tolerance(squares.dtype)

    def by_differences(X: Array, Z: Array, weights: Array) -> Array:
        if isinstance(X, SparseRows):
            most = max(scratch_bytes(memory) // (4 * X.width * X.dtype.itemsize), 1)
            between = lambda xs, zs: by_differences(xs.transposed().T, zs.transposed().T, weights)
            return map_tiles(lambda xs: map_tiles(lambda zs: between(xs, zs).T, Z, most).T, X, most)
        return pairwise(lambda x, z: squared_distance(x, z, weights), X, Z, memory)

    def accurate(squares: Array, rows: Points, columns: Points) -> Array:
        # A relative error e in r² moves exp(−r²) by at most 0.4 e.
        share = 0.4 * product_error(entries_per_row(rows.values), squares.dtype) / allowed
        norms = rows.squared_norms[:, None] + columns.squared_norms[None]
        return ((squares >= share * norms) & (norms < jnp.inf)) | (_equal(rows, columns) & (squares == 0))

    def again(rows: Points, columns: Points, weights: Array) -> Array:
        """A product in float64 is many times faster than differences, and seldom too coarse."""
        exactly = lambda: by_differences(rows.values, columns.values, weights)
        if squares.dtype == np.float64 or isinstance(rows.values, SparseRows) or not on_cpu():
            return exactly()
        scales = jnp.sqrt(per_feature(weights, rows.values[0]).astype(np.float64)).reshape(1, -1)
        X, Z = (
            side.values.reshape(len(side.values), -1).astype(np.float64) * scales for side in (rows, columns)
        )
        wide = rows._replace(squared_norms=(X**2).sum(1)), columns._replace(squared_norms=(Z**2).sum(1))
        finer = from_products(X @ Z.T, *wide)
        return lax.cond(accurate(finer, *wide).all(), lambda: finer.astype(squares.dtype), exactly)

    def repair(squares: Array, rows: Points, columns: Points, weights: Array) -> Array:
        tall = len(rows.values) >= len(columns.values)  # Whole lines are redone, so take the short ones.
        inaccurate = cancelling[0][:, None] & cancelling[1][None] & ~accurate(squares, rows, columns)
        inaccurate = inaccurate.any(1 if tall else 0)
        counts = jnp.cumsum(inaccurate, dtype=jnp.int32)

        def redo(step: Array, squares: Array) -> Array:
            some = marked_batch(counts, step, _LINES)
            if tall:
                return squares.at[some].set(again(take(rows, some), columns, weights))
            return squares.at[:, some].set(again(rows, take(columns, some), weights))

        return lax.fori_loop(0, ceil_div(counts[-1], _LINES), redo, squares)

    value = repair(*lax.stop_gradient((squares, rows, columns, weights)))
    return with_derivative_of(by_differences, value, rows.values, columns.values, weights)


def _equal(rows: Points, columns: Points) -> Array:
    return rows.fingerprints[:, None] == columns.fingerprints[None]
