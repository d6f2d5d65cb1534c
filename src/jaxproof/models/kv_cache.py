"""The KV cache: the keys and values of earlier tokens, so that generation computes each once."""

from typing import NamedTuple, Self

import haliax as hax
import jax
import jax.numpy as jnp
from haliax import NamedArray
from jax.sharding import Sharding
from jax.typing import DTypeLike

from jaxproof.models.specs import HeadsSpec

# Each ends in the axis that attention sums over, or a CPU would transpose it for every token.
_AXES = (("batch", "kv_head", "source", "head"), ("batch", "kv_head", "head", "source"))


class KeysAndValues(NamedTuple):
    """Each is [batch, source, kv_head, head], in any order."""

    key: NamedArray
    value: NamedArray


class KVCache(NamedTuple):
    """One layer's cache, with a slot for each token along `source`.

    Its size is fixed, so that every token runs the same compiled code. The causal mask hides the
    slots that lie beyond the tokens so far.
    """

    keys: jax.Array
    values: jax.Array

    @classmethod
    def empty(
        cls, spec: HeadsSpec, batch: int, slots: int, dtype: DTypeLike, device: Sharding
    ) -> Self:
        sizes = {"batch": batch, "source": slots, "kv_head": spec.kv_heads, "head": spec.size}
        shapes = ([sizes[name] for name in axes] for axes in _AXES)
        return cls(*(jnp.zeros(shape, dtype, device=device) for shape in shapes))

    @property
    def slots(self) -> int:
        return self.values.shape[-1]

    def grown(self, slots: int) -> Self:
        """This cache with empty slots added, to make `slots` in all."""

        def pad(stored: jax.Array, axes: tuple[str, ...]) -> jax.Array:
            widths = [(0, slots - self.slots if name == "source" else 0) for name in axes]
            return jax.device_put(jnp.pad(stored, widths), stored.sharding)

        return type(self)(*map(pad, self, _AXES))

    def write(self, start: int | jax.Array, key: NamedArray, value: NamedArray) -> Self:
        """A cache with these keys and values from slot `start` on. They must fit."""

        def put(stored: jax.Array, new: NamedArray, axes: tuple[str, ...]) -> jax.Array:
            update = new.rearrange(axes).array.astype(stored.dtype)
            return jax.lax.dynamic_update_slice_in_dim(stored, update, start, axes.index("source"))

        # Without the barrier, XLA repeats the update for each reader, on a copy of the cache.
        return jax.lax.optimization_barrier(type(self)(*map(put, self, (key, value), _AXES)))

    def read(self) -> KeysAndValues:
        return KeysAndValues(*map(hax.named, self, _AXES))
