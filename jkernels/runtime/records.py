"""Immutable records that are also pytrees."""

import dataclasses
from collections.abc import Iterable
from typing import Any, ClassVar, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

from jkernels.runtime.arrays import as_numpy
from jkernels.runtime.tracing import is_traced
from jkernels.runtime.x64 import in_x64


def static(**options: Any) -> Any:
    """Mark a field as part of the tree's structure: a new value compiles again."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
class Record:
    """A base class that makes each subclass a frozen dataclass and a pytree. It may hold 64-bit arrays."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        fields = dataclasses.fields(dataclasses.dataclass(cls, frozen=True, eq=False, repr=False))
        fixed = [field.name for field in fields if field.metadata.get("static")]
        leaves = [field.name for field in fields if field.name not in fixed]
        for name in leaves:
            setattr(cls, name, _Field(name))

        def flatten(record: Record) -> tuple[list[Any], tuple[Any, ...]]:
            values = vars(record)
            return [values[name] for name in leaves], tuple(values[name] for name in fixed)

        def flatten_with_keys(record: Record) -> tuple[list[Any], tuple[Any, ...]]:
            children, structure = flatten(record)
            return list(zip(map(jax.tree_util.GetAttrKey, leaves), children, strict=True)), structure

        def unflatten(structure: tuple[Any, ...], children: Iterable[Any]) -> Record:
            return _with_fields(cls, zip(leaves + fixed, (*children, *structure), strict=True))

        # With `register_dataclass`, JAX 0.10 would let jit confuse two classes with the same fields.
        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    def fields(self) -> dict[str, Any]:
        return {field.name: vars(self)[field.name] for field in dataclasses.fields(self)}

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return type(self)(**vars(self) | changes)

    def __reduce__(self) -> tuple[Any, ...]:
        protect = lambda leaf: _Unnarrowed(leaf) if _is_64_bit(leaf) else leaf
        return _with_fields, (type(self), jax.tree.map(protect, self.fields()))


def _with_fields(cls: type, fields: Any) -> Any:
    record: Any = object.__new__(cls)
    vars(record).update(fields)
    return record


def _is_64_bit(value: Any) -> bool:
    return isinstance(value, jax.Array) and value.dtype in (np.float64, np.int64)


@dataclasses.dataclass(frozen=True)
class _Field:
    """Hands a 64-bit array to code in 32-bit mode in a form that it can use.

    There JAX would warn of every operation on it. NumPy keeps the digits, and a tracer must be narrowed.
    """

    name: str

    def __get__(self, record: Any, owner: type) -> Any:
        if record is None:
            raise AttributeError(self.name)  # Otherwise a subclass would take this object as a default.
        value = vars(record)[self.name]
        if jax.config.read("jax_enable_x64") or not _is_64_bit(value):
            return value
        narrow = jax.dtypes.canonicalize_dtype(value.dtype)
        return in_x64(lambda: value.astype(narrow)) if is_traced(value) else as_numpy(value)

    def __set__(self, record: Any, value: Any) -> None:
        vars(record)[self.name] = value


@dataclasses.dataclass(frozen=True)
class _Unnarrowed:
    """Pickles a 64-bit array, which JAX alone would narrow when it is read in 32-bit mode."""

    array: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return _put_in_x64, (as_numpy(self.array),)


def _put_in_x64(array: Any) -> jax.Array:
    with jax.enable_x64(), jax.core.eval_context():
        return jax.device_put(array)


def held_in_64_bits(tree: Any) -> Any:
    """`jit` would narrow a NumPy array, but leaves JAX's own as it is."""
    is_wide = lambda leaf: isinstance(leaf, np.ndarray | np.generic) and leaf.dtype == np.float64
    return jax.tree.map(lambda leaf: _put_in_x64(leaf) if is_wide(leaf) else leaf, tree)


def widened(new: Any, old: Any) -> Any:
    """A float32 array in float64, with the further digits of `old` wherever it is just that, rounded."""
    if not isinstance(new, jax.Array | np.ndarray) or new.dtype != np.float32 or not _is_64_bit(old):
        return new

    def widen() -> jax.Array:
        wide = jnp.asarray(new, np.float64)
        if new.shape != old.shape:
            return wide
        return wide + jax.lax.stop_gradient(jnp.where(new == old.astype(np.float32), old - wide, 0))

    return in_x64(widen)


def show(value: Any) -> str:
    """A value as it would be typed. A large or traced array is shown by its shape."""
    if isinstance(value, jax.Array | np.ndarray) and (value.size > 8 or is_traced(value)):
        return f"<array of shape {value.shape}>"
    if isinstance(value, jax.Array | np.ndarray | np.number | float):
        return f"[{', '.join(map(show, np.asarray(value)))}]" if np.ndim(value) else f"{float(value):.6g}"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key!r}: {show(item)}' for key, item in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(show, value))}]"
    return repr(value)
