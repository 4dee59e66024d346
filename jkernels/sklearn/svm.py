"""The five support vector machines."""

from typing import Any, Self

import numpy as np
from scipy.special import log_softmax
from sklearn.base import OutlierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from jkernels.kernels.base import Kernel
from jkernels.learners.one_class import fit_one_class
from jkernels.learners.svm import fit_svm
from jkernels.learners.svr import fit_svr
from jkernels.models.model import Model
from jkernels.runtime.checks import POSITIVE, parameter
from jkernels.runtime.memory import DEFAULT_MEMORY
from jkernels.sklearn.base import parameters
from jkernels.sklearn.probability import cross_validated_calibration
from jkernels.sklearn.support import SupportClassifier, SupportEstimator


@parameters
class _Machine(SupportEstimator):
    tol: float = 1e-3
    shrinking: bool = True  # This is ignored. In LIBSVM it changes only the speed.
    cache_size: float = 200
    verbose: bool = False
    max_iter: int = -1

    def _options(self) -> dict[str, Any]:
        """The arguments of the fit, other than the data."""
        cache = int(parameter("cache_size", self.cache_size, POSITIVE) * 2**20)
        return {
            **{
                name: value
                for name, value in vars(self).items()
                if name in ("C", "nu", "epsilon", "tol", "centers")
            },
            "max_iter": None if self.max_iter == -1 else self.max_iter,
            # This bounds all working memory, so LIBSVM's 200 MB would slow a fit.
            "memory": max(cache, DEFAULT_MEMORY),
            **({"progress": True} if self.verbose else {}),
        }


@parameters
class _Classifier(SupportClassifier, _Machine):
    probability: Any = False  # From scikit-learn 1.9, its own default is "deprecated".
    centers: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._fit_classes(self._fit_and_calibrate, X, y, sample_weight, **self._options())
        return self

    def _fit_and_calibrate(self, kernel: Kernel, X: Any, y: Any, sample_weight: Any, **options: Any) -> Model:
        model, self._calibration = (
            fit_svm(kernel, X, y, sample_weight=sample_weight, **options),
            np.zeros((2, 0)),
        )
        if self._gives_probabilities():
            self._calibration = cross_validated_calibration(
                model, kernel, X, y, sample_weight, self.random_state, options
            )
        # LIBSVM's margins favour a pair's first class, and so do its probabilities.
        self.probA_, self.probB_ = -np.ravel(self._calibration[0]), np.ravel(self._calibration[1])
        return model

    def _gives_probabilities(self) -> bool:
        return self.probability != "deprecated" and bool(self.probability)

    @available_if(_gives_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        check_is_fitted(self, "model_")
        if not self._calibration.size:
            raise NotFittedError("predict_proba needs a fit with probability=True.")
        scores = self._scores(X, calibration=self._calibration)
        return log_softmax(np.stack([0 * scores, scores], 1) if scores.ndim == 1 else scores, 1)

    @available_if(_gives_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability. As in scikit-learn, the likeliest class need not be the predicted one."""
        return np.exp(self.predict_log_proba(X))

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
    centers: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = self._read_with_targets(X, y, y_numeric=True)
        self._fit_support(fit_svr, X, y, sample_weight=sample_weight, **self._options())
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
