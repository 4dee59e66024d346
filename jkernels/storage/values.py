"""A model as JSON and back. What JSON lacks is an object with a "type"; arrays and functions are named."""

import dataclasses
import datetime
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jkernels.kernels.base import Kernel
from jkernels.kernels.functions import Code, Function, function_name
from jkernels.storage.functions import FunctionNames
from jkernels.storage.migration import upgraded_fields
from jkernels.storage.schema import RECORDS

_RECORD_NAMES = {cls: name for name, (cls, _) in RECORDS.items()}


@dataclasses.dataclass
class Encoder:
    arrays: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    functions: FunctionNames = dataclasses.field(default_factory=FunctionNames)

    def encode(self, value: Any) -> Any:
        if name := _RECORD_NAMES.get(type(value)):
            fields = RECORDS[name][1].split()
            return {"type": name, **{field: self.encode(getattr(value, field)) for field in fields}}
        match value:
            case np.ndarray() if value.dtype.kind in "OT":  # NumPy would pickle these.
                return {"type": "objects", "items": self.encode(value.tolist())}
            case np.generic():
                return {"type": "scalar", "value": self.encode(np.asarray(value))}
            case np.ndarray() | jax.Array():
                self.arrays[name := f"arrays/{len(self.arrays)}"] = np.asarray(value)
                return {"type": "array", "name": name, "dtype": str(value.dtype)}
            case None | bool() | int() | float() | str():
                return value
            case list():
                return [self.encode(item) for item in value]
            case tuple() if type(value) is tuple:  # A named one would lose its names.
                return {"type": "tuple", "items": self.encode(list(value))}
            case dict():
                return {"type": "dict", "items": [self.encode(list(item)) for item in value.items()]}
            case bytes():
                return {"type": "bytes", "hex": value.hex()}
            case datetime.datetime():
                return {"type": "datetime", "iso": value.isoformat()}
            case datetime.date():
                return {"type": "date", "iso": value.isoformat()}
            case Function(code, params, captured):
                return {
                    "type": "function",
                    "name": self.functions.add(code.source or code, code.name),
                    "params": self.encode(params),
                    "options": self.encode(code.options),
                    "captured": self.encode(captured),
                }
            case _ if callable(value) and not isinstance(value, Kernel) and jax.tree.leaves(value) == [value]:
                return {"type": "callable", "name": self.functions.add(value)}
        raise TypeError(
            f"save cannot store a {type(value).__name__}. Use numbers, text or dates as labels, and arrays, "
            "numbers or text, in lists, tuples and dicts, as the parameters of jk.kernel(f, ...)."
        )


def array_names(value: Any) -> list[str]:
    """The arrays that an encoded value refers to."""
    if isinstance(value, dict):
        return [value["name"]] if value.get("type") == "array" else array_names(list(value.values()))
    return [name for item in value for name in array_names(item)] if isinstance(value, list) else []


@dataclasses.dataclass
class Decoder:
    arrays: Mapping[str, np.ndarray]
    functions: Mapping[str, Callable[..., Any]]
    version: int

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        fields = {name: self.decode(item) for name, item in value.items()}
        match kind := fields.pop("type"):
            case "objects":
                return np.fromiter(fields["items"], object)
            case "scalar":
                return fields["value"][()]
            case "array":
                # NumPy stores a type that it lacks, such as bfloat16, as bytes.
                array = self.arrays[fields["name"]]
                return array.view(fields["dtype"]) if array.dtype.kind == "V" else array
            case "tuple":
                return tuple(fields["items"])
            case "dict":
                return dict(fields["items"])
            case "bytes":
                return bytes.fromhex(fields["hex"])
            case "datetime":
                return datetime.datetime.fromisoformat(fields["iso"])
            case "date":
                return datetime.date.fromisoformat(fields["iso"])
            case "function":
                source = self.functions[fields["name"]]
                code = Code(function_name(source), source, fields["options"])
                return Function(code, fields["params"], fields["captured"])
            case "callable":
                return self.functions[fields["name"]]
        return RECORDS[kind][0](**(fields if self.version >= 4 else upgraded_fields(kind, fields)))
