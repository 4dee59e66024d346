"""What every estimator does: check data as scikit-learn does, resolve `kernel`, fit and score."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar, dataclass_transform

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from jkernels.arrays import Array, to_device, to_host
from jkernels.kernels import Kernel, precomputed
from jkernels.model import Model, stored
from jkernels.prediction import scores_of
from jkernels.sklearn.kernels import dense, gram_from_matrices, named_kernel
from jkernels.wide import Wide, in_parts, summed

T = TypeVar("T")


@dataclass_transform(kw_only_default=True, eq_default=False)
def parameters(cls: type[T]) -> type[T]:
    """Write the `__init__` that scikit-learn asks for, which only stores its arguments."""
    return dataclasses.dataclass(kw_only=True, eq=False, repr=False)(cls)


def as_float64(array: Array | Wide) -> np.ndarray:
    """With the further digits of a fit that needed them."""
    return np.array(summed(to_host(array)))


def moved(model: Model, offset: float) -> Model:
    return model.replace(**to_device(stored(intercept=in_parts(as_float64(model.wide_intercept) + offset))))


@parameters
class KernelEstimator(BaseEstimator):
    kernel: Any = "rbf"
    degree: int = 3
    gamma: Any = "scale"
    coef0: float = 0.0
    _offset = 0.0  # of targets too far from 0 for float32 scores, which is added to them in float64

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = True
        return tags

    @property
    def _takes_function(self) -> bool:
        return callable(self.kernel) and not isinstance(self.kernel, Kernel)

    @property
    def _takes_gram(self) -> bool:
        """Whether the Gram matrix comes from the user, so that the model's examples are row numbers."""
        return self._takes_function or self.kernel == "precomputed"

    def _read(self, X: Any, *, reset: bool) -> Any:
        if self._takes_function:  # its examples may be anything, such as strings
            return validate_data(self, X, reset=reset, skip_check_array=True, ensure_2d=False)
        any_shape = isinstance(self.kernel, Kernel)
        return validate_data(self, X, reset=reset, accept_sparse="csr", allow_nd=any_shape)

    def _read_with_targets(self, X: Any, y: Any, **checks: bool) -> tuple[Any, np.ndarray]:
        y = validate_data(self, y=y, **checks)  # before X, as it forgets the names of the features
        return self._read(X, reset=True), y

    def _fit_model(self, fit: Callable[..., Model], X: Any, *targets: Any, **options: Any) -> None:
        if not self._takes_gram:
            names = tuple(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None
            self.model_ = fit(self._kernel_for(X), X, *targets, **options).replace(feature_names=names)
            return
        self._training_rows = X if self._takes_function else None
        K = self._gram(X)
        if K.shape[0] != K.shape[1]:
            raise ValueError(f"A precomputed kernel must be a square matrix to fit, got shape {K.shape}.")
        model = fit(precomputed(K), np.arange(len(K)), *targets, **options)
        self.model_ = model.replace(kernel=precomputed(K[:0]))  # each prediction brings its own matrix

    def _scores(self, X: Any, *, pairwise: bool = False) -> np.ndarray:
        check_is_fitted(self, "model_")
        model, X = self.model_, self._read(X, reset=False)
        if self._takes_gram:
            K = self._gram(X)
            model, X = model.replace(kernel=precomputed(K)), np.arange(len(K))
        model = moved(model, -self._offset) if self._offset else model
        return np.array(scores_of(model, X, pairwise, None), np.float64) + self._offset

    def _kernel_for(self, X: Any) -> Kernel:
        if isinstance(self.kernel, Kernel):
            return self.kernel
        return named_kernel(self.kernel, self.gamma, self.degree, self.coef0, X)

    def _gram(self, X: Any) -> np.ndarray:
        """The kernel between X and the training rows."""
        return self._call_kernel(X, self._training_rows) if self._takes_function else dense(X)

    def _call_kernel(self, X: Any, Z: Any) -> np.ndarray:
        return gram_from_matrices(self.kernel, X, Z)
