"""From the `mesh` setting to a grid of devices, or to a refusal that names the nearest grids."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import Mesh

from jaxproof.config.schema import MeshConfig
from jaxproof.errors import InputError, listing
from jaxproof.models.architecture import Architecture

Devices = Sequence[Any]

_SUGGESTIONS = 3


class Sizes(NamedTuple):
    """The mesh's axes, from the one that communicates least to the one that does so most."""

    data: int
    fsdp: int
    tensor: int

    def __str__(self) -> str:
        return f"mesh: {{data: {self.data}, fsdp: {self.fsdp}, tensor: {self.tensor}}}"


def resolve(config: MeshConfig, count: int, architecture: Architecture | None = None) -> Sizes:
    """The sizes on `count` devices. Unless data or fsdp is given, fsdp is the largest that fits."""
    given = config.model_dump(exclude_none=True)
    every = [
        Sizes(data, fsdp, count // (data * fsdp))
        for data in _divisors(count)
        for fsdp in _divisors(count // data)
    ]
    working = [sizes for sizes in every if not _misfit(sizes, architecture)]
    matching = [sizes for sizes in every if given.items() <= sizes._asdict().items()]
    if found := [sizes for sizes in matching if sizes in working]:
        return max(found, key=lambda sizes: sizes.fsdp)

    def distance(sizes: Sizes) -> tuple[float, int, int]:
        pairs = [(size, getattr(sizes, axis)) for axis, size in given.items()]
        return math.prod(max(pair) / min(pair) for pair in pairs), sizes.tensor, -sizes.fsdp

    devices = "1 device" if count == 1 else f"{count} devices"
    if matching:
        cause = _misfit(matching[-1], architecture)
    else:
        product = " x ".join(f"{axis} {size}" for axis, size in given.items())
        verb = "equal" if len(given) == len(Sizes._fields) else "divide"
        cause = f"{product} doesn't {verb} the number of devices"
    nearest = [str(sizes) for sizes in sorted(working, key=distance)[:_SUGGESTIONS]]
    raise InputError(listing(f"mesh: {cause}. The nearest that work on {devices}:", nearest))


def arrange(devices: Devices, sizes: Sizes) -> Mesh:
    """Put `tensor` on the fastest links, and `data` on the slowest."""
    ordered = sorted(devices, key=lambda device: (_slice(device), device.process_index))
    grid = np.array(ordered).reshape(sizes)
    if ordered[0].platform == "tpu" and _slice(ordered[0]) == _slice(ordered[-1]):
        # It follows the wiring between chips, but only where they form a box that the sizes tile.
        with contextlib.suppress(AssertionError, NotImplementedError, ValueError):
            grid = mesh_utils.create_device_mesh(sizes, ordered, allow_split_physical_axes=True)
    return Mesh(grid, Sizes._fields)


def _misfit(sizes: Sizes, architecture: Architecture | None) -> str | None:
    if architecture is None:
        return None
    if architecture.heads % sizes.tensor:
        return f"tensor {sizes.tensor} doesn't divide the model's {architecture.heads} heads"
    if architecture.mlp_size % sizes.tensor:
        return f"tensor {sizes.tensor} doesn't divide the MLP's size, {architecture.mlp_size}"
    if architecture.embed_size % sizes.fsdp:
        return f"fsdp {sizes.fsdp} doesn't divide the model's width, {architecture.embed_size}"
    return None


def _divisors(number: int) -> list[int]:
    return [each for each in range(1, number + 1) if number % each == 0]


def _slice(device: Any) -> int:
    return getattr(device, "slice_index", None) or 0
