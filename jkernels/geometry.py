"""Lengths and angles in a kernel's feature space, of examples and of functions."""

import functools
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jkernels.data.examples import read_rows, with_origin
from jkernels.data.frames import column_names
from jkernels.data.precision import dtype_for_coefficients, rounding_error
from jkernels.data.sparse import SparseRows
from jkernels.data.training import Training
from jkernels.kernels.base import Kernel, Shift, as_kernel, on_one_pair
from jkernels.kernels.combinators import normalize, squared_feature_distance
from jkernels.kernels.nonstationary import linear
from jkernels.kernels.pair import Pair, per_feature
from jkernels.kernels.stationary import read_gamma
from jkernels.matrices.prepared import prepare
from jkernels.matrices.products import product
from jkernels.models.building import build_model
from jkernels.models.model import Model, require_all_digits
from jkernels.runtime.arrays import Array, cast_floats, fetch, namespace, vanishing_root
from jkernels.runtime.checks import NON_NEGATIVE, as_numbers, parameter, require, require_finite, whole_number
from jkernels.runtime.compiling import compiled
from jkernels.runtime.entry import public, result_dtype
from jkernels.runtime.memory import DEFAULT_MEMORY, read_memory
from jkernels.runtime.mesh import on_any_mesh
from jkernels.runtime.tracing import known
from jkernels.solvers.report import FitInfo

_ERROR_OF_AN_EXPANSION = 1e-4  # Past this, its coefficients need float64.
MOST_DEGREE = 64  # The weights overflow float32 not far above this.
MOST_FEATURES = 10**6
MOST_FEATURE_ENTRIES = 2**30


@public
def distance(k: Any, x: Any, z: Any) -> Array:
    """‖φ(x) − φ(z)‖ = √(k(x, x) − 2 k(x, z) + k(z, z))."""
    return on_one_pair(_distance, as_kernel(k), x, z)


def _distance(kernel: Kernel, pair: Pair) -> Array:
    return vanishing_root(jnp.maximum(squared_feature_distance(kernel, pair), 0))


@public
def angle(k: Any, x: Any, z: Any) -> Array:
    """The angle between φ(x) and φ(z), in radians; π / 2 if either is zero."""
    return on_one_pair(_angle, normalize(k), x, z)


def _angle(cosine: Kernel, pair: Pair) -> Array:
    """Half the chord's arcsine keeps the digits of a small angle, which an arccosine loses."""
    versine = jnp.clip(1 - cosine.evaluate(pair), 0, 2)
    return 2 * jnp.arctan2(vanishing_root(versine), vanishing_root(2 - versine))


@public
def expansion(k: Any, points: Any, coef: Any, intercept: Any = 0.0) -> Model:
    """The function f(x) = Σᵢ coefᵢ k(x, pointsᵢ) + intercept, as a model."""
    kernel, names = as_kernel(k), column_names(points)
    points, coef = read_rows(kernel, "points", points), as_numbers("coef", coef).astype(np.float64)
    if coef.ndim not in (1, 2) or len(coef) != len(points):
        raise ValueError(
            f"coef has shape {coef.shape}, but there are {len(points)} points. Pass one for each."
        )
    require_finite("coef", coef)
    intercept = parameter("intercept", intercept, scalar=coef.ndim == 1)
    intercept = namespace(intercept).full(coef.shape[1:], intercept)
    examples = with_origin(kernel, [points], np.zeros(points.shape[1:], result_dtype(points))).for_sums()
    small = rounding_error(np.float32, examples.kernel.largest_value, coef).max() <= _ERROR_OF_AN_EXPANSION
    training = Training(examples, np.ones(len(points)), np.True_, names, DEFAULT_MEMORY)
    info = FitInfo(np.True_, np.int32(0), np.int32(0))
    return build_model(
        training, dtype_for_coefficients(examples.dtype, small), coef, intercept, info, task="regress"
    )


@on_any_mesh
@public
def inner_product(f: Model, g: Model, *, memory: int | None = None) -> Array:
    """⟨f, g⟩ = Σᵢⱼ f.coefᵢ g.coefⱼ k(f.pointsᵢ, g.pointsⱼ), without the intercepts.

    With several targets or pairs of classes, there is one result for each.
    """
    if not isinstance(f, Model) or not isinstance(g, Model):
        raise TypeError(
            "inner_product takes two kernel expansions: fitted models, or results of expansion()."
        )
    if f.coef.shape[1:] != g.coef.shape[1:] and f.coef.ndim == g.coef.ndim:
        raise ValueError(
            f"The expansions have different numbers of outputs: {f.coef.shape[1]} and {g.coef.shape[1]}."
        )
    if f.feature_names and g.feature_names and f.feature_names != g.feature_names:
        raise ValueError(
            f"The expansions have different columns: {f.feature_names} and {g.feature_names}. "
            "Make both from the same columns, in the same order."
        )
    require_all_digits(f)
    require_all_digits(g)
    kernel, dtype = _bound_kernel(f), result_dtype(f.origin)
    same = _require_same("kernels", kernel, _bound_kernel(g))
    # Both sets of points are measured from f's origin. That changes nothing only for a stationary kernel.
    offset = g.origin.astype(np.float64) - f.origin.astype(np.float64)
    if kernel.shift_effect is not Shift.CHANGES_NOTHING or isinstance(g.points, SparseRows):
        same, offset = same & _require_same("origins", f.origin, g.origin), None
    if not len(f.points) or not len(g.points):
        return jnp.zeros(max(f.coef.shape[1:], g.coef.shape[1:]), dtype)
    value = _inner_product(kernel, [f.points, g.points], offset, f.coef, g.coef, read_memory(memory))
    return jnp.where(same, value, jnp.nan).astype(dtype)


