"""Finding that a user's f(x, z) sees its examples only through ‖x − z‖.

Such a function can take the matrix-product path, which is ten times as fast as taking differences.
"""

import enum
from collections.abc import Mapping
from typing import Any, NamedTuple

from jax.extend.core import Jaxpr, Literal

from jkernels.kernels.programs import all_steps
from jkernels.runtime.arrays import is_float


class _Is(enum.Enum):
    X = enum.auto()
    Z = enum.auto()
    DIFFERENCES = enum.auto()  # They may have any signs.
    SQUARES = enum.auto()
    SQUARED_DISTANCE = enum.auto()
    DISTANCE = enum.auto()


class OfDistance(NamedTuple):
    """The rest of a program. It ignores x and z, and takes the distance as further, leading constants."""

    jaxpr: Jaxpr
    squared: tuple[bool, ...]  # This says, for each of those constants, whether it is the square.


def of_distance(jaxpr: Jaxpr) -> OfDistance | None:
    known, rest, found = dict(zip(jaxpr.invars, (_Is.X, _Is.Z), strict=False)), [], {}
    for step in jaxpr.eqns:
        if not any(operands := _look_up(known, step.invars)):
            rest.append(step)
        elif (result := _result(step, operands)) is None:
            return None
        elif result in (_Is.SQUARED_DISTANCE, _Is.DISTANCE):
            found[step.outvars[0]] = result is _Is.SQUARED_DISTANCE
        else:
            known[step.outvars[0]] = result
    if not found or any(_look_up(known, jaxpr.outvars)) or any(map(_may_jump, all_steps(rest))):
        return None
    return OfDistance(jaxpr.replace(constvars=[*found, *jaxpr.constvars], eqns=rest), tuple(found.values()))


def _may_jump(step: Any) -> bool:
    """At a threshold, the least rounding of the distance would change the value outright."""
    discrete = not all(is_float(value.aval) for value in step.outvars)
    return discrete or step.primitive.name in ("floor", "ceil", "round", "sign", "rem")


def _look_up(known: Mapping[Any, _Is | None], atoms: list[Any]) -> list[_Is | None]:
    return [None if isinstance(atom, Literal) else known.get(atom) for atom in atoms]


def _result(step: Any, operands: list[_Is | None]) -> _Is | None:
    with_itself, scalar = (
        step.invars[0] is step.invars[-1],
        all(not value.aval.shape for value in step.outvars),
    )
    match step.primitive.name, *operands:
        case ("sub", _Is.X, _Is.Z) | ("sub", _Is.Z, _Is.X) | ("abs", _Is.DIFFERENCES):
            return _Is.DIFFERENCES
        case ("square" | "integer_pow", _Is.DIFFERENCES) if step.params.get("y", 2) == 2:
            return _Is.SQUARES
        case ("mul", _Is.DIFFERENCES, _) if with_itself:
            return _Is.SQUARES
        case ("dot_general", _Is.DIFFERENCES, _) if with_itself and scalar and step.invars[0].aval.ndim == 1:
            return _Is.SQUARED_DISTANCE
        case ("reduce_sum", _Is.SQUARES) if scalar:
            return _Is.SQUARED_DISTANCE
        case ("sqrt", _Is.SQUARED_DISTANCE):
            return _Is.DISTANCE
        case ("jit", *_) if len(step.outvars) == 1:  # `jnp.linalg.norm` is such a call.
            inner = step.params["jaxpr"].jaxpr
            known = dict(zip(inner.invars, operands, strict=True))
            for each in inner.eqns:
                known |= dict.fromkeys(
                    each.outvars, _result(each, _look_up(known, each.invars)) if each.invars else None
                )
            return _look_up(known, inner.outvars)[0]
    return None
