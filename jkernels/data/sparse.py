"""Rows that are too wide to hold dense."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jkernels.runtime.arrays import Array, Shared, bucket, ceil_div, pad, take, vanishing_root
from jkernels.runtime.checks import as_numbers, require_finite
from jkernels.runtime.records import Record, static
from jkernels.runtime.tracing import is_traced

PIECE = 8  # Non-zeros are stored, and moved, this many at a time.


class Table(Record, Shared):
    """The non-zeros of all the rows, in pieces that are filled up with zeros."""

    values: Array
    places: Array  # Each value's column is `columns[place]`.
    columns: Array  # These are the columns in use, in order, and then padding past the last.


class SparseRows(Record):
    """Each row names its pieces in one table, so that rows index, tile and trace as dense ones do."""

    firsts: Array
    counts: Array
    norms: Array
    fingerprints: Array  # Equal rows have equal ones.
    table: Table
    width: int = static()
    typical: int = static()  # This is somewhat more than a row's mean count of pieces.

    @classmethod
    def of(cls, rows: Any, name: str = "X") -> Any:
        """From a SciPy matrix or any dense one. What is not a matrix comes back dense, to be refused."""
        if isinstance(rows, SparseRows):
            return rows
        rows = rows if is_scipy(rows) else as_numbers(name, rows)
        if rows.ndim != 2:
            return rows
        return _from_traced(rows) if is_traced(rows) else _from_host(rows, name)

    def to_scipy(self) -> Any:
        from scipy.sparse import csr_array  # SciPy's sparse module is slow to import.

        firsts, counts = np.asarray(self.firsts), np.asarray(self.counts)
        pieces, table = _ranges(firsts, counts), self.table
        features = np.asarray(table.columns)[np.asarray(table.places)[pieces]].clip(max=self.width - 1)
        starts = PIECE * np.append(0, np.cumsum(counts))
        matrix = csr_array((np.asarray(table.values)[pieces].ravel(), features.ravel(), starts), self.shape)
        matrix.eliminate_zeros()
        return matrix

    def fold(self, add: Callable[..., Array], total: Array) -> Array:
        """Fold `add(total, values, places, owners, bounds)` over these rows' pieces, many at a time.

        `owners` are the pieces' rows, and row i has the pieces from `bounds[i]` to `bounds[i + 1]`.
        """
        size, ends = len(self) * self.typical, jnp.cumsum(self.counts, dtype=jnp.int32)

        def step(number: Array, total: Array) -> Array:
            bounds = jnp.clip(jnp.pad(ends, (1, 0)) - number * size, 0, size)
            owners = jnp.cumsum(
                jnp.zeros(size, jnp.int32).at[bounds[1:]].add(1, mode="drop"), dtype=jnp.int32
            )
            pieces = (
                (self.firsts + self.counts - ends)[owners] + number * size + jnp.arange(size, dtype=jnp.int32)
            )
            values = jnp.where(owners[:, None] < len(self), self.table.values[pieces], 0)
            return add(total, values, self.table.places[pieces], owners, bounds)

        if self.is_regular:  # Reverse mode cannot pass through a loop of unknown length.
            return step(jnp.int32(0), total)
        return lax.fori_loop(jnp.int32(0), ceil_div(ends[-1], size), step, total)

    def transposed(self, columns: Array | None = None) -> Array:
        """Dense, with a row for each of the sorted `columns`, or for every column."""

        def add(total: Array, values: Array, places: Array, owners: Array, _: Array) -> Array:
            features = self.table.columns[places]
            if columns is not None:
                places = jnp.searchsorted(columns, features).astype(jnp.int32)
                values, features = jnp.where(columns[places] == features, values, 0), places
            return total.at[features, owners[:, None]].add(values, mode="drop")

        return self.fold(
            add, jnp.zeros((self.width if columns is None else len(columns), len(self)), self.dtype)
        )

    @property
    def is_regular(self) -> bool:
        """Whether no row can be longer than a typical one."""
        return self.typical * PIECE >= self.width

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.firsts.shape, self.width

    @property
    def dtype(self) -> Any:
        return self.table.values.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return len(self.firsts)

    def __getitem__(self, rows: Any) -> "SparseRows":
        return take(self, rows)

    def astype(self, dtype: Any) -> "SparseRows":
        table = self.table.replace(values=self.table.values.astype(dtype))
        return self.replace(table=table, norms=self.norms.astype(dtype))


def is_scipy(rows: Any) -> bool:
    return hasattr(rows, "tocsr") and rows.ndim == 2


def stored_values(X: Any) -> Array:
    return X.table.values if isinstance(X, SparseRows) else X


def entries_per_row(X: Any) -> int:
    return X.typical * PIECE if isinstance(X, SparseRows) else math.prod(X.shape[1:])


def stand_ins(X: Any) -> Array:
    """Dense rows that behave as these do against themselves, since they have the same norms."""
    return (
        jnp.pad(X.norms[:, None], ((0, 0), (0, entries_per_row(X) - 1))) if isinstance(X, SparseRows) else X
    )


def _from_host(rows: Any, name: str) -> SparseRows:
    from scipy.sparse import csr_array

    matrix = csr_array(rows, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    data, lengths = as_numbers(name, matrix.data), np.diff(matrix.indptr)
    counts, wide = ceil_div(lengths, PIECE).astype(np.int32), data.astype(np.float64)
    firsts, owners = np.cumsum(counts, dtype=np.int32) - counts, np.arange(len(lengths)).repeat(lengths)
    require_finite(name, np.bincount(owners, np.where(np.isfinite(wide), 0, wide), len(lengths)))

    columns, found = np.unique(matrix.indices, return_inverse=True)
    size, filled = PIECE * bucket(counts.sum(), 2, finest=128), _ranges(PIECE * firsts, lengths)
    values, places = np.zeros(size, data.dtype), np.zeros(size, np.int32)
    values[filled], places[filled] = data, found
    columns = pad(columns.astype(np.int32), bucket(len(columns), 2, finest=1024), matrix.shape[1])
    table = Table(values.reshape(-1, PIECE), places.reshape(-1, PIECE), columns)

    sums = np.cumsum(
        np.append(np.uint64(0), _mixed(_mixed(matrix.indices.astype(np.uint64)) ^ wide.view(np.uint64)))
    )
    fingerprints = 2 * np.diff(sums[matrix.indptr]).astype(np.uint32)
    norms = np.sqrt(np.bincount(owners, wide**2, len(lengths)))
    typical = bucket(math.ceil(1.1 * counts.sum() / max(len(counts), 1)), 2, finest=2)
    return SparseRows(firsts, counts, norms, fingerprints, table, matrix.shape[1], typical)


def _from_traced(rows: Array) -> SparseRows:
    """Every entry is stored. The fingerprints are odd, so that they match no other row's."""
    (count, width), pieces = rows.shape, ceil_div(rows.shape[1], PIECE)
    values, numbers = jnp.pad(rows, ((0, 0), (0, -width % PIECE))), jnp.arange(count, dtype=jnp.int32)
    places = lax.broadcasted_iota(np.int32, values.shape, 1)
    table = Table(
        values.reshape(-1, PIECE), places.reshape(-1, PIECE), jnp.arange(PIECE * pieces, dtype=jnp.int32)
    )
    norms = vanishing_root((rows.astype(np.float64) ** 2).sum(1))
    fingerprints = (2 * numbers + 1).astype(np.uint32)
    return SparseRows(
        pieces * numbers, jnp.full_like(numbers, pieces), norms, fingerprints, table, width, pieces
    )


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """All the ranges, one after another."""
    return np.arange(lengths.sum()) + (starts + lengths - np.cumsum(lengths)).repeat(lengths)


def _mixed(words: np.ndarray) -> np.ndarray:
    words = (words ^ (words >> 32)) * np.uint64(0x9E3779B97F4A7C15)
    return words ^ (words >> 32)
