"""The kernel type, and the kernels that its operators make."""

import enum
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jkernels.kernels.functions import Function
from jkernels.kernels.pair import Pair
from jkernels.runtime.arrays import Array, cast_floats, is_float
from jkernels.runtime.checks import NON_NEGATIVE, as_numbers, parameter, whole_number
from jkernels.runtime.entry import public, result_dtype
from jkernels.runtime.records import Record, show, static

UNKNOWN = math.nan


class Shift(enum.IntEnum):
    """What moving all examples by one vector does to a kernel, from most to least."""

    CHANGES_THE_FIT = 0
    CHANGES_THE_INTERCEPT = 1  # It adds u(x) + u(z), which coefficients that sum to 0 cancel.
    CHANGES_NOTHING = 2


class Kernel(Record):
    """A pure function of two examples, and a pytree whose leaves are its hyperparameters.

    A subclass needs its fields and `evaluate`. The other facts are optional, and gain speed or accuracy.
    """

    name: ClassVar[str]
    positive: ClassVar[tuple[str, ...]] = ()  # These fields must stay above zero.
    domain: ClassVar[str | None] = None  # This says what it needs of its examples, if not all will do.
    takes_integers: ClassVar[bool] = False  # If so, integer examples are not made floats.
    needs_float64: ClassVar[bool] = False  # If so, float32 is too coarse for its hyperparameters.
    __array_ufunc__ = None  # This lets `np.float64(2) * kernel` reach `__rmul__`.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name = vars(cls).get("name", cls.__name__.lower())

    def evaluate(self, pair: Pair) -> Array:
        """The formula."""
        raise NotImplementedError

    @property
    def shift_effect(self) -> Shift:
        return Shift.CHANGES_THE_FIT

    @property
    def largest_value(self) -> Array:
        """A bound on |k(x, z)| for any examples."""
        return math.inf

    @property
    def finest_scale(self) -> Array:
        """The shortest distance between examples over which its own formula changes much."""
        return math.inf if self.parts() else UNKNOWN

    def parts(self) -> dict[str, "Kernel"]:
        """The kernels that this one combines."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Kernel)}

    def walk(self) -> Iterator["Kernel"]:
        """This kernel and all within it, from the left."""
        yield self
        for part in self.parts().values():
            yield from part.walk()

    def bind(self, example: jax.ShapeDtypeStruct, dtype: Any) -> "Kernel":
        """Trace the user's functions in this kernel, as they are now, for examples of this type."""
        parts = {name: part.bind(example, dtype) for name, part in self.parts().items()}
        return self.replace(**parts) if parts else self

    def example_dtype(self, arrays: list[Array], dtype: Any) -> np.dtype:
        """The type in which it gets these examples, where floats have the type `dtype`."""
        if any(map(is_float, arrays)) or not any(part.takes_integers for part in self.walk()):
            return np.dtype(dtype)
        return np.dtype(np.int32 if all(array.dtype == np.int32 for array in arrays) else np.int64)

    def diagonal(self, x: Array, dtype: Any) -> Array:
        return self.evaluate(Pair(x, x, dtype))

    @public
    def __call__(self, x: Any, z: Any) -> Array:
        """k(x, z), for two single examples. For all pairs of rows, use `gram`."""
        return on_one_pair(lambda kernel, pair: kernel.evaluate(pair), self, x, z)

    def __add__(self, other: Any) -> "Kernel":
        return add(self, other if callable(other) else constant(other))

    def __radd__(self, other: Any) -> "Kernel":
        return add(other if callable(other) else constant(other), self)

    def __mul__(self, other: Any) -> "Kernel":
        return multiply(self, other) if callable(other) else scale(self, other)

    __rmul__ = __mul__

    def __pow__(self, exponent: int) -> "Kernel":
        return power(self, exponent)

    def __repr__(self) -> str:
        fields = self.fields().items()
        shown = (show(value) if name == "kernel" else f"{name}={show(value)}" for name, value in fields)
        return f"{self.name}({', '.join(shown)})"


def on_one_pair(formula: Callable[[Kernel, Pair], Array], kernel: Kernel, x: Any, z: Any) -> Array:
    """`formula(kernel, pair)`. One pair costs little, so it is always evaluated in float64."""
    x, z = as_numbers("x", x), as_numbers("z", z)
    require_same_shape(z.shape, x.shape)
    dtype = result_dtype(x, z)
    kernel = kernel.bind(jax.ShapeDtypeStruct(x.shape, kernel.example_dtype([x, z], dtype)), dtype)
    x, z = (jnp.asarray(example, kernel.example_dtype([x, z], np.float64)) for example in (x, z))
    value = formula(cast_floats(kernel, np.float64), Pair(x, z, np.dtype(np.float64)))
    return jnp.asarray(value).astype(dtype)


