"""Opens weight files, and reads a tensor only when it is asked for."""

import json
from collections.abc import Iterable
from math import prod
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field, TypeAdapter

from jaxproof import hub
from jaxproof.convert import stored
from jaxproof.convert.stored import FLOAT_TYPES, MAX_AXES, StoredTensor
from jaxproof.convert.torch_files import in_torch_file
from jaxproof.errors import InputError, first_line

__all__ = ["FLOAT_TYPES", "NUMPY_NAMES", "StoredTensor", "open_tensors"]

NUMPY_NAMES = {  # By the names that safetensors has for them.
    "F64": "float64",
    "F32": "float32",
    "BF16": "bfloat16",
    "F16": "float16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "BOOL": "bool",
    "C64": "complex64",
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_MAX_HEADER_BYTES = 16 << 20

_Size = Annotated[int, Field(strict=True, ge=0, lt=2**63)]


class _Entry(BaseModel):
    dtype: str
    shape: Annotated[tuple[_Size, ...], Field(max_length=MAX_AXES)]
    data_offsets: tuple[_Size, _Size]


_HEADER = TypeAdapter(dict[str, _Entry])


def open_tensors(paths: Iterable[Path]) -> list[StoredTensor]:
    """The tensors in safetensors files and in those of `torch.save`, told apart by suffix."""
    return [tensor for path in paths for tensor in _in_file(path)]


def _in_file(path: Path) -> list[StoredTensor]:
    try:
        if path.stat().st_size == 0:
            raise InputError(f"{path} is cut short: it is empty. Fetch it again.")
        hub.refuse_lfs_pointer(path)
        return _in_safetensors(path) if path.suffix == ".safetensors" else in_torch_file(path)
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from None


def _in_safetensors(path: Path) -> list[StoredTensor]:
    """The library's own reader maps the file, which makes a tensor cost twice its size."""
    entries, data_start = _read_header(path)
    needed = data_start + max((entry.data_offsets[1] for entry in entries.values()), default=0)
    if path.stat().st_size < needed:
        raise stored.cut_short(path, needed)
    tensors, end = [], data_start
    try:
        for name, entry in sorted(entries.items(), key=lambda item: item[1].data_offsets):
            if entry.dtype not in NUMPY_NAMES:
                raise InputError(
                    f"{name} in {path} is {entry.dtype}, a quantized or unknown type. "
                    "Use the unquantized model."
                )
            dtype, shape = NUMPY_NAMES[entry.dtype], entry.shape
            start, end = end, end + prod(shape) * np.dtype(dtype).itemsize
            if entry.data_offsets != (start - data_start, end - data_start):
                raise ValueError(f"the offsets of {name} don't fit the shapes")
            strides = stored.row_major(shape)
            tensors.append(stored.in_file(path, name, dtype, shape, strides, start, end))
        if path.stat().st_size > needed:
            raise ValueError("it goes on after its last tensor")
    except ValueError as error:
        raise InputError(f"{path} is damaged: {first_line(error)}. Fetch it again.") from None
    return sorted(tensors, key=lambda tensor: tensor.name)


def _read_header(path: Path) -> tuple[dict[str, _Entry], int]:
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if length > _MAX_HEADER_BYTES or file.peek(1)[:1] not in (b"{", b""):
            raise InputError(f"{path} is not a safetensors file. Fetch it again.")
        text = file.read(length)
    if len(text) < length:
        raise InputError(f"{path} is cut short, within its header. Fetch it again.")
    try:
        header = json.loads(text)
        header.pop("__metadata__", None)
        return _HEADER.validate_python(header), 8 + length
    except (ValueError, RecursionError):
        raise InputError(f"{path} has a damaged header. Fetch it again.") from None