def _bound_kernel(model: Model) -> Kernel:
    example = jax.ShapeDtypeStruct(
        model.points.shape[1:], model.kernel.example_dtype([model.points], model.origin.dtype)
    )
    return model.kernel.bind(example, model.origin.dtype)


def norm(f: Model, *, memory: int | None = None) -> Array:
    """‖f‖ = √⟨f, f⟩. An SVM's margin is 1 / ‖f‖."""
    return vanishing_root(jnp.maximum(inner_product(f, f, memory=memory), 0))


@compiled(static_argnames="memory")
def _inner_product(
    kernel: Kernel, points: list[Array], offset: Array | None, left: Array, right: Array, memory: int
) -> Array:
    """The two sums cancel twice over, so they are always in float64."""
    kernel, (X, Z), left, right = cast_floats((kernel, points, left, right), np.float64)
    Z = Z if offset is None else Z + offset[None]
    rows, columns = (prepare(kernel, side, Z, np.dtype(np.float64), memory) for side in (X, Z))
    images = product(kernel, rows, columns, right.reshape(len(right), -1), memory)
    return (left.reshape(len(left), -1) * images).sum(0).reshape(max(left.shape[1:], right.shape[1:]))


def _require_same(what: str, left: Any, right: Any) -> Array:
    """One model may be float32 and the other float64, so they are compared in float32."""
    ours, theirs = (jax.tree.leaves(cast_floats(fetch(side), np.float32)) for side in (left, right))
    forms: list[Any] = [jax.tree.structure(side) for side in (left, right)]
    same: Array = forms[0] == forms[1]
    for a, b in zip(ours, theirs, strict=True) if same else ():
        same &= namespace(a, b).array_equal(a, b, equal_nan=True)
    return require(
        same,
        lambda: f"The expansions have different {what}, {left} and {right}, so they have no inner product.",
    )


@public
def polynomial_features(X: Any, degree: int, gamma: Any = 1.0, coef0: Any = 1.0) -> Array:
    """The explicit map φ with φ(x)·φ(z) = (γ x·z + coef0)^degree: all monomials, with multinomial weights.

    They come by rising degree. With a concrete `coef0` of 0, only those of full degree are made.
    """
    X, degree = read_rows(linear(), "X", X), whole_number("degree", degree)
    gamma, coef0 = read_gamma(gamma), parameter("coef0", coef0, NON_NEGATIVE)
    first, width = int(known(coef0) == 0), math.prod(X.shape[1:])
    count = math.comb(width - first + degree, degree) if degree <= MOST_DEGREE else math.inf
    if count * max(degree, 8) > 8 * MOST_FEATURES or count * len(X) > MOST_FEATURE_ENTRIES:
        raise ValueError(
            f"Degree {degree} on {len(X):,} rows of {width} features is past the limit of "
            f"degree {MOST_DEGREE}, {MOST_FEATURES:,} monomials (fewer above degree 8) "
            f"or {MOST_FEATURE_ENTRIES:,} entries. Use the kernel polynomial({degree}) itself."
        )
    monomials = list(itertools.combinations_with_replacement(range(first, width + 1), degree))
    factors = np.array(monomials, np.int32).reshape(len(monomials), degree)
    # The multinomial coefficient grows by (factors so far) / (repeats of the last one so far).
    weights, repeats = np.ones(len(factors)), np.zeros(len(factors))
    for place in range(degree):
        repeats = np.where(factors[:, place] == factors[:, max(place - 1, 0)], repeats + 1, 1)
        weights *= np.sqrt((place + 1) / repeats)
    dtype = result_dtype(X)
    return _monomials(
        X.astype(dtype), factors, weights.astype(dtype), jnp.asarray(gamma, dtype), jnp.asarray(coef0, dtype)
    )


@compiled
def _monomials(X: Array, factors: Array, weights: Array, gamma: Array, coef0: Array) -> Array:
    def one(x: Array) -> Array:
        extended = jnp.append(vanishing_root(coef0), x * vanishing_root(per_feature(gamma, x)))
        return functools.reduce(lambda total, factor: total * extended[factor], factors.T, weights)

    return jax.vmap(one)(X)
