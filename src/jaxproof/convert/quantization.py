"""QLoRA's base: which weights are held in NF4, and their way from the files to the devices."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from haliax import NamedArray

from jaxproof.convert import layout, nf4
from jaxproof.convert.adapters import module_names
from jaxproof.convert.families.base import Family
from jaxproof.convert.families.multimodal import name_in_memory
from jaxproof.convert.nf4 import PackedMatrix, QuantizedWeight
from jaxproof.convert.tensors import entry_at
from jaxproof.distributed.sharding import Sharding
from jaxproof.models.architecture import Architecture
from jaxproof.models.initialization import HostWeights
from jaxproof.models.nf4 import BLOCK, part_layouts

# Gemma 4's. It takes the values that bitsandbytes gives it, and is small enough to hold as floats.
_OUTSIDE_THE_BLOCKS = "layer_projection.weight"


def quantized(hf_config: Family, weights: HostWeights) -> Iterator[tuple[str, Any]]:
    """With the blocks' projections in NF4, lazily. A pre-quantized model stays as it is stored."""
    if hf_config.quantization_config is not None:
        yield from weights
        return
    links = {name: link for link in _projections(hf_config) for name in link.weights}
    waiting = {}  # For the other parts of a fused tensor.
    for name, weight in weights:
        link = links.get(name)
        if name == _OUTSIDE_THE_BLOCKS:
            yield name, nf4.quantize(np.asarray(weight)).dequantized()
        elif link is None:
            yield name, weight
        elif len(link.weights) == 1 or link.output_axis or weight.shape[-1] % BLOCK == 0:
            yield name, QuantizedWeight.of(weight.shape, partial(_quantize, weight))
        else:
            waiting[name] = weight
            if link.weights.keys() <= waiting.keys():
                parts = [waiting.pop(each) for each in link.weights]
                for each, part in zip(link.weights, parts, strict=True):
                    matrix = partial(_quantize_fused, link, parts, each)
                    yield each, QuantizedWeight.of(part.shape, matrix)


def place(
    sharding: Sharding,
    architecture: Architecture,
    weights: HostWeights,
    dtype_of: Callable[[str], str | None] = lambda name: None,
) -> dict[str, NamedArray]:
    """`Sharding.place_weights`, but quantized weights stay so. Floats take `dtype_of(name)`."""
    axes = architecture.weight_axes()
    placed: dict[str, NamedArray] = {}
    for name, weight in weights:
        if not isinstance(weight, QuantizedWeight):
            placed |= sharding.place(axes, iter([(name, weight)]), dtype_of(name))
            continue
        layouts = part_layouts(name, axes[name], len(weight.unquantized), dtype_of(name))
        parts = weight.parts(name)
        for part, (own_axes, dtype) in layouts.items():
            placed |= sharding.place({part: own_axes}, iter([(part, parts.pop(part))]), dtype)
    return placed


def expected_in_nf4(hf_config: Family) -> dict[str, int]:
    """The weights that `quantized` gives in NF4, each with its number of unquantized layers.

    This goes by config.json alone, so that a plan fetches no weights. A run goes by the tensors.
    """
    stored = hf_config.quantization_config
    skipped = (stored or {}).get("llm_int8_skip_modules") or ()
    # bitsandbytes quantizes only linear modules. Experts stopped being those in transformers 5.
    version = str((hf_config.model_extra or {}).get("transformers_version"))
    expected: dict[str, int] = {}
    for link in _projections(hf_config):
        if stored and (link.output_axis or (link.experts and not version.startswith("4."))):
            continue
        count = sum(_is_skipped(module, skipped) for module in module_names(link))
        if link.is_packable(count):
            expected |= dict.fromkeys(link.weights, count)
    return expected


def _is_skipped(module: str, patterns: Sequence[str]) -> bool:
    """Each pattern is a parent's name, a name's end or, from transformers 5, a regular expression.

    A multimodal model's patterns may have the names of an older layout.
    """
    for pattern in map(name_in_memory, map(str, patterns)):
        if f".{pattern}." in f".{module}" or module.endswith(pattern):
            return True
        with suppress(re.error):
            if re.match(rf"({pattern})((?<=\.)|\.|$)", module):
                return True
    return False


def _projections(hf_config: Family) -> list[layout.TensorLink]:
    return [link for link in layout.tensor_links(hf_config) if link.is_projection]


def _quantize(weight: Any, *place: int) -> PackedMatrix:
    return nf4.quantize(entry_at(weight, place))


def _quantize_fused(
    link: layout.TensorLink, weights: Sequence[Any], name: str, *place: int
) -> PackedMatrix:
    """Where blocks run on from row to row, a part's scales depend on its neighbours in torch."""
    single = replace(link, stacked=False, transposed=False)
    _, tensor = next(single.to_tensors([entry_at(weight, place) for weight in weights]))
    return link.packed_part(nf4.quantize(tensor), name)
