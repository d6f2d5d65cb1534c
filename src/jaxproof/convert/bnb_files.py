"""Reads the NF4 tensors of a checkpoint that bitsandbytes quantized, such as a `-bnb-4bit` repo.

    NAME                                  the codes, as bytes under any dtype
    NAME.absmax                           a scale for each block
    NAME.quant_map                        the 16 values
    NAME.quant_state.bitsandbytes__nf4    JSON, as bytes

With double quantization, `absmax` has 8-bit codes in its turn, which `NAME.nested_quant_map` and
`NAME.nested_absmax` decode.
"""

import math
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError, model_validator

from jaxproof.convert.nf4 import PackedMatrix
from jaxproof.convert.tensors import Index, StoredTensor
from jaxproof.io.errors import InputError
from jaxproof.io.validation import Count, Number
from jaxproof.models.nf4 import BLOCK, VALUES

_STATE = ".quant_state.bitsandbytes__nf4"


class _QuantState(BaseModel):
    quant_type: Literal["nf4"]
    shape: tuple[Count, Count]  # [outputs, inputs], even for GPT-2's Conv1D.
    blocksize: Annotated[Count, Field(le=4096)]
    nested_blocksize: Annotated[Count, Field(le=4096)] | None = None
    nested_offset: Number = 0.0

    @model_validator(mode="after")
    def _check_nesting(self) -> Self:
        if (self.nested_blocksize is not None) != ("nested_offset" in self.model_fields_set):
            raise ValueError("double quantization needs both its block size and its offset")
        return self


@dataclass(frozen=True)
class Nf4Tensor(StoredTensor):
    """`read` gives its values in float32, and `packed` its own codes and scales."""

    packed: Callable[[], PackedMatrix]


def dequantized(
    tensors: Mapping[str, StoredTensor], transposed: Container[str] = ()
) -> dict[str, StoredTensor]:
    """With one `Nf4Tensor` in place of each quantized matrix's tensors.

    Those in `transposed` read as [inputs, outputs], as they were before they were quantized.
    """
    result = dict(tensors)
    for name in [key.removesuffix(_STATE) for key in tensors if key.endswith(_STATE)]:
        state = _read_state(result.pop(name + _STATE))
        parts = _pop_parts(result, name, state)
        packed = partial(_read_packed, state, *parts)
        shape = state.shape[::-1] if name in transposed else state.shape
        read = partial(_read_values, packed, name in transposed)
        result[name] = Nf4Tensor(parts[0].name, shape, "float32", read, packed)
    return result


def _read_state(tensor: StoredTensor) -> _QuantState:
    try:
        state = _QuantState.model_validate_json(tensor.read().tobytes())
    except ValidationError:
        raise InputError(f"{tensor.name} doesn't describe a matrix in NF4.") from None
    if state.blocksize % BLOCK:
        raise InputError(f"{tensor.name} has blocks of {state.blocksize}, not of {BLOCK} or more.")
    return state


def _pop_parts(
    tensors: dict[str, StoredTensor], name: str, state: _QuantState
) -> list[StoredTensor]:
    """The arguments of `_read_packed`, each checked for its size."""

    def pop(suffix: str, count: int, dtype: str) -> StoredTensor:
        tensor = tensors.pop(name + suffix, None)
        if tensor is None:
            raise InputError(f"{name}{suffix} is missing, so that matrix can't be dequantized.")
        has_dtype = tensor.dtype == dtype or not suffix
        if not has_dtype or tensor.nbytes != count * np.dtype(dtype).itemsize:
            raise InputError(f"{tensor.name} doesn't fit an NF4 matrix of {list(state.shape)}.")
        return tensor

    size = math.prod(state.shape)
    blocks = math.ceil(size / state.blocksize)
    parts = [pop("", math.ceil(size / 2), "uint8"), pop(".quant_map", VALUES.size, "float32")]
    if state.nested_blocksize is None:
        return [*parts, pop(".absmax", blocks, "float32")]
    return [
        *parts,
        pop(".absmax", blocks, "uint8"),
        pop(".nested_quant_map", 256, "float32"),
        pop(".nested_absmax", math.ceil(blocks / state.nested_blocksize), "float32"),
    ]


def _read_packed(state: _QuantState, *parts: StoredTensor) -> PackedMatrix:
    codes, values, scales, *nested = (part.read().ravel() for part in parts)
    if not np.array_equal(values, VALUES):
        raise InputError(f"{parts[1].name} is not NF4's table of values.")
    if state.nested_blocksize is not None:
        table, outer_scales = nested
        outer_scales = np.repeat(outer_scales, state.nested_blocksize)[: scales.size]
        scales = table[scales] * outer_scales + np.float32(state.nested_offset)
    return PackedMatrix.from_blocks(codes.view(np.uint8), scales, state.shape, state.blocksize)


def _read_values(
    packed: Callable[[], PackedMatrix], is_transposed: bool, index: Index = ()
) -> NDArray[Any]:
    values = packed().dequantized()
    return (values.T if is_transposed else values)[index]
