"""The names in a saved file, and the classes that they stand for.

Every later release must read these names. Add to them, and change one only with a step in `migration`.
"""

from typing import Any

from jkernels.data.labels import StaticClasses
from jkernels.data.sparse import SparseRows, Table
from jkernels.kernels import base, combinators, nonstationary, profiles, stationary, transforms
from jkernels.models.model import Model, Neighbors
from jkernels.solvers.report import FitInfo

FORMAT = "jkernels"
VERSION = 4

_SHARED = "kernel points origin labels feature_names precision"

RECORDS: dict[str, tuple[Any, str]] = {
    "model": (Model, f"{_SHARED} weights intercept support info task members calibration"),
    "neighbors": (Neighbors, f"{_SHARED} codes valid n_neighbors"),
    "info": (FitInfo, "converged iterations status gap objective"),
    "classes": (StaticClasses, "values"),
    "sparse_rows": (SparseRows, "firsts counts norms fingerprints table width typical"),
    "sparse_table": (Table, "values places columns"),
    "linear": (nonstationary.Linear, ""),
    "polynomial": (nonstationary.Polynomial, "degree gamma coef0"),
    "exponential": (nonstationary.Exponential, "gamma"),
    "sigmoid": (nonstationary.Sigmoid, "gamma coef0"),
    "chi2": (nonstationary.Chi2, "gamma"),
    "precomputed": (nonstationary.Precomputed, "K"),
    "rbf": (stationary.RBF, "gamma"),
    "laplacian": (stationary.Laplacian, "gamma norm"),
    "matern": (stationary.Matern, "nu lengthscale"),
    "rational_quadratic": (stationary.RationalQuadratic, "alpha lengthscale"),
    "periodic": (stationary.Periodic, "period lengthscale"),
    "bspline": (stationary.BSpline, "degree lengthscale"),
    "constant": (base.Constant, "value"),
    "add": (base.Sum, "left right"),
    "multiply": (base.Product, "left right"),
    "scale": (base.Scale, "kernel factor"),
    "power": (base.Power, "kernel exponent"),
    "exp": (combinators.Exp, "kernel"),
    "power_series": (combinators.PowerSeries, "kernel coefficients"),
    "normalize": (combinators.Normalize, "kernel"),
    "warp": (transforms.Warp, "kernel function"),
    "on_columns": (transforms.OnColumns, "kernel columns"),
    "kernel": (base.Pairwise, "function"),
    "radial": (profiles.CustomRadial, "function norm squared"),
    "dot_product": (profiles.CustomDot, "function"),
}
