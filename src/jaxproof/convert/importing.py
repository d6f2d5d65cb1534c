"""Turns the tensors of Hugging Face's files into our weights, as lazy arrays."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxproof.convert import bnb_files, mxfp4
from jaxproof.convert.families import multimodal
from jaxproof.convert.families.base import Family
from jaxproof.convert.layout import TensorLink, links_for, tensor_links, tensor_name
from jaxproof.convert.mismatches import mismatch_table, mismatches
from jaxproof.convert.nf4 import PackedMatrix, QuantizedWeight
from jaxproof.convert.tensor_files import open_tensors
from jaxproof.convert.tensors import (
    FLOAT_TYPES,
    Index,
    LazyArray,
    StoredTensor,
    common_type,
    nested,
    stacked,
    stacked_tensors,
)
from jaxproof.io.errors import InputError

_COMPARED_AT_ONCE = 1 << 22


def open_weights(hf_config: Family, paths: Iterable[Path], origin: object) -> dict[str, LazyArray]:
    """Our weights as lazy arrays, each in its stored dtype. Only the files' headers are read."""
    return fit_weights(hf_config, open_tensors(paths), origin, "its config.json")


def open_other_tensors(hf_config: Family, paths: Iterable[Path]) -> list[StoredTensor]:
    """The tensors that `open_weights` leaves out, such as a vision tower's."""
    others = {t.name: t for t in open_tensors(paths) if hf_config.passes_through(t.name)}
    return list(bnb_files.dequantized(others).values())


def fit_weights(
    hf_config: Family, stored: Iterable[StoredTensor], origin: object, config: object
) -> dict[str, LazyArray]:
    """Our weights, from tensors with Hugging Face's names. One error lists all that don't fit.

    In that error, `origin` names the tensors' source, and `config` that of `hf_config`.
    """
    named = list(_with_full_names(hf_config, stored))
    tensors = mxfp4.dequantized(dict(named)) if hf_config.dequantizes else dict(named)
    if hf_config.quantization_config is not None:
        transposed = {
            n for link in tensor_links(hf_config) if link.transposed for n in link.tensors
        }
        tensors = bnb_files.dequantized(tensors, transposed)
    if hf_config.architecture().tied_embeddings:
        _merge_tied(hf_config, tensors, origin)
    problems = [
        *mismatches(hf_config, {name: tensor.shape for name, tensor in tensors.items()}),
        *(
            f"{name} holds {tensor.dtype}, not floats; quantized weights can't be read"
            for name, tensor in tensors.items()
            if tensor.dtype not in FLOAT_TYPES
        ),
        *(
            f"{name} is stored more than once"
            for name, count in Counter(name for name, _ in named).items()
            if count > 1
        ),
    ]
    if problems:
        raise InputError(mismatch_table(f"The weights of {origin} don't fit {config}:", problems))
    is_quantized = any(isinstance(tensor, bnb_files.Nf4Tensor) for tensor in tensors.values())
    if hf_config.quantization_config is not None and not is_quantized:
        raise InputError(
            f"The weights of {origin} are floats, but {config} says that they are in NF4. "
            "Delete quantization_config from it. To quantize them, set lora.quantize."
        )
    weights: dict[str, LazyArray] = {}
    for link in links_for(hf_config, tensors):
        weights |= _quantized_weights(link, tensors) or dict(_lazy_weights(link, tensors))
    return weights


def _quantized_weights(
    link: TensorLink, tensors: Mapping[str, StoredTensor]
) -> dict[str, LazyArray]:
    """With the checkpoint's own codes. It is empty if the weights are to be held as floats."""
    stored = dict(zip(link.places, (tensors[name] for name in link.tensors), strict=True))
    floats = [place for place, each in stored.items() if not isinstance(each, bnb_files.Nf4Tensor)]
    if not link.is_packable(len(floats)):
        return {}

    def matrix(name: str, *place: int) -> PackedMatrix | NDArray[Any]:
        tensor = stored[place]
        if isinstance(tensor, bnb_files.Nf4Tensor):
            return link.packed_part(tensor.packed(), name)
        return link.part(tensor.read(), name)

    layers = tuple(place[0] for place in floats)
    return {
        name: QuantizedWeight.of(link.stack + shape, partial(matrix, name), layers)
        for name, shape in link.weights.items()
    }


