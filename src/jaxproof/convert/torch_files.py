"""Finds the tensors in a file that `torch.save` wrote, without torch and without running it.

Since torch 1.6, such a file (pytorch_model.bin) is a zip archive of one pickle and each storage.
Before, it was five pickles in a row and then the storages. Either way, the pickle only says where
a tensor's bytes are, and they can be read in place.

Unpickling can run any code, so the pickle goes through a small interpreter of our own. It imports
nothing: a global is looked up in `_NAMES`, and only a `_Builder` from there can be called. Each
opcode takes constant time, apart from the values that it pops, so a file can't hang it either.
"""

import pickletools
import re
import struct
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from io import BufferedReader, BytesIO
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from jaxproof.convert.tensors import FLOAT_TYPES, MAX_AXES, Shape, StoredTensor, in_file
from jaxproof.io.errors import InputError, first_line

MAX_BYTES = 16 << 20
MAX_OPCODES = 1_000_000  # A tensor takes about 35.
MAX_NAME = 1000

_LITERALS = {
    *("BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT"),
    *("BINUNICODE", "SHORT_BINUNICODE", "BINSTRING", "SHORT_BINSTRING"),
    *("BINBYTES", "SHORT_BINBYTES", "BYTEARRAY8"),
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}

_STORAGE_TYPES = {
    "Double": "float64",
    "Float": "float32",
    "BFloat16": "bfloat16",
    "Half": "float16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
_DTYPES = (*FLOAT_TYPES, *_STORAGE_TYPES.values(), "uint16", "uint32", "uint64")

_Extents = dict[str, tuple[int, int]]
"""The byte at which each storage starts, and the one before which it ends."""

_ZIP_MAGIC = b"PK\x03\x04"
_ZIP_HEADER = struct.Struct("<4s22xHH")  # The magic, and the lengths of the name and the padding.
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_QUANTIZED = re.compile(r"torch\.(QU?Int\w+|_utils\._rebuild_qtensor)|(torchao|bitsandbytes)\..*")


@dataclass(frozen=True)
class _Builder:
    """Our stand-in for a function that a pickle calls. It gets the unchecked arguments' tuple."""

    build: Callable[[tuple[Any, ...]], Any]


class _ForbiddenNameError(Exception):
    """The pickle asks for a global that is not on the allowlist."""


@dataclass(frozen=True)
class _Dtype:
    name: str


@dataclass(frozen=True)
class _Storage:
    """torch's flat buffer, which several tensors may share."""

    key: str
    dtype: str


@dataclass(frozen=True)
class _View:
    """A tensor, as a view of a storage. Its offset and strides count elements of its dtype."""

    storage: _Storage
    dtype: str
    offset: int
    shape: Shape
    strides: Shape


def open_torch_file(path: Path) -> list[StoredTensor]:
    """The tensors of the state dict in `path`. Entries that are not tensors are ignored."""
    try:
        with path.open("rb") as file:
            is_zip = _ZIP_MAGIC.startswith(file.read(len(_ZIP_MAGIC)))
            state, extents = _open_zip(path, file) if is_zip else _open_legacy(path, file)
        entries = state.items() if isinstance(state, dict) else ()
        tensors = [
            _locate(path, name, view, extents) for name, view in entries if isinstance(view, _View)
        ]
    except _ForbiddenNameError as error:
        raise _forbidden(path, str(error)) from None
    except ValueError as error:
        raise InputError(
            f"{path} is cut short or damaged: {first_line(error)[:200]}. Fetch it again."
        ) from None
    if not tensors:
        raise InputError(f"{path} is not a state dict: it maps no names to tensors.")
    return tensors


def _locate(path: Path, name: str, view: _View, extents: _Extents) -> StoredTensor:
    if not name.isprintable():
        raise ValueError(f"a tensor is named {name!a}")
    start, end = extents[view.storage.key]
    start += view.offset * np.dtype(view.dtype).itemsize
    return in_file(path, name, view.dtype, view.shape, view.strides, start, end)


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
        # zipfile doesn't say where a record's data starts, so read its local header.
        file.seek(record.header_offset)
        magic, *lengths = _ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size))
        start = file.tell() + sum(lengths)
        if magic != _ZIP_MAGIC or start + record.file_size > size:
            raise ValueError(f"the record {name} is not where it should be")
        return start, start + record.file_size

    def content(name: str) -> bytes:
        start, end = extent(name)
        if end - start > MAX_BYTES:
            raise ValueError(f"the record {name} is too large for a state dict")
        file.seek(start)
        return file.read(end - start)

    if "byteorder" in records and content("byteorder") != b"little":
        raise InputError(f"{path} is not little-endian. Save it again as safetensors.")
    state, storages = _load_pickle(BytesIO(content("data.pkl")))
    return state, {key: extent(f"data/{key}") for key in storages}


