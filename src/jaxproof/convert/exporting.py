"""Writes a model as a folder that transformers loads."""

import logging
import math
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray
from pydantic import ByteSize, TypeAdapter, ValidationError

from jaxproof import files
from jaxproof.convert import layout
from jaxproof.convert.adapters import Adapter
from jaxproof.convert.description import Description
from jaxproof.convert.family import Family
from jaxproof.convert.importing import mismatch_table
from jaxproof.convert.lazy import LazyArray
from jaxproof.convert.model import Model
from jaxproof.convert.peft_files import write_adapter
from jaxproof.convert.stored import StoredTensor, common_type
from jaxproof.convert.tensor_writing import write_shards
from jaxproof.errors import InputError, JaxproofError
from jaxproof.models.initialization import HostWeights
from jaxproof.storage import Location

log = logging.getLogger(__name__)

MAX_SHARD_SIZE = "5GB"

Arrays = Mapping[str, NDArray[Any] | LazyArray | jax.Array]

_DTYPES = ("float32", "bfloat16", "float16")
_MARKER = "jaxproof.json"
_MARKER_FORMAT = 1
_SMALL = 16 << 20  # In bytes. Slicing on a device costs a compilation, which these aren't worth.


def save(
    model: Model,
    path: str | os.PathLike[str],
    *,
    dtype: str | None = None,
    max_shard_size: int | str = MAX_SHARD_SIZE,
    merge: bool = False,
) -> Path:
    """Export `model` to the folder `path`, which appears whole or not at all.

    Weights keep their type unless `dtype` names another. An earlier export in `path` is replaced,
    and files that the user added to it or changed are kept. Any other folder must be empty.

    A model with an adapter is saved as a PEFT adapter, or with `merge` as a whole model.
    """
    weights: Any = _arrays(model).items()
    if model.adapter is None and not merge:
        return export(model.description, dict(weights), Path(path), dtype, max_shard_size)
    base = (lambda: weights) if merge else None
    return export_adapted(model.description, model.adapter, base, Path(path), dtype, max_shard_size)


def export_adapted(
    description: Description,
    adapter: Adapter | None,
    merge_into: Callable[[], HostWeights] | None,
    folder: Path,
    dtype: str | None = None,
    max_shard_size: int | str = MAX_SHARD_SIZE,
) -> Path:
    """Write a PEFT adapter, or given its base's weights, the merged model."""
    if adapter is None:
        raise InputError("This model has no LoRA adapter, so there is nothing to merge.")
    folder = folder.resolve()
    if adapter.base.folder and adapter.base.folder.resolve() == folder:
        raise InputError(f"{folder} is the adapter's base, which it needs. Name another folder.")
    check_destination(folder, dtype)
    if merge_into is not None:
        weights = dict(adapter.merged(merge_into(), np.float32 if dtype else None))
        return export(description, weights, folder, dtype, max_shard_size)
    with staged_export(folder) as stage:
        write_adapter(stage, description, adapter, dtype)
    return folder


def export(
    description: Description,
    weights: Arrays,
    folder: Path,
    dtype: str | None = None,
    max_shard_size: int | str = MAX_SHARD_SIZE,
) -> Path:
    """`save`, for weights that may still be in files. One tensor is in host memory at a time."""
    folder, shard_size = folder.resolve(), parse_size(max_shard_size)
    check_destination(folder, dtype)
    tensors = [replace(t, dtype=dtype or t.dtype) for t in _tensors(description.settings, weights)]
    main_dtype = max(tensors, key=lambda tensor: math.prod(tensor.shape)).dtype
    with staged_export(folder) as stage:
        files.write_files(stage, description.files(main_dtype))
        _check_config(stage, tensors)
        write_shards(stage, tensors, shard_size)
    return folder


@contextmanager
def staged_export(folder: Path) -> Iterator[Path]:
    """Yield an empty folder, which is marked as ours and takes the place of `folder`."""
    try:
        with files.staged(folder) as stage:
            yield stage
            marker = {"format": _MARKER_FORMAT, "files": files.file_digests(stage)}
            files.write_json(stage / _MARKER, marker)
            _keep_additions(folder, stage)
    except OSError as error:
        if error.filename:  # It is reported under that name.
            raise
        raise JaxproofError(f"Could not export to {folder}: {error.strerror}.") from error


