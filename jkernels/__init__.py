"""Composable kernels and fast kernel machines in JAX."""

from jkernels.kernels import (
    Kernel, add, bspline, chi2, constant, default_gamma, dot_product, exp, exponential, kernel, laplacian, linear,
    matern, multiply, normalize, on_columns, periodic, polynomial, power, power_series, precomputed, radial,
    rational_quadratic, rbf, scale, sigmoid, warp,
)
from jkernels.learners.svm import fit_svm
from jkernels.matrices.gram import gram, gram_diagonal, gram_matvec
from jkernels.matrices.validity import check_kernel
from jkernels.model import Model
from jkernels.prediction import decision_function, predict
from jkernels.solvers.dual import solve_dual
from jkernels.solvers.projection import project_box_hyperplane
from jkernels.solvers.report import ConvergenceWarning, FitInfo, Status
