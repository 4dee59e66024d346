"""A model's support vectors and coefficients, with LIBSVM's order and signs."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from jkernels.data.sparse import SparseRows
from jkernels.data.training import read_weights
from jkernels.kernels.base import Shift
from jkernels.kernels.nonstationary import Linear
from jkernels.matrices.gram import gram
from jkernels.models.model import Model
from jkernels.sklearn.base import KernelEstimator, float64_scores, parameters


def _float64(array: Any) -> np.ndarray:
    return np.asarray(array, np.float64)


class SupportEstimator(KernelEstimator):
    def _fit_support(
        self, fit: Callable[..., Model], X: Any, *targets: Any, codes: Any = None, **options: Any
    ) -> None:
        """`codes` number the rows' classes, by which the support vectors are listed."""
        self._fit_model(fit, X, *targets, **options)
        support = np.asarray(self.model_.support)
        self._groups = (
            np.zeros(len(support), int) if codes is None else np.where(support < 0, 0, codes[support])
        )
        self._order = np.argsort(self._groups, stable=True)
        self.support_ = support[self._order]
        self.support_vectors_ = self._rows_of_points(X)[self._order[: 0 if self._takes_gram else None]]
        self.n_support_ = np.bincount(self._groups, minlength=1 if codes is None else codes.max() + 1).astype(
            np.int32
        )
        self.shape_fit_ = X.shape if hasattr(X, "shape") else (len(X),)
        self.n_iter_ = int(self.model_.info.iterations)
        self.fit_status_ = int(not self.model_.info.converged)

    @property
    def dual_coef_(self) -> np.ndarray:
        """A column for each support vector; with many classes, a row for each class but its own.

        All pairs of classes share centres, so with those there is a row for each pair.
        """
        if not self.model_.one_vs_one:
            return self._coef
        weights = self._sign * _float64(self.model_.weights)[self._order]
        opponents = np.arange(weights.shape[1]) != self._groups[self._order, None]
        return weights[opponents].reshape(len(weights), weights.shape[1] - 1).T

    @property
    def intercept_(self) -> np.ndarray:
        model = self.model_
        own = self._sign * np.atleast_1d(_float64(model.intercept))
        if model.kernel.shift_effect is Shift.CHANGES_NOTHING or not np.any(np.asarray(model.origin)):
            return own
        if isinstance(model.kernel, Linear):
            return own - self.coef_ @ np.asarray(model.origin, np.float64).ravel()
        # The model's own intercept belongs to shifted rows. This one is what remains of f(0).
        zero = np.zeros((1, *model.origin.shape))
        at_zero = float64_scores(model, zero, pairwise=True).ravel()
        return (
            self._sign * at_zero
            - self._coef @ np.asarray(gram(model.kernel, zero, self.support_vectors_)).ravel()
        )

    @property
    def coef_(self) -> np.ndarray:
        """The weights of the features, a row for each pair of classes. Only for the linear kernel."""
        if not isinstance(self.model_.kernel, Linear):
            raise AttributeError("coef_ exists only with a linear kernel. Use dual_coef_.")
        # Large terms cancel in this sum, so it needs the rows as the fit rounded them.
        points = self.model_.points
        rows = points.to_scipy() if isinstance(points, SparseRows) else _float64(points)
        return self._coef @ rows[self._order].reshape(len(points), math.prod(points.shape[1:]))

    @property
    def _coef(self) -> np.ndarray:
        """Shape (pairs, support vectors)."""
        return self._sign * np.atleast_2d(_float64(self.model_.coef)[self._order].T)

    @property
    def _sign(self) -> int:
        """With more than two classes, and only then, scikit-learn's margins favour a pair's first class."""
        return -1 if self.model_.intercept.size > 1 else 1


@parameters
class SupportClassifier(ClassifierMixin, SupportEstimator):
    class_weight: Any = None
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    random_state: Any = None

    def _fit_classes(
        self, fit: Callable[..., Model], X: Any, y: Any, sample_weight: Any, **options: Any
    ) -> None:
        if self.decision_function_shape not in ("ovr", "ovo"):
            raise ValueError(
                f'decision_function_shape must be "ovr" or "ovo", got {self.decision_function_shape!r}.'
            )
        X, y = self._read_with_targets(X, y)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        self.class_weight_ = np.ones(len(self.classes_))
        if self.class_weight is not None:
            weights = read_weights(sample_weight, len(y))
            # Rows of weight 0 have no say in what is "balanced".
            counted = y[weights > 0] if isinstance(self.class_weight, str) else y
            present = np.isin(self.classes_, counted)
            self.class_weight_[present] = compute_class_weight(
                self.class_weight, classes=self.classes_[present], y=counted
            )
            sample_weight = self.class_weight_[codes] * weights
        self._fit_support(fit, X, y, codes=codes, sample_weight=sample_weight, **options)

    def decision_function(self, X: Any) -> np.ndarray:
        """Shape (n,) for two classes; otherwise (n, classes) for "ovr" and (n, pairs) for "ovo"."""
        if self.decision_function_shape == "ovo":
            return self._scores(X, pairwise=True) * self._sign
        return self._scores(X)

    def predict(self, X: Any) -> np.ndarray:
        """The class with most votes. A tie goes to the first, or with `break_ties` to the widest margins."""
        scores = self._scores(X)
        if scores.ndim == 1:
            return self.classes_[(scores > 0).astype(int)]
        return self.classes_[(scores if self.break_ties else scores.round()).argmax(1)]
