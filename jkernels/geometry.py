"""Lengths and angles in a kernel's feature space, of examples and of functions."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jkernels.arrays import Array, cast_floats, float_dtype, is_traced, namespace, vanishing_root
from jkernels.checks import NON_NEGATIVE, as_numbers, parameter, require_finite, whole_number
from jkernels.float64 import precisely
from jkernels.frames import column_names
from jkernels.kernels import Kernel, linear, normalize
from jkernels.kernels.combinators import squared_feature_distance
from jkernels.kernels.custom import as_kernel
from jkernels.kernels.examples import Examples
from jkernels.kernels.pair import per_feature
from jkernels.kernels.reading import as_pair, convert, read_examples, read_pair, read_rows
from jkernels.kernels.stationary import read_gamma
from jkernels.matrices.budget import read_memory
from jkernels.matrices.prepared import prepare
from jkernels.matrices.products import product
from jkernels.mesh import on_any_mesh
from jkernels.model import Model, stored
from jkernels.solvers.report import FitInfo
from jkernels.wide import Wide, in_parts

MOST_DEGREE = 64  # the weights overflow float32 not far above
MOST_FEATURES = 10**6
MOST_FEATURE_ENTRIES = 2**30


def distance(k: Any, x: Any, z: Any) -> Array:
    """‖φ(x) − φ(z)‖ = √(k(x, x) − 2 k(x, z) + k(z, z))."""
    return vanishing_root(jnp.maximum(_in_float64(_squared_distance, read_pair(k, x, z)), 0))


def angle(k: Any, x: Any, z: Any) -> Array:
    """The angle between φ(x) and φ(z), in radians; π / 2 if either is zero."""
    # Half the chord's arcsine keeps the digits of a small angle, which an arccosine loses.
    versine = jnp.clip(_in_float64(_versine, read_pair(normalize(k), x, z)), 0, 2)
    return 2 * jnp.arctan2(vanishing_root(versine), vanishing_root(2 - versine))


def _in_float64(function: Callable[..., Array], examples: Examples) -> Array:
    """Both measures subtract kernel values, so they magnify any rounding."""
    return _precisely(function, examples.dtype, examples.kernel, examples.widened().sets)


_precisely = jax.jit(precisely, static_argnums=(0, 1))


def _squared_distance(dtype: Any, kernel: Kernel, sets: list[Array]) -> Array:
    return squared_feature_distance(kernel, as_pair(sets, dtype))


def _versine(dtype: Any, kernel: Kernel, sets: list[Array]) -> Array:
    return 1 - kernel.evaluate(as_pair(sets, dtype))


def expansion(k: Any, points: Any, coef: Any, intercept: Any = 0.0) -> Model:
    """The function f(x) = Σᵢ coefᵢ k(x, pointsᵢ) + intercept, as a model."""
    kernel, origin = as_kernel(k), read_examples(k, points=points).origin
    names = column_names(points)
    points, coef = read_rows(kernel, "points", points), as_numbers("coef", coef)
    if coef.ndim not in (1, 2) or len(coef) != len(points):
        raise ValueError(
            f"coef has shape {coef.shape}, but there are {len(points)} points. Pass one for each."
        )
    require_finite("coef", coef)
    # Expansions can meet only if they share an origin, so one is kept only where a cast would lose digits.
    if is_traced(points):
        origin = np.zeros(origin.shape, origin.dtype)
    else:
        origin = np.where((abs(origin) > 1e4) & (points.astype(origin.dtype) != points).any(0), origin, 0)
    examples = convert(kernel, [points], origin).widened_if_unbounded()
    intercept = parameter("intercept", intercept, scalar=coef.ndim == 1)
    intercept = namespace(intercept).full(coef.shape[1:], intercept)

    def held(values: Array) -> Array | Wide:
        rounded = values.astype(origin.dtype)
        if not examples.is_wide:
            return rounded
        return Wide(rounded, (0 * rounded,) * 2) if is_traced(values) else in_parts(values.astype(np.float64))

    points = jax.tree.map(lambda part: part.copy(), examples.sets[0])
    fields = stored(points=points, weights=held(coef), intercept=held(intercept))
    fields |= {
        "support": np.arange(len(coef), dtype=np.int32),
        "info": FitInfo(np.True_, np.int32(0), np.int32(0)),
    }
    return jax.device_put(
        Model(examples.kernel, origin=origin, task="regress", feature_names=names, **fields)
    )


@on_any_mesh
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
    kernel, other = (_bound_kernel(each) for each in (f, g))
    same = _require_same("kernels", kernel, other) & _require_same("origins", f.origin, g.origin)
    if not len(f.points) or not len(g.points):
        return jnp.zeros(max(f.coef.shape[1:], g.coef.shape[1:]), f.origin.dtype)
    sides = [f.wide_points, g.wide_points], f.wide_coef, g.wide_coef
    return jnp.where(same, _inner_product(kernel, *sides, read_memory(memory)), jnp.nan)


def _bound_kernel(model: Model) -> Kernel:
    example, dtype = jax.ShapeDtypeStruct(model.points.shape[1:], model.points.dtype), model.origin.dtype
    return cast_floats(model.kernel.bind(example, dtype), dtype)


def norm(f: Model, *, memory: int | None = None) -> Array:
    """‖f‖ = √⟨f, f⟩. An SVM's margin is 1 / ‖f‖."""
    return vanishing_root(jnp.maximum(inner_product(f, f, memory=memory), 0))


