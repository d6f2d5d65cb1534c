"""NF4 in host memory: quantizing a matrix to bitsandbytes' own bits, and lazy quantized weights.

This is NumPy, so the codes are the same on every platform. `models/nf4.py` has the layout.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from jaxproof.convert import tensors
from jaxproof.convert.tensors import LazyArray, Shape
from jaxproof.models.nf4 import BLOCK, VALUES, part_names

_MIDPOINTS = (VALUES[:-1] + VALUES[1:]) / 2
_PAIRS = np.stack([np.repeat(VALUES, 16), np.tile(VALUES, 16)], axis=1)  # For each byte.
_SMALLEST_SCALE = np.float32(1e-38)
_CHUNK = 1 << 17  # Values. So many stay in the processor's cache for all the passes over them.


class PackedMatrix(NamedTuple):
    """A matrix [outputs, inputs], a row at a time."""

    codes: NDArray[np.uint8]
    scales: NDArray[np.float32]

    @classmethod
    def from_blocks(
        cls, codes: NDArray[np.uint8], scales: NDArray[np.float32], shape: Shape, block: int = BLOCK
    ) -> Self:
        """From bitsandbytes' flat arrays, whose blocks and bytes run on from row to row."""
        outputs, inputs = shape
        size, group = outputs * inputs, math.gcd(inputs, BLOCK)
        if inputs % 2:
            rows = np.stack([codes >> 4, codes & 15], axis=1).ravel()[:size].reshape(shape)
            codes = _in_pairs(np.pad(rows, ((0, 0), (0, 1))).ravel())
        by_group = np.repeat(scales, block // group)[: size // group]
        return cls(codes.reshape(outputs, -1), by_group.reshape(outputs, -1))

    def dequantized(self) -> NDArray[np.float32]:
        outputs, groups = self.scales.shape
        values = np.take(_PAIRS, self.codes, axis=0).reshape(outputs, -1)
        inputs = values.shape[1] // groups * groups  # An odd row ends in padding.
        grouped = values[:, :inputs].reshape(outputs, groups, -1)
        grouped *= self.scales[..., None]
        return grouped.reshape(outputs, inputs)


def quantize(matrix: NDArray[Any]) -> PackedMatrix:
    """As `bitsandbytes.functional.quantize_4bit(matrix, quant_type="nf4")`."""
    flat = matrix.ravel()
    codes = np.empty(math.ceil(flat.size / 2), np.uint8)
    scales = np.empty(math.ceil(flat.size / BLOCK), np.float32)
    for start in range(0, flat.size, _CHUNK):
        end = start + _CHUNK
        normalized, scales[start // BLOCK : end // BLOCK] = _normalized(flat[start:end])
        # The nearest value's index is the number of midpoints below. A search takes far longer.
        nearest = np.zeros(normalized.size, np.uint8)
        for midpoint in _MIDPOINTS:
            nearest += (normalized > midpoint).view(np.uint8)
        own = codes[start // 2 : end // 2]
        own[:] = _in_pairs(nearest)[: own.size]
    return PackedMatrix.from_blocks(codes, scales, matrix.shape)


@np.errstate(invalid="ignore")  # What is not finite stays so, through its scale.
def _normalized(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.float32]]:
    """Each block divided by its largest magnitude, and those. The last is padded with zeros."""
    missing = -values.size % BLOCK
    blocks = (np.pad(values, (0, missing)) if missing else values).astype(np.float32)
    blocks = blocks.reshape(-1, BLOCK)
    # Magnitudes sort as their bits do, and NumPy's maximum is much faster on integers.
    scales = np.abs(blocks).view(np.int32).max(axis=1).view(np.float32)
    divisors = np.maximum(scales, _SMALLEST_SCALE)
    normalized = blocks * (1 / divisors)[:, None]
    if missing:  # bitsandbytes treats a short block apart, and that rounds differently.
        normalized[-1], scales[-1] = blocks[-1] / divisors[-1], divisors[-1]
    return normalized.ravel(), scales


def _in_pairs(codes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    both = codes.view("<u2")
    return (both << 4 | both >> 8).astype(np.uint8)


@dataclass(frozen=True)
class QuantizedWeight(LazyArray):
    """A stack of matrices that goes to the devices in NF4. Read as an array, it is float32."""

    # Given a layer, and any expert. It is an array of floats in the layers `unquantized`.
    matrix: Callable[..., Any]
    unquantized: tuple[int, ...] = ()

    @classmethod
    def of(cls, shape: Shape, matrix: Callable[..., Any], unquantized: Shape = ()) -> Self:
        def values(*place: int) -> NDArray[Any]:
            found = matrix(*place)
            return found if place[0] in unquantized else found.dequantized()

        read = tensors.nested(len(shape) - 2, shape, np.float32, values).read
        return cls(shape, np.dtype(np.float32), read, matrix, unquantized)

    def parts(self, name: str) -> dict[str, NDArray[Any]]:
        """The arrays that stand for it on the devices. Each thread holds one matrix's floats."""
        *stack, outputs, inputs = self.shape
        groups = inputs // math.gcd(inputs, BLOCK)
        codes = tensors.aligned_empty((*stack, outputs, math.ceil(inputs / 2)), np.uint8)
        scales = tensors.aligned_empty((*stack, outputs, groups), np.float32)

        def fill(place: Shape) -> None:
            is_skipped = place[0] in self.unquantized
            codes[place], scales[place] = (0, 0) if is_skipped else self.matrix(*place)

        with ThreadPoolExecutor(tensors.READER_THREADS) as pool:
            list(pool.map(fill, np.ndindex(*stack)))
        arrays = [codes, scales]
        if self.unquantized:
            slots = np.full(stack, -1, np.int32)
            slots[list(self.unquantized)] = range(len(self.unquantized))
            arrays += [np.stack([self.matrix(layer) for layer in self.unquantized]), slots]
        return dict(zip(part_names(name), arrays, strict=False))


def packed(weights: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """With the parts of each quantized weight in its place."""
    for name, weight in weights:
        if isinstance(weight, QuantizedWeight):
            yield from weight.parts(name).items()
        else:
            yield name, weight


def unpacked(arrays: Mapping[str, Any], name: str, shape: Shape) -> Any:
    """The weight `name` among a loaded model's arrays, whether they hold it or its parts."""
    if name in arrays:
        return arrays[name]
    codes, scales, floats, slot = map(arrays.get, part_names(name))
    unquantized = () if slot is None else tuple(np.flatnonzero(np.asarray(slot) >= 0).tolist())

    def matrix(*place: int) -> Any:
        if place[0] in unquantized:
            return tensors.entry_at(floats, [unquantized.index(place[0])])
        return PackedMatrix(*map(partial(tensors.entry_at, place=place), (codes, scales)))

    return QuantizedWeight.of(shape, matrix, unquantized)
