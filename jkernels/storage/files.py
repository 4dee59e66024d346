"""Writing and reading the file."""

import contextlib
import io
import json
import os
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from jkernels.models.model import Model, Neighbors, require_all_digits
from jkernels.runtime.arrays import to_device
from jkernels.runtime.entry import public
from jkernels.runtime.tracing import is_traced
from jkernels.storage.functions import Functions, match_functions, probe, restore
from jkernels.storage.migration import readings
from jkernels.storage.schema import FORMAT, VERSION
from jkernels.storage.values import Decoder, Encoder, array_names

_HEADER = "model.json"


def save(path: str | os.PathLike[str], model: Model | Neighbors) -> None:
    """Write a model to `path`. If that fails, a file already there stays as it was."""
    if not isinstance(model, Model | Neighbors):
        raise TypeError(
            f"save takes a path and then a model, got {type(model).__name__}. For an estimator, pass model_."
        )
    if is_traced(model):
        raise TypeError("save needs values. Return the model from jit or grad, and save it outside.")
    _write(path, model)


@public
def _write(path: str | os.PathLike[str], model: Model | Neighbors) -> None:
    require_all_digits(model)
    encoder = Encoder()
    header = {"format": FORMAT, "version": VERSION, "model": encoder.encode(model)}
    header["functions"] = list(encoder.functions)
    header["probe"] = encoder.encode(probe(model)) if encoder.functions else None

    path = Path(path).resolve()
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".saving-") as folder:
        draft = Path(folder, path.name)
        with draft.open("wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header, indent=1))
                for name, array in encoder.arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                        np.lib.format.write_array(entry, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.replace(path)


@public
def load(path: str | os.PathLike[str], *, functions: Functions = ()) -> Any:
    """Read a `Model` or `Neighbors` that `save` wrote, onto the default device.

    Args:
        functions: Your own functions in its kernel, as a list, or as a dict by their names when saved.
            Their parameters, and the arrays that they closed over, come from the file.
    """
    header, arrays = _read(path)
    decoder = Decoder(arrays, match_functions(header["functions"], functions), header["version"])
    try:
        model, expected = decoder.decode([header["model"], header["probe"]])
    except (KeyError, TypeError) as error:
        raise ValueError(
            f"{path} holds something that this release does not know ({error}). Upgrade jkernels."
        ) from error
    if expected is not None:
        model = restore(readings(model) if header["version"] < 4 else [model], expected)
    return to_device(model)


def _read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    unreadable = f"{path} is not a model from jkernels.save, or it is cut off or damaged. Save it again."
    with open(path, "rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            header = json.loads(archive.read(_HEADER))
            ours, version = header["format"] == FORMAT, int(header["version"])
            names = array_names(header) if ours and version <= VERSION else []
            # Reading an entry to its end checks its CRC, before NumPy trusts the sizes in it.
            entries = ((name, io.BytesIO(archive.read(f"{name}.npy"))) for name in names)
            arrays = {name: np.lib.format.read_array(entry, allow_pickle=False) for name, entry in entries}
        except Exception as error:  # Damage makes these parsers raise errors of almost any kind.
            raise ValueError(unreadable) from error
    if not ours:
        raise ValueError(unreadable)
    if version > VERSION:
        raise ValueError(f"{path} has format {version}, and this release reads {VERSION}. Upgrade jkernels.")
    return header, arrays
