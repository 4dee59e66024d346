"""scikit-learn's own checks of an estimator."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from jkernels.sklearn import SVC, SVR, KernelPerceptron, KernelRidge, NuSVC, NuSVR, OneClassSVM

ESTIMATORS = [SVC(), NuSVC(), SVR(), NuSVR(), OneClassSVM(), KernelRidge(), KernelPerceptron(max_iter=20)]


def expected_failures(estimator):
    if isinstance(estimator, KernelRidge):
        return {}
    reason = 'gamma="scale" ignores weights, as in scikit-learn, and the check wants 1e-7 where tol is 1e-3'
    if isinstance(estimator, KernelPerceptron):
        reason = "A weight scales a row's step, which is not the same as visiting the row again"
    failures = {}
    if isinstance(estimator, NuSVC):
        reason = "With the check's weights, one class is too small for nu=0.5"
        failures["check_class_weight_classifiers"] = reason
    return failures | {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@pytest.mark.filterwarnings("ignore:The perceptron still made mistakes")
@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_estimator_check(estimator, check):
    check(estimator)
