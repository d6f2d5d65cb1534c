"""Lazy tensors, which stay in their files until a slice of one is needed.

They let a model load, merge and export with about one tensor in host memory at a time.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from io import BufferedReader
from math import prod
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (teaches NumPy the names of bfloat16 and the float8 types)
import numpy as np
from numpy.typing import DTypeLike, NDArray

from jaxproof.io.errors import InputError

Index = tuple[slice, ...]
Shape = tuple[int, ...]

FLOAT_TYPES = (
    "float64",
    "float32",
    "bfloat16",
    "float16",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
)
MAX_AXES = 32
READER_THREADS = 4

_ALIGNMENT = 64  # On the CPU, JAX adopts a buffer that has this alignment, and copies any other.
_BLOCK_BYTES = 8 << 20  # The scratch buffer for a tensor that is not contiguous in its file.
_MAX_EXPANDED_BYTES = 64 << 20  # How large a tensor may be, if it is larger than its storage.


@dataclass(frozen=True)
class LazyArray:
    """An array that is read when it is sliced, or given to `np.asarray`. Nothing is cached."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Index], NDArray[Any]]  # Given a slice for every axis.

    def __getitem__(self, index: slice | Index) -> NDArray[Any]:
        given = index if isinstance(index, tuple) else (index,)
        return self.read((*given, *[slice(None)] * (len(self.shape) - len(given))))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[()], dtype)


def stacked(
    shape: tuple[int, ...], dtype: DTypeLike, layer: Callable[[int], NDArray[Any] | LazyArray]
) -> LazyArray:
    """A lazy `np.stack` of `layer(0)`, `layer(1)` and so on, which reads only those asked for."""

    def read(index: Index) -> NDArray[Any]:
        ranges = [range(size)[part] for size, part in zip(shape, index, strict=True)]
        result = aligned_empty(tuple(map(len, ranges)), dtype)
        for row, number in enumerate(ranges[0]):
            result[row] = layer(number)[index[1:]]
        return result

    return LazyArray(shape, np.dtype(dtype), read)


def nested(
    depth: int, shape: Shape, dtype: DTypeLike, entry: Callable[..., NDArray[Any]]
) -> LazyArray:
    """`stacked` along the first `depth` axes, such as from `entry(layer, expert)`."""
    if depth == 1:
        return stacked(shape, dtype, entry)
    return stacked(shape, dtype, lambda i: nested(depth - 1, shape[1:], dtype, partial(entry, i)))


def entry_at(array: Any, place: Sequence[int]) -> NDArray[Any]:
    """`array[place]` on the host. Of a lazy array, no more than that is read."""
    found = np.asarray(array[tuple(slice(i, i + 1) for i in place)])
    return found.reshape(found.shape[len(place) :])


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """`np.empty`, aligned so that JAX can use the buffer without copying it."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    block = np.empty(size + _ALIGNMENT, np.uint8)
    start = -block.ctypes.data % _ALIGNMENT
    return block[start : start + size].view(dtype).reshape(shape)


@dataclass(frozen=True)
class StoredTensor:
    """A tensor of a weight file. `read()` gives a new array, and `read(slices)` a part of it."""

    name: str
    shape: Shape
    dtype: str  # NumPy's name.
    read: Callable[..., NDArray[Any]]  # It keeps no file open or mapped.

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * np.dtype(self.dtype).itemsize


OtherTensors = Callable[[], Sequence[StoredTensor]]
"""Opens the tensors that go unused and unchanged into an export, such as a vision tower's."""


def held_in_memory(tensors: Iterable[StoredTensor]) -> OtherTensors:
    """Read `tensors` now, so that they outlast their files."""
    held = [replace(tensor, read=partial(np.asarray, tensor.read())) for tensor in tensors]
    return lambda: held


def in_file(
    path: Path, name: str, dtype: str, shape: Shape, strides: Shape, start: int, end: int
) -> StoredTensor:
    """The tensor that starts at byte `start`. As in torch, `strides` count elements, not bytes.

    Raises ValueError unless it lies before byte `end`.
    """
    itemsize = np.dtype(dtype).itemsize
    # The stride of an axis of size 1 is never used, and may be anything.
    steps = tuple(
        stride * itemsize * (size > 1) for size, stride in zip(shape, strides, strict=True)
    )
    if all(shape) and start + _span(shape, steps, itemsize) > end:
        raise ValueError(f"{name} reaches beyond its storage")
    # A stride of 0 lets a few bytes claim any size.
    if prod(max(size, 1) for size in shape) * itemsize > max(end - start, _MAX_EXPANDED_BYTES):
        raise ValueError(f"{name} is far larger than its storage")
    return StoredTensor(name, shape, dtype, _FileReader(path, dtype, shape, steps, start))


