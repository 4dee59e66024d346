"""Ways to give a value a derivative that does not come from the code that computed it."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jkernels.runtime.arrays import Array, PyTree, is_float
from jkernels.runtime.tracing import is_traced


def with_derivative_of(function: Callable[..., PyTree], value: PyTree, *inputs: PyTree) -> PyTree:
    """`value`, which stands for `function(*inputs)` and is differentiated as that."""
    return _stand_in(function, lax.stop_gradient(value), inputs) if is_traced(inputs) else value


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _stand_in(function: Callable[..., PyTree], value: PyTree, inputs: PyTree) -> PyTree:
    return value


@functools.partial(_stand_in.defjvp, symbolic_zeros=True)
def _stand_in_tangent(function: Callable[..., PyTree], primals: PyTree, tangents: PyTree) -> PyTree:
    return _stand_in(function, *primals), tangent_of(
        lambda inputs: function(*inputs), primals[1], tangents[1]
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def root_of(
    residual: Callable[..., PyTree], solve: Callable[..., PyTree], root: PyTree, inputs: PyTree
) -> PyTree:
    """`root`, differentiated as the solution of residual(inputs, root) = 0.

    The residual's Jacobian in `root` is symmetric, and `solve(inputs, right_side)` inverts it.
    """
    return root


@functools.partial(root_of.defjvp, symbolic_zeros=True)
def _root_tangent(
    residual: Callable[..., PyTree], solve: Callable[..., PyTree], primals: PyTree, tangents: PyTree
) -> PyTree:
    root, inputs = root_of(residual, solve, *primals), primals[1]
    push = tangent_of(lambda inputs: residual(inputs, root), inputs, tangents[1])
    jacobian = lambda step: jax.jvp(functools.partial(residual, inputs), (root,), (step,))[1]
    fixed = lax.stop_gradient(inputs)
    step = lax.custom_linear_solve(jacobian, push, lambda _, right: solve(fixed, right), symmetric=True)
    return root, jax.tree.map(jnp.negative, step)


def tangent_of(function: Callable[[PyTree], PyTree], primals: PyTree, tangents: PyTree) -> PyTree:
    """A JVP in only the leaves that move: a zero tangent for X would still cost its matrix products."""
    leaves, tree = jax.tree.leaves(primals), jax.tree.structure(primals)
    moving = {i: t for i, t in enumerate(jax.tree.leaves(tangents)) if not isinstance(t, SymbolicZero)}
    moving = {i: tangent for i, tangent in moving.items() if is_float(leaves[i])}

    def of_moving(values: dict[int, Array]) -> PyTree:
        return function(jax.tree.unflatten(tree, [values.get(i, leaf) for i, leaf in enumerate(leaves)]))

    return jax.jvp(of_moving, ({i: leaves[i] for i in moving},), (moving,))[1]


def trusted_if(trusted: Array, values: PyTree) -> PyTree:
    """`values`, whose derivatives are NaN unless `trusted`.

    Any mask on the way turns a NaN into 0. So mark the results of a computation, where forward mode
    ends, and also its inputs, where reverse mode does.
    """

    def poisoned(trusted: Array, leaf: Array) -> Array:
        return leaf * jnp.where(trusted, 1, jnp.nan).astype(leaf.dtype)

    # Each leaf is marked alone, so that one that does not move gets no tangent.
    mark = lambda leaf: with_derivative_of(poisoned, leaf, trusted, leaf) if is_float(leaf) else leaf
    return jax.tree.map(mark, values)


def without_derivative(value: Array, *inputs: PyTree) -> Array:
    """`value`, whose derivative in any of `inputs` is NaN, so that it cannot pass for 0."""

    def poisoned(value: Array, *inputs: PyTree) -> Array:
        return value + jnp.nan * sum(
            leaf.sum(dtype=value.dtype) for leaf in jax.tree.leaves(inputs) if is_float(leaf)
        )

    return with_derivative_of(poisoned, value, lax.stop_gradient(value), *inputs)
