"""Weights that stay in their files until a part of one is needed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Index = tuple[slice, ...]

_ALIGNMENT = 64  # On the CPU, JAX takes over a buffer that is aligned so, and copies any other.


@dataclass(frozen=True)
class LazyArray:
    """Indexed like an array, with a slice for each of its first axes. Each use reads again."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Index], NDArray[Any]]  # Given a slice for every axis.

    def __getitem__(self, index: slice | Index) -> NDArray[Any]:
        given = index if isinstance(index, tuple) else (index,)
        return self.read((*given, *[slice(None)] * (len(self.shape) - len(given))))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[()], dtype)


def stacked(
    shape: tuple[int, ...], dtype: DTypeLike, layer: Callable[[int], NDArray[Any]]
) -> LazyArray:
    """An array whose slices along the first axis are read one at a time."""

    def read(index: Index) -> NDArray[Any]:
        ranges = [range(size)[part] for size, part in zip(shape, index, strict=True)]
        result = aligned_empty(tuple(map(len, ranges)), dtype)
        for row, number in enumerate(ranges[0]):
            result[row] = layer(number)[index[1:]]
        return result

    return LazyArray(shape, np.dtype(dtype), read)


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    block = np.empty(size + _ALIGNMENT, np.uint8)
    start = -block.ctypes.data % _ALIGNMENT
    return block[start : start + size].view(dtype).reshape(shape)
