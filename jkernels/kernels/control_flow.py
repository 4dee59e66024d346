"""Rerunning a traced loop or branch with a new meaning for the programs within it."""

import functools
from collections.abc import Callable
from typing import Any

from jax import lax
from jax.extend.core import ClosedJaxpr, JaxprEqn

CONTROL_FLOW = {"cond", "scan", "while"}

Run = Callable[[ClosedJaxpr, list[Any]], list[Any]]


def rerun_flow(step: JaxprEqn, operands: list[Any], run: Run, carried: Callable[[Any], Any]) -> list[Any]:
    """`run(program, operands)` runs a body. `carried` gives a value one form for all turns and branches."""
    carry = lambda values: list(map(carried, values))
    return {"cond": _cond, "scan": _scan, "while": _while}[step.primitive.name](step, operands, run, carry)


def _cond(step: JaxprEqn, operands: list[Any], run: Run, carry: Callable[[Any], list[Any]]) -> list[Any]:
    take = lambda branch: carry(run(branch, operands[1:]))
    return lax.switch(operands[0], [functools.partial(take, branch) for branch in step.params["branches"]])


def scan_layout(step: JaxprEqn) -> tuple[int, int]:
    """Where the state starts and ends among the operands. JAX's record of that differs by release."""

    def unstacked(outer: Any, inner: Any) -> int:
        return sum(whole.aval.shape == part.shape for whole, part in zip(outer, inner, strict=True))

    end = unstacked(step.invars, step.params["jaxpr"].in_avals)
    return end - unstacked(step.outvars, step.params["jaxpr"].out_avals), end


def _scan(step: JaxprEqn, operands: list[Any], run: Run, carry: Callable[[Any], list[Any]]) -> list[Any]:
    first, end = scan_layout(step)

    def turn(state: list[Any], row: list[Any]) -> tuple[list[Any], list[Any]]:
        results = carry(run(step.params["jaxpr"], [*operands[:first], *state, *row]))
        return results[: len(state)], results[len(state) :]

    options = {name: step.params[name] for name in ("length", "reverse", "unroll")}
    state, stacked = lax.scan(turn, carry(operands[first:end]), carry(operands[end:]), **options)
    return [*state, *stacked]


def _while(step: JaxprEqn, operands: list[Any], run: Run, carry: Callable[[Any], list[Any]]) -> list[Any]:
    middle = step.params["cond_nconsts"]
    end = middle + step.params["body_nconsts"]
    return lax.while_loop(
        lambda state: run(step.params["cond_jaxpr"], [*operands[:middle], *state])[0],
        lambda state: carry(run(step.params["body_jaxpr"], [*operands[middle:end], *state])),
        carry(operands[end:]),
    )
