"""The parts of an array that this host answers for, and a digest that ignores how it is split."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import numpy as np
from numpy.typing import NDArray

from jaxproof import files
from jaxproof.hosts import ALONE, Hosts

Corner = tuple[int, ...]


@dataclass(frozen=True)
class Shards:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    shard_shape: tuple[int, ...]
    parts: Mapping[Corner, jax.Array | NDArray[Any]]  # Each is on exactly one host.

    @classmethod
    def of(cls, array: "jax.Array | Self") -> Self:
        if not isinstance(array, jax.Array):
            return array
        own = [shard for shard in array.addressable_shards if shard.replica_id == 0]
        parts = {tuple(span.start or 0 for span in shard.index): shard.data for shard in own}
        return cls(array.shape, array.dtype, array.sharding.shard_shape(array.shape), parts)

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts.values())

    def on_host(self) -> Iterator[tuple[Corner, NDArray[Any]]]:
        for corner, part in self.parts.items():
            yield corner, part if isinstance(part, np.ndarray) else _to_host(part)

    def detached(self) -> Self:
        """A copy in host memory, which outlives the next step."""
        return replace(self, parts=dict(self.on_host()))


def _to_host(part: jax.Array) -> NDArray[Any]:
    """A copy that takes no room on the device, which the state may nearly fill."""
    # JAX keeps the host's values for as long as the array that gave them, so another gives them.
    alias = jax.make_array_from_single_device_arrays(part.shape, part.sharding, [part])
    is_a_view = next(iter(part.devices())).platform == "cpu"
    return np.asarray(alias).copy() if is_a_view else np.asarray(alias)


def checksum(corner: Corner, values: NDArray[Any]) -> int:
    """A part's term in a sum over the whole array, modulo 2**64.

    Each value's bits are multiplied by an odd number that its position gives, so a change to any
    one value changes the sum. This tells two states apart; SHA-256 is what guards their files.
    """
    total = np.atleast_1d(values).view(f"u{values.itemsize}")
    for axis, start in reversed(list(enumerate(corner or (0,)))):
        # NumPy keeps this generator's stream frozen.
        drawn = np.random.RandomState(axis).bytes(8 * (start + total.shape[-1]))
        factors = np.frombuffer(drawn, "<u8")[start:] | np.uint64(1)
        total = np.einsum("...i,i->...", total, factors, dtype=np.uint64)
    return int(total)


def combined(checksums: Sequence[Mapping[str, int]]) -> str:
    """One digest, from each host's checksum of each array."""
    return files.digest(
        {name: sum(own[name] for own in checksums) % 2**64 for name in checksums[0]}
    )


def state_digest(arrays: Mapping[str, jax.Array], hosts: Hosts = ALONE) -> str:
    """What a checkpoint of `arrays` would record."""
    own = {
        name: sum(checksum(*part) for part in Shards.of(array).on_host())
        for name, array in arrays.items()
    }
    return combined(hosts.gather(own))
