"""A user's function as a pytree, traced so that what it closes over becomes leaves.

As a static argument a function would go stale when a value in its closure changed, and would hide
tracers from `grad`. Its traced program has neither fault, and equal programs share compiled code.
It is traced for float32 and float64 at once, since its closure may change before the second is needed.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr
from jax.sharding import AbstractMesh, use_abstract_mesh

from jkernels.kernels import programs
from jkernels.kernels.recognition import OfDistance, of_distance
from jkernels.runtime.arrays import Array, is_float, vanishing_root
from jkernels.runtime.entry import as_a_caller, callers_x64
from jkernels.runtime.records import Record, show, static
from jkernels.runtime.tracing import is_traced

_TYPE_ERRORS = TypeError, jax.dtypes.TypePromotionError


@dataclasses.dataclass(frozen=True, eq=False)
class Code:
    """The static half of a function. Once traced, it compares by its programs' content."""

    name: str
    source: Callable[..., Any] | None  # This is None once it is known to close over tracers.
    options: dict[str, Any]
    signature: Hashable = None  # These are the kinds of arguments that it was traced for.
    jaxprs: tuple[Jaxpr, ...] = ()  # The first is for the type of the scores, and the last for float64.
    content: Hashable = None

    @functools.cached_property
    def of_distance(self) -> tuple[OfDistance, ...] | None:
        """Each program as one of ‖x − z‖, if this is such a function of two float examples."""
        found = [of_distance(jaxpr) if is_float(jaxpr.invars[0].aval) else None for jaxpr in self.jaxprs]
        return tuple(filter(None, found)) if found and all(found) else None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Code) or self.content != other.content:
            return False
        return self.content is not None or (self.source, self.options) == (other.source, other.options)

    def __hash__(self) -> int:
        return hash(self.content)

    def __reduce__(self) -> tuple[Any, ...]:
        # A program cannot be pickled, but can be retraced.
        return Code, (self.name, self.source, self.options)


