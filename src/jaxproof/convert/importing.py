"""Reads a Hugging Face model's weights, after checking them against its config."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxproof.convert import layout, lazy
from jaxproof.convert.family import Family
from jaxproof.convert.lazy import LazyArray
from jaxproof.convert.tensor_files import FLOAT_TYPES, StoredTensor, open_tensors
from jaxproof.errors import InputError, listing
from jaxproof.models.initialization import HostWeights


def open_weights(settings: Family, paths: Iterable[Path], origin: object) -> dict[str, LazyArray]:
    """Our weights, each in the type that it was stored in. Only the files' headers are read."""
    tensors = _index(settings, open_tensors(paths))
    if settings.architecture().tied_embeddings:
        _merge_tied(settings, tensors, origin)
    if problems := _problems(settings, tensors):
        title = f"The weights of {origin} don't fit its config.json:"
        raise InputError(listing(title, problems, limit=8))
    return dict(pair for link in layout.links(settings) for pair in _parts(link, tensors))


def read_weights(settings: Family, paths: Iterable[Path], origin: object) -> HostWeights:
    """`open_weights`, with each weight read whole in its turn."""
    for name, weight in open_weights(settings, paths, origin).items():
        yield name, np.asarray(weight)


def _parts(
    link: layout.Link, tensors: Mapping[str, StoredTensor]
) -> Iterator[tuple[str, LazyArray]]:
    stored = [tensors[name] for name in link.tensors]
    types = {tensor.dtype for tensor in stored}
    dtype = np.dtype(types.pop() if len(types) == 1 else max({"float32"} | types & {"float64"}))

    def read(name: str, layer: int) -> NDArray[Any]:
        return dict(replace(link, stacked=False).to_weights([stored[layer].read()]))[name]

    for name, shape in link.weights.items():
        if link.stacked:
            yield name, lazy.stacked((len(stored), *shape), dtype, partial(read, name))
        else:
            yield name, LazyArray(shape, dtype, lambda index, name=name: read(name, 0)[index])  # type: ignore[misc]


def _index(settings: Family, tensors: Iterable[StoredTensor]) -> dict[str, StoredTensor]:
    """The files' tensors, under the names that a model with a language head gives them."""
    head = layout.tensor_name(settings, "output_embedding").removesuffix("weight")
    prefix = settings.base_prefix
    return {
        tensor.name if tensor.name.startswith((head, prefix)) else prefix + tensor.name: tensor
        for tensor in tensors
        if not tensor.name.endswith(settings.buffers)
    }


def _merge_tied(settings: Family, tensors: dict[str, StoredTensor], origin: object) -> None:
    """A tied matrix may be stored under either of its names, or under both."""
    head = tensors.pop(layout.tensor_name(settings, "output_embedding"), None)
    if head is None:
        return
    embedding = tensors.setdefault(layout.tensor_name(settings, "token_embedding"), head)
    if embedding is not head and not np.array_equal(embedding.read(), head.read(), equal_nan=True):
        raise InputError(
            f"{origin} has tie_word_embeddings, but {head.name} differs from {embedding.name}. "
            "To use both, set it to false in config.json."
        )


def _problems(settings: Family, tensors: Mapping[str, StoredTensor]) -> list[str]:
    return layout.mismatches(settings, {name: t.shape for name, t in tensors.items()}) + [
        f"{name} is {tensor.dtype}, and only floats are read"
        for name, tensor in tensors.items()
        if tensor.dtype not in FLOAT_TYPES
    ]
