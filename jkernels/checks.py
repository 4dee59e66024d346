"""Checks on arguments. Shapes are always checked; values only when they are concrete."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jkernels.arrays import Array, as_numpy, finite_rows, is_eager, is_float, is_sharded, is_traced

RANGES: dict[str, Callable[[Array], Array]] = {
    "finite": lambda value: abs(value) < np.inf,
    "positive and finite": lambda value: (value > 0) & (value < np.inf),
    "non-negative and finite": lambda value: (value >= 0) & (value < np.inf),
    "in (0, 1]": lambda value: (value > 0) & (value <= 1),
}
FINITE, POSITIVE, NON_NEGATIVE, FRACTION = RANGES


def as_numbers(name: str, value: Any) -> Array:
    """A NumPy array of booleans, integers or floats; a JAX array if anything in `value` is traced."""
    if hasattr(value, "tocsr"):
        if (size := math.prod(value.shape) * value.dtype.itemsize) > 2**31:
            raise ValueError(
                f"{name} must be dense here, and would take {size / 2**30:.3g} GiB. Pass fewer features."
            )
        value = value.toarray()
    array: Array
    if isinstance(value, jax.core.Tracer):
        array = value
    else:
        try:
            array = as_numpy(value)
            if array.dtype == object:
                array = array.astype(np.float64)
        except jax.errors.TracerArrayConversionError:
            array = jnp.asarray(value)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{name} must be a rectangular array of numbers ({error}). "
                "Encode text and categories, and fill or drop missing values."
            ) from error
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries. Fill or drop them.")
    if array.dtype.kind not in "biu" and not is_float(array):
        raise ValueError(f"{name} must hold real numbers, got dtype {array.dtype}. Convert it to floats.")
    return array


def parameter(name: str, value: Any, allowed: str = FINITE, *, scalar: bool = True) -> Array:
    """A hyperparameter as a float or a float array, refused if it is concrete and not `allowed`."""
    array = as_numbers(name, value)
    if scalar and array.ndim:
        raise ValueError(f"{name} must be one number, got shape {array.shape}. To try several, use jax.vmap.")
    if is_traced(array):
        return array if is_float(array) else array.astype(float)
    array = array.astype(np.float64)
    if not (valid := RANGES[allowed](array)).all():
        raise ValueError(f"{name} must be {allowed}, got {array[~valid].flat[0]}.")
    return array if array.ndim else float(array)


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
        return  # a sum is the quickest look at a large array
    if not (finite := np.isfinite(array)).all():
        place = tuple(np.argwhere(~finite)[0].tolist())
        raise ValueError(
            f"{name} contains NaN or infinity: {array[place]} at index {place}. Fill or drop those rows."
        )


def one_per_row(name: str, values: Array, rows: int) -> Array:
    """`values` as a vector with an entry for each row of X; a single column counts as one."""
    if values.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"{name} has shape {values.shape}, but X has {rows} rows. Pass one value per row.")
    return values.reshape(rows)


def row_weights(sample_weight: Any, rows: int) -> Array:
    if sample_weight is None:
        return np.ones(rows)
    weights = parameter("sample_weight", sample_weight, NON_NEGATIVE, scalar=False)
    weights = one_per_row("sample_weight", as_numbers("sample_weight", weights), rows)
    if not is_traced(weights) and not weights.any():
        raise ValueError("Every sample_weight is zero. Give at least one row a positive weight.")
    return weights