class Function(Record):
    code: Code = static()
    params: dict[str, Any]
    captured: tuple[Array, ...] = ()  # These are the arrays that it closes over.
    numbers: tuple[tuple[Array, ...], ...] = ()  # These are the floats in each program's code.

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
        params = {name: arguments[name] for name in arguments if name not in options}
        return cls(Code(function_name(source), source, options), jax.tree.map(_own_copy, params))

    def trace(self, example: jax.ShapeDtypeStruct, arity: int, dtype: Any) -> "Function":
        """This function with its programs for `arity` such examples, where scores have the type `dtype`."""
        code, arguments = self.code, (example, *jax.tree.leaves(self.params))
        signature = tuple(
            (np.shape(each), is_float(each) or np.dtype(jnp.result_type(each))) for each in arguments
        )
        if signature == code.signature:
            return self
        if code.source is None:
            raise TypeError(
                f"{self} closed over a traced value, so it takes only the type of data that it first saw. "
                "Convert all data to one type, or pass the value by name, as in kernel(f, gamma=gamma)."
            )
        traces = self._traces(example, arity, dtype)
        captured = tuple(map(_own_copy, traces[-1].consts))
        if _shapes(captured) == _shapes(self.captured):
            captured = self.captured
        jaxprs, numbers = zip(*(programs.without_numbers(each.jaxpr) for each in traces), strict=True)
        source = None if is_traced(traces[0].consts) else code.source  # jit's caches would keep them alive.
        content = programs.content(jaxprs), programs.derivative_rules(jaxprs[0])
        code = Code(code.name, source, code.options, signature, jaxprs, content)
        return Function(code, self.params, captured, numbers)

    def _traces(self, example: jax.ShapeDtypeStruct, arity: int, dtype: Any) -> list[ClosedJaxpr]:
        """The program as the user would run it, and then its float64 twin if it has one."""
        x64 = callers_x64() or example.dtype == np.int64
        try:
            own = self._program(example, arity, dtype, x64)
        except _TYPE_ERRORS:
            if x64 == callers_x64():
                raise
            # A loop that carries an int32 cannot take int64 rows, so it gets what it would get from JAX.
            return [self._program(example, arity, dtype, False)]
        # In 64-bit mode, int32 sums would wrap elsewhere and random numbers would come out differently.
        if dtype == np.float64 or example.dtype == np.int32 or programs.uses(own.jaxpr, "random_"):
            return [own]
        # It may insist on float32.
        with contextlib.suppress(*_TYPE_ERRORS), jax.numpy_dtype_promotion("standard"):
            twin = self._program(example, arity, np.float64, True)
            if _shapes(twin.consts) == _shapes(own.consts):
                return [own, twin]
        return [own]

    def _program(self, example: jax.ShapeDtypeStruct, arity: int, dtype: Any, x64: bool) -> ClosedJaxpr:
        source, options = self.code.source, self.code.options
        assert source is not None

        def fresh(examples: list[Array], params: dict[str, Any]) -> Array:  # JAX caches traces by function.
            return jnp.asarray(source(*examples, **params, **options))

        def abstract(value: Any) -> Any:
            own = (
                dtype
                if is_float(value)
                else jax.dtypes.canonicalize_dtype(getattr(value, "dtype", type(value)), True)
            )
            return jax.ShapeDtypeStruct(np.shape(value), own)

        inputs = [example] * arity, self.params
        try:
            # A GPU would round `x @ z` to 10 bits, and a program that named a mesh could not run within one.
            with (
                as_a_caller(x64),
                jax.default_matmul_precision("highest"),
                use_abstract_mesh(AbstractMesh((), ())),
            ):
                return jax.make_jaxpr(fresh)(*jax.tree.map(abstract, inputs))
        except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
            raise TypeError(
                f"JAX cannot trace {self}. Write it with jax.numpy, and jnp.where in place of `if`."
            ) from error

    @property
    def result(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(*programs.types_of(self.code.jaxprs[0].outvars)[0])

    def __call__(self, dtype: Any, *inputs: Array) -> Array:
        """The result, by the program that suits `dtype`."""
        return self._run(dtype, self.code.jaxprs[_place_of(dtype)], (), inputs)

    def of_squared_distance(self, square: Array) -> Array:
        """The result for any two examples that far apart, if `code.of_distance` allows it."""
        assert self.code.of_distance is not None
        jaxpr, squared = self.code.of_distance[_place_of(square.dtype)]
        distances = [square if each else vanishing_root(square) for each in squared]
        unused = [np.zeros(*each) for each in programs.types_of(jaxpr.invars[:2])]
        return self._run(square.dtype, jaxpr, distances, unused).astype(square.dtype)

    def _run(self, dtype: Any, jaxpr: Jaxpr, distances: Any, inputs: Any) -> Array:
        numbers, params = jax.lax.stop_gradient(self.numbers[_place_of(dtype)]), jax.tree.leaves(self.params)
        result = programs.run(jaxpr, *distances, *self.captured, *numbers, *inputs, *params)
        return result.astype(dtype) if is_float(result) else result

    def __repr__(self) -> str:
        arguments = (f"{name}={show(value)}" for name, value in (self.params | self.code.options).items())
        return ", ".join([self.code.name, *arguments])


def function_name(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__)


def functions_in(tree: Any) -> list[Function]:
    return list(filter(is_function, jax.tree.leaves(tree, is_leaf=is_function)))


def is_function(node: Any) -> bool:
    return isinstance(node, Function)


def _place_of(dtype: Any) -> int:
    return -1 if dtype == np.float64 else 0


def _own_copy(value: Any) -> Any:
    """JAX may share a NumPy array's memory, so that writing to it later would change a fitted model."""
    return np.array(value) if hasattr(value, "shape") and not isinstance(value, jax.Array) else value


def _shapes(arrays: Any) -> list[tuple[int, ...]]:
    return list(map(np.shape, arrays))
