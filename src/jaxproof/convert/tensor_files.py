"""Opens weight files, and reads a tensor only when it is asked for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (teaches NumPy the bfloat16 that safetensors asks it for)
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from jaxproof.errors import InputError, first_line

_NUMPY_NAMES = {"F32": "float32", "BF16": "bfloat16", "F16": "float16"}
FLOAT_TYPES = tuple(_NUMPY_NAMES.values())


@dataclass(frozen=True)
class StoredTensor:
    name: str
    shape: tuple[int, ...]
    dtype: str  # NumPy's name, for one of `FLOAT_TYPES`.
    read: Callable[[], NDArray[Any]]  # It keeps no file open or mapped, and caches nothing.


def open_tensors(paths: Iterable[Path]) -> list[StoredTensor]:
    return [tensor for path in paths for tensor in _in_safetensors(path)]


def _in_safetensors(path: Path) -> list[StoredTensor]:
    with _open(path) as file:
        slices = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
        return [
            StoredTensor(
                name,
                tuple(each.get_shape()),
                _NUMPY_NAMES.get(each.get_dtype(), each.get_dtype()),
                partial(_read, path, name),
            )
            for name, each in slices.items()
        ]


def _read(path: Path, name: str) -> NDArray[Any]:
    with _open(path) as file:
        return file.get_tensor(name)


def _open(path: Path) -> Any:
    try:
        return safe_open(path, framework="numpy")
    except SafetensorError as error:
        with path.open("rb") as file:
            if file.read(23) == b"version https://git-lfs":
                raise InputError(f"{path} is a Git LFS pointer. Run `git lfs pull`.") from None
        raise InputError(
            f"{path} is cut short or is not safetensors ({first_line(error)}). Fetch it again."
        ) from None
