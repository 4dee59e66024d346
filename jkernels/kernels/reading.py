"""Turning what users pass into the examples that a kernel sees."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jkernels.arrays import (
    Array,
    cast_floats,
    float_dtype,
    is_float,
    is_sharded,
    is_traced,
    namespace,
    to_host,
)
from jkernels.checks import as_numbers, require_finite
from jkernels.devices import mesh_axes
from jkernels.frames import column_names, in_order
from jkernels.housekeeping import make_room_to_compile
from jkernels.kernels import rounding
from jkernels.kernels.base import Kernel, Shift
from jkernels.kernels.conversion import (
    as_integers,
    lossless_origin,
    shifted,
)
from jkernels.kernels.custom import as_kernel
from jkernels.kernels.examples import FAR, Examples, in_enough_digits, with_sound_constants
from jkernels.kernels.nonstationary import Precomputed
from jkernels.kernels.pair import Pair
from jkernels.sparse import SparseRows
from jkernels.wide import Wide


def read_examples(
    k: Any, tolerated: Shift = Shift.CHANGES_NOTHING, slack: float = rounding.SLACK_OF_VALUES, **sets: Any
) -> Examples:
    """Check and convert the named sets, shifting them if that has no more than the `tolerated` effect."""
    kernel = as_kernel(k)
    names = column_names(next(iter(sets.values())))
    arrays = [read_rows(kernel, name, in_order(rows, names)) for name, rows in sets.items()]
    return convert(kernel, arrays, _origin(kernel, arrays, tolerated), slack)


def read_pair(k: Any, x: Any, z: Any) -> Examples:
    kernel, arrays = as_kernel(k), [as_numbers("x", x)[None], as_numbers("z", z)[None]]
    return convert(kernel, arrays, _origin(kernel, arrays, Shift.CHANGES_NOTHING))


def as_pair(sets: list[Array], dtype: Any) -> Pair:
    return Pair(jnp.asarray(sets[0][0]), jnp.asarray(sets[1][0]), dtype)


def evaluate_pair(k: Any, x: Any, z: Any) -> Array:
    value = lambda dtype, kernel, sets: jnp.asarray(kernel.evaluate(as_pair(sets, dtype)), dtype)
    return read_pair(k, x, z).evaluate(value)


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


def convert(
    kernel: Kernel, arrays: list[Array], origin: Array, slack: float = rounding.SLACK_OF_VALUES
) -> Examples:
    """Remove `origin`, bind the kernel, and widen if the rounding would show."""
    examples = in_enough_digits(_rounded(kernel, arrays, origin), slack)
    return with_sound_constants(
        examples, FAR if is_traced(examples.kernel) else 0
    )  # traced, it compiles anew


def convert_queries(kernel: Kernel, X: Array, points: Array, origin: Array) -> Examples:
    """New rows for a model with these points and this origin."""
    if origin.dtype == np.float64:
        origin = origin.astype(jax.dtypes.canonicalize_dtype(origin.dtype))
    if kernel.keeps_integers and is_float(points) and not is_float(X):
        X = X.astype(float)
    examples = _rounded(kernel, [X], origin)
    if isinstance(points, Wide):
        return with_sound_constants(examples.widened())
    if isinstance(X, np.ndarray):
        rows = X if is_traced(examples.sets) else examples.sets[0]
        if not len(X) or max(-float(rows.min()), float(rows.max())) < FAR:
            return examples
        if is_float(X) and not is_traced(origin) and to_host(origin).any():  # the shift itself may round
            examples = examples._replace(given=[X.astype(np.float64)])
    return with_sound_constants(in_enough_digits(examples, rounding.SLACK_OF_VALUES))


def _origin(kernel: Kernel, arrays: list[Array], tolerated: Shift) -> Array:
    zeros = np.zeros(arrays[0].shape[1:], float_dtype(*arrays))
    shiftable = kernel.shift >= tolerated and not isinstance(arrays[0], SparseRows)
    if not shiftable or not len(arrays[0]) or any(array.shape[1:] != zeros.shape for array in arrays):
        return zeros
    # Concrete sets decide, as they can hold the most digits.
    known = [array for array in arrays if namespace(array) is np and len(array)]
    origin = lossless_origin(known or arrays[:1], zeros.dtype)
    return origin if is_traced(origin) else to_host(origin)


def _rounded(kernel: Kernel, arrays: list[Array], origin: Array) -> Examples:
    make_room_to_compile()  # here, as every call that compiles passes through
    for array in arrays:
        if array.shape[1:] != origin.shape:
            raise ValueError(
                f"Examples differ in shape: got {array.shape[1:]} features, expected {origin.shape}. "
                "Pass the same features, in the same order."
            )
    if isinstance(arrays[0], SparseRows):
        sets = [rows.replace(values=shifted(rows.values, np.zeros(1, origin.dtype))) for rows in arrays]
    elif kernel.keeps_integers and not any(map(is_float, arrays)):
        sets = list(map(as_integers, arrays))
    else:
        sets = [shifted(array, origin) for array in arrays]
    bound = kernel.bind(jax.ShapeDtypeStruct(origin.shape, sets[0].dtype), origin.dtype)
    return Examples(cast_floats(bound, origin.dtype), sets, origin, arrays)


def _takes_row_numbers(kernel: Kernel) -> bool:
    return isinstance(kernel, Precomputed) or any(map(_takes_row_numbers, kernel.parts().values()))
