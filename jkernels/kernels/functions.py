"""A user's function as a pytree, traced so that what it closes over becomes leaves.

As a static argument a function would go stale when a value in its closure changed, and would hide
tracers from `grad`. Its traced program has neither fault, and equal programs share compiled code.
"""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal
from jax.sharding import AbstractMesh, use_abstract_mesh

from jkernels.arrays import Array, cast_floats, is_float, is_traced, vanishing_root
from jkernels.kernels.base import show
from jkernels.kernels.integers import without_wrapping
from jkernels.kernels.programs import all_steps, without_numbers
from jkernels.kernels.recognition import OfDistance, of_distance
from jkernels.kernels.widening import can_widen, run_widened
from jkernels.records import Record, static


@dataclasses.dataclass(frozen=True, eq=False)
class Code:
    """The static half of a function. Once traced, it compares by its program's content."""

    name: str
    source: Callable[..., Any] | None  # None once it is known to close over tracers
    options: dict[str, Any]
    jaxpr: Jaxpr | None = None
    content: Hashable = None

    @functools.cached_property
    def of_distance(self) -> OfDistance | None:
        """For a function of two float examples."""
        return of_distance(self.jaxpr) if self.jaxpr and is_float(self.jaxpr.invars[0].aval) else None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Code) or self.content != other.content:
            return False
        return self.content is not None or (self.source, self.options) == (other.source, other.options)

    def __hash__(self) -> int:
        return hash(self.content)

    def __reduce__(self) -> tuple[Any, ...]:
        return Code, (self.name, self.source, self.options)  # a program cannot be pickled; trace it again


class Function(Record):
    code: Code = static()
    params: dict[str, Any]
    captured: tuple[Array, ...] = ()
    numbers: tuple[Array, ...] = ()  # the floats in its code, which a file leaves to that code

    @classmethod
    def wrap(cls, source: Callable[..., Any], arguments: dict[str, Any]) -> "Function":
        """Arguments that hold floats or arrays become leaves, and the rest are static."""
        if not callable(source):
            raise TypeError(f"Expected a kernel or a function, got {source!r}. Try jk.rbf(gamma).")
        numeric = (float, np.floating, np.ndarray, jax.Array)
        options = {
            name: value
            for name, value in arguments.items()
            if not any(isinstance(leaf, numeric) for leaf in jax.tree.leaves(value))
        }
        code = Code(getattr(source, "__name__", type(source).__name__), source, options)
        params = {name: arguments[name] for name in arguments if name not in options}
        # Copies, as JAX may share a NumPy array's memory, and writing to it would change a fitted model.
        return cls(
            code, jax.tree.map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, params)
        )

    def trace(
        self, inputs: list[jax.ShapeDtypeStruct], dtype: Any, integer_result: bool = False
    ) -> "Function":
        """This function with its program for these inputs. A float result gets `dtype`.

        So does a sum or product of integers, unless its reader needs an `integer_result`.
        """
        code, params = self.code, cast_floats(self.params, dtype)
        types = [(value.shape, value.dtype) for value in (*inputs, *map(jax.typeof, jax.tree.leaves(params)))]
        if code.jaxpr is not None and types == _types(code.jaxpr.invars[-len(types) :]):
            return self
        if (source := code.source) is None:
            raise TypeError(
                f"{self} closed over a traced value, so it takes only the type of data that it first saw. "
                "Convert all data to one type, or pass the value by name, as in kernel(f, gamma=gamma)."
            )

        def fresh(inputs: list[Array], params: dict[str, Any]) -> Array:  # JAX caches traces by function
            result = jnp.asarray(source(*inputs, **params, **code.options))
            return result.astype(dtype) if is_float(result) else result

        try:
            # A GPU would round `x @ z` to 10 bits, and a program that named a mesh could not run within one.
            with jax.default_matmul_precision("highest"), use_abstract_mesh(AbstractMesh((), ())):
                closed = jax.make_jaxpr(fresh)(inputs, params)
                if not is_float(inputs[0]):
                    closed = without_wrapping(closed, dtype, integer_result)
        except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
            raise TypeError(
                f"JAX cannot trace {self}. Write it with jax.numpy, and jnp.where in place of `if`."
            ) from error
        # Copies, so that writing to a closed-over NumPy array later does not change a fitted model.
        captured = tuple(
            value if isinstance(value, jax.Array) else np.array(value) for value in closed.consts
        )
        if list(map(np.shape, captured)) == list(map(np.shape, self.captured)):
            captured = self.captured
        jaxpr, numbers = without_numbers(closed.jaxpr)
        kept = None if is_traced(closed.consts) else source  # jit's caches would keep the tracers alive
        content = _content(jaxpr), _rules(closed)
        return Function(Code(code.name, kept, code.options, jaxpr, content), self.params, captured, numbers)

    @property
    def result(self) -> jax.ShapeDtypeStruct:
        assert self.code.jaxpr is not None
        return jax.ShapeDtypeStruct(*_types(self.code.jaxpr.outvars)[0])

    @property
    def has_fixed_precision(self) -> bool:
        return self.code.jaxpr is None or not can_widen(self.code.jaxpr)

    @property
    def casts_integers(self) -> bool:
        assert self.code.jaxpr is not None
        casts = (
            step for step in all_steps(self.code.jaxpr.eqns) if step.primitive.name == "convert_element_type"
        )
        return any(step.invars[0].aval.dtype.kind == "i" and is_float(step.outvars[0].aval) for step in casts)

    def of_squared_distance(self, square: Array) -> Array:
        """The result for any two examples that far apart, if `code.of_distance` allows it."""
        assert self.code.of_distance is not None
        jaxpr, squared = self.code.of_distance
        distances = (square if each else vanishing_root(square) for each in squared)
        rest = self.replace(
            code=dataclasses.replace(self.code, jaxpr=jaxpr), captured=(*distances, *self.captured)
        )
        return rest(square.dtype, *(np.zeros(*each) for each in _types(jaxpr.invars[:2]))).astype(
            square.dtype
        )

    def __call__(self, dtype: Any, *inputs: Array) -> Array:
        """The result, computed in `dtype` if that is wider than the program and the program allows it."""
        jaxpr = self.code.jaxpr
        assert jaxpr is not None
        values = (
            *self.captured,
            *jax.lax.stop_gradient(self.numbers),
            *inputs,
            *jax.tree.leaves(self.params),
        )
        if dtype == np.float64 and self.result.dtype == np.float32 and not self.has_fixed_precision:
            return run_widened(self.widened_literal, jaxpr, *values)[0]
        types = _types((*jaxpr.constvars, *jaxpr.invars))
        typed = [jnp.asarray(value, dtype) for value, (_, dtype) in zip(values, types, strict=True)]
        constants = len(jaxpr.constvars)
        (result,) = jax.core.eval_jaxpr(jaxpr, typed[:constants], *typed[constants:])
        return jnp.asarray(result, self.result.dtype)  # a constant comes back as a Python number

    def widened_literal(self, value: Any, dtype: Any) -> Array:
        return jnp.asarray(value, dtype)

    def __repr__(self) -> str:
        arguments = (f"{name}={show(value)}" for name, value in (self.params | self.code.options).items())
        return ", ".join([self.code.name, *arguments])