def _open_legacy(path: Path, file: BufferedReader) -> tuple[Any, _Extents]:
    file.seek(0)
    head = BytesIO(file.read(MAX_BYTES))
    if head.getvalue()[:1] != b"\x80" or _load_pickle(head)[0] != _LEGACY_MAGIC:
        raise InputError(f"{path} is not a file that torch.save wrote. Fetch it again.")
    # The format's version and the machine's byte order, though the data is always little-endian.
    for _ in range(2):
        _load_pickle(head)
    state, storages = _load_pickle(head)
    keys, _ = _load_pickle(head)
    listed = isinstance(keys, list) and all(map(_is_name, keys))
    if not listed or sorted(keys) != sorted(storages):
        raise ValueError("its list of storages is wrong")

    extents = {}
    end = head.tell()
    size = path.stat().st_size
    for key in keys:  # Each storage is its number of elements, in 8 bytes, and then its data.
        file.seek(end)
        count = int.from_bytes(file.read(8), "little")
        start = end + 8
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


def _unpickle(
    stream: BytesIO, named: Callable[[str], Any], persistent: Callable[[Any], Any]
) -> Any:
    """The next pickle in `stream`, of protocol 2 or later. Raises ValueError if it is malformed.

    Sets become lists, and a dict keeps only the keys that are names.
    """
    machine = _Machine(named, persistent)
    try:
        for opcode, argument, _ in islice(pickletools.genops(stream), MAX_OPCODES):
            if opcode.name == "STOP":
                return machine.stack.pop()
            machine.step(opcode.name, argument)
    except LookupError:
        raise ValueError("its pickle uses a value that it never made") from None
    raise ValueError(f"its pickle has more than {MAX_OPCODES:,} opcodes")


def _is_name(value: Any) -> bool:
    """Whether `value` is safe as a key. Hashing nested tuples can take exponential time."""
    return isinstance(value, str) and len(value) <= MAX_NAME


