"""Writes a model as a folder that transformers loads, or an adapter as one that PEFT loads."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxproof.convert import layout, nf4
from jaxproof.convert.assets import ModelAssets
from jaxproof.convert.export import destinations
from jaxproof.convert.families.base import Family
from jaxproof.convert.loading import ModelSource
from jaxproof.convert.mismatches import mismatch_table, mismatches
from jaxproof.convert.model import Model
from jaxproof.convert.peft import write_adapter
from jaxproof.convert.tensor_files import write_shards
from jaxproof.convert.tensors import FLOAT_TYPES, LazyArray, StoredTensor, common_type, entry_at
from jaxproof.io import files
from jaxproof.io.errors import InputError, JaxproofError
from jaxproof.io.storage import Location

log = logging.getLogger(__name__)

_WeightArrays = Mapping[str, NDArray[Any] | LazyArray | jax.Array]

_DTYPES = ("float32", "bfloat16", "float16")
# Slicing on a device costs a compilation, so a smaller array is copied to the host whole.
_SLICE_ON_DEVICE_BYTES = 16 << 20


def export_to(
    model: Model | ModelSource,
    destination: Location,
    *,
    run: str | None = None,
    check_owner: Callable[[], None] = lambda: None,
) -> None:
    """Export `model` as it is, to a disk or a bucket, over any export that `check_owner` allows."""
    with destinations.delivering(destination, check_owner) as folder:
        export_model(model, folder, None, destinations.shard_size(destination), run=run)


def export_model(
    model: Model | ModelSource,
    folder: Path,
    dtype: str | None = None,
    max_shard_size: int = destinations.MAX_SHARD_BYTES,
    *,
    merge: bool = False,
    run: str | None = None,
) -> None:
    """Write a model's LoRA adapter if it has one and `merge` is false, or else all its weights.

    Any export in `folder` is replaced, so the caller must have checked whose it is. `run` is the
    mark for the new one.
    """
    if model.adapter is not None and not merge:
        with destinations.staged_export(folder) as stage:
            write_adapter(stage, model.assets, model.adapter, dtype)
            destinations.write_marker(stage, run)
        return
    if merge:
        if model.adapter is None:
            raise InputError("This model has no LoRA adapter, so there is nothing to merge.")
        # Most of a short fine-tune's update is smaller than the gap between two 16-bit values.
        if dtype in ("bfloat16", "float16"):
            log.warning("In %s, the merge rounds away part of what the adapter learned.", dtype)

    # The weights stay in their files or on their devices, and are read one tensor at a time.
    unread = _tensors(model.assets.hf_config, _merged_weights(model))
    text = _as_type(unread, dtype or ("float32" if merge else None))
    tensors = _with_others(model, text, dtype)
    # transformers loads every tensor in the config's dtype, so that must be exact for each matrix.
    matrices = [each for each in tensors if len(each.shape) > 1 and each.dtype in FLOAT_TYPES]
    main_dtype = common_type(matrix.dtype for matrix in matrices)
    with destinations.staged_export(folder) as stage:
        files.write_files(stage, model.assets.files(main_dtype))
        _check_config(stage, text)
        digests = write_shards(stage, tensors, max_shard_size)
        destinations.write_marker(stage, run, digests)


def check_dtype(dtype: str | None) -> None:
    if dtype not in (None, *_DTYPES):
        raise InputError(f"The dtype should be one of {', '.join(_DTYPES)}, got {dtype!r}.")


def to_tensors(model: Model) -> dict[str, NDArray[Any]]:
    """The model's weights, under Hugging Face's names and in its layouts, without any adapter."""
    tensors = _tensors(model.assets.hf_config, _arrays(model))
    return {tensor.name: np.ascontiguousarray(tensor.read()) for tensor in tensors}


def _as_type(tensors: Iterable[StoredTensor], dtype: str | None) -> list[StoredTensor]:
    """They are converted as they are written. Any that hold integers stay as they are."""
    return [
        replace(tensor, dtype=dtype) if dtype and tensor.dtype in FLOAT_TYPES else tensor
        for tensor in tensors
    ]


def _with_others(
    model: Model | ModelSource, text: list[StoredTensor], dtype: str | None
) -> list[StoredTensor]:
    """The text model's tensors, and those that pass through, as its files name them."""
    others = _as_type(model.other_tensors(), dtype)
    if (wrapper := model.assets.hf_config.wrapper) is not None:
        names = [tensor.name for tensor in others]
        text = [replace(each, name=wrapper.name_in_files(each.name, names)) for each in text]
    return text + others


def _merged_weights(model: Model | ModelSource) -> _WeightArrays:
    """All the weights, with any adapter merged in."""
    if isinstance(model, ModelSource):
        return dict(model.weights())
    weights: Any = _arrays(model)
    return dict(model.adapter.merged(weights.items())) if model.adapter is not None else weights


def _arrays(model: Model) -> _WeightArrays:
    arrays = {name: weight.array for name, weight in model.weights.items()}
    axes = model.architecture.weight_axes()
    return {name: nf4.unpacked(arrays, name, tuple(axes[name].values())) for name in axes}


def _tensors(hf_config: Family, weights: _WeightArrays) -> Iterator[StoredTensor]:
    """Hugging Face's tensors, unread. Shapes come from `weights`, so the config can be checked."""
    for link in layout.tensor_links(hf_config):
        parts = [weights[name] for name in link.weights]
        shapes = {name: weights[name].shape[len(link.stack) :] for name in link.weights}
        dtype = common_type(part.dtype.name for part in parts)
        for place, name in zip(link.places, link.tensors, strict=True):
            one = replace(link, tensors=(name,), weights=shapes, stacked=False)
            yield StoredTensor(name, one.tensor_shape, dtype, partial(_read, one, parts, place))


def _read(link: layout.TensorLink, parts: Sequence[Any], place: Sequence[int]) -> NDArray[Any]:
    values = [_entry(part, place) if place else np.asarray(part) for part in parts]
    if len(values) == 1 and not link.transposed:
        return values[0]
    _, tensor = next(link.to_tensors(values))
    return tensor


def _entry(weight: Any, place: Sequence[int]) -> NDArray[Any]:
    if isinstance(weight, jax.Array):
        # NumPy can view the memory of one CPU device, which copies nothing.
        is_viewed = [device.platform for device in weight.devices()] == ["cpu"]
        if is_viewed or weight.nbytes < _SLICE_ON_DEVICE_BYTES:
            weight = np.asarray(weight)
    return entry_at(weight, place)


def _check_config(folder: Path, tensors: Sequence[StoredTensor]) -> None:
    """Read config.json back from its file, and check that it implies the tensors' shapes."""
    shapes = {tensor.name: tensor.shape for tensor in tensors}
    problems = mismatches(ModelAssets.read(folder).hf_config, shapes)
    if problems:
        title = "Nothing was exported, because config.json would not fit the weights:"
        raise JaxproofError(mismatch_table(title, problems))
