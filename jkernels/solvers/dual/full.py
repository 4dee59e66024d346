"""Projected gradient ascent on all coordinates at once, with Nesterov's momentum."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jkernels.matrices.tiles import matmul
from jkernels.runtime.arrays import Array
from jkernels.solvers.dual.problem import Dual, Iterate
from jkernels.solvers.dual.projection import project


class Momentum(NamedTuple):
    K: Array
    step_size: Array
    ahead: Array  # This is β, carried on along its last move.
    gradient_ahead: Array
    age: Array


def step(dual: Dual, state: Iterate) -> Iterate:
    K, step_size, ahead, gradient_ahead, age = state.scratch
    beta = _project_groups(dual, ahead + step_size * gradient_ahead)
    gradient = dual.linear - matmul(K, beta)

    overshot = jnp.vdot(beta - ahead, beta - state.beta) < 0
    age = jnp.where(overshot, 0, age + 1)
    inertia = age / (age + 3)
    ahead = beta + inertia * (beta - state.beta)
    gradient_ahead = gradient + inertia * (gradient - state.gradient)  # The gradient is linear in β.

    stalled = (beta == state.beta).all() & (state.scratch.ahead == beta).all()
    momentum = Momentum(K, step_size, ahead, gradient_ahead, age)
    return Iterate(beta, gradient, state.steps + 1, stalled, state.gradient_error, momentum)


def at_rest(dual: Dual, K: Array, beta: Array, gradient: Array) -> Momentum:
    return Momentum(K, 1 / _largest_curvature(dual, K), beta, gradient, jnp.zeros((), K.dtype))


def _project_groups(dual: Dual, v: Array) -> Array:
    def one(members: Array, total: Array) -> Array:
        return project(v, jnp.where(members, dual.lo, 0), jnp.where(members, dual.hi, 0), total)

    return jax.vmap(one)(dual.membership(), dual.total).sum(0)


def _largest_curvature(dual: Dual, K: Array) -> Array:
    """K's largest eigenvalue along moves that keep the sum, by power iteration, with a margin."""
    movable = (dual.lo < dual.hi).astype(K.dtype)

    def feasible(direction: Array) -> Array:
        return movable * (direction - jnp.vdot(movable, direction) / jnp.maximum(movable.sum(), 1))

    def multiply(_: Array, direction: Array) -> Array:
        return feasible(matmul(K, direction / jnp.maximum(jnp.linalg.norm(direction), 1e-100)))

    start = feasible(np.random.default_rng(0).standard_normal(movable.shape))
    return jnp.maximum(1.1 * jnp.linalg.norm(lax.fori_loop(0, 30, multiply, start)), 1e-9)
