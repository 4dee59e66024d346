"""Projection onto a box and a hyperplane."""

import jax
import numpy as np
import pytest
from reference import close, normal, slope
from scipy.optimize import brentq

import jkernels as jk

N = 9


def by_root_finding(v, lo, hi, total):
    v = np.asarray(v, np.float64)
    return np.clip(v - brentq(lambda shift: np.clip(v - shift, lo, hi).sum() - total, -1e7, 1e7), lo, hi)


@pytest.mark.parametrize("ties", [False, True])
def test_random_problems_with_fixed_and_unbounded_coordinates(ties, run):
    rng = np.random.default_rng(0)
    for _ in range(100):
        v = rng.integers(-2, 3, N) * 1.0 if ties else 3 * rng.standard_normal(N)
        lo = -rng.choice([0, 1, 2, np.inf], N, p=[0.3, 0.3, 0.3, 0.1])
        hi = rng.choice([0, 1, 2, np.inf], N, p=[0.3, 0.3, 0.3, 0.1])
        total = np.clip(rng.integers(-2, 3, N), lo, hi).sum()
        close(run(jk.project_box_hyperplane, v, lo, hi, total), by_root_finding(v, lo, hi, total))


@pytest.mark.parametrize(
    ("lo", "hi", "total"), [(0, np.inf, 1), (-np.inf, np.inf, 2), (-np.inf, 0, -1), (0, 1, N), (0, 1, 0)]
)
def test_scalar_bounds(lo, hi, total):
    close(jk.project_box_hyperplane(normal(N), lo, hi, total), by_root_finding(normal(N), lo, hi, total))


def test_a_distant_point_lands_on_the_hyperplane():
    close(jk.project_box_hyperplane(normal(N) + 1e5, -1, 1), by_root_finding(normal(N) + 1e5, -1, 1, 0))


def test_one_coordinate():
    close(jk.project_box_hyperplane([5], 0, 1, 0.25), [0.25])


def test_mapped_gradients_in_float64():
    vs, weights = normal(3, N).astype(float), np.arange(float(N))
    with jax.enable_x64():
        f = lambda scale, v: jk.project_box_hyperplane(scale * v, -0.5, scale, 1) @ weights
        gradients = jax.jit(jax.vmap(jax.grad(f), (None, 0)))(1.0, vs)
    close(gradients, [slope(lambda s, v=v: by_root_finding(s * v, -0.5, s, 1) @ weights, 1.0) for v in vs])


@pytest.mark.parametrize(("lo", "hi", "total"), [(0, 1, N + 1), (0, 1, -1), (1, 0, 0), (np.nan, 1, 0)])
def test_an_empty_set_raises_or_gives_nan(lo, hi, total):
    with pytest.raises(ValueError, match="No point"):
        jk.project_box_hyperplane(normal(N), lo, hi, total)
    assert np.isnan(jax.jit(jk.project_box_hyperplane)(normal(N), lo, hi, total)).all()