def _lazy_weights(
    link: TensorLink, tensors: Mapping[str, StoredTensor]
) -> Iterator[tuple[str, LazyArray]]:
    stored = [tensors[name] for name in link.tensors]
    dtype = np.dtype(common_type(tensor.dtype for tensor in stored))
    as_stored = len(link.weights) == 1 and not link.transposed

    def read(name: str, layer: int) -> NDArray[Any]:
        return link.part(stored[layer].read(), name)

    def read_expert(name: str, layer: int, expert: int) -> NDArray[Any]:
        tensor = stored[layer].read((slice(expert, expert + 1),))
        return link.part(tensor, name).squeeze(0)

    def experts_of(layer: int) -> LazyArray:
        return stacked_tensors(stored[layer * link.experts : (layer + 1) * link.experts], dtype)

    def read_part(name: str, index: Index) -> NDArray[Any]:
        # An embedding is read straight from its file, and only the rows that are asked for.
        return stored[0].read(index) if as_stored else read(name, 0)[index]

    for name, shape in link.weights.items():
        if link.experts:
            assert as_stored, "no family fuses or transposes the tensors of a single expert"
            yield name, stacked(link.stack + shape, dtype, experts_of)
        elif link.output_axis:
            yield name, nested(2, link.stack + shape, dtype, partial(read_expert, name))
        elif link.stacked and as_stored:
            yield name, stacked_tensors(stored, dtype)
        elif link.stacked:
            yield name, stacked((len(stored), *shape), dtype, partial(read, name))
        else:
            yield name, LazyArray(shape, dtype, partial(read_part, name))


def _with_full_names(
    hf_config: Family, tensors: Iterable[StoredTensor]
) -> Iterator[tuple[str, StoredTensor]]:
    """The text model's tensors that aren't buffers, named as in a model with an LM head."""
    head = tensor_name(hf_config, "output_embedding").removesuffix("weight")
    prefix = hf_config.base_prefix
    for tensor in tensors:
        if hf_config.passes_through(tensor.name):
            continue
        if hf_config.wrapper is not None:
            name = multimodal.name_in_memory(tensor.name)
        else:  # A text model that transformers took out of its wrapper keeps that prefix.
            name = tensor.name.replace(multimodal.TEXT_MODEL, prefix)
            name = name if name.startswith((head, prefix)) else prefix + name
        if not name.endswith(hf_config.buffers):
            yield name, tensor


def _merge_tied(hf_config: Family, tensors: dict[str, StoredTensor], origin: object) -> None:
    """A tied matrix may be stored under either of its names, or under both."""
    head = tensors.pop(tensor_name(hf_config, "output_embedding"), None)
    if head is None:
        return
    embedding = tensors.setdefault(tensor_name(hf_config, "token_embedding"), head)
    if embedding is not head and not _are_equal(embedding, head):
        raise InputError(
            f"{origin} has tie_word_embeddings, but {head.name} differs from {embedding.name}. "
            "To use both, set it to false in config.json."
        )


def _are_equal(one: StoredTensor, other: StoredTensor) -> bool:
    """Compared in blocks, since an embedding can take gigabytes."""
    if one.shape != other.shape or not one.shape:
        return False
    rows = max(1, _COMPARED_AT_ONCE // max(1, prod(one.shape[1:])))
    blocks = [(slice(start, start + rows),) for start in range(0, one.shape[0], rows)]
    return all(
        np.array_equal(one.read(block).astype("f"), other.read(block).astype("f"), equal_nan=True)
        for block in blocks
    )
