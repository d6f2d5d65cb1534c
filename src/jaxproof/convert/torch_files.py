"""Finds the tensors in a file that `torch.save` wrote, with no torch.

Since torch 1.6 such a file is a zip archive of one pickle and of each storage. Before, it was five
pickles in a row and then the storages. Either way a tensor's bytes can be read where they lie.
"""

import re
import struct
import zipfile
from io import BufferedReader, BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from jaxproof.convert import pickles, stored, torch_pickles
from jaxproof.convert.stored import StoredTensor
from jaxproof.convert.torch_pickles import ForbiddenNameError, View
from jaxproof.errors import InputError, first_line

_Extents = dict[str, tuple[int, int]]
"""The byte at which each storage starts, and the one before which it ends."""

_ZIP_MAGIC = b"PK\x03\x04"
_ZIP_HEADER = struct.Struct("<4s22xHH")  # The magic, and the lengths of the name and the padding.
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_QUANTIZED = re.compile(r"torch\.(QU?Int\w+|_utils\._rebuild_qtensor)|(torchao|bitsandbytes)\..*")


def in_torch_file(path: Path) -> list[StoredTensor]:
    """The tensors of the state dict in `path`. Its other entries are passed over."""
    try:
        with path.open("rb") as file:
            is_zip = _ZIP_MAGIC.startswith(file.read(len(_ZIP_MAGIC)))
            state, extents = _open_zip(path, file) if is_zip else _open_legacy(path, file)
        entries = state.items() if isinstance(state, dict) else ()
        tensors = [
            _place(path, name, view, extents) for name, view in entries if isinstance(view, View)
        ]
    except ForbiddenNameError as error:
        raise _forbidden(path, str(error)) from None
    except ValueError as error:
        raise InputError(
            f"{path} is cut short or damaged: {first_line(error)[:200]}. Fetch it again."
        ) from None
    if not tensors:
        raise InputError(f"{path} is not a state dict: it maps no names to tensors.")
    return tensors


def _place(path: Path, name: str, view: View, extents: _Extents) -> StoredTensor:
    if not name.isprintable():
        raise ValueError(f"a tensor is named {name!a}")
    start, end = extents[view.storage.key]
    start += view.offset * np.dtype(view.dtype).itemsize
    return stored.in_file(path, name, view.dtype, view.shape, view.strides, start, end)


def _open_zip(path: Path, file: BufferedReader) -> tuple[Any, _Extents]:
    try:
        with zipfile.ZipFile(file) as archive:
            # Every record is in one folder, which is named after the file as it was first saved.
            records = {each.filename.partition("/")[2]: each for each in archive.infolist()}
    except (zipfile.BadZipFile, NotImplementedError, OverflowError, struct.error):
        raise ValueError("the list of its contents, at its end, is missing or wrong") from None
    size = path.stat().st_size

    def extent(name: str) -> tuple[int, int]:
        if name not in records:
            raise ValueError(f"it has no record {name}")
        record = records[name]
        if record.compress_type != zipfile.ZIP_STORED:
            raise InputError(f"{path} is compressed, which torch never does. Use the original.")
        if not 0 <= record.header_offset <= size - _ZIP_HEADER.size:
            raise ValueError(f"the record {name} lies outside it")
        file.seek(record.header_offset)
        magic, *lengths = _ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size))
        start = file.tell() + sum(lengths)
        if magic != _ZIP_MAGIC or start + record.file_size > size:
            raise ValueError(f"the record {name} is not where it should be")
        return start, start + record.file_size

    def content(name: str) -> bytes:
        start, end = extent(name)
        if end - start > pickles.MAX_BYTES:
            raise ValueError(f"the record {name} is too large for a state dict")
        file.seek(start)
        return file.read(end - start)

    if "byteorder" in records and content("byteorder") != b"little":
        raise InputError(f"{path} is not little-endian. Save it again as safetensors.")
    state, storages = torch_pickles.load(BytesIO(content("data.pkl")))
    return state, {key: extent(f"data/{key}") for key in storages}


def _open_legacy(path: Path, file: BufferedReader) -> tuple[Any, _Extents]:
    file.seek(0)
    head = BytesIO(file.read(pickles.MAX_BYTES))
    if head.getvalue()[:1] != b"\x80" or torch_pickles.load(head)[0] != _LEGACY_MAGIC:
        raise InputError(f"{path} is not a file that torch.save wrote. Fetch it again.")
    # The format's version and the machine's byte order, though the numbers are little-endian.
    for _ in range(2):
        torch_pickles.load(head)
    state, storages = torch_pickles.load(head)
    keys, _ = torch_pickles.load(head)
    listed = isinstance(keys, list) and all(map(pickles.is_name, keys))
    if not listed or sorted(keys) != sorted(storages):
        raise ValueError("its list of storages is wrong")

    extents, end, size = {}, head.tell(), path.stat().st_size
    for key in keys:
        file.seek(end)
        count, start = int.from_bytes(file.read(8), "little"), end + 8
        end = start + count * np.dtype(storages[key]).itemsize
        if end > size:
            raise ValueError(f"it ends at byte {size:,}, within a tensor")
        extents[key] = start, end
    return state, extents


def _forbidden(path: Path, name: str) -> InputError:
    if _QUANTIZED.fullmatch(name):
        return InputError(f"{path} holds quantized weights. Use the unquantized model.")
    return InputError(
        f"{path} was refused: its pickle asks for {name[:100]!a}, and only what rebuilds plain "
        "tensors is allowed. Nothing in it was run. Use a file that holds only a state dict."
    )