def functions_in(tree: Any) -> list[Function]:
    return list(filter(is_function, jax.tree.leaves(tree, is_leaf=is_function)))


def is_function(node: Any) -> bool:
    return isinstance(node, Function)


def _types(variables: Any) -> list[tuple[tuple[int, ...], Any]]:
    return [(variable.aval.shape, variable.aval.dtype) for variable in variables]


def _rules(closed: ClosedJaxpr) -> Hashable:
    """The content of a program's custom derivative rules, which only tracing its gradient reveals."""
    if not any(step.primitive.name.startswith("custom_") for step in all_steps(closed.jaxpr.eqns)):
        return None

    def total(constants: list[Array], inputs: list[Array]) -> Array:
        return jax.core.eval_jaxpr(closed.jaxpr, constants, *inputs)[0].astype(float).sum()

    shapes = [
        [jax.ShapeDtypeStruct(*each) for each in _types(part)]
        for part in (closed.jaxpr.constvars, closed.jaxpr.invars)
    ]
    try:
        return _content(jax.make_jaxpr(jax.grad(total, (0, 1), allow_int=True))(*shapes))
    except (TypeError, ValueError, NotImplementedError):
        return None  # it has no gradient, which is no fault until one is asked for


def _content(value: Any) -> Hashable:
    """A key that is equal for equal programs; jaxprs themselves compare by identity."""
    if isinstance(value, Jaxpr | ClosedJaxpr):
        jaxpr = getattr(value, "jaxpr", value)
        inputs = (*jaxpr.constvars, *jaxpr.invars)
        outputs = (variable for equation in jaxpr.eqns for variable in equation.outvars)
        numbers = {variable: number for number, variable in enumerate((*inputs, *outputs))}

        def names(atoms: Any) -> Hashable:
            return tuple(_content(np.asarray(a.val)) if isinstance(a, Literal) else numbers[a] for a in atoms)

        steps = tuple((e.primitive, names(e.invars), _content(tuple(e.params.items()))) for e in jaxpr.eqns)
        return tuple(_types(inputs)), steps, names(jaxpr.outvars), _content(getattr(value, "consts", ()))
    if isinstance(value, tuple | list):
        return tuple(map(_content, value))
    if isinstance(value, np.ndarray | jax.Array) or hasattr(value, "__array__"):
        return value.shape, value.dtype, np.asarray(value).tobytes()
    if hasattr(value, "debug_info"):  # a custom derivative rule, wrapped anew on each trace
        return value.debug_info.func_src_info
    return value if isinstance(value, Hashable) else id(value)
