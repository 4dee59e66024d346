"""Pictures of models and kernels. Each draws on `ax`, by default the current axes, and returns it."""

from typing import Any

import numpy as np

from jkernels.data.frames import in_order
from jkernels.data.labels import class_values, encode
from jkernels.matrices.gram import gram
from jkernels.models.model import Model, Neighbors
from jkernels.models.prediction import decision_function
from jkernels.runtime.checks import as_numbers, one_per_row, whole_number

try:
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.ticker import MaxNLocator
except ImportError as error:
    raise ImportError('jkernels.plot needs matplotlib: pip install "jkernels[plot]"') from error

__all__ = ["decision_boundary", "gram_matrix", "history", "regression", "spectrum"]

_INK = "0.15"
_DOTS: dict[str, Any] = {"s": 16, "linewidths": 0, "zorder": 3}


def decision_boundary(
    model: Model | Neighbors, X: Any, y: Any = None, *, resolution: int = 200, ax: Axes | None = None
) -> Axes:
    """A classifier's regions around rows of two features, with its support vectors ringed.

    An SVM for two classes also gets its margins, f = ±1, as dashed lines.
    """
    if model.classes is None:
        raise ValueError("decision_boundary needs a classifier. For a regression, use plot.regression.")
    X, classes, ax = _read_features(model, X, 2), np.asarray(model.classes), ax or plt.gca()
    across, up = (_span(column, resolution) for column in X.T)
    grid = np.stack(np.meshgrid(across, up), -1)
    scores = np.asarray(decision_function(model, grid.reshape(-1, 2))).reshape(*grid.shape[:2], -1)
    by_class = np.concatenate([-scores, scores], -1) if len(classes) == 2 else scores

    for code in range(len(classes)):
        lead = by_class[..., code] - np.delete(by_class, code, -1).max(-1)
        ax.contourf(across, up, lead, [0, abs(lead).max() + 1], colors=f"C{code}", alpha=0.13)
        ax.contour(across, up, lead, [0], colors=_INK, linewidths=1.2)
    if _has_margins(model):
        ax.contour(across, up, scores[..., 0], [-1, 1], colors=_INK, linewidths=0.8, linestyles="dashed")

    if y is None:
        ax.scatter(*X.T, color="0.4", **_DOTS)
    else:
        codes = encode(y, len(X), classes).codes
        for code, label in enumerate(classes):
            ax.scatter(*X[codes == code].T, color=f"C{code}", label=str(label), **_DOTS)
    if isinstance(model, Model):
        _ring(ax, *_support_vectors(model).T)
    return ax


def regression(
    model: Model, X: Any, y: Any, *, epsilon: float = 0.0, resolution: int = 400, ax: Axes | None = None
) -> Axes:
    """The fitted curve through rows of one feature, in a tube of ±`epsilon` if given.

    The rows that are an SVR's support vectors are ringed.
    """
    if model.classes is not None:
        raise ValueError("regression needs a model from fit_ridge or fit_svr. Use plot.decision_boundary.")
    X, ax = _read_features(model, X, 1), ax or plt.gca()
    x, y = X[:, 0], one_per_row("y", as_numbers("y", y), len(X))
    grid = _span(x, resolution)
    curve = one_per_row("The prediction", np.asarray(decision_function(model, grid[:, None])), len(grid))
    ax.scatter(x, y, color="C0", label="data", **_DOTS)
    ax.plot(grid, curve, color="C1", linewidth=2, zorder=4, label="fit")
    if epsilon:
        ax.fill_between(grid, curve - epsilon, curve + epsilon, color="C1", alpha=0.2, linewidth=0)
    if _is_svm(model):
        # By value, as X need not be the training rows.
        held = np.isin((X - np.asarray(model.origin)).astype(model.points.dtype), _points(model))[:, 0]
        _ring(ax, x[held], y[held])
    return ax


def gram_matrix(k: Any, X: Any, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """The Gram matrix, with rows ordered by class. A kernel that suits y shows bright diagonal blocks."""
    K, ax = np.asarray(gram(k, X)), ax or plt.gca()
    if y is not None:
        labels = encode(y, len(K))
        order, sizes = np.argsort(labels.codes, stable=True), np.bincount(labels.codes)
        K, ends = K[np.ix_(order, order)], sizes.cumsum() - 0.5
        for axis, line in ((ax.xaxis, ax.axvline), (ax.yaxis, ax.axhline)):
            axis.set_ticks(ends - sizes / 2, [str(label) for label in class_values(labels.classes)])
            for end in ends[:-1]:
                line(end, color="white", linewidth=0.8)
    ax.figure.colorbar(ax.imshow(K), ax=ax, label="k(x, z)")
    return ax


def spectrum(k: Any, X: Any, *, ax: Axes | None = None) -> Axes:
    """The Gram matrix's eigenvalues, on a log scale, down to where rounding hides them.

    A fast decay means a smooth kernel. Crosses give the size of negative ones: that kernel is not PSD.
    """
    K, ax = np.asarray(gram(k, X)), ax or plt.gca()
    values = np.linalg.eigvalsh(K.astype(np.float64))[::-1]
    noise = 10 * np.finfo(K.dtype).eps * abs(values).max(initial=0)
    positive, negative = values[values > noise], -values[values < -noise][::-1]
    (line,) = ax.plot(np.arange(len(positive)) + 1, positive, ".-", markersize=4, label=str(k))
    if len(negative):
        ax.plot(np.arange(len(negative)) + 1, negative, "x", color=line.get_color(), label="negative")
    ax.set(yscale="log", xlabel="rank", ylabel="eigenvalue")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    return ax


def history(tuned: Any, *, ax: Axes | None = None) -> Axes:
    """The loss at each step of `tune`, from its result or its `.history`, with the best step ringed."""
    losses, ax = as_numbers("history", getattr(tuned, "history", tuned)), ax or plt.gca()
    ax.plot(losses, ".-")
    best = np.nanargmin(losses)
    _ring(ax, best, losses[best], label=f"best: {losses[best]:.4g}")
    ax.set(xlabel="step", ylabel="validation loss")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    return ax


def _read_features(model: Model | Neighbors, X: Any, count: int) -> np.ndarray:
    X = as_numbers("X", in_order(X, model.feature_names))
    if X.shape[1:] != (count,) or not len(X):
        raise ValueError(
            f"This picture needs X of shape (n, {count}), got {X.shape}. Fit on that many features."
        )
    return X.astype(np.float64)


def _span(values: np.ndarray, resolution: int) -> np.ndarray:
    border = 0.08 * (np.ptp(values) or 1)
    return np.linspace(
        values.min() - border, values.max() + border, whole_number("resolution", resolution, 2)
    )


def _is_svm(model: Model | Neighbors) -> bool:
    return isinstance(model, Model) and model.info.gap is not None


def _has_margins(model: Any) -> bool:
    return (
        _is_svm(model) and model.task == "classify" and not model.intercept.ndim and model.calibration is None
    )


def _points(model: Model) -> np.ndarray:
    """Those with a coefficient: a traced fit holds every row."""
    weights = np.asarray(model.weights)
    return np.asarray(model.points)[weights.any(tuple(range(1, weights.ndim)))]


def _support_vectors(model: Model) -> np.ndarray:
    return _points(model) + np.asarray(model.origin, np.float64)


def _ring(ax: Axes, x: Any, y: Any, label: str = "support vectors") -> None:
    ax.scatter(x, y, s=64, facecolors="none", edgecolors=_INK, linewidths=0.7, zorder=3, label=label)
