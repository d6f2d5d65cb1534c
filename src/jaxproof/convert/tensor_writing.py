"""Writes safetensors files a tensor at a time. The library's writer takes them all at once."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from jaxproof import files, hub
from jaxproof.convert.stored import StoredTensor
from jaxproof.convert.tensor_files import NUMPY_NAMES
from jaxproof.errors import InputError

_CODES = {name: code for code, name in NUMPY_NAMES.items()}
_PIECE = 1 << 22  # Values that are converted at once.


def write_shards(folder: Path, tensors: Sequence[StoredTensor], max_shard_size: int) -> None:
    """One file if it fits, and otherwise several with an index. A larger tensor gets its own."""
    shards: list[list[StoredTensor]] = []
    room = 0
    for tensor in tensors:
        if _size(tensor) > room:
            shards.append([])
            room = max_shard_size
        shards[-1].append(tensor)
        room -= _size(tensor)
    if len(shards) == 1:
        write_file(folder / hub.WEIGHTS, tensors)
        return
    where: dict[str, str] = {}
    for number, shard in enumerate(shards, 1):
        name = f"model-{number:05}-of-{len(shards):05}.safetensors"
        write_file(folder / name, shard)
        where |= {tensor.name: name for tensor in shard}
    index = {"metadata": {"total_size": sum(map(_size, tensors))}, "weight_map": where}
    files.write_json(folder / hub.WEIGHTS_INDEX, index)


def write_file(path: Path, tensors: Sequence[StoredTensor]) -> None:
    """What a tensor's `read` gives is converted to its `dtype`."""
    # The widest first, so that each starts at a multiple of its own width.
    tensors = sorted(tensors, key=lambda tensor: -np.dtype(tensor.dtype).itemsize)
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for tensor in tensors:
        offsets = [end, end := end + _size(tensor)]
        entry = {"dtype": _CODES[tensor.dtype], "shape": tensor.shape, "data_offsets": offsets}
        header[tensor.name] = entry
    encoded = json.dumps(header, separators=(",", ":")).encode()
    encoded += b" " * (-len(encoded) % 8)
    with path.open("wb") as file:
        file.write(len(encoded).to_bytes(8, "little") + encoded)
        for tensor in tensors:
            _write_values(file, tensor)


def _write_values(file: BinaryIO, tensor: StoredTensor) -> None:
    values = tensor.read()
    assert values.shape == tensor.shape, f"{tensor.name} has changed its shape"
    flat = values.reshape(-1)
    for start in range(0, flat.size, _PIECE):
        piece = _converted(flat[start : start + _PIECE], tensor)
        file.write(np.ascontiguousarray(piece).view(np.uint8).data)


def _converted(values: NDArray[Any], tensor: StoredTensor) -> NDArray[Any]:
    if values.dtype == tensor.dtype:
        return values
    with np.errstate(over="ignore", invalid="ignore"):
        converted = values.astype(tensor.dtype)
        overflowed = np.isinf(converted).sum() > np.isinf(values).sum()
    if overflowed:
        raise InputError(
            f"{tensor.name} has values too large for {tensor.dtype}. Export with a wider type."
        )
    return converted


def _size(tensor: StoredTensor) -> int:
    return math.prod(tensor.shape) * np.dtype(tensor.dtype).itemsize
