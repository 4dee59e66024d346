"""A call that runs in JAX's 64-bit mode, whatever the mode of its caller.

`jax.enable_x64` is only a scope. A transformation from outside would rebuild the operations within it in
32-bit mode, and silently narrow them. So they go into one primitive, whose every rule reopens the scope.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, Primitive, Var
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import ad, batching, mlir

_call_p = Primitive("in_x64")
_call_p.multiple_results = True


def in_x64(function: Callable[[], Any]) -> Any:
    """`function()`, which may close over tracers, and returns a pytree of arrays."""
    with jax.enable_x64():
        program, shapes = jax.make_jaxpr(function, return_shape=True)()
        return jax.tree.unflatten(jax.tree.structure(shapes), _bind(program))


def _bind(program: Any) -> list[Any]:
    """The program's constants become the operands, so that transformations see the tracers among them."""
    own = program.jaxpr
    without_values = Jaxpr(
        [], own.constvars, own.outvars, own.eqns, own.effects, own.debug_info.with_unknown_names()
    )
    return _call_p.bind(*program.consts, jaxpr=without_values)


def _run(*operands: Any, jaxpr: Jaxpr) -> list[Any]:
    with jax.enable_x64():
        typed = _typed(jaxpr, dict(enumerate(operands))).values()
        return list(map(jnp.asarray, jax.core.eval_jaxpr(jaxpr, [], *typed)))


def _typed(jaxpr: Any, operands: dict[int, Any]) -> dict[int, Any]:
    """A Python number from 32-bit mode would be taken for a 64-bit one here."""
    types = [variable.aval.dtype for variable in jaxpr.invars]
    return {
        place: each if isinstance(each, jax.Array) else np.asarray(each, types[place])
        for place, each in operands.items()
    }


def _run_with(jaxpr: Jaxpr, operands: Sequence[Any], replaced: dict[int, Any]) -> list[Any]:
    return _run(*(replaced.get(place, own) for place, own in enumerate(operands)), jaxpr=jaxpr)


def _lower(context: Any, *operands: Any, jaxpr: Jaxpr) -> Any:
    # An export for several platforms passes their index in the default integer type, which changes here.
    int64 = ir.RankedTensorType.get((), ir.IntegerType.get_signless(64))
    context = context.replace(
        dim_var_values=[stablehlo.convert(int64, each) for each in context.dim_var_values]
    )
    with jax.enable_x64():
        return mlir.lower_fun(functools.partial(_run, jaxpr=jaxpr), multiple_results=True)(context, *operands)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, jaxpr: Jaxpr) -> tuple[list[Any], list[Any]]:
    """One call gives the results and their linearisation, and a second applies it, so nothing runs twice."""
    moving = {place: tangent for place, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)}
    at, moving = _typed(jaxpr, {place: primals[place] for place in moving}), _typed(jaxpr, moving)
    results, push = in_x64(lambda: jax.linearize(functools.partial(_run_with, jaxpr, primals), at))
    with jax.enable_x64():
        linear = jax.make_jaxpr(push)(moving)
    # A tangent of plain zeros would cost later work, and turn into NaN at a kink.
    places = _dependent_results(linear.jaxpr)
    pushed = in_x64(lambda: {place: tangent for place, tangent in enumerate(push(moving)) if place in places})
    zeros = [ad.Zero(variable.aval.to_tangent_aval()) for variable in jaxpr.outvars]
    return results, [pushed.get(place, zero) for place, zero in enumerate(zeros)]


def _dependent_results(jaxpr: Jaxpr) -> set[int]:
    """The places of the results that depend on any argument."""
    reached = set(jaxpr.invars)
    is_reached = lambda atom: isinstance(atom, Var) and atom in reached
    for equation in jaxpr.eqns:
        if any(map(is_reached, equation.invars)):
            reached.update(equation.outvars)
    return {place for place, atom in enumerate(jaxpr.outvars) if is_reached(atom)}


def _transpose(cotangents: Sequence[Any], *operands: Any, jaxpr: Jaxpr) -> list[Any]:
    linear = {place: each.aval for place, each in enumerate(operands) if ad.is_undefined_primal(each)}
    given = {place: each for place, each in enumerate(cotangents) if not isinstance(each, ad.Zero)}

    def to_given(replaced: dict[int, Any]) -> dict[int, Any]:
        return {
            place: each for place, each in enumerate(_run_with(jaxpr, operands, replaced)) if place in given
        }

    pulled = in_x64(lambda: jax.linear_transpose(to_given, linear)(given)[0]) if given else {}
    return [pulled.get(place) for place in range(len(operands))]


def _batch(
    operands: Sequence[Any], axes: Sequence[int | None], *, jaxpr: Jaxpr
) -> tuple[list[Any], list[int]]:
    results = in_x64(lambda: jax.vmap(functools.partial(_run, jaxpr=jaxpr), tuple(axes))(*operands))
    return results, [0] * len(results)


_call_p.def_impl(_run)
_call_p.def_effectful_abstract_eval(lambda *_, jaxpr: ([each.aval for each in jaxpr.outvars], jaxpr.effects))
mlir.register_lowering(_call_p, _lower)
ad.primitive_jvps[_call_p], ad.primitive_transposes[_call_p] = _jvp, _transpose
batching.primitive_batchers[_call_p] = _batch
