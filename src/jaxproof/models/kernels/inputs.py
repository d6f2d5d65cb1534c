"""The arguments that every attention kernel takes."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name

from jaxproof.models.context import KEPT

_T = TypeVar("_T")

QUERY_AXES = ("batch", "kv_head", "group", "position", "head")
KV_AXES = ("batch", "kv_head", "source", "head")


class AttentionMask(eqx.Module):
    """Which keys each query sees, and what is done to their scores. It holds no n x n array.

    A token sees itself and the tokens before it, within its sliding window and its own example.
    """

    window: int | None = eqx.field(static=True, default=None)
    # Whether this layer has the window, if only some do. It is traced, because layers are scanned.
    is_windowed: jax.Array | None = None
    packed: jax.Array | None = None  # Each token's position in its own example: [batch, position].
    cap: float | None = eqx.field(static=True, default=None)  # The soft cap on scores.
    dropout: float = eqx.field(static=True, default=0.0)
    # Attention sinks [kv_head, group]: one more score in each softmax, for a value of zero.
    sinks: jax.Array | None = None

    def first_visible(self, positions: jax.Array) -> jax.Array:
        """The first key that each of `positions` sees, as [batch or 1, position]."""
        # A token's position in its example is also how far back that example reaches.
        reach = positions[None] if self.packed is None else self.packed
        if self.window is not None:
            near = jnp.minimum(reach, self.window - 1)
            reach = near if self.is_windowed is None else jnp.where(self.is_windowed, near, reach)
        return positions - reach

    def visible(self, positions: jax.Array, sources: jax.Array) -> jax.Array:
        """Which keys each query sees, as [batch or 1, position, source]."""
        is_causal = sources <= positions[:, None]
        return is_causal & (sources >= self.first_visible(positions)[..., None])

    def with_static_window(self, length: int, attend: Callable[[int | None], _T]) -> _T:
        """Call `attend` with this layer's window or None, for a kernel that needs it to compile."""
        if self.window is None or self.window >= length:
            return attend(None)
        if self.is_windowed is None:
            return attend(self.window)
        result: _T = jax.lax.cond(
            self.is_windowed, lambda: attend(self.window), lambda: attend(None)
        )
        return result


class AttentionInputs(NamedTuple):
    """One device's sequences and heads. The output has the axes and the dtype of `query`."""

    query: jax.Array  # [batch, kv_head, group, position, head], already scaled.
    key: jax.Array  # [batch, kv_head, source, head]
    value: jax.Array  # As `key`.
    mask: AttentionMask
    seeds: jax.Array | None  # For dropout: [batch].
    head_ids: jax.Array  # For dropout, each head's index in the whole model: [kv_head, group].


def checkpointed(results: _T) -> _T:
    """Have selective rematerialization save a kernel's results, so that it runs only once."""
    named: _T = jax.tree.map(lambda x: checkpoint_name(x, KEPT), results)
    return named


def pad_to_multiple(x: jax.Array, axis: int, multiple: int, mode: str = "constant") -> jax.Array:
    """Pad `axis` at its end. Under a causal mask, no real token sees padded positions."""
    extra = -x.shape[axis] % multiple
    if extra == 0:
        return x
    widths = [(0, 0)] * x.ndim
    widths[axis] = (0, extra)
    return jnp.pad(x, widths, mode)
