"""The device mesh, and data parallelism, FSDP, expert and tensor parallelism over it.

Arrays have named axes, so a sharding is a mapping from those names to the mesh's axes. XLA derives
all the collectives from that.
"""

import contextlib
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import haliax as hax
import jax
import numpy as np
from haliax import NamedArray
from jax.experimental import mesh_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import DTypeLike, NDArray

from jaxproof.config.schema import MeshConfig
from jaxproof.io import hardware
from jaxproof.io.errors import InputError, UnavailableError, first_line, listing
from jaxproof.models.architecture import Architecture
from jaxproof.models.context import ActivationSharding
from jaxproof.models.initialization import HostWeights
from jaxproof.models.specs import Axes

Devices = Sequence[Any]

_MAX_SUGGESTIONS = 3

_AxisMapping = dict[str, tuple[str, ...]]

# FSDP: weights and optimizer state are stored sharded along `embed`, and activations are sharded
# along `batch`. XLA reconciles the two by all-gathering each layer's weights as it is used.
# Tensor parallelism: these axes are sharded in storage and in use, so they are never gathered.
_TENSOR: _AxisMapping = {"heads": ("tensor",), "mlp": ("tensor",), "vocab": ("tensor",)}
# Expert parallelism: the experts are never gathered either. For all other weights, the mesh's
# `expert` axis is more FSDP.
_STORAGE = _TENSOR | {"expert": ("expert",), "embed": ("fsdp", "expert")}
_COMPUTE = _TENSOR | {
    "batch": ("data", "fsdp", "expert"),
    "expert": ("expert",),
    "pool": ("data", "fsdp"),  # `batch`, while the experts run.
    "kv_head": ("tensor",),
    # `batch` and `embed`, while tokens are looked up in the embedding.
    "lookup": ("data",),
    "column": ("fsdp", "expert"),
}


class MeshShape(NamedTuple):
    """The sizes of the mesh's axes."""

    data: int
    fsdp: int
    tensor: int
    expert: int = 1

    @property
    def axes(self) -> Axes:
        """From the one that communicates least to the one that does so most."""
        expert = {"expert": self.expert} if self.expert > 1 else {}
        return {"data": self.data, "fsdp": self.fsdp, **expert, "tensor": self.tensor}

    def __str__(self) -> str:
        return f"mesh: {{{', '.join(f'{axis}: {size}' for axis, size in self.axes.items())}}}"


