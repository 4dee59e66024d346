"""The names in a saved file, and the classes that they stand for.

Every later release must read these names. Add to them, but never change or remove one.
"""

from typing import Any

from jkernels.kernels import combinators, custom, nonstationary, stationary, transforms
from jkernels.labels import StaticClasses
from jkernels.model import Model, Neighbors
from jkernels.solvers.report import FitInfo
from jkernels.sparse import SparseRows

FORMAT = "jkernels"
VERSION = 3

_SHARED = "kernel points origin labels feature_names point_remainders"

RECORDS: dict[str, tuple[Any, str]] = {
    "model": (
        Model,
        f"{_SHARED} weights intercept support info task members remainders calibration intercept_remainders",
    ),
    "neighbors": (Neighbors, f"{_SHARED} codes valid n_neighbors"),
    "info": (FitInfo, "converged iterations status gap objective"),
    "classes": (StaticClasses, "values"),
    "sparse_rows": (SparseRows, "features values width"),
    "linear": (nonstationary.Linear, ""),
    "polynomial": (nonstationary.Polynomial, "degree gamma coef0"),
    "exponential": (nonstationary.Exponential, "gamma"),
    "sigmoid": (nonstationary.Sigmoid, "gamma coef0"),
    "chi2": (nonstationary.Chi2, "gamma"),
    "precomputed": (nonstationary.Precomputed, "K remainder"),
    "rbf": (stationary.RBF, "gamma"),
    "laplacian": (stationary.Laplacian, "gamma norm"),
    "matern": (stationary.Matern, "nu lengthscale"),
    "rational_quadratic": (stationary.RationalQuadratic, "alpha lengthscale"),
    "periodic": (stationary.Periodic, "period lengthscale remainder"),
    "bspline": (stationary.BSpline, "degree lengthscale"),
    "constant": (stationary.Constant, "value"),
    "add": (combinators.Sum, "left right"),
    "multiply": (combinators.Product, "left right"),
    "scale": (combinators.Scale, "kernel factor"),
    "power": (combinators.Power, "kernel exponent"),
    "exp": (combinators.Exp, "kernel"),
    "power_series": (combinators.PowerSeries, "kernel coefficients"),
    "normalize": (combinators.Normalize, "kernel"),
    "warp": (transforms.Warp, "kernel function"),
    "on_columns": (transforms.OnColumns, "kernel columns"),
    "kernel": (custom.Pairwise, "function"),
    "radial": (custom.CustomRadial, "function norm squared"),
    "dot_product": (custom.CustomDot, "function"),
}