def require_same_shape(shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
    if shape != expected:
        raise ValueError(
            f"Examples differ in shape: got {shape} features, expected {expected}. "
            "Pass the same features, in the same order."
        )


class Combination(Kernel):
    """An increasing function of other kernels' values."""

    def combine(self, *values: Array) -> Array:
        raise NotImplementedError

    def evaluate(self, pair: Pair) -> Array:
        return self.combine(*(part.evaluate(pair) for part in self.parts().values()))

    @property
    def largest_value(self) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            return self.combine(*(part.largest_value for part in self.parts().values()))

    @property
    def shift_effect(self) -> Shift:
        stationary = all(part.shift_effect is Shift.CHANGES_NOTHING for part in self.parts().values())
        return Shift.CHANGES_NOTHING if stationary else Shift.CHANGES_THE_FIT


def _operand(kernel: Kernel, *looser: type) -> str:
    return f"({kernel})" if isinstance(kernel, looser) else repr(kernel)


class Sum(Combination):
    name = "add"
    left: Kernel
    right: Kernel

    def combine(self, *values: Array) -> Array:
        return values[0] + values[1]

    @property
    def shift_effect(self) -> Shift:
        return min(self.left.shift_effect, self.right.shift_effect)

    def __repr__(self) -> str:
        return f"{self.left} + {_operand(self.right, Sum)}"


def add(first: Any, *others: Any) -> Kernel:
    """The sum of kernels, also written `k1 + k2`."""
    return functools.reduce(Sum, map(as_kernel, others), as_kernel(first))


class Product(Combination):
    name = "multiply"
    left: Kernel
    right: Kernel

    def combine(self, *values: Array) -> Array:
        return values[0] * values[1]

    def __repr__(self) -> str:
        return f"{_operand(self.left, Sum)} * {_operand(self.right, Sum, Product, Scale)}"


def multiply(first: Any, *others: Any) -> Kernel:
    """The product of kernels, also written `k1 * k2`."""
    return functools.reduce(Product, map(as_kernel, others), as_kernel(first))


class Scale(Combination):
    positive = ("factor",)
    kernel: Kernel
    factor: Array

    def combine(self, *values: Array) -> Array:
        return self.factor * values[0]

    @property
    def shift_effect(self) -> Shift:
        return self.kernel.shift_effect

    def __repr__(self) -> str:
        return f"{show(self.factor)} * {_operand(self.kernel, Sum, Product, Scale)}"


def scale(kernel: Any, factor: Any) -> Kernel:
    """factor · k(x, z), also written `factor * k`. A negative factor would not be PSD, and is refused."""
    return Scale(as_kernel(kernel), parameter("A kernel's scale", factor, NON_NEGATIVE))


class Power(Combination):
    kernel: Kernel
    exponent: int = static()

    def combine(self, *values: Array) -> Array:
        return values[0] ** self.exponent

    def __repr__(self) -> str:
        return f"{_operand(self.kernel, Sum, Product, Scale, Power)} ** {self.exponent}"


def power(kernel: Any, exponent: int) -> Kernel:
    """k(x, z)^exponent, also written `k ** exponent`. Only whole powers are sure to be PSD."""
    return Power(as_kernel(kernel), whole_number("A kernel's exponent", exponent))


class Constant(Kernel):
    positive = ("value",)
    shift_effect, finest_scale = Shift.CHANGES_NOTHING, math.inf
    value: Array

    def evaluate(self, pair: Pair) -> Array:
        return self.value

    @property
    def largest_value(self) -> Array:
        return self.value


def constant(value: Any) -> Kernel:
    """Constant kernel: k(x, z) = value, which must not be negative."""
    return Constant(parameter("value", value, NON_NEGATIVE))


class Custom(Kernel):
    """A kernel made from a user's own function."""

    function: Function

    def with_traced(self, example: jax.ShapeDtypeStruct, arity: int, dtype: Any) -> Kernel:
        function = self.function.trace(example, arity, dtype)
        if function.result.shape:
            raise ValueError(
                f"{self} must return a scalar for one pair of examples, got shape {function.result.shape}. "
                "Sum over the features; jkernels builds the matrix."
            )
        return self.replace(function=function)

    def __repr__(self) -> str:
        options = (f", {name}={value}" for name, value in self.fields().items() if name != "function")
        return f"{self.name}({self.function}{''.join(options)})"


class Pairwise(Custom):
    name, takes_integers = "kernel", True

    def bind(self, example: jax.ShapeDtypeStruct, dtype: Any) -> Kernel:
        return self.with_traced(example, 2, dtype)

    def evaluate(self, pair: Pair) -> Array:
        if self.function.code.of_distance:
            return pair.radial(self.function.of_squared_distance)
        return pair.apply(lambda x, z: self.function(pair.dtype, x, z).astype(pair.dtype))


def kernel(f: Callable[..., Any], /, **params: Any) -> Kernel:
    """Your own kernel: k(x, z) = f(x, z, **params), for two single examples.

    Floats and arrays in `params` are leaves, so `grad` reaches them and new values compile nothing.
    """
    return Pairwise(Function.wrap(f, params))


def as_kernel(k: Any) -> Kernel:
    return k if isinstance(k, Kernel) else kernel(k)
