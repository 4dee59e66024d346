"""Turning what users pass into the examples that a kernel sees."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jkernels.arrays import (
    Array,
    cast_floats,
    float32_parts,
    float_dtype,
    is_eager,
    is_float,
    is_sharded,
    is_traced,
    namespace,
    to_host,
)
from jkernels.checks import as_numbers, require_finite
from jkernels.derivatives import precisely
from jkernels.devices import mesh_axes
from jkernels.frames import column_names, in_order
from jkernels.kernels.base import Kernel, Shift
from jkernels.kernels.custom import as_kernel
from jkernels.kernels.nonstationary import Precomputed
from jkernels.kernels.pair import Pair
from jkernels.kernels.rounding import Widen, rounded_if_harmless, rounding_shows
from jkernels.sparse import SparseRows


class Examples(NamedTuple):
    """A kernel bound to one or more sets of examples, from which `origin` has been removed.

    A set is wider than the working type, that of `origin`, only if the reader could take float64.
    """

    kernel: Kernel
    sets: list[Array]
    origin: Array

    @property
    def dtype(self) -> np.dtype:
        return self.origin.dtype

    @property
    def is_wide(self) -> bool:
        return self.sets[0].dtype == np.float64 != self.dtype

    def narrowed(self) -> "Examples":
        """In the working type, for a computation that cannot widen."""
        return self._replace(sets=rounded_if_harmless(self.kernel, self.sets)) if self.is_wide else self


def read_examples(
    k: Any, tolerated: Shift = Shift.CHANGES_NOTHING, widen: Widen = Widen.NEVER, **sets: Any
) -> Examples:
    """Check and convert the named sets, shifting them if that has no more than the `tolerated` effect."""
    kernel = as_kernel(k)
    names = column_names(next(iter(sets.values())))
    arrays = [read_rows(kernel, name, in_order(rows, names)) for name, rows in sets.items()]
    return _convert(kernel, arrays, tolerated, widen)


def read_pair(k: Any, x: Any, z: Any) -> tuple[Kernel, Pair]:
    return _as_pair(_read_two(k, x, z).narrowed())


def evaluate_pair(k: Any, x: Any, z: Any) -> Array:
    examples = _read_two(k, x, z)

    def value(dtype: Any, kernel: Kernel) -> Array:
        own = examples._replace(kernel=kernel)
        _, pair = _as_pair(own if dtype == np.float64 else own.narrowed())
        return jnp.asarray(kernel.evaluate(Pair(pair.x, pair.z, dtype)), dtype)

    return (
        precisely(value, examples.dtype, examples.kernel)
        if examples.is_wide
        else value(examples.dtype, examples.kernel)
    )


def _read_two(k: Any, x: Any, z: Any) -> Examples:
    arrays = [as_numbers("x", x)[None], as_numbers("z", z)[None]]
    return _convert(as_kernel(k), arrays, Shift.CHANGES_NOTHING, Widen.IF_IT_SHOWS)


def _as_pair(examples: Examples) -> tuple[Kernel, Pair]:
    xs, zs = examples.sets
    return examples.kernel, Pair(jnp.asarray(xs[0]), jnp.asarray(zs[0]), examples.dtype)


def convert_queries(kernel: Kernel, X: Array, points: Array, origin: Array) -> Examples:
    """New rows for a model with these points and this origin."""
    origin = (
        origin.astype(jax.dtypes.canonicalize_dtype(origin.dtype)) if origin.dtype == np.float64 else origin
    )
    if kernel.keeps_integers and is_float(points):
        X = X.astype(origin.dtype)
    return convert(kernel, [X], origin)


def in_parts_if_needed(queries: Examples, given: Array, points_are_wide: bool) -> Examples:
    """If rounding the `given` rows would show, each becomes a stack of parts whose sum has every digit."""
    kernel, (rounded,), origin = queries
    if not isinstance(given, np.ndarray) or rounded.dtype != np.float32:
        return queries
    rounded = given.astype(np.float32) if is_traced(rounded) else rounded
    if not rounding_shows(kernel, [given], [rounded], Widen.IF_IT_SHOWS if points_are_wide else Widen.IF_FAR):
        return queries
    xp = namespace(origin)
    first, *rest = float32_parts(given.astype(np.float64))
    return queries._replace(
        sets=[xp.stack([first, xp.broadcast_to(-xp.asarray(origin), given.shape), *rest], 1)]
    )


def read_rows(kernel: Kernel, name: str, rows: Any) -> Array:
    if isinstance(rows, SparseRows):
        require_finite(name, values := as_numbers(name, rows.values))
        return rows.replace(values=values)
    array = rows if mesh_axes() and is_sharded(rows) and hasattr(rows, "shape") else as_numbers(name, rows)
    if array.ndim < (1 if _takes_row_numbers(kernel) else 2) and array.size:
        raise ValueError(
            f"{name} must have shape (n_samples, n_features), got {array.shape}. "
            f"For a single feature, pass {name}[:, None]; for a single example, {name}[None]."
        )
    if 0 in array.shape[1:]:
        raise ValueError(f"{name} has no features: its shape is {array.shape}.")
    require_finite(name, array)
    return array


def convert(kernel: Kernel, arrays: list[Array], origin: Array) -> Examples:
    """Remove `origin`, give all arrays one type, and bind the kernel to it."""
    for array in arrays:
        if array.shape[1:] != origin.shape:
            raise ValueError(
                f"Examples differ in shape: got {array.shape[1:]} features, expected {origin.shape}. "
                "Pass the same features, in the same order."
            )
    if isinstance(arrays[0], SparseRows):
        sets = [rows.replace(values=_shift(rows.values, np.zeros(1, origin.dtype))) for rows in arrays]
    elif kernel.keeps_integers and not any(map(is_float, arrays)):
        sets = [_widen(array) for array in arrays]
    else:
        sets = [_shift(array, origin) for array in arrays]
    bound = kernel.bind(jax.ShapeDtypeStruct(origin.shape, sets[0].dtype), origin.dtype)
    if isinstance(sets[0], np.ndarray) and sets[0].dtype == np.int32 and _would_wrap(bound, sets):
        return convert(kernel, [rows.astype(np.float64) for rows in sets], origin)
    return Examples(cast_floats(bound, origin.dtype), sets, origin)


def _would_wrap(kernel: Kernel, sets: list[Array]) -> bool:
    """Whether a user's integer arithmetic overflows between the corners of the data's range."""
    if not is_eager(kernel, sets) or namespace(sets) is jnp or not all(map(len, sets)):
        return False
    low, high = np.min([rows.min(0) for rows in sets], 0), np.max([rows.max(0) for rows in sets], 0)
    return any(kernel.wraps(*pair) for pair in ((low, low), (low, high), (high, high)))


def _convert(kernel: Kernel, arrays: list[Array], tolerated: Shift, widen: Widen) -> Examples:
    origin = np.zeros(arrays[0].shape[1:], float_dtype(*arrays))
    shiftable = kernel.shift >= tolerated and not isinstance(arrays[0], SparseRows)
    if shiftable and len(arrays[0]) and all(a.shape[1:] == origin.shape for a in arrays):
        # Concrete sets decide, as only they can hold more digits than the working type.
        known = [array for array in arrays if namespace(array) is np and len(array)]
        origin = _lossless_origin(known or arrays[:1], origin.dtype)
        origin = origin if is_traced(origin) else to_host(origin)
    examples = convert(kernel, arrays, origin)
    if namespace(arrays) is jnp or not rounding_shows(examples.kernel, arrays, examples.sets, widen):
        return examples
    wide = _widened(examples, arrays)
    return wide if widen is not Widen.NEVER and not examples.kernel.has_fixed_precision else wide.narrowed()


def _widened(examples: Examples, arrays: list[np.ndarray]) -> Examples:
    return examples._replace(
        sets=[array.astype(np.float64) - np.asarray(examples.origin) for array in arrays]
    )


def _lossless_origin(arrays: list[Array], dtype: np.dtype) -> Array:
    """The middle of each feature that lies far from 0 for its range, and 0 for the others.

    Subtracting numbers within a factor of 2 of each other is exact, so the shift rounds nothing.
    """
    xp = namespace(arrays)
    if xp is jnp:
        arrays = lax.stop_gradient(arrays)
    elif len(arrays[0]) > 256 and not (origin := _lossless_origin([arrays[0][:256]], dtype)).any():
        return origin  # more rows can only widen the ranges
    with np.errstate(over="ignore", invalid="ignore"):
        low = xp.stack([array.min(0).astype(dtype) for array in arrays]).min(0)
        high = xp.stack([array.max(0).astype(dtype) for array in arrays]).max(0)
        middle = (low / 2 + high / 2).astype(np.float32).astype(dtype)  # so that it survives 32-bit mode
        return xp.where(8 * (high - low) < abs(middle), middle, 0).astype(dtype)


def _shift(array: Array, origin: Array) -> Array:
    if namespace(array, origin) is jnp:
        if is_float(array):
            return jnp.asarray(array, origin.dtype) - origin[None]
        # Integers have more digits than float32: the low ones join after the shift.
        array = array if array.dtype.itemsize >= 4 else _widen(array)
        low = array % 256
        return (array - low).astype(origin.dtype) - origin[None] + low.astype(origin.dtype)
    origin = np.asarray(origin)
    if array.dtype == origin.dtype and not origin.any():
        return array
    try:
        with np.errstate(over="raise"):
            return np.asarray(array - origin if origin.any() else array, origin.dtype)
    except FloatingPointError:
        raise ValueError(f"The data has values too large for {origin.dtype}. Rescale its features.") from None


def _widen(integers: Array) -> Array:
    dtype = jax.dtypes.canonicalize_dtype(np.int64)
    if namespace(integers) is jnp:
        return integers.astype(dtype)
    widened = integers.astype(dtype)
    if not np.array_equal(widened, integers):
        raise ValueError(f"The data has integers too large for {dtype}. Renumber them, or use 64-bit mode.")
    return widened


def _takes_row_numbers(kernel: Kernel) -> bool:
    return isinstance(kernel, Precomputed) or any(map(_takes_row_numbers, kernel.parts().values()))