@dataclass(frozen=True)
class Sharding:
    """Places weights and batches on a mesh with the axes of `MeshShape`.

    sharding = Sharding.over(jax.devices()).fitted(architecture, MeshConfig(tensor=2))
    """

    mesh: Mesh

    @classmethod
    def over(cls, devices: Devices | None = None, mesh: MeshConfig | None = None) -> Self:
        """A mesh of `devices`, or of all the local ones."""
        devices = devices or jax.local_devices()
        return cls(build_mesh(devices, mesh_shape(mesh or MeshConfig(), len(devices))))

    def fitted(self, architecture: Architecture, mesh: MeshConfig | None = None) -> Self:
        """The same devices as `mesh` asks, in a shape that divides the model's sizes.

        The default always fits. Any other that doesn't is refused, with the nearest that do.
        """
        shape = mesh_shape(mesh or MeshConfig(), self.size, architecture)
        if shape.axes == dict(self.mesh.shape):
            return self
        return type(self)(build_mesh(sorted(self.mesh.devices.flat, key=lambda d: d.id), shape))

    @property
    def size(self) -> int:
        return self.mesh.size

    @property
    def replicas(self) -> int:
        """The data-parallel degree: the number of shards of a batch."""
        return self._shard_count(_COMPUTE["batch"])

    @property
    def config(self) -> MeshConfig:
        return MeshConfig(**self.mesh.shape)

    @property
    def device(self) -> Any:
        """One of the devices, which are all of a kind. It may be another host's."""
        return self.mesh.devices.flat[0]

    def stored(self, axes: Axes) -> NamedSharding:
        """The sharding of an array of the train state."""
        return self._sharding(axes, _STORAGE)

    @property
    def constrain(self) -> ActivationSharding:
        """The sharding constraint on activations, for `ForwardContext`."""
        shape = self.mesh.shape
        layout = self._layout if self.size > 1 else None
        return ActivationSharding(
            self._constrain, shape["tensor"], self.replicas, shape["data"], layout
        )

    def place_batch(self, array: NDArray[Any], names: tuple[str, ...]) -> NamedArray:
        """Move a batch to the devices. Each host reads only the rows that its own devices get."""
        axes = dict(zip(names, array.shape, strict=True))
        return _place(array, names, self._sharding(axes, _COMPUTE))

    def batch_template(self, axes: Axes, dtype: DTypeLike) -> NamedArray:
        """What `place_batch` would give, with no values."""
        return _template(axes, dtype, self._sharding(axes, _COMPUTE))

    def weight_template(self, axes: Axes, dtype: DTypeLike) -> NamedArray:
        """What `place` would give, with no values."""
        return _template(axes, dtype, self.stored(axes))

    def place_weights(
        self, architecture: Architecture, weights: HostWeights, dtype: DTypeLike | None = None
    ) -> dict[str, NamedArray]:
        """Move weights to the devices one at a time, and each straight into its shards."""
        return self.place(architecture.weight_axes(), weights, dtype)

    def place(
        self, axes: Mapping[str, Axes], weights: HostWeights, dtype: DTypeLike | None = None
    ) -> dict[str, NamedArray]:
        """`place_weights`, for any weights whose axes are in `axes`."""
        placed = {}
        for name, array in weights:
            moving = _place(np.asarray(array, dtype), tuple(axes[name]), self.stored(axes[name]))
            placed[name] = jax.block_until_ready(moving)  # So that the host holds only one.
        return placed

    def _constrain(self, array: NamedArray) -> NamedArray:
        return jax.lax.with_sharding_constraint(array, self._layout(axes_of(array)))

    def _layout(self, axes: Axes) -> NamedSharding:
        return self._sharding(axes, _COMPUTE)

    def _sharding(self, axes: Axes, mapping: _AxisMapping) -> NamedSharding:
        def split(name: str) -> tuple[str, ...] | None:
            among = tuple(axis for axis in mapping.get(name, ()) if self._shard_count((axis,)) > 1)
            if "expert" in axes and name != "expert":  # An axis of the mesh can split only one.
                among = tuple(axis for axis in among if axis != "expert")
            # An axis that won't divide, such as an odd vocabulary, is replicated and not padded.
            return among if among and axes[name] % self._shard_count(among) == 0 else None

        return NamedSharding(self.mesh, PartitionSpec(*map(split, axes)))

    def _shard_count(self, among: tuple[str, ...]) -> int:
        return math.prod(self.mesh.shape.get(axis, 1) for axis in among)


def required_devices() -> Devices:
    """Every host's devices. In a GPU or TPU cell, JAX's silent fallback to the CPU is an error."""
    accelerator = os.environ.get(hardware.REQUIRED) or "cpu"
    if accelerator == "cpu":
        return jax.devices()
    try:
        devices, cause = jax.devices(), "JAX found only the CPU"
    except RuntimeError as error:
        devices, cause = [], first_line(error)
    if not devices or devices[0].platform == "cpu":
        raise UnavailableError(
            f"This environment trains on {accelerator}, and has no such device: {cause}. "
            f"Give its container the device, or set {hardware.REQUIRED}=cpu to use the CPU."
        )
    return devices


