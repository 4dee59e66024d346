"""Kernel ridge regression."""

import dataclasses
import numbers
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from jkernels.learners.ridge import fit_ridge
from jkernels.sklearn.base import KernelEstimator, parameters
from jkernels.sklearn.kernels import gram_from_rows


@parameters
class KernelRidge(MultiOutputMixin, RegressorMixin, KernelEstimator):
    """`sklearn.kernel_ridge.KernelRidge`, fitted by `fit_ridge`. `kernel` may also be any jkernels kernel."""

    alpha: Any = dataclasses.field(default=1, kw_only=False)
    kernel: Any = "linear"
    gamma: Any = None
    coef0: float = 1
    kernel_params: dict[str, Any] | None = None
    centers: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = self._read_with_targets(X, y, multi_output=True, y_numeric=True)
        if isinstance(sample_weight, numbers.Real):
            sample_weight = np.full(len(y), sample_weight)
        self._fit_model(
            fit_ridge,
            X,
            y,
            alpha=self.alpha,
            fit_intercept=False,
            centers=self.centers,
            sample_weight=sample_weight,
        )
        self.X_fit_ = X if self.centers is None else self._rows_of_points(X)
        self.dual_coef_ = np.array(self.model_.coef, np.float64)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._scores(X)

    def _call_kernel(self, X: Any, Z: Any) -> np.ndarray:
        return gram_from_rows(self.kernel, X, Z, self.kernel_params or {})
