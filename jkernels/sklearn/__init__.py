"""scikit-learn's kernel estimators, with its parameters and attributes, on jkernels' fits."""

try:
    import sklearn
except ImportError as error:
    raise ImportError('jkernels.sklearn needs scikit-learn: pip install "jkernels[sklearn]"') from error

from jkernels.sklearn.perceptron import KernelPerceptron
from jkernels.sklearn.ridge import KernelRidge
from jkernels.sklearn.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM

__all__ = ["SVC", "SVR", "KernelPerceptron", "KernelRidge", "NuSVC", "NuSVR", "OneClassSVM"]
