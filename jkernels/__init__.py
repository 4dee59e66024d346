"""Composable kernels and fast kernel machines in JAX."""

from jkernels.data.training import default_gamma
from jkernels.geometry import angle, distance, expansion, inner_product, norm, polynomial_features
from jkernels.kernels.base import Kernel, add, constant, kernel, multiply, power, scale
from jkernels.kernels.combinators import exp, normalize, power_series
from jkernels.kernels.nonstationary import chi2, exponential, linear, polynomial, precomputed, sigmoid
from jkernels.kernels.profiles import dot_product, radial
from jkernels.kernels.stationary import bspline, laplacian, matern, periodic, rational_quadratic, rbf
from jkernels.kernels.transforms import on_columns, warp
from jkernels.learners.calibration import calibrate
from jkernels.learners.dual import solve_dual
from jkernels.learners.neighbors import fit_neighbors
from jkernels.learners.one_class import fit_one_class
from jkernels.learners.perceptron import fit_perceptron
from jkernels.learners.ridge import fit_ridge
from jkernels.learners.svm import fit_svm
from jkernels.learners.svr import fit_svr
from jkernels.matrices.gram import gram, gram_diagonal, gram_matvec
from jkernels.matrices.validity import check_kernel
from jkernels.models.model import Model, Neighbors
from jkernels.models.prediction import decision_function, predict, predict_proba
from jkernels.solvers.dual.projection import project_box_hyperplane
from jkernels.solvers.report import ConvergenceWarning, FitInfo, Status
from jkernels.storage import load, save
from jkernels.tuning.criteria import alignment, loo_residuals, marginal_likelihood
from jkernels.tuning.descent import tune
from jkernels.tuning.ranges import positive
from jkernels.tuning.search import cross_validate

__all__ = [
    "ConvergenceWarning",
    "FitInfo",
    "Kernel",
    "Model",
    "Neighbors",
    "Status",
    "add",
    "alignment",
    "angle",
    "bspline",
    "calibrate",
    "check_kernel",
    "chi2",
    "constant",
    "cross_validate",
    "decision_function",
    "default_gamma",
    "distance",
    "dot_product",
    "exp",
    "expansion",
    "exponential",
    "fit_neighbors",
    "fit_one_class",
    "fit_perceptron",
    "fit_ridge",
    "fit_svm",
    "fit_svr",
    "gram",
    "gram_diagonal",
    "gram_matvec",
    "inner_product",
    "kernel",
    "laplacian",
    "linear",
    "load",
    "loo_residuals",
    "marginal_likelihood",
    "matern",
    "multiply",
    "norm",
    "normalize",
    "on_columns",
    "periodic",
    "polynomial",
    "polynomial_features",
    "positive",
    "power",
    "power_series",
    "precomputed",
    "predict",
    "predict_proba",
    "project_box_hyperplane",
    "radial",
    "rational_quadratic",
    "rbf",
    "save",
    "scale",
    "sigmoid",
    "solve_dual",
    "tune",
    "warp",
]