@functools.partial(jax.jit, static_argnames="memory")
def _inner_product(kernel: Kernel, points: list[Array], left: Array, right: Array, memory: int) -> Array:
    def evaluate(dtype: Any, kernel: Kernel, points: list[Array], left: Array, right: Array) -> Array:
        rows, columns = (prepare(kernel, side, points[1], dtype, memory) for side in points)
        images = product(kernel, rows, columns, right.reshape(len(right), -1), memory)
        return (left.reshape(len(left), -1) * images).sum(0).reshape(max(left.shape[1:], right.shape[1:]))

    return precisely(evaluate, left.dtype, kernel, points, left, right)


def _defining_leaves(tree: Any) -> list[Array]:
    """A `remainder` is only the further digits of another leaf, which a traced kernel lacks."""
    found = jax.tree.leaves_with_path(tree)
    return [leaf for path, leaf in found if jax.tree_util.keystr(path[-1:]) != ".remainder"]


def _require_same(what: str, left: Any, right: Any) -> Array:
    ours, theirs = _defining_leaves(left), _defining_leaves(right)
    forms = [(jax.tree.structure(side), list(map(np.shape, jax.tree.leaves(side)))) for side in (left, right)]
    same: Array = forms[0] == forms[1]
    for a, b in zip(ours, theirs, strict=True) if same else ():
        same &= namespace(a, b).array_equal(a, b, equal_nan=True)
    if not is_traced(same) and not same:
        raise ValueError(
            f"The expansions have different {what}, {left} and {right}, so they have no inner product."
        )
    return same


def polynomial_features(X: Any, degree: int, gamma: Any = 1.0, coef0: Any = 1.0) -> Array:
    """The explicit map φ with φ(x)·φ(z) = (γ x·z + coef0)^degree: all monomials, with multinomial weights.

    They come by rising degree. With a concrete `coef0` of 0, only those of full degree are made.
    """
    X, degree = read_rows(linear(), "X", X), whole_number("degree", degree)
    gamma, coef0 = read_gamma(gamma), parameter("coef0", coef0, NON_NEGATIVE)
    first, width = int(not is_traced(coef0) and coef0 == 0), math.prod(X.shape[1:])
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
    dtype = float_dtype(X)
    return _monomials(
        X.astype(dtype), factors, weights.astype(dtype), jnp.asarray(gamma, dtype), jnp.asarray(coef0, dtype)
    )


@jax.jit
def _monomials(X: Array, factors: Array, weights: Array, gamma: Array, coef0: Array) -> Array:
    def one(x: Array) -> Array:
        extended = jnp.append(vanishing_root(coef0), x * vanishing_root(per_feature(gamma, x)))
        return functools.reduce(lambda total, factor: total * extended[factor], factors.T, weights)

    return jax.vmap(one)(X)
