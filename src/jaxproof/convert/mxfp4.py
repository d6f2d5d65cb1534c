"""Reads MXFP4, the 4-bit format in which gpt-oss's experts are published.

A matrix is stored as `NAME_blocks` [expert, output, block, 16], with two E2M1 floats in each byte,
and `NAME_scales` [expert, output, block], with a biased exponent for each block of 32 inputs.
bfloat16 holds every such value exactly.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxproof.convert.tensors import Index, StoredTensor, stacked

_BLOCK = 32
_EXPONENT_BIAS = 127
_MAGNITUDES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)
_VALUES = np.concatenate([_MAGNITUDES, -_MAGNITUDES])  # The highest of the 4 bits is the sign.
# The two values of each byte, with that of its low bits first.
_PAIRS = np.stack([np.tile(_VALUES, 16), np.repeat(_VALUES, 16)], axis=1)


def dequantized(tensors: Mapping[str, StoredTensor]) -> dict[str, StoredTensor]:
    """With a lazy `NAME` [expert, input, output] in place of each well-formed pair of tensors."""
    result = dict(tensors)
    for stored, blocks in tensors.items():
        name = stored.removesuffix("_blocks")
        scales = tensors.get(f"{name}_scales")
        if scales is None or name in tensors or not _are_a_pair(blocks, scales):
            continue
        experts, outputs, count = scales.shape
        shape = (experts, count * _BLOCK, outputs)
        del result[stored], result[f"{name}_scales"]
        result[name] = StoredTensor(name, shape, "bfloat16", partial(_read, blocks, scales, shape))
    return result


def _are_a_pair(blocks: StoredTensor, scales: StoredTensor) -> bool:
    has_shapes = len(scales.shape) == 3 and blocks.shape == (*scales.shape, _BLOCK // 2)
    return has_shapes and blocks.dtype == scales.dtype == "uint8"


def _read(
    blocks: StoredTensor, scales: StoredTensor, shape: tuple[int, ...], index: Index = ()
) -> NDArray[Any]:
    def matrix(expert: int) -> NDArray[Any]:
        packed, exponents = (
            each.read((slice(expert, expert + 1),))[0] for each in (blocks, scales)
        )
        values = _PAIRS[packed].reshape(*exponents.shape, _BLOCK)
        scaled = np.ldexp(values, exponents[..., None].astype(np.int32) - _EXPONENT_BIAS)
        return np.transpose(scaled.reshape(len(scaled), -1))

    return stacked(shape, "bfloat16", matrix)[index]
