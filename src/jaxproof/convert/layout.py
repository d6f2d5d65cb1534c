"""Maps between Hugging Face's tensors and our weights, by a family's table.

Here a "weight" is one of our arrays, and a "tensor" is one in a Hugging Face file.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxproof.convert.families.base import Family, TorchModule
from jaxproof.convert.nf4 import PackedMatrix
from jaxproof.convert.tensors import Shape
from jaxproof.models.architecture import Architecture, is_block_matrix
from jaxproof.models.specs import BLOCKS, Axes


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

    def part(self, tensor: NDArray[Any], name: str) -> NDArray[Any]:
        """The values of the weight `name` in one of `self.tensors`."""
        return dict(replace(self, stacked=False).to_weights([tensor]))[name]

    def packed_part(self, tensor: PackedMatrix, name: str) -> PackedMatrix:
        """One weight's rows of a quantized tensor, which is never transposed."""
        untransposed = replace(self, transposed=False)
        return PackedMatrix(*(untransposed.part(each, name) for each in tensor))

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


def links_for(hf_config: Family, names: Iterable[str]) -> Iterator[TensorLink]:
    """The links for a file with these tensors, whose experts may be fused or not."""
    marks = tuple(m.name.rpartition("}")[2] for m in hf_config.fused_modules if m.is_parameter)
    return tensor_links(hf_config, fused=any(name.endswith(marks) for name in names))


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
