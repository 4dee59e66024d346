"""What `probability=True` does: fit Platt's sigmoids to margins from a cross-validation."""

import contextlib
from typing import Any

import jax
import numpy as np
from sklearn.utils import check_random_state

from jkernels.data.training import read_weights
from jkernels.kernels.base import Kernel
from jkernels.learners.calibration import with_sigmoids
from jkernels.learners.svm import fit_svm
from jkernels.models.model import Model
from jkernels.models.prediction import decision_function
from jkernels.tuning.folds import make_folds

_FOLDS = 5  # LIBSVM uses as many.


def cross_validated_calibration(
    model: Model,
    kernel: Kernel,
    X: Any,
    y: np.ndarray,
    sample_weight: Any,
    random_state: Any,
    options: dict[str, Any],
) -> np.ndarray:
    """The `calibration` for `model`, which `fit_svm` fitted with these arguments."""
    weights, key = (
        read_weights(sample_weight, len(y)),
        jax.random.key(check_random_state(random_state).randint(2**31 - 1)),
    )
    present = np.flatnonzero(weights)
    margins = np.zeros((len(y), *model.intercept.shape), np.float32)
    for fold in make_folds(y[present], min(_FOLDS, len(present)), key):
        held = present[fold.held]
        # On tiny data the other rows may lack a class, or make nu infeasible. The margins then stay at 0.
        with contextlib.suppress(ValueError):
            others = fit_svm(
                kernel, X, y, sample_weight=weights * ~np.isin(np.arange(len(y)), held), **options
            )
            margins[held] = decision_function(others, X[held], pairwise=True)
    return np.asarray(with_sigmoids(model, margins, y, weights > 0).calibration, np.float64)
