"""The decoder's small parts: linear layers, norms and the LM head."""

import zlib
from collections.abc import Mapping
from functools import partial
from typing import Self

import equinox as eqx
import haliax as hax
import jax
import jax.numpy as jnp
from haliax import NamedArray
from jax.ad_checkpoint import checkpoint_name

from jaxproof.compat import axis_names
from jaxproof.models.architecture import Architecture
from jaxproof.models.context import KEPT, ForwardContext
from jaxproof.models.nf4 import Nf4Matrix

Weights = Mapping[str, NamedArray]
"""Arrays under the names and axes of `Architecture.weight_axes`."""

# Elementwise arithmetic is quicker to redo in the backward pass than its intermediates are to store
# and fetch. It also means that only the input is saved, and not its float32 copy.
recomputed = partial(jax.checkpoint, prevent_cse=False)


class Linear(eqx.Module):
    """A projection, with a bias and a LoRA adapter if `weights` has them."""

    weight: NamedArray | Nf4Matrix  # [outputs, inputs]
    bias: NamedArray | None
    lora_a: NamedArray | None  # [rank, inputs]
    lora_b: NamedArray | None  # [outputs, rank], already multiplied by alpha / rank.
    name: str = eqx.field(static=True)

    def __init__(self, weights: Weights, name: str):
        self.weight = Nf4Matrix.if_present(weights, name) or weights[f"{name}.weight"]
        self.bias = weights.get(f"{name}.bias")
        self.lora_a = weights.get(f"{name}.lora_a")
        self.lora_b = weights.get(f"{name}.lora_b")
        self.name = name

    @classmethod
    def if_present(cls, weights: Weights, name: str) -> Self | None:
        is_present = f"{name}.weight" in weights or Nf4Matrix.if_present(weights, name)
        return cls(weights, name) if is_present else None

    def __call__(self, x: NamedArray, context: ForwardContext) -> NamedArray:
        if isinstance(self.weight, Nf4Matrix):
            y = self.weight.project(x, context)
        else:
            y = context.matmul(x, self.weight, ("batch", "position", axis_names(self.weight)[0]))
        if self.lora_a is not None and self.lora_b is not None:
            # As in PEFT, adapters that read the same input have different dropout masks.
            own_context = context.fold_in(zlib.crc32(self.name.encode()))
            dropped = own_context.dropout(x, context.lora_dropout)
            low_rank = context.matmul(dropped, self.lora_a, ("batch", "position", "rank"))
            y = y + context.matmul(_kept(low_rank), self.lora_b, axis_names(y))
        if self.bias is not None:
            y = hax.named(_add_bias(y.array, self.bias.array), y.axes)
        return _kept(y)


class Norm(eqx.Module):
    """LayerNorm or RMSNorm over its weight's axis. It computes in float32, and keeps the dtype."""

    weight: NamedArray
    bias: NamedArray | None
    subtracts_mean: bool = eqx.field(static=True)
    eps: float = eqx.field(static=True)
    offset: float = eqx.field(static=True)

    def __init__(self, architecture: Architecture, weights: Weights, name: str):
        self.weight = weights[f"{name}.weight"]
        self.bias = weights.get(f"{name}.bias")
        self.subtracts_mean = architecture.norm == "layer"
        self.eps = architecture.norm_eps
        self.offset = architecture.norm_offset

    @classmethod
    def if_present(cls, architecture: Architecture, weights: Weights, name: str) -> Self | None:
        return cls(architecture, weights, name) if f"{name}.weight" in weights else None

    def __call__(self, x: NamedArray) -> NamedArray:
        return recomputed(Norm._normalize)(self, x).astype(x.dtype)

    def _normalize(self, x: NamedArray) -> NamedArray:
        (axis,) = axis_names(self.weight)
        x = x.astype(jnp.float32)
        if self.subtracts_mean:
            x = x - x.mean(axis)
        scale = self.weight + self.offset if self.offset else self.weight
        y = x * hax.rsqrt(hax.square(x).mean(axis) + self.eps) * scale
        return y if self.bias is None else y + self.bias


class TrainedRows(eqx.Module):
    """Trained values for a few tokens of a frozen embedding: PEFT's `trainable_token_indices`.

    They are added to the embedding's output. Writing them into the table would cost a copy of the
    whole table, and a gradient of that size.
    """

    ids: NamedArray  # [row]
    delta: NamedArray  # [row, embed]: the trained values minus the frozen ones.

    @classmethod
    def if_present(cls, weights: Weights, name: str) -> Self | None:
        if f"{name}.rows" not in weights:
            return None
        ids = weights[f"{name}.row_ids"]
        frozen = weights[f"{name}.weight"].take("vocab", ids).astype(jnp.float32)
        return cls(ids, weights[f"{name}.rows"].astype(jnp.float32) - frozen)

    def add_to_embeddings(self, embeddings: NamedArray, tokens: NamedArray) -> NamedArray:
        # A matmul, because the gradient of a lookup would be a scatter.
        one_hot = (tokens.broadcast_axis(self.ids.axes) == self.ids).astype(jnp.float32)
        return embeddings + hax.dot(one_hot, self.delta, axis="row", precision="highest")

    def add_to_logits(
        self, logits: NamedArray, hidden: NamedArray, context: ForwardContext
    ) -> NamedArray:
        delta = context.matmul(hidden, self.delta, ("batch", "position", "row"), jnp.float32)
        changed = logits.array.at[..., self.ids.array].add(delta.array, unique_indices=True)
        return context.shard(hax.named(changed, logits.axes))


class LmHead(eqx.Module):
    """From hidden states to float32 logits."""

    weight: NamedArray
    bias: NamedArray | None
    cap: float | None = eqx.field(static=True)
    rows: TrainedRows | None = None
    scale: float = eqx.field(static=True, default=1.0)

    def __call__(self, hidden: NamedArray, context: ForwardContext) -> NamedArray:
        logits = context.matmul(hidden, self.weight, ("batch", "position", "vocab"), jnp.float32)
        if self.rows is not None:
            logits = self.rows.add_to_logits(logits, hidden, context)
        if self.bias is not None:
            logits = logits + self.bias
        return soft_cap(scaled(logits, self.scale), self.cap)


@jax.custom_vjp
def _add_bias(x: jax.Array, bias: jax.Array) -> jax.Array:
    """In the dtype of `x`, so that cuBLAS adds it within the matmul. Its gradient is float32."""
    return x + bias.astype(x.dtype)


def _add_bias_backward(_: None, cotangent: jax.Array) -> tuple[jax.Array, jax.Array]:
    # Without the barrier, XLA skips the cotangent's rounding and stores it in float32 for this sum.
    cotangent = jax.lax.optimization_barrier(cotangent)
    return cotangent, cotangent.sum((0, 1), jnp.float32)


_add_bias.defvjp(lambda x, bias: (_add_bias(x, bias), None), _add_bias_backward)


def _kept(x: NamedArray) -> NamedArray:
    return hax.named(checkpoint_name(x.array, KEPT), x.axes)


def scaled(x: NamedArray, factor: float) -> NamedArray:
    """It multiplies in float32, since bfloat16 would round the factor too, and keeps the dtype."""
    return x if factor == 1 else (x.astype(jnp.float32) * factor).astype(x.dtype)


def soft_cap(x: NamedArray, cap: float | None) -> NamedArray:
    """Gemma 2's smooth limit, which keeps `x` within (-cap, cap)."""
    return x if cap is None else hax.tanh(x / cap) * cap
