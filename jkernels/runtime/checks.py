"""Checks on arguments. Shapes are always checked. A bad value raises if it is known, and else becomes NaN."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jkernels.runtime.arrays import Array, as_numpy, finite_rows, is_float, is_sharded, namespace
from jkernels.runtime.tracing import is_eager, is_traced, known

RANGES: dict[str, Callable[[Array], Array]] = {
    "finite": lambda value: abs(value) < np.inf,
    "positive and finite": lambda value: (value > 0) & (value < np.inf),
    "non-negative and finite": lambda value: (value >= 0) & (value < np.inf),
    "in (0, 1]": lambda value: (value > 0) & (value <= 1),
}
FINITE, POSITIVE, NON_NEGATIVE, FRACTION = RANGES


def require(condition: Array, message: Callable[[], str]) -> Array:
    """Raise if `condition` is known to be false. A traced one comes back, to be passed to `nan_unless`."""
    if not known(condition, True):
        raise ValueError(message())
    return condition


def nan_unless(valid: Array, values: Array) -> Array:
    """`values`, or NaN if a traced check failed. Being a product, this makes their derivatives NaN too."""
    if known(valid, False):
        return values
    return values * namespace(valid).where(valid, 1, np.nan).astype(values.dtype)


def as_numbers(name: str, value: Any, most_bytes: int = 2**31) -> Array:
    """A NumPy array of booleans, integers or floats; a JAX array if anything in `value` is traced."""
    if hasattr(value, "todense"):
        if (size := math.prod(value.shape) * value.dtype.itemsize) > most_bytes:
            raise ValueError(
                f"{name} must be dense here, and would take {size / 2**30:.3g} GiB. Pass fewer features."
            )
        value = value.todense()
    refuse_masked(name, value)
    array: Array
    try:
        array = value if isinstance(value, jax.core.Tracer) else as_numpy(value)
        if array.dtype == object:
            array = array.astype(np.float64)
    except jax.errors.TracerArrayConversionError:
        array = jnp.asarray(value)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be a rectangular array of numbers ({error}). "
            "Encode text and categories, and fill or drop missing values."
        ) from error
    if array.dtype.kind not in "biu" and not is_float(array):
        raise ValueError(f"{name} must hold real numbers, got dtype {array.dtype}. Convert it to floats.")
    return array


def refuse_masked(name: str, value: Any) -> None:
    """NumPy would silently use whatever lies under the mask."""
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries. Fill or drop them.")


def parameter(name: str, value: Any, allowed: str = FINITE, *, scalar: bool = True) -> Array:
    """A kernel's hyperparameter as a float or a float array, refused if it is known not to be `allowed`."""
    array = as_numbers(name, value)
    if scalar and array.ndim:
        raise ValueError(f"{name} must be one number, got shape {array.shape}. To try several, use jax.vmap.")
    if is_traced(array):
        return array if is_float(array) else array.astype(float)
    array = array.astype(np.float64)
    if not (valid := RANGES[allowed](array)).all():
        raise ValueError(f"{name} must be {allowed}, got {array[~valid].flat[0]}.")
    return array if array.ndim else float(array)


def setting(name: str, value: Any, allowed: str = POSITIVE, *, scalar: bool = True) -> Array:
    """A fit's `parameter`, in float64. A traced one that is not `allowed` becomes NaN."""
    value = parameter(name, value, allowed, scalar=scalar)
    value = namespace(value).asarray(value, np.float64)
    return nan_unless(RANGES[allowed](value).all(), value)


def is_infinite(value: Any) -> bool:
    """Whether `value` is known to be the one number +∞."""
    return value is not None and not is_traced(value) and np.ndim(value) == 0 and value == np.inf


def whole_number(name: str, value: Any, least: int = 0) -> int:
    """A static integer. It shapes the compiled program, so it cannot be traced."""
    if is_traced(value):
        raise TypeError(f"{name} is static and cannot be traced. Pass a Python integer.")
    number = np.asarray(value).item() if np.ndim(value) == 0 else None
    if not isinstance(number, numbers.Real) or not least <= float(number) < np.inf or number % 1:
        raise ValueError(f"{name} must be a whole number of at least {least}, got {value!r}.")
    return int(float(number))


def iteration_cap(name: str, value: Any) -> int:
    """At most what a loop's 32-bit counter can reach."""
    return min(whole_number(name, value, 1), 2**31 - 1)


def one_of(name: str, value: Any, choices: tuple[Any, ...]) -> Any:
    if is_traced(value) or value not in choices:
        raise ValueError(f"{name} is static and must be one of {choices}, got {value!r}.")
    return choices[choices.index(value)]


def require_finite(name: str, array: Array) -> None:
    if is_sharded(array):
        if is_eager() and not (finite := as_numpy(finite_rows(array))).all():
            raise ValueError(
                f"{name} contains NaN or infinity in row {finite.argmin()}. Fill or drop those rows."
            )
        return
    if is_traced(array) or (array.dtype == np.float32 and np.isfinite(np.einsum("i->", array.ravel("K")))):
        return  # A sum is the quickest look at a large array.
    if not (finite := np.isfinite(array)).all():
        place = tuple(np.argwhere(~finite)[0].tolist())
        raise ValueError(
            f"{name} contains NaN or infinity: {array[place]} at index {place}. Fill or drop those rows."
        )


def one_per_row(name: str, values: Array, rows: int) -> Array:
    """`values` as a vector with an entry for each row of X. A single column counts as one."""
    if values.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"{name} has shape {values.shape}, but X has {rows} rows. Pass one value per row.")
    return values.reshape(rows)


def read_indices(name: str, values: Any, limit: int) -> tuple[Array, Array]:
    """A vector of integers below `limit`, and whether they are."""
    indices = as_numbers(name, values)
    if indices.ndim != 1 or indices.dtype.kind not in "iu":
        raise ValueError(
            f"{name} must be a vector of integers, got {indices.dtype} of shape {indices.shape}."
        )
    valid = require(
        ((indices >= 0) & (indices < limit)).all(),
        lambda: f"{name} must lie in 0 to {limit - 1}, got {indices.min()} to {indices.max()}.",
    )
    return indices.astype(np.int32), valid
