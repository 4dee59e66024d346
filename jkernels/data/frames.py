"""Data frames, whose columns have names as well as places."""

from typing import Any

import numpy as np


def column_names(X: Any) -> tuple[str, ...] | None:
    names = getattr(X, "column_names", None)  # In Arrow, `columns` holds the data.
    names = names if isinstance(names, list) else getattr(X, "columns", None)
    return None if names is None else tuple(map(str, names))


def in_order(X: Any, expected: tuple[str, ...] | None) -> Any:
    """X with its columns in the `expected` order, when both have names."""
    names = column_names(X)
    if names is None or expected is None or names == expected:
        return X
    if sorted(names) != sorted(expected) or len(set(names)) < len(names):
        missing, extra = (sorted(set(a) - set(b)) for a, b in ((expected, names), (names, expected)))
        raise ValueError(
            f"The data frame's columns do not match: {missing} are missing, {extra} are new, and no name may "
            "repeat. Select the same columns, or pass an array to go by position."
        )
    places = {name: place for place, name in enumerate(names)}
    return np.asarray(X)[:, [places[name] for name in expected]]