def exported_files(folder: Location) -> dict[str, str]:
    """The files that we wrote, and their digests."""
    return files.read_versioned(folder / _MARKER, _MARKER_FORMAT)["files"]


def parse_size(size: int | str) -> int:
    try:
        if (count := TypeAdapter(ByteSize).validate_python(size)) > 0:
            return count
    except ValidationError:
        pass
    raise InputError(f"The shard size should be like 500MB or 2GiB, got {size!r}.")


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
    if folder.exists() and any(folder.iterdir()) and not _is_export(folder):
        raise InputError(f"{folder} holds files that jaxproof didn't export. Name a new folder.")


def to_tensors(model: Model) -> dict[str, NDArray[Any]]:
    """The model's weights, under Hugging Face's names and in its layouts, without any adapter."""
    tensors = _tensors(model.description.settings, _arrays(model))
    return {tensor.name: np.ascontiguousarray(tensor.read()) for tensor in tensors}


def _is_export(folder: Path) -> bool:
    marker = folder / _MARKER
    return marker.is_file() and "files" in files.read_versioned(marker, _MARKER_FORMAT)


def _arrays(model: Model) -> Arrays:
    return {name: weight.array for name, weight in model.weights.items()}


def _tensors(settings: Family, weights: Arrays) -> Iterator[StoredTensor]:
    """Shapes come from `weights`, so that they can be held against the config."""
    for link in layout.links(settings):
        parts = [weights[name] for name in link.weights]
        shapes = {name: weights[name].shape[link.stacked :] for name in link.weights}
        dtype = common_type(part.dtype.name for part in parts)
        for layer, name in enumerate(link.tensors):
            one = replace(link, tensors=(name,), weights=shapes)
            yield StoredTensor(name, one.tensor_shape, dtype, partial(_read, one, parts, layer))


def _read(link: layout.Link, parts: Sequence[Any], layer: int) -> NDArray[Any]:
    if not link.stacked and not link.transposed and len(parts) == 1:
        return np.asarray(parts[0])  # An embedding, which is too large to copy for nothing.
    index = slice(layer, layer + 1) if link.stacked else slice(None)
    near = [np.asarray(p) if isinstance(p, jax.Array) and p.nbytes < _SMALL else p for p in parts]
    return next(link.to_tensors([np.asarray(part[index]) for part in near]))[1]


def _check_config(folder: Path, tensors: Sequence[StoredTensor]) -> None:
    """Read the config back as a stranger would, and hold it against the tensors."""
    shapes = {tensor.name: tensor.shape for tensor in tensors}
    if problems := layout.mismatches(Description.read(folder).settings, shapes):
        title = "Nothing was exported, because config.json would not fit the weights:"
        raise JaxproofError(mismatch_table(title, problems))


def _keep_additions(earlier: Path, stage: Path) -> None:
    """Carry over what the user added or changed. What is in our way gets another name."""
    if not (earlier / _MARKER).exists():
        return
    ours = exported_files(earlier)
    folders = {folder for name in ours if (folder := (earlier / name).parent).is_dir()}
    entries = {entry for folder in folders for entry in folder.iterdir()}
    for entry in sorted(entries - folders, reverse=True):  # Older backups keep their names.
        name = entry.relative_to(earlier).as_posix()
        untouched = name in ours and entry.is_file() and files.file_digest(entry) == ours[name]
        if untouched or name == _MARKER:
            continue
        target = stage / name
        # A file of the earlier model would be loaded with the new one, or in its place.
        while target.exists() or (name in ours and target == stage / name):
            target = target.with_name(f"{target.name}.bak")
        if target.name != entry.name:
            log.warning("The export replaces %s. Yours is kept as %s.", entry, target.name)
        target.parent.mkdir(exist_ok=True)
        if entry.is_dir() and not entry.is_symlink():
            shutil.copytree(entry, target, symlinks=True)
        else:
            shutil.copy2(entry, target, follow_symlinks=False)
