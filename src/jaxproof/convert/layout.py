"""Maps between Hugging Face's tensors and our weights, by a family's table, and checks them.

Here a "weight" is one of our arrays, and a "tensor" is one in a Hugging Face file.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, product
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxproof.convert import bnb_files, mxfp4
from jaxproof.convert.families import multimodal
from jaxproof.convert.families.base import Family, TorchModule
from jaxproof.convert.nf4 import PackedMatrix, QuantizedWeight
from jaxproof.convert.tensor_files import open_tensors
from jaxproof.convert.tensors import (
    FLOAT_TYPES,
    Index,
    LazyArray,
    Shape,
    StoredTensor,
    common_type,
    nested,
    stacked,
    stacked_tensors,
)
from jaxproof.io.errors import InputError, listing
from jaxproof.models.architecture import Architecture, is_block_matrix
from jaxproof.models.specs import BLOCKS, Axes

_LAYER = re.compile(r"\.(\d{1,9})\.")
_ROWS_PER_KIND = 4
_COMPARED_AT_ONCE = 1 << 22


@dataclass(frozen=True, kw_only=True)
class TensorLink:
    """Some of our weights, and the Hugging Face tensors that hold the same values."""

    tensors: tuple[str, ...]  # One for each of `places`.
    weights: Mapping[str, Shape]  # Their shapes within one tensor.
    stacked: bool  # Whether our weights have a `layer` axis.
    transposed: bool
    interleave: int = 1  # A fused tensor holds a slice of each weight in turn, this many times.
    layers: Sequence[int] = ()  # Those of our weights' `layer` axis, in the whole model.
    experts: int = 0  # How many a layer has, if each has a tensor of its own.
    output_axis: int = 0  # In `weights`. It is 1 if one tensor holds all of a layer's experts.

    @property
    def stack(self) -> Shape:
        """The leading axes of our weights, along which each tensor has its place."""
        if not self.stacked:
            return ()
        count = len(self.tensors)
        return (count // self.experts, self.experts) if self.experts else (count,)

    @property
    def places(self) -> list[tuple[int, ...]]:
        return list(np.ndindex(self.stack))

    @property
    def tensor_shape(self) -> Shape:
        axis, shapes = self.output_axis, list(self.weights.values())
        matrix = (sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :])
        return shapes[0][:axis] + (matrix[::-1] if self.transposed else matrix)

    @property
    def is_projection(self) -> bool:
        """Whether these are matrices of the blocks, and not a router's."""
        name = next(iter(self.weights))
        return is_block_matrix(name) and not name.endswith("mlp.router.weight")

    def is_packable(self, unquantized: int) -> bool:
        """Whether the devices hold these in NF4, if that many of the tensors are floats."""
        allowed = 0 if self.experts else len(self.tensors) - 1
        return self.is_projection and unquantized <= allowed

    def packed_part(self, tensor: PackedMatrix, name: str) -> PackedMatrix:
        """One weight's rows of a quantized tensor, which is never transposed."""
        single = replace(self, stacked=False, transposed=False)
        return PackedMatrix(*(dict(single.to_weights([each]))[name] for each in tensor))

    def to_weights(self, tensors: list[NDArray[Any]]) -> Iterator[tuple[str, NDArray[Any]]]:
        """Import: split the values of `self.tensors` into our weights, and stack the layers."""
        axis = self.output_axis
        tensors = [each.swapaxes(axis, -1) if self.transposed else each for each in tensors]
        start = 0
        for name, shape in self.weights.items():
            end = start + shape[axis]
            rows = slice(start // self.interleave, end // self.interleave)
            index = (*[slice(None)] * (axis + 1), rows)
            parts = [self._ungrouped(self._grouped(tensor)[index]) for tensor in tensors]
            yield name, np.stack(parts).reshape(self.stack + shape) if self.stacked else parts[0]
            start = end

    def to_tensors(self, weights: list[NDArray[Any]]) -> Iterator[tuple[str, NDArray[Any]]]:
        """Export: the inverse of `to_weights`."""
        axis = self.output_axis
        for place, name in zip(self.places, self.tensors, strict=False):
            parts = [self._grouped(part[place]) for part in weights]
            joined = self._ungrouped(np.concatenate(parts, axis=axis + 1))
            # safetensors writes an array's raw memory, and ignores its strides.
            yield (
                name,
                np.ascontiguousarray(joined.swapaxes(axis, -1) if self.transposed else joined),
            )

    def _grouped(self, array: NDArray[Any]) -> NDArray[Any]:
        axis = self.output_axis
        return array.reshape(*array.shape[:axis], self.interleave, -1, *array.shape[axis + 1 :])

    def _ungrouped(self, array: NDArray[Any]) -> NDArray[Any]:
        axis = self.output_axis
        return array.reshape(*array.shape[:axis], -1, *array.shape[axis + 2 :])


def tensor_links(hf_config: Family, *, fused: bool = False) -> Iterator[TensorLink]:
    """A link for the weight and for the bias of each module that the model has."""
    architecture = hf_config.architecture()
    axes = architecture.weight_axes()
    for module in hf_config.fused_modules if fused else hf_config.tensor_table():
        for parts, layers in parts_by_group(module, architecture):
            for kind in ("weight", "bias"):
                if f"{parts[0]}.{kind}" in axes:
                    weights = {f"{part}.{kind}": axes[f"{part}.{kind}"] for part in parts}
                    yield _link(module, kind, layers, weights, architecture.heads)


def _link(
    module: TorchModule, kind: str, layers: Sequence[int], weights: Mapping[str, Axes], heads: int
) -> TensorLink:
    first = next(iter(weights.values()))
    stacked = "{layer}" in module.name
    experts = first["expert"] if "{expert}" in module.name else 0
    depth = stacked + bool(experts)
    output_axis = int(module.is_parameter and "expert" in first)
    interleave = heads if module.by_head else 1
    return TensorLink(
        tensors=tuple(module.tensor_name(kind, *at) for at in product(layers, range(experts or 1))),
        weights={name: tuple(axes.values())[depth:] for name, axes in weights.items()},
        stacked=stacked,
        transposed=module.input_first,
        interleave=first["mlp"] if module.by_output else interleave,
        layers=layers,
        experts=experts,
        output_axis=output_axis,
    )


def parts_by_group(
    module: TorchModule, architecture: Architecture
) -> Iterator[tuple[tuple[str, ...], Sequence[int]]]:
    """The names that a module's parts would have in each layer group, and that group's layers."""
    if "{layer}" not in module.name:
        yield module.parts, range(1)
        return
    for group in architecture.layer_groups():
        yield tuple(group.name + part.removeprefix(BLOCKS) for part in module.parts), group.layers


def tensor_name(hf_config: Family, part: str) -> str:
    """The Hugging Face name of an embedding's matrix."""
    table = hf_config.tensor_table()
    return next(f"{module.name}.weight" for module in table if part in module.parts)


def mismatches(hf_config: Family, found: Mapping[str, Shape]) -> list[str]:
    """One line for each tensor that is misshapen, missing or unexpected, given the config."""
    links = _links_for(hf_config, found)
    expected = {name: link.tensor_shape for link in links for name in link.tensors}
    return [
        *(
            f"{name} has shape {list(found[name])}, but the config implies {list(shape)}"
            for name, shape in expected.items()
            if found.get(name, shape) != shape
        ),
        *(f"{name} is missing" for name in expected if name not in found),
        *(f"{name} is not part of this architecture" for name in found if name not in expected),
    ]


def _links_for(hf_config: Family, names: Iterable[str]) -> Iterator[TensorLink]:
    """By the table of the layout that these tensors are in."""
    marks = tuple(m.name.rpartition("}")[2] for m in hf_config.fused_modules if m.is_parameter)
    return tensor_links(hf_config, fused=any(name.endswith(marks) for name in names))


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
    for link in _links_for(hf_config, tensors):
        weights |= _quantized_weights(link, tensors) or dict(_lazy_weights(link, tensors))
    return weights


def mismatch_table(title: str, problems: Sequence[str]) -> str:
    """An error's text, with a few rows of each kind. Each problem starts with a tensor's name.

    A config of the wrong size has hundreds of problems, and one kind must not hide the others.
    """
    kinds = defaultdict(list)
    for row in _fold_layers(problems):
        kinds[tuple(row.split()[1:3])].append(row)  # "has shape", "is missing", and so on.
    shown = [row for rows in kinds.values() for row in rows[:_ROWS_PER_KIND]]
    hidden = [row for rows in kinds.values() for row in rows[_ROWS_PER_KIND:]]
    return listing(title, shown + hidden, limit=min(len(shown), 4 * _ROWS_PER_KIND))


def _fold_layers(lines: Iterable[str]) -> Iterator[str]:
    """Lines that differ only in the layer become one, with `.{0..3,7}.` in the name."""
    layers: dict[tuple[str, str | None], set[int]] = defaultdict(set)
    for line in lines:
        found = _LAYER.search(line)
        if found:
            layers[line[: found.start()], line[found.end() :]].add(int(found[1]))
        else:
            layers[line, None] = set()
    for (before, after), numbers in layers.items():
        yield before if after is None else f"{before}.{_ranges(sorted(numbers))}.{after}"


def _ranges(numbers: Sequence[int]) -> str:
    # Consecutive numbers have the same difference from their index.
    groups = groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0])
    runs = [[number for _, number in group] for _, group in groups]
    text = ",".join(f"{run[0]}..{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return f"{{{text}}}" if numbers[1:] else text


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
        return dict(replace(link, stacked=False).to_weights([tensor.read()]))[name]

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
        return dict(replace(link, stacked=False).to_weights([stored[layer].read()]))[name]

    def read_expert(name: str, layer: int, expert: int) -> NDArray[Any]:
        tensor = stored[layer].read((slice(expert, expert + 1),))
        return dict(replace(link, stacked=False).to_weights([tensor]))[name].squeeze(0)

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
