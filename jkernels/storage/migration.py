"""Bringing the records of older formats up to date.

Formats 1 to 3 kept a float64 number as a float32 value with `remainders`, and ran users' integer functions
on int32 rows without letting their sums wrap. They padded sparse rows to the longest.
"""

from typing import Any

import jax
import numpy as np

from jkernels.data.sparse import SparseRows
from jkernels.models.model import Model, Neighbors
from jkernels.runtime.arrays import cast_floats

_REMAINDERS = {"points": "point_remainders", "weights": "remainders", "intercept": "intercept_remainders"}


def upgraded_fields(kind: str, fields: dict[str, Any]) -> dict[str, Any]:
    """The fields of a record from before format 4."""
    if kind in ("periodic", "precomputed") and (remainder := fields.pop("remainder", None)) is not None:
        name = "period" if kind == "periodic" else "K"
        fields[name] = np.float64(fields[name]) + remainder
    if kind == "sparse_rows":
        return _from_padded_rows(**fields).fields()
    if kind not in ("model", "neighbors"):
        return fields
    for name, further in _REMAINDERS.items():
        if (remainders := fields.pop(further, None)) is not None:
            fields[name] = np.asarray(fields[name], np.float64) + remainders.sum(0, dtype=np.float64)
    # Neighbours were ranked in float64 wherever the kernel needed it, without a word in the file.
    numbers = {name: fields[name] for name in ("kernel", *_REMAINDERS) if name in fields}
    if kind == "neighbors" or any(np.result_type(leaf) == np.float64 for leaf in jax.tree.leaves(numbers)):
        return fields | cast_floats(numbers, np.float64) | {"precision": "float64"}
    return fields | {"precision": "float32"}


def _from_padded_rows(features: np.ndarray, values: np.ndarray, width: int) -> SparseRows:
    from scipy.sparse import csr_array  # SciPy's sparse module is slow to import.

    starts = values.shape[1] * np.arange(len(values) + 1)
    return SparseRows.of(csr_array((values.ravel(), features.ravel(), starts), (len(values), width)))


def readings(model: Model | Neighbors) -> list[Model | Neighbors]:
    """The models that an old file with a user's integer function may mean, the likeliest first.

    Sums that did not wrap need int64 rows, or past its range floats. A hash needs the int32 that it had.
    """
    if model.points.dtype != np.int32:
        return [model]
    as_floats = model.replace(points=model.points.astype(np.float64), precision="float64")
    if isinstance(as_floats, Model):
        as_floats = as_floats.replace(weights=as_floats.weights.astype(np.float64))
    return [model.replace(points=model.points.astype(np.int64)), model, as_floats]
