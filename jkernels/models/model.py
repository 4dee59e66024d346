"""What a fit returns: one type for every kernel expansion, and a small one for neighbours."""

import reprlib
from typing import Any

import jax
import numpy as np

from jkernels.data.labels import StaticClasses, class_pairs, class_values
from jkernels.kernels.base import Kernel
from jkernels.runtime.arrays import Array, namespace, set_at
from jkernels.runtime.records import Record, held_in_64_bits, static, widened
from jkernels.runtime.tracing import known
from jkernels.solvers.report import FitInfo, Status

_SUMMED = "kernel", "points", "weights", "intercept"


class Model(Record):
    """f(x) = Σᵢ coefᵢ k(x − origin, pointsᵢ) + intercept, as an immutable pytree."""

    kernel: Kernel
    points: Array
    weights: Array  # These are `coef`, but in one-vs-one they have a column for each opposing class.
    intercept: Array
    origin: Array  # Its type is that of the scores.
    support: Array  # This is each point's training row.
    info: FitInfo
    task: str = static()  # This is "classify", "regress" or "detect".
    precision: str = static()  # This is the type of the four first fields, and of the sum.
    labels: StaticClasses | Array | None = None
    # These are the points that count, padded with −1, in a row for each class in one-vs-one. None means all.
    members: Array | None = None
    calibration: Array | None = None  # This holds a slope and an offset for each pair's log-odds.
    feature_names: tuple[str, ...] | None = static(default=None)  # These are the columns of a data frame.

    def __post_init__(self) -> None:
        if self.precision == "float64":
            vars(self).update(held_in_64_bits({name: vars(self)[name] for name in _SUMMED}))

    def replace(self, **changes: Any) -> "Model":
        """A copy with some fields changed. Entries that were only narrowed on the way keep their digits."""
        if changes.get("precision", self.precision) == "float64":
            changes |= {name: widened(changes[name], vars(self)[name]) for name in _SUMMED if name in changes}
        return super().replace(**changes)

    @property
    def classes(self) -> Array | None:
        """The labels in sorted order, or None if this is no classifier."""
        return class_values(self.labels)

    @property
    def one_vs_one(self) -> bool:
        return self.members is not None and len(self.members) > 1

    @property
    def coef(self) -> Array:
        """Shape (points,) or (points, targets). For one-vs-one, (points, pairs), with many zeros."""
        if not self.one_vs_one:
            return self.weights
        first, second = class_pairs(self.weights.shape[1])
        own, weights = self.point_classes[:, None], self.weights
        where = namespace(own, weights).where
        return where(own == first[None], weights[:, second], where(own == second[None], weights[:, first], 0))

    @property
    def point_classes(self) -> Array:
        """In one-vs-one, the class number of each point, and −1 for one that does not count."""
        assert self.members is not None
        classes = np.arange(len(self.members), dtype=np.int32)[:, None]
        with_a_spare = np.full(len(self.points) + 1, -1, np.int32)  # The padding lands in the last place.
        return set_at(with_a_spare, self.members, classes)[:-1]

    def __repr__(self) -> str:
        facts = [self.task, f"kernel={self.kernel}"]
        # Leaves may be tracers, shapes or a stack of models. Only plain ones can be summarised.
        if (
            isinstance(status := self.info.status, jax.Array | np.generic | np.ndarray)
            and known(self)
            and not status.ndim
        ):
            facts += [f"{len(self.points)} points of shape {self.points.shape[1:]}"]
            facts += [f"classes={reprlib.repr(self.classes.tolist())}"] if self.classes is not None else []
            facts += ["calibrated"] if self.calibration is not None else []
            facts += [Status(int(status)).name.lower()]
        return f"Model({', '.join(facts)})"


class Neighbors(Record):
    """A nearest-neighbour classifier: the training rows and their classes."""

    kernel: Kernel
    points: Array
    codes: Array  # This is each point's place in `classes`.
    origin: Array
    labels: StaticClasses | Array
    valid: Array  # This is false if traced data was not finite.
    n_neighbors: int = static()
    precision: str = static()
    feature_names: tuple[str, ...] | None = static(default=None)

    @property
    def classes(self) -> Array:
        return class_values(self.labels)

    def __repr__(self) -> str:
        return f"Neighbors({self.n_neighbors}, kernel={self.kernel}, points={self.points.shape})"


def require_all_digits(model: Model | Neighbors) -> None:
    """JAX narrows 64-bit NumPy arrays without a word, and such a model's sums would then be wrong."""
    arrays = [model.points, model.weights, model.intercept] if isinstance(model, Model) else [model.points]
    if model.precision == "float64" and any(array.dtype == np.float32 for array in arrays):
        raise ValueError(
            "This model needs float64, but its arrays were narrowed to float32. JAX does that to NumPy "
            "arrays, as after jax.device_get. Use the model as it was fitted, or copy it by save or pickle."
        )
