"""The five support vector machines."""

from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin, RegressorMixin

from jkernels.arrays import float_dtype
from jkernels.checks import POSITIVE, parameter, row_weights
from jkernels.learners.one_class import fit_one_class
from jkernels.learners.svm import fit_svm
from jkernels.learners.svr import fit_svr
from jkernels.matrices.budget import DEFAULT_MEMORY
from jkernels.sklearn.base import moved, parameters
from jkernels.sklearn.support import SupportClassifier, SupportEstimator

_FAR = 256  # targets this many deviations from 0 are coarse in float32


@parameters
class _Machine(SupportEstimator):
    tol: float = 1e-3
    shrinking: bool = True  # ignored: in LIBSVM it changes only the speed
    cache_size: float = 200
    verbose: bool = False
    max_iter: int = -1

    def _options(self) -> dict[str, Any]:
        """The arguments of the fit, other than the data."""
        cache = int(parameter("cache_size", self.cache_size, POSITIVE) * 2**20)
        return {
            **{name: value for name, value in vars(self).items() if name in ("C", "nu", "epsilon", "tol")},
            "max_iter": None if self.max_iter == -1 else self.max_iter,
            "memory": max(cache, DEFAULT_MEMORY),  # it bounds all working memory, so 200 MB would slow a fit
            **({"progress": True} if self.verbose else {}),
        }


@parameters
class _Classifier(SupportClassifier, _Machine):
    probability: bool = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if self.probability:
            raise ValueError(
                "probability=True is not supported. For predict_proba, use "
                f"CalibratedClassifierCV({type(self).__name__}(), ensemble=False)."
            )
        self._fit_classes(fit_svm, X, y, sample_weight, **self._options())
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The class with most votes. A tie goes to the first, or with `break_ties` to the widest margins."""
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError('break_ties must be False when decision_function_shape is "ovo".')
        return super().predict(X)


@parameters
class SVC(_Classifier):
    """`sklearn.svm.SVC`, fitted by `fit_svm`. `kernel` may also be any jkernels kernel."""

    C: float = 1.0


@parameters
class NuSVC(_Classifier):
    """`sklearn.svm.NuSVC`, fitted by `fit_svm`. `kernel` may also be any jkernels kernel."""

    nu: float = 0.5


@parameters
class _Regressor(RegressorMixin, _Machine):
    C: float = 1.0

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = self._read_with_targets(X, y, y_numeric=True)
        present = y[row_weights(sample_weight, len(y)) > 0].astype(np.float64)
        far = abs(middle := float(np.median(present))) > _FAR * np.median(abs(present - middle))
        self._offset = middle if far and float_dtype(y) == np.float32 else 0.0
        self._fit_support(fit_svr, X, y - self._offset, sample_weight=sample_weight, **self._options())
        if self._offset:
            self.model_ = moved(self.model_, self._offset)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._scores(X)


@parameters
class SVR(_Regressor):
    """`sklearn.svm.SVR`, fitted by `fit_svr`. `kernel` may also be any jkernels kernel."""

    epsilon: float = 0.1


@parameters
class NuSVR(_Regressor):
    """`sklearn.svm.NuSVR`, fitted by `fit_svr`. `kernel` may also be any jkernels kernel."""

    nu: float = 0.5


@parameters
class OneClassSVM(OutlierMixin, _Machine):
    """`sklearn.svm.OneClassSVM`, fitted by `fit_one_class`. `kernel` may also be any jkernels kernel."""

    nu: float = 0.5

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        X = self._read(X, reset=True)
        self._fit_support(fit_one_class, X, sample_weight=sample_weight, **self._options())
        self.offset_ = -self.intercept_
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Negative for outliers."""
        return self._scores(X)

    def score_samples(self, X: Any) -> np.ndarray:
        """The decision without its threshold, `offset_`."""
        return self._scores(X) + self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """+1 for inliers and −1 for outliers."""
        return np.where(self._scores(X) < 0, -1, 1)