def mesh_shape(
    config: MeshConfig, count: int, architecture: Architecture | None = None
) -> MeshShape:
    """The shape of a mesh of `count` devices. Axes that `config` leaves open favor FSDP."""
    given = config.model_dump(exclude_none=True)
    shapes = [
        MeshShape(data, fsdp, count // (data * fsdp * expert), expert)
        for expert in (_divisors(count) if config.expert > 1 else [1])
        for data in _divisors(count // expert)
        for fsdp in _divisors(count // expert // data)
    ]
    working = [shape for shape in shapes if not _why_indivisible(shape, architecture)]
    matching = [shape for shape in shapes if given.items() <= shape._asdict().items()]
    if found := [shape for shape in matching if shape in working]:
        return max(found, key=lambda shape: shape.fsdp)

    if matching:
        cause = _why_indivisible(matching[-1], architecture)
    else:
        product = " x ".join(f"{axis} {size}" for axis, size in given.items())
        verb = "equal" if config.data and config.fsdp else "divide"
        cause = f"{product} doesn't {verb} the number of devices"

    def distance(shape: MeshShape) -> tuple[float, int, int]:
        pairs = [(size, getattr(shape, axis)) for axis, size in given.items()]
        return math.prod(max(pair) / min(pair) for pair in pairs), shape.tensor, -shape.fsdp

    nearest = [str(shape) for shape in sorted(working, key=distance)[:_MAX_SUGGESTIONS]]
    devices = "1 device" if count == 1 else f"{count} devices"
    raise InputError(listing(f"mesh: {cause}. The nearest that work on {devices}:", nearest))


def build_mesh(devices: Devices, shape: MeshShape) -> Mesh:
    """Put `tensor` on the fastest links, and `data` on the slowest."""
    ordered = sorted(devices, key=lambda device: (_slice_index(device), device.process_index))
    sizes = tuple(shape.axes.values())
    grid = np.array(ordered).reshape(sizes)
    if ordered[0].platform == "tpu" and _slice_index(ordered[0]) == _slice_index(ordered[-1]):
        # It follows the wiring between chips, but only where they form a box that the shape tiles.
        with contextlib.suppress(AssertionError, NotImplementedError, ValueError):
            grid = mesh_utils.create_device_mesh(sizes, ordered, allow_split_physical_axes=True)
    return Mesh(grid, tuple(shape.axes))


def axes_of(leaf: Any) -> Axes:
    """The named axes of a leaf of the train state. A plain array has none."""
    return {axis.name: axis.size for axis in leaf.axes} if isinstance(leaf, NamedArray) else {}


def _why_indivisible(shape: MeshShape, architecture: Architecture | None) -> str | None:
    if architecture is None:
        return None
    if architecture.heads % shape.tensor:
        return f"tensor {shape.tensor} doesn't divide the model's {architecture.heads} heads"
    for axes in architecture.weight_axes().values():
        if axes.get("mlp", 0) % shape.tensor:
            return f"tensor {shape.tensor} doesn't divide the MLP's size, {axes['mlp']}"
    experts = architecture.experts
    if experts is None and shape.expert > 1:
        return f"expert is {shape.expert}, but this model has no experts"
    if experts is not None and experts.experts % shape.expert:
        return f"expert {shape.expert} doesn't divide the model's {experts.experts} experts"
    if architecture.embed_size % (shape.fsdp * shape.expert):
        ways = f"fsdp {shape.fsdp}" + (f" x expert {shape.expert}" if shape.expert > 1 else "")
        return f"{ways} doesn't divide the model's width, {architecture.embed_size}"
    return None


def _divisors(number: int) -> list[int]:
    return [each for each in range(1, number + 1) if number % each == 0]


def _slice_index(device: Any) -> int:
    return getattr(device, "slice_index", None) or 0


def _template(axes: Axes, dtype: DTypeLike, sharding: NamedSharding) -> NamedArray:
    like = jax.ShapeDtypeStruct(tuple(axes.values()), dtype, sharding=sharding)
    return jax.tree.map(lambda _: like, jax.eval_shape(lambda: hax.zeros(axes)))


def _place(array: NDArray[Any], names: tuple[str, ...], sharding: NamedSharding) -> NamedArray:
    return hax.named(jax.make_array_from_callback(array.shape, sharding, array.__getitem__), names)
