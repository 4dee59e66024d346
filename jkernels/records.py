"""Immutable records that are also pytrees."""

import dataclasses
from collections.abc import Iterable
from typing import Any, ClassVar, Self, dataclass_transform

import jax


def static(**options: Any) -> Any:
    """Mark a field as part of the tree's structure: a new value compiles again."""
    return dataclasses.field(metadata={"static": True}, **options)


def digits_of(name: str) -> Any:
    """Mark a field as the further digits of another, so that it goes when that one is replaced."""
    return dataclasses.field(default=None, metadata={"digits_of": name})


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
class Record:
    """A base class that makes each subclass a frozen dataclass and a pytree."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        fields = dataclasses.fields(dataclasses.dataclass(cls, frozen=True, eq=False, repr=False))
        fixed = [field.name for field in fields if field.metadata.get("static")]
        leaves = [field.name for field in fields if field.name not in fixed]

        def flatten(record: Record) -> tuple[list[Any], tuple[Any, ...]]:
            return [getattr(record, name) for name in leaves], tuple(getattr(record, name) for name in fixed)

        def flatten_with_keys(record: Record) -> tuple[list[Any], tuple[Any, ...]]:
            children, structure = flatten(record)
            return list(zip(map(jax.tree_util.GetAttrKey, leaves), children, strict=True)), structure

        def unflatten(structure: tuple[Any, ...], children: Iterable[Any]) -> Record:
            record = object.__new__(cls)
            vars(record).update(zip(leaves + fixed, (*children, *structure), strict=True))
            return record

        # Not `register_dataclass`: in JAX 0.10 it lets jit confuse two classes with the same fields.
        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    def fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        changed = {name for name, value in changes.items() if value is not getattr(self, name, None)}
        fields = dataclasses.fields(self)
        stale = {field.name: None for field in fields if field.metadata.get("digits_of") in changed}
        return dataclasses.replace(self, **stale | changes)
