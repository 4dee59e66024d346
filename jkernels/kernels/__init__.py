"""Formulas and combinators. A kernel compares two examples, and knows nothing of data sets."""

from jkernels.kernels.base import Kernel, Shift
from jkernels.kernels.combinators import add, exp, multiply, normalize, power, power_series, scale
from jkernels.kernels.custom import dot_product, kernel, radial
from jkernels.kernels.nonstationary import (
    chi2,
    default_gamma,
    exponential,
    linear,
    polynomial,
    precomputed,
    sigmoid,
)
from jkernels.kernels.stationary import (
    bspline,
    constant,
    laplacian,
    matern,
    periodic,
    rational_quadratic,
    rbf,
)
from jkernels.kernels.transforms import on_columns, warp
