"""What a fit returns: one type for every kernel expansion, and a small one for neighbours."""

import itertools
import reprlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jkernels.arrays import Array, is_traced
from jkernels.kernels.base import Kernel
from jkernels.labels import StaticClasses, class_values
from jkernels.records import Record, digits_of, static
from jkernels.solvers.report import FitInfo, Status
from jkernels.wide import Wide, joined, parted


class Model(Record):
    """f(x) = Σᵢ coefᵢ k(x − origin, pointsᵢ) + intercept, as an immutable pytree."""

    kernel: Kernel
    points: Array
    weights: Array  # `coef`, but for one-vs-one, where it has a column for each opposing class
    intercept: Array
    origin: Array
    support: Array  # each point's training row
    info: FitInfo
    task: str = static()  # "classify", "regress" or "detect"
    labels: StaticClasses | Array | None = None
    # The points that count, a row for each class in one-vs-one, padded with −1. None for all of them.
    members: Array | None = None
    # For a fit that needed float64: the weights' further digits. Predictions are then summed in float64.
    remainders: Array | None = digits_of("weights")
    calibration: Array | None = None  # a slope and an offset for each pair's log-odds
    feature_names: tuple[str, ...] | None = static(default=None)  # the columns of a data frame
    point_remainders: Array | None = digits_of("points")  # if float32 would blur them
    intercept_remainders: Array | None = digits_of("intercept")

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
        own, weights = self.point_classes[:, None], jnp.asarray(self.weights)
        return jnp.where(
            own == first[None], weights[:, second], jnp.where(own == second[None], weights[:, first], 0)
        )

    @property
    def point_classes(self) -> Array:
        """In one-vs-one, the class number of each point, and −1 for one that does not count."""
        assert self.members is not None
        classes = jnp.arange(len(self.members), dtype=jnp.int32)[:, None]
        nowhere = jnp.full(len(self.points), -1, jnp.int32)
        return nowhere.at[self.members].set(classes, mode="drop", wrap_negative_indices=False)

    @property
    def wide_points(self) -> Array | Wide:
        return joined(self.points, self.point_remainders)

    @property
    def wide_weights(self) -> Array | Wide:
        return joined(self.weights, self.remainders)

    @property
    def wide_coef(self) -> Array | Wide:
        return jax.tree.map(lambda part: self.replace(weights=part).coef, self.wide_weights)

    @property
    def wide_intercept(self) -> Array | Wide:
        return joined(self.intercept, self.intercept_remainders)

    def __repr__(self) -> str:
        facts = [self.task, f"kernel={self.kernel}"]
        # Leaves may be tracers, shapes or a stack of models; only plain ones can be summarised.
        if (
            isinstance(self.info.status, jax.Array | np.generic | np.ndarray)
            and not is_traced(self)
            and self.info.status.ndim == 0
        ):
            facts += [f"{len(self.points)} points of shape {self.points.shape[1:]}"]
            facts += [f"classes={reprlib.repr(self.classes.tolist())}"] if self.classes is not None else []
            facts += ["calibrated"] if self.calibration is not None else []
            facts += [Status(int(self.info.status)).name.lower()]
        return f"Model({', '.join(facts)})"


class Neighbors(Record):
    """A nearest-neighbour classifier: the training rows and their classes."""

    kernel: Kernel
    points: Array
    codes: Array  # each point's place in `classes`
    origin: Array
    labels: StaticClasses | Array
    valid: Array  # False if traced data was not finite
    n_neighbors: int = static()
    feature_names: tuple[str, ...] | None = static(default=None)
    point_remainders: Array | None = digits_of("points")

    @property
    def classes(self) -> Array:
        return class_values(self.labels)

    @property
    def wide_points(self) -> Array | Wide:
        return joined(self.points, self.point_remainders)

    def __repr__(self) -> str:
        return f"Neighbors({self.n_neighbors}, kernel={self.kernel}, points={self.points.shape})"


def stored(**arrays: Array | Wide) -> dict[str, Any]:
    """A model's `points`, `weights` or `intercept` as its fields, each with one for its further digits."""
    further = {"points": "point_remainders", "weights": "remainders", "intercept": "intercept_remainders"}
    parts = (zip((name, further[name]), parted(array), strict=True) for name, array in arrays.items())
    return dict(itertools.chain(*parts))


def class_pairs(classes: int) -> tuple[np.ndarray, np.ndarray]:
    """(0, 1), (0, 2), …, as a vector of first classes and one of second classes."""
    first, second = np.triu_indices(classes, 1)
    return first.astype(np.int32), second.astype(np.int32)
