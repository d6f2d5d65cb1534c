"""Fully sharded data parallelism, as two mappings from axis names to the mesh."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import haliax as hax
import jax
import numpy as np
from haliax import NamedArray
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import DTypeLike, NDArray

from jaxproof import accelerators
from jaxproof.errors import UnavailableError, first_line
from jaxproof.models.architecture import Architecture, Axes
from jaxproof.models.initialization import HostWeights

# Weights and optimizer state are stored split along `embed`, and activations are split along
# `batch`. XLA reconciles the two by gathering each layer's weights as it is used.
_STORAGE = {"embed": "data"}
_COMPUTE = {"batch": "data"}

Devices = Sequence[Any]


@dataclass(frozen=True)
class Sharding:
    mesh: Mesh

    @classmethod
    def over(cls, devices: Devices | None = None) -> Self:
        """A mesh of `devices`, or of all the local ones."""
        return cls(Mesh(np.array(devices or jax.local_devices()), ("data",)))

    @property
    def size(self) -> int:
        return self.mesh.size

    @property
    def device(self) -> Any:
        return self.mesh.devices.flat[0]

    def stored(self, axes: Axes) -> NamedSharding:
        """Where an array of the train state lives. One that won't divide is kept whole on each."""
        return self._named(axes, _STORAGE)

    def constrain(self, activations: NamedArray) -> NamedArray:
        sharding = self._named(axes_of(activations), _COMPUTE)
        return jax.lax.with_sharding_constraint(activations, sharding)

    def place_batch(self, array: NDArray[Any], names: tuple[str, ...]) -> NamedArray:
        axes = dict(zip(names, array.shape, strict=True))
        return _place(array, names, self._named(axes, _COMPUTE))

    def batch_template(self, axes: Axes, dtype: DTypeLike) -> NamedArray:
        """What `place_batch` would give, with no values."""
        return _template(axes, dtype, self._named(axes, _COMPUTE))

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
            placed[name] = jax.block_until_ready(moving)  # Or the host would hold several.
        return placed

    def _named(self, axes: Axes, mapping: Mapping[str, str]) -> NamedSharding:
        spec = [mapping.get(name) if size % self.size == 0 else None for name, size in axes.items()]
        return NamedSharding(self.mesh, PartitionSpec(*spec))


def required_devices() -> Devices:
    """The local devices. In a GPU or TPU cell, JAX's quiet fall back to the CPU is an error."""
    accelerator = os.environ.get(accelerators.REQUIRED) or "cpu"
    if accelerator == "cpu":
        return jax.local_devices()
    try:
        devices, cause = jax.local_devices(), "JAX found only the CPU"
    except RuntimeError as error:
        devices, cause = [], first_line(error)
    if not devices or devices[0].platform == "cpu":
        raise UnavailableError(
            f"This environment trains on {accelerator}, and has no such device: {cause}. "
            f"Give its container the device, or set {accelerators.REQUIRED}=cpu to use the CPU."
        )
    return devices


def axes_of(leaf: Any) -> Axes:
    return {axis.name: axis.size for axis in leaf.axes} if isinstance(leaf, NamedArray) else {}


def _template(axes: Axes, dtype: DTypeLike, sharding: NamedSharding) -> NamedArray:
    like = jax.ShapeDtypeStruct(tuple(axes.values()), dtype, sharding=sharding)
    return jax.tree.map(lambda _: like, jax.eval_shape(lambda: hax.zeros(axes)))


def _place(array: NDArray[Any], names: tuple[str, ...], sharding: NamedSharding) -> NamedArray:
    return hax.named(jax.make_array_from_callback(array.shape, sharding, array.__getitem__), names)
