"""What every estimator does: check data as scikit-learn does, resolve `kernel`, fit and score."""

import contextvars
import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar, dataclass_transform

import numpy as np
from sklearn import exceptions
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from jkernels.data.training import read_weights
from jkernels.kernels.base import Kernel
from jkernels.kernels.nonstationary import precomputed
from jkernels.models.model import Model
from jkernels.models.prediction import scores_of
from jkernels.runtime.checks import refuse_masked
from jkernels.runtime.entry import public
from jkernels.sklearn.kernels import dense, gram_from_matrices, named_kernel
from jkernels.solvers import report

T = TypeVar("T")


class ConvergenceWarning(report.ConvergenceWarning, exceptions.ConvergenceWarning):
    """A filter on either library's warning catches this one."""


@dataclass_transform(kw_only_default=True, eq_default=False)
def parameters(cls: type[T]) -> type[T]:
    """Write the `__init__` that scikit-learn asks for, which only stores its arguments."""
    return dataclasses.dataclass(kw_only=True, eq=False, repr=False)(cls)


@public
def float64_scores(model: Model, X: Any, pairwise: bool = False) -> np.ndarray:
    """With every digit that the model has, which JAX's 32-bit mode would not return."""
    return np.array(scores_of(model, X, pairwise, None), np.float64)


@parameters
class KernelEstimator(BaseEstimator):
    kernel: Any = "rbf"
    degree: int = 3
    gamma: Any = "scale"
    coef0: float = 0.0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._is_precomputed
        tags.input_tags.sparse = True
        return tags

    @property
    def _is_precomputed(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "precomputed"

    @property
    def _takes_function(self) -> bool:
        return callable(self.kernel) and not isinstance(self.kernel, Kernel)

    @property
    def _takes_gram(self) -> bool:
        """Whether the Gram matrix comes from the user, so that the model's examples are row numbers."""
        return self._takes_function or self._is_precomputed

    def _read(self, X: Any, *, reset: bool) -> Any:
        refuse_masked("X", X)
        if self._takes_function:  # Its examples may be anything, such as strings.
            return validate_data(self, X, reset=reset, skip_check_array=True, ensure_2d=False)
        any_shape = isinstance(self.kernel, Kernel)
        return validate_data(self, X, reset=reset, accept_sparse="csr", allow_nd=any_shape)

    def _read_with_targets(self, X: Any, y: Any, **checks: bool) -> tuple[Any, np.ndarray]:
        refuse_masked("y", y)
        y = validate_data(self, y=y, **checks)  # This goes first, as it forgets the names of the features.
        return self._read(X, reset=True), y

    def _fit_model(
        self, fit: Callable[..., Model], X: Any, *targets: Any, sample_weight: Any, **options: Any
    ) -> None:
        if self._takes_gram:
            self._training_rows = X if self._takes_function else None
            if (K := self._gram(X)).shape[0] != K.shape[1]:
                raise ValueError(f"A precomputed kernel must be a square matrix to fit, got shape {K.shape}.")
            # Each prediction brings its own matrix, so the model need not keep this one.
            kernel, X, changes = (
                precomputed(K),
                np.arange(len(K)),
                {"kernel": precomputed(K[:0].astype(np.float32))},
            )
        else:
            names = tuple(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None
            kernel, changes = self._kernel_for(X, sample_weight), {"feature_names": names}  # type: ignore[dict-item]
        context = contextvars.copy_context()
        context.run(report.warning_class.set, ConvergenceWarning)
        self.model_ = context.run(fit, kernel, X, *targets, sample_weight=sample_weight, **options).replace(
            **changes
        )

    def _rows_of_points(self, X: Any) -> Any:
        """The rows behind the model's points, or the centres themselves if they were given as points."""
        support = np.asarray(self.model_.support)
        if self._takes_gram:
            return np.empty((0, 0))
        return (
            X[support]
            if (support >= 0).all()
            else check_array(self.centers, accept_sparse="csr", allow_nd=True)
        )

    def _scores(self, X: Any, *, pairwise: bool = False, **changes: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        X = self._read(X, reset=False)
        if self._takes_gram:
            K = self._gram(X)
            X, changes = np.arange(len(K)), changes | {"kernel": precomputed(K)}
        return float64_scores(self.model_.replace(**changes) if changes else self.model_, X, pairwise)

    def _kernel_for(self, X: Any, sample_weight: Any) -> Kernel:
        if isinstance(self.kernel, Kernel):
            return self.kernel
        present = read_weights(sample_weight, X.shape[0]) > 0  # A row of weight 0 has no say in gamma.
        return named_kernel(
            self.kernel, self.gamma, self.degree, self.coef0, X if present.all() else X[present]
        )

    def _gram(self, X: Any) -> np.ndarray:
        """The kernel between X and the training rows."""
        return self._call_kernel(X, self._training_rows) if self._takes_function else dense(X)

    def _call_kernel(self, X: Any, Z: Any) -> np.ndarray:
        return gram_from_matrices(self.kernel, X, Z)
