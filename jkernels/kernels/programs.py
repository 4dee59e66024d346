"""Reading a traced program."""

from collections.abc import Hashable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var, jaxprs_in_params

from jkernels.runtime.arrays import Array, is_float

_PLAIN_NUMBERS = {0, 0.5, -0.5, 1, -1, 2, 3}  # XLA has shortcuts for these, as factors and exponents.


def all_steps(steps: list[JaxprEqn]) -> Iterator[Any]:
    """Each step, and those of the programs that it calls."""
    for step in steps:
        yield step
        for inner in jaxprs_in_params(step.params):
            yield from all_steps(inner.eqns)


def uses(jaxpr: Jaxpr, prefix: str) -> bool:
    """Whether the name of any operation starts with `prefix`."""
    return any(step.primitive.name.startswith(prefix) for step in all_steps(jaxpr.eqns))


def types_of(variables: Any) -> list[tuple[tuple[int, ...], Any]]:
    return [(variable.aval.shape, variable.aval.dtype) for variable in variables]


def run(jaxpr: Jaxpr, *values: Array) -> Array:
    """The one result of a program, for its constants and then its arguments, each cast to the type it had."""
    types = types_of((*jaxpr.constvars, *jaxpr.invars))
    typed = [jax.numpy.asarray(value, dtype) for value, (_, dtype) in zip(values, types, strict=True)]
    (result,) = jax.core.eval_jaxpr(jaxpr, typed[: len(jaxpr.constvars)], *typed[len(jaxpr.constvars) :])
    return jax.numpy.asarray(result, types_of(jaxpr.outvars)[0][1])  # A constant comes as a Python number.


def without_numbers(jaxpr: Jaxpr) -> tuple[Jaxpr, tuple[np.ndarray, ...]]:
    """The program with its floats as further constants, and their values. It then serves for any others."""
    numbers: dict[Var, np.ndarray] = {}

    def lifted(atom: Any) -> Any:
        is_number = isinstance(atom, Literal) and is_float(atom.aval) and not np.shape(atom.val)
        if not is_number or float(atom.val) in _PLAIN_NUMBERS:
            return atom
        numbers[variable := Var(atom.aval)] = np.array(atom.val, atom.aval.dtype)
        return variable

    steps = [step.replace(invars=list(map(lifted, step.invars))) for step in jaxpr.eqns]
    return jaxpr.replace(constvars=[*jaxpr.constvars, *numbers], eqns=steps), tuple(numbers.values())


def derivative_rules(jaxpr: Jaxpr) -> Hashable:
    """The `content` of a program's custom derivative rules, which only tracing its gradient reveals."""
    if not uses(jaxpr, "custom_"):
        return None
    total = lambda values: run(jaxpr, *values).astype(float).sum()
    shapes = [jax.ShapeDtypeStruct(*each) for each in types_of((*jaxpr.constvars, *jaxpr.invars))]
    try:
        return content(jax.make_jaxpr(jax.grad(total, allow_int=True))(shapes))
    except (TypeError, ValueError, NotImplementedError):
        return None  # It has no gradient, which is no fault until one is asked for.


def content(value: Any) -> Hashable:
    """A key that is equal for equal programs. Jaxprs themselves compare by identity."""
    if isinstance(value, Jaxpr | ClosedJaxpr):
        jaxpr = getattr(value, "jaxpr", value)
        inputs = (*jaxpr.constvars, *jaxpr.invars)
        outputs = (variable for equation in jaxpr.eqns for variable in equation.outvars)
        numbers = {variable: number for number, variable in enumerate((*inputs, *outputs))}

        def names(atoms: Any) -> Hashable:
            return tuple(content(np.asarray(a.val)) if isinstance(a, Literal) else numbers[a] for a in atoms)

        steps = tuple((e.primitive, names(e.invars), content(tuple(e.params.items()))) for e in jaxpr.eqns)
        return tuple(types_of(inputs)), steps, names(jaxpr.outvars), content(getattr(value, "consts", ()))
    if isinstance(value, tuple | list):
        return tuple(map(content, value))
    if isinstance(value, np.ndarray | jax.Array) or hasattr(value, "__array__"):
        return value.shape, value.dtype, np.asarray(value).tobytes()
    if hasattr(value, "debug_info"):  # This is a custom derivative rule, which each trace wraps anew.
        return value.debug_info.func_src_info
    return value if isinstance(value, Hashable) else id(value)