def stacked_tensors(tensors: Sequence[StoredTensor], dtype: np.dtype[Any]) -> LazyArray:
    """`stacked` for tensors as they are stored. A whole stack is read in place, on threads."""
    shape = (len(tensors), *tensors[0].shape)
    by_layer = stacked(shape, dtype, lambda layer: tensors[layer].read())
    readers = [t.read for t in tensors if isinstance(t.read, _FileReader) and t.dtype == dtype]

    def read(index: Index) -> NDArray[Any]:
        if len(readers) < len(tensors) or any(part != slice(None) for part in index):
            return by_layer.read(index)
        result = aligned_empty(shape, dtype)
        with ThreadPoolExecutor(READER_THREADS) as pool:
            list(pool.map(_FileReader.read_into, readers, result))
        return result

    return LazyArray(shape, dtype, read)


def common_type(types: Iterable[str]) -> str:
    """A float dtype that holds the values of all of `types` exactly."""
    distinct = set(types)
    if len(distinct) == 1:
        return distinct.pop()
    return "float64" if "float64" in distinct else "float32"


def row_major(shape: Shape) -> Shape:
    """The strides of a tensor that is contiguous, in C order."""
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def cut_short(path: Path, needed: int) -> InputError:
    """The error for a truncated file, which is usually an interrupted download."""
    size = path.stat().st_size
    return InputError(f"{path} is cut short: it has {size:,} of {needed:,} bytes. Fetch it again.")


@dataclass(frozen=True)
class _FileReader:
    path: Path
    dtype: str
    shape: Shape
    steps: Shape  # In bytes.
    start: int

    def __call__(self, index: Index = ()) -> NDArray[Any]:
        parts = (*index, *[slice(None)] * (len(self.shape) - len(index)))
        ranges = [range(size)[part] for size, part in zip(self.shape, parts, strict=True)]
        if any(each.step < 0 for each in ranges):
            return self()[index].copy()
        axes = list(zip(ranges, self.steps, strict=True))
        start = self.start + sum(each.start * step for each, step in axes)
        steps = tuple(each.step * step for each, step in axes)
        result = aligned_empty(tuple(map(len, ranges)), self.dtype)
        replace(self, start=start, steps=steps).read_into(result)
        return result

    def read_into(self, result: NDArray[Any]) -> None:
        if result.size == 0:
            return
        try:
            with self.path.open("rb") as file:
                _gather(file, self.start, self.steps, result)
        except OSError as error:
            raise InputError(f"Can't read {self.path}: {error.strerror}.") from None


def _gather(file: BufferedReader, start: int, steps: Shape, result: NDArray[Any]) -> None:
    """Fill `result`, whose elements lie `steps` bytes apart in the file.

    A contiguous tensor is read in place. Any other is halved until a piece fits a scratch buffer.
    """
    axes = list(zip(result.shape, steps, result.strides, strict=True))
    if result.flags.c_contiguous and all(size == 1 or step == own for size, step, own in axes):
        _fill(file, start, result.reshape(-1).view(np.uint8))
        return
    span = _span(result.shape, steps, result.itemsize)
    reaches = [(size - 1) * step for size, step, _ in axes]
    axis = reaches.index(max(reaches))
    # Halves that overlap in the file would have the same bytes read over and over.
    if span > _BLOCK_BYTES and span - reaches[axis] <= steps[axis]:
        first, second = np.array_split(result, 2, axis)
        _gather(file, start, steps, first)
        _gather(file, start + first.shape[axis] * steps[axis], steps, second)
    else:
        block = np.empty(span, np.uint8)
        _fill(file, start, block)
        result[...] = np.ndarray(result.shape, result.dtype, block.data, strides=steps)


def _fill(file: BufferedReader, start: int, block: NDArray[np.uint8]) -> None:
    file.seek(start)
    if file.readinto(block.data) < block.size:
        raise cut_short(Path(file.name), start + block.size)


def _span(shape: Shape, steps: Shape, itemsize: int) -> int:
    """The bytes from the start of a tensor's first element to the end of its last."""
    return itemsize + sum((size - 1) * step for size, step in zip(shape, steps, strict=True))
