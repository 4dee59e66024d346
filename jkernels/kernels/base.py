"""The kernel type."""

import enum
import functools
import operator
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jkernels.arrays import Array, is_traced
from jkernels.kernels.pair import Pair
from jkernels.records import Record


class Shift(enum.IntEnum):
    """What moving all examples by one vector does to a kernel, from most to least."""

    CHANGES_THE_FIT = 0
    CHANGES_THE_INTERCEPT = 1  # it adds u(x) + u(z), which coefficients that sum to 0 cancel
    CHANGES_NOTHING = 2


class Kernel(Record):
    """A pure function of two examples, and a pytree whose leaves are its hyperparameters.

    Fields carry the names of the arguments of the function that makes the kernel. A `remainder` is what
    float32 drops from one of them.
    """

    name: ClassVar[str]
    positive: ClassVar[tuple[str, ...]] = ()  # the fields that must stay above zero
    __array_ufunc__ = None  # so that `np.float64(2) * kernel` reaches `__rmul__`

    def evaluate(self, pair: Pair) -> Array:
        """The formula."""
        raise NotImplementedError

    def parts(self) -> dict[str, "Kernel"]:
        """The kernels that this one combines."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Kernel)}

    @property
    def shift(self) -> Shift:
        return Shift.CHANGES_THE_FIT

    @property
    def keeps_integers(self) -> bool:
        """Whether some part reads integer examples as integers."""
        return any(part.keeps_integers for part in self.parts().values())

    @property
    def has_fixed_precision(self) -> bool:
        """Whether some part, such as a stored matrix, would gain no digits from float64."""
        return any(part.has_fixed_precision for part in self.parts().values())

    @property
    def casts_integers(self) -> bool:
        """Whether some part would turn integer examples into floats before it compares them."""
        return not self.parts() or any(part.casts_integers for part in self.parts().values())

    @property
    def is_bounded(self) -> bool:
        """Whether its values keep their size wherever the examples lie. Sums of others cancel."""
        parts = self.parts().values()
        return self.shift is Shift.CHANGES_NOTHING or (bool(parts) and all(part.is_bounded for part in parts))

    def in_range(self) -> Array:
        """False if a traced hyperparameter has a sign that its concrete value would be refused for."""
        signs = [
            getattr(self, name) >= 0
            for name in self.positive
            if name != "coef0" and is_traced(getattr(self, name))
        ]
        return functools.reduce(
            operator.and_,
            [*map(jnp.all, signs), *(part.in_range() for part in self.parts().values())],
            np.True_,
        )

    def bind(self, example: jax.ShapeDtypeStruct, dtype: Any) -> "Kernel":
        """Trace the user's functions in this kernel, as they are now, for examples of this type."""
        parts = {name: part.bind(example, dtype) for name, part in self.parts().items()}
        return self.replace(**parts) if parts else self

    def normalized(self) -> "Kernel | None":
        """k(x, z) / √(k(x, x) k(z, z)) in a form that cannot overflow, if there is one."""
        return None

    def diagonal(self, x: Array, dtype: Any) -> Array:
        return self.evaluate(Pair(x, x, dtype))

    def __call__(self, x: Any, z: Any) -> Array:
        from jkernels.kernels.reading import evaluate_pair

        return evaluate_pair(self, x, z)

    def __add__(self, other: Any) -> "Kernel":
        from jkernels.kernels import add, constant

        return add(self, other if callable(other) else constant(other))

    def __radd__(self, other: Any) -> "Kernel":
        from jkernels.kernels import add, constant

        return add(other if callable(other) else constant(other), self)

    def __mul__(self, other: Any) -> "Kernel":
        from jkernels.kernels import multiply, scale

        return multiply(self, other) if callable(other) else scale(self, other)

    __rmul__ = __mul__

    def __pow__(self, exponent: int) -> "Kernel":
        from jkernels.kernels import power

        return power(self, exponent)

    def __repr__(self) -> str:
        fields = ((name, value) for name, value in self.fields().items() if name != "remainder")
        shown = (show(value) if name == "kernel" else f"{name}={show(value)}" for name, value in fields)
        return f"{self.name}({', '.join(shown)})"


def show(value: Any) -> str:
    """A value as it would be typed; a large or traced array by its shape."""
    if isinstance(value, jax.Array | np.ndarray) and (value.size > 8 or isinstance(value, jax.core.Tracer)):
        return f"<array of shape {value.shape}>"
    if isinstance(value, jax.Array | np.ndarray | np.number | float):
        return f"[{', '.join(map(show, np.asarray(value)))}]" if np.ndim(value) else f"{float(value):.6g}"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key!r}: {show(item)}' for key, item in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(show, value))}]"
    return repr(value)
