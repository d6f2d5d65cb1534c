"""Writes a model as a folder that transformers loads."""

import logging
import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import save_file

from jaxproof import files, hub
from jaxproof.convert import layout
from jaxproof.convert.description import Description
from jaxproof.convert.model import Model
from jaxproof.errors import InputError, JaxproofError, first_line, listing

log = logging.getLogger(__name__)

_DTYPES = ("float32", "bfloat16", "float16")
_MARKER = "jaxproof.json"
_MARKER_FORMAT = 1


def save(model: Model, path: str | os.PathLike[str], *, dtype: str | None = None) -> Path:
    """Export `model` to the folder `path`, which appears whole or not at all.

    Weights keep their type unless `dtype` names another. An earlier export in `path` is replaced,
    and files that the user added to it or changed are kept. Any other folder must be empty.
    """
    folder = Path(path).resolve()
    check_destination(folder, dtype)
    tensors = to_tensors(model)
    if dtype is not None:
        tensors = {name: _convert(name, tensor, dtype) for name, tensor in tensors.items()}
    main_dtype = max(tensors.values(), key=lambda tensor: tensor.size).dtype.name

    with files.staged(folder) as stage:
        files.write_files(stage, model.description.files(main_dtype))
        _check_config(stage, tensors)
        _write_weights(stage, tensors)
        marker = {"format": _MARKER_FORMAT, "files": files.file_digests(stage)}
        files.write_json(stage / _MARKER, marker)
        _keep_additions(folder, stage)
    return folder


def check_destination(folder: Path, dtype: str | None = None) -> None:
    """Raise unless `save` may write this to `folder`."""
    if dtype not in (None, *_DTYPES):
        raise InputError(f"The dtype should be one of {', '.join(_DTYPES)}, got {dtype!r}.")
    if folder.is_file():
        raise InputError(f"{folder} is a file. An export needs a folder.")
    if Path.cwd().is_relative_to(folder.resolve()) or folder.is_mount():
        raise InputError(
            f"{folder} is the working directory or a mount point, so an export can't take its "
            "place. Name a folder inside it."
        )
    if folder.exists() and any(folder.iterdir()) and not (folder / _MARKER).exists():
        raise InputError(f"{folder} holds files that jaxproof didn't export. Name a new folder.")


def to_tensors(model: Model) -> dict[str, NDArray[Any]]:
    """The model's weights, under Hugging Face's names and in its layouts."""
    tensors: dict[str, NDArray[Any]] = {}
    for link in layout.links(model.description.settings):
        weights = [np.asarray(model.weights[name].array) for name in link.weights]
        tensors.update(link.to_tensors(weights))
    return tensors


def _convert(name: str, tensor: NDArray[Any], dtype: str) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        converted = tensor.astype(dtype)
    if np.isinf(converted).sum() > np.isinf(tensor).sum():
        raise InputError(f"{name} has values too large for {dtype}. Export with a wider type.")
    return converted


def _check_config(folder: Path, tensors: dict[str, NDArray[Any]]) -> None:
    """Read the config back as a stranger would, and hold it against the tensors."""
    shapes = {name: tensor.shape for name, tensor in tensors.items()}
    if problems := layout.mismatches(Description.read(folder).settings, shapes):
        title = "Nothing was exported, because config.json would not fit the weights:"
        raise JaxproofError(listing(title, problems, limit=8))


def _write_weights(folder: Path, tensors: dict[str, NDArray[Any]]) -> None:
    try:
        save_file(tensors, folder / hub.WEIGHTS, metadata={"format": "pt"})
    except SafetensorError as error:
        raise JaxproofError(f"Could not export to {folder.parent}: {first_line(error)}") from error
    # safetensors makes its file private, whatever the umask.
    shutil.copymode(folder / hub.CONFIG, folder / hub.WEIGHTS)


def _keep_additions(earlier: Path, stage: Path) -> None:
    """Carry over what the user added or changed. What is in our way gets another name."""
    if not (earlier / _MARKER).exists():
        return
    ours = files.read_versioned(earlier / _MARKER, _MARKER_FORMAT)["files"]
    for entry in sorted(earlier.iterdir(), reverse=True):  # So that older backups keep their names.
        untouched = (
            entry.name in ours and entry.is_file() and files.file_digest(entry) == ours[entry.name]
        )
        if untouched or entry.name == _MARKER:
            continue
        target = stage / entry.name
        while target.exists():
            target = target.with_name(f"{target.name}.bak")
        if target.name != entry.name:
            log.warning("The export replaces %s. Yours is kept as %s.", entry, target.name)
        if entry.is_dir() and not entry.is_symlink():
            shutil.copytree(entry, target, symlinks=True)
        else:
            shutil.copy2(entry, target, follow_symlinks=False)
