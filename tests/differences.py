"""Derivatives by finite differences."""

import jax
import numpy as np
from reference import slope


def matches_differences(gradient, f, params, tolerance=1e-4):
    """Compare each leaf of `gradient` with a central difference of `f` in a random direction."""
    leaves, tree = jax.tree.flatten(params)
    rng = np.random.default_rng(0)
    for place, (path, found) in enumerate(jax.tree.leaves_with_path(gradient)):
        direction = rng.uniform(0.5, 1.5, found.shape) * rng.choice([-1, 1], found.shape)

        def moved(step, place=place, direction=direction):
            shifted = [leaf + step * direction if i == place else leaf for i, leaf in enumerate(leaves)]
            return float(f(jax.tree.unflatten(tree, shifted)))

        with jax.enable_x64():
            expected = slope(moved, 0.0, 1e-6)
        name = jax.tree_util.keystr(path)
        assert abs(expected) > 1e-6, f"{name} has no effect, so this would test nothing"
        np.testing.assert_allclose((np.asarray(found) * direction).sum(), expected, tolerance, err_msg=name)