class _Machine:
    """Pickle's stack machine, with only the opcodes that a state dict needs."""

    def __init__(self, named: Callable[[str], Any], persistent: Callable[[Any], Any]):
        self.stack: list[Any] = []
        self._below_marks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        self._named = named  # Resolves a global.
        self._persistent = persistent  # Resolves a persistent id, which for torch is a storage.

    def step(self, opcode: str, argument: Any) -> None:
        match opcode:
            case "PROTO" | "FRAME":
                pass
            case "MARK":
                self._below_marks.append(self.stack)
                self.stack = []
            case "BINPUT" | "LONG_BINPUT":
                self._memo[argument] = self.stack[-1]
            case "MEMOIZE":
                self._memo[len(self._memo)] = self.stack[-1]
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._take(1) if opcode == "APPEND" else self._take_marked()
                self._top(list).extend(items)
            case "SETITEM" | "SETITEMS":
                items = self._take(2) if opcode == "SETITEM" else self._take_marked()
                pairs = zip(items[::2], items[1::2], strict=True)
                self._top(dict).update(pair for pair in pairs if _is_name(pair[0]))
            case "BUILD":  # The attributes of an OrderedDict, such as torch's `_metadata`.
                self._take(1)
                self._top(dict)
            case _:
                value = self._value(opcode, argument)
                self.stack.append(value)

    def _value(self, opcode: str, argument: Any) -> Any:
        if opcode in _LITERALS:
            return argument
        if opcode in _CONSTANTS:
            return _CONSTANTS[opcode]
        match opcode:
            case "BINGET" | "LONG_BINGET":
                return self._memo[argument]
            case "EMPTY_DICT":
                return {}
            case "EMPTY_LIST" | "EMPTY_SET":
                return []
            case "TUPLE" | "FROZENSET":
                return tuple(self._take_marked())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._take(int(opcode[-1])))
            case "GLOBAL" | "STACK_GLOBAL":
                parts = argument.split(" ", 1) if opcode == "GLOBAL" else self._take(2)
                if all(map(_is_name, parts)):
                    return self._named(".".join(parts))
            case "BINPERSID":
                return self._persistent(self.stack.pop())
            case "REDUCE":
                function, arguments = self._take(2)
                if isinstance(function, _Builder) and isinstance(arguments, tuple):
                    return function.build(arguments)
        raise ValueError(f"its pickle has an unexpected {opcode}")

    def _take(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _take_marked(self) -> list[Any]:
        items, self.stack = self.stack, self._below_marks.pop()
        return items

    def _top(self, kind: type) -> Any:
        if not isinstance(self.stack[-1], kind):
            raise ValueError(f"its pickle changes a value that is no {kind.__name__}")
        return self.stack[-1]


def _load_pickle(stream: BytesIO) -> tuple[Any, dict[str, str]]:
    """The next pickle's value, with a `_View` for each tensor, and each storage's type by key."""
    storages: dict[str, str] = {}

    def storage(identity: Any) -> _Storage:
        match identity:
            # The legacy format's last item made a view of a storage, which only torch 0.x wrote.
            case ("storage", _Dtype(dtype), key, _, _) | (
                "storage",
                _Dtype(dtype),
                key,
                _,
                _,
                None,
            ):
                if _is_name(key) and key.isprintable():
                    storages.setdefault(key, dtype)
                    return _Storage(key, dtype)
        raise ValueError("a storage is described wrongly")

    return _unpickle(stream, _named, storage), storages


def _named(name: str) -> Any:
    if name not in _NAMES:
        raise _ForbiddenNameError(name)
    return _NAMES[name]


def _tensor(arguments: tuple[Any, ...]) -> _View:
    match arguments:
        case (_Storage() as storage, offset, shape, strides, *_):
            return _view(storage, storage.dtype, offset, shape, strides, arguments[6:7])
    raise ValueError("a tensor has no storage")


def _tensor_with_dtype(arguments: tuple[Any, ...]) -> _View:
    match arguments:
        case (_Storage() as storage, offset, shape, strides, _, _, _Dtype(dtype), *_):
            return _view(storage, dtype, offset, shape, strides, arguments[7:8])
    raise ValueError("a tensor has no storage or no type")


def _view(
    storage: _Storage, dtype: str, offset: Any, shape: Any, strides: Any, flags: Any
) -> _View:
    if not (_are_sizes((offset,)) and _are_sizes(shape) and _are_sizes(strides)):
        raise ValueError("a tensor's offset, shape or strides are not sizes")
    if len(shape) != len(strides):
        raise ValueError("a tensor's shape and strides differ in length")
    if any(flags):
        raise ValueError("a tensor is marked as negated or conjugated")
    return _View(storage, dtype, offset, shape, strides)


def _are_sizes(values: Any) -> bool:
    return (
        isinstance(values, tuple)
        and len(values) <= MAX_AXES
        and all(type(value) is int and 0 <= value < 2**63 for value in values)
    )


def _parameter(arguments: tuple[Any, ...]) -> _View:
    match arguments:
        case (_View() as tensor, *_):
            return tensor
    raise ValueError("a parameter holds no tensor")


def _tensor_with_attributes(arguments: tuple[Any, ...]) -> _View:
    match arguments:
        case (_Builder(build), _, tuple() as own, _) if build in (_tensor, _tensor_with_dtype):
            return build(own)
    raise ValueError("a tensor with attributes holds no tensor")


def _ordered_dict(arguments: tuple[Any, ...]) -> dict[str, Any]:
    match arguments:
        case ():
            return {}
        case (list() as pairs,) if all(isinstance(each, list) and len(each) == 2 for each in pairs):
            entries = {key: value for key, value in pairs if _is_name(key)}  # Python 2's form.
            pairs.clear()  # So that no file has one long list copied again and again.
            return entries
    raise ValueError("an OrderedDict is described wrongly")


_IGNORED = _Builder(lambda _: None)
_NAMES: dict[str, _Builder | _Dtype] = {
    "collections.OrderedDict": _Builder(_ordered_dict),
    "torch._utils._rebuild_tensor": _Builder(_tensor),
    "torch._utils._rebuild_tensor_v2": _Builder(_tensor),
    "torch._utils._rebuild_tensor_v3": _Builder(_tensor_with_dtype),
    "torch._utils._rebuild_parameter": _Builder(_parameter),
    "torch._utils._rebuild_parameter_with_state": _Builder(_parameter),
    "torch._tensor._rebuild_from_type_v2": _Builder(_tensor_with_attributes),
    "torch.storage.UntypedStorage": _Dtype("uint8"),
    **{f"torch.{name}": _Dtype(name) for name in _DTYPES},
    **{
        f"{module}.{kind}Storage": _Dtype(name)
        for module in ("torch", "torch.cuda")
        for kind, name in _STORAGE_TYPES.items()
    },
    # Plain values that pickle spells as calls. They are no tensors, so None takes their place.
    **dict.fromkeys(["torch.Tensor", "torch.Size", "torch.device", "_codecs.encode"], _IGNORED),
    **{
        f"{module}.{kind}": _IGNORED
        for module in ("builtins", "__builtin__")
        for kind in ("set", "frozenset", "bytes", "bytearray", "complex")
    },
}
