"""Writing and reading the file."""

import json
import os
import tempfile
import zipfile
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jkernels.arrays import is_traced
from jkernels.model import Model, Neighbors
from jkernels.storage.functions import Functions, match_functions, probe, restore
from jkernels.storage.schema import FORMAT, VERSION
from jkernels.storage.values import Decoder, Encoder

_HEADER = "model.json"


def save(path: str | os.PathLike[str], model: Model | Neighbors) -> None:
    """Write a model to `path`. If that fails, a file already there stays as it was."""
    if not isinstance(model, Model | Neighbors):
        raise TypeError(
            f"save takes a path and then a model, got {type(model).__name__}. For an estimator, pass model_."
        )
    if is_traced(model):
        raise TypeError("save needs values. Return the model from jit or grad, and save it outside.")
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
        draft.replace(path)


def load(path: str | os.PathLike[str], *, functions: Functions = ()) -> Any:
    """Read a `Model` or `Neighbors` that `save` wrote, onto the default device.

    Args:
        functions: Your own functions in its kernel, as a list, or as a dict by their names when saved.
            Their parameters, and the arrays that they closed over, come from the file.
    """
    header, arrays = _read(path)
    decoder = Decoder(arrays, match_functions(header["functions"], functions))
    try:
        model, expected = decoder.decode([header["model"], header["probe"]])
    except (KeyError, TypeError) as error:
        raise ValueError(
            f"{path} holds something that this release does not know ({error}). Upgrade jkernels."
        ) from error
    return jax.device_put(model if expected is None else restore(model, expected))


def _read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    unreadable = f"{path} is not a model from jkernels.save, or it is cut off or damaged. Save it again."
    try:
        with zipfile.ZipFile(path) as archive:
            header = json.loads(archive.read(_HEADER))
            ours, version = header["format"] == FORMAT, int(header["version"])
            entries = [name for name in archive.namelist() if ours and version <= VERSION and name != _HEADER]
            arrays = {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name), allow_pickle=False)
                for name in entries
            }
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
        raise ValueError(unreadable) from error
    if not ours:
        raise ValueError(unreadable)
    if version > VERSION:
        raise ValueError(f"{path} has format {version}, and this release reads {VERSION}. Upgrade jkernels.")
    return header, arrays
