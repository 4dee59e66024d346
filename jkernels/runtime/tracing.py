"""Telling values from tracers.

A public call runs either eagerly or wholly within a trace. In a trace, some arguments may still be known.
"""

from typing import Any

import jax
from jax.core import Tracer
from jax.extend.core import get_opaque_trace_state

with jax.core.eval_context():
    _NO_TRANSFORMATION = get_opaque_trace_state()


def is_eager() -> bool:
    """Whether no transformation, such as `jit` or `grad`, is under way."""
    return get_opaque_trace_state() == _NO_TRANSFORMATION


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(trees))


def known(value: Any, otherwise: Any = None) -> Any:
    """`value`, or `otherwise` if it is traced."""
    return otherwise if is_traced(value) else value
