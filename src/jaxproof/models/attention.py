"""Causal self-attention, with GQA, RoPE, sliding windows and a KV cache.

This is the layer: projections, positions and masks. `kernels` has softmax(QK^T)V itself.
"""

import math
import operator
from dataclasses import replace

import equinox as eqx
import haliax as hax
import jax
import jax.numpy as jnp
from haliax import NamedArray

from jaxproof.compat import axis_names
from jaxproof.models.architecture import Architecture
from jaxproof.models.context import ForwardContext
from jaxproof.models.kernels import dispatch
from jaxproof.models.kernels.inputs import AttentionMask
from jaxproof.models.kv_cache import KeysAndValues, KVCache
from jaxproof.models.layers import Linear, Norm, Weights, recomputed
from jaxproof.models.rope import Span, apply_rope
from jaxproof.models.specs import Axes, HeadsSpec, LayerGroup


class Attention(eqx.Module):
    query: Linear
    gate: Linear | None
    key: Linear | None  # None if it reads another layer's keys and values.
    value: Linear | None
    output: Linear
    query_norm: Norm | None
    key_norm: Norm | None
    sinks: NamedArray | None
    architecture: Architecture = eqx.field(static=True)
    spec: HeadsSpec = eqx.field(static=True)
    layers: int = eqx.field(static=True)  # In its group.

    def __init__(self, architecture: Architecture, weights: Weights, group: LayerGroup):
        assert isinstance(group.attention, HeadsSpec)
        name = f"{group.name}.attention"

        def optional(part: str) -> Linear | None:
            return Linear.if_present(weights, f"{name}.{part}")

        self.query = Linear(weights, f"{name}.query")
        self.gate, self.key, self.value = map(optional, ("gate", "key", "value"))
        self.output = Linear(weights, f"{name}.output")
        self.query_norm = Norm.if_present(architecture, weights, f"{name}.query_norm")
        self.key_norm = Norm.if_present(architecture, weights, f"{name}.key_norm")
        self.sinks = weights.get(f"{name}.sinks.weight")
        self.architecture = architecture
        self.spec = group.attention
        self.layers = len(group.layers)

    def __call__(
        self,
        x: NamedArray,
        layer: jax.Array,
        context: ForwardContext,
        span: Span,
        memory: KVCache | KeysAndValues | None,
    ) -> tuple[NamedArray, KVCache | KeysAndValues]:
        """From [batch, position, embed] to the same, and the keys and values that it attended to.

        In generation, `memory` is a KV cache, to which the new keys and values are added. Otherwise
        it is None, unless this layer shares an earlier layer's keys and values: then it is those.
        """
        heads = self.architecture.heads
        # GQA: query heads are laid out as [kv_head, group]. If tensor parallelism has more devices
        # than the model has KV heads, those are repeated until they divide among the devices.
        kv_heads = math.gcd(math.lcm(self.spec.kv_heads, context.shard.tensor), heads)
        query_axes = {"kv_head": kv_heads, "group": heads // kv_heads, "head": self.spec.size}

        query = self._split_heads(self.query(x, context), query_axes, self.query_norm)
        query = self._scale(self._apply_rope(query, layer, span), layer, span)
        if self.key is not None:
            new = self._keys_and_values(x, layer, context, span)
            memory = memory.write(span.start, *new) if isinstance(memory, KVCache) else new
        assert memory is not None
        stored = memory.read() if isinstance(memory, KVCache) else memory
        key, value = (_repeat_heads(each, kv_heads, context) for each in stored)

        mask = self._mask(layer, span, kv_heads)
        if isinstance(memory, KVCache):  # The other kernels need a query for every key.
            output = dispatch.plain_attention(query, key, value, mask, context, span.start)
        else:
            output = dispatch.attend(query, key, value, mask, context)
        output = output.flatten_axes(tuple(query_axes), "heads")
        if self.gate is not None:
            output = recomputed(_gated)(output, self.gate(x, context))
        return self.output(output, context), memory

    def _keys_and_values(
        self, x: NamedArray, layer: jax.Array, context: ForwardContext, span: Span
    ) -> KeysAndValues:
        assert self.key is not None
        axes = {"kv_head": self.spec.kv_heads, "head": self.spec.size}
        key = self.key(x, context)
        value = key if self.value is None else self.value(x, context)
        key = self._apply_rope(
            context.shard(self._split_heads(key, axes, self.key_norm)), layer, span
        )
        value = context.shard(value.unflatten_axis("heads", axes))
        if self.architecture.value_norm:
            unit = {"unit.weight": hax.ones({"head": self.spec.size})}
            value = Norm(replace(self.architecture, norm_offset=0), unit, "unit")(value)
        # The scores have both positions as axes, so the keys' needs a name of its own.
        return KeysAndValues(*(each.rename({"position": "source"}) for each in (key, value)))

    def _split_heads(self, x: NamedArray, axes: Axes, norm: Norm | None) -> NamedArray:
        """With any QK-norm, over all the heads or over each."""
        if norm is None:
            return x.unflatten_axis("heads", axes)
        if self.architecture.query_key_norms == "all_heads":
            return norm(x).unflatten_axis("heads", axes)
        return norm(x.unflatten_axis("heads", axes))

    def _apply_rope(self, x: NamedArray, layer: jax.Array, span: Span) -> NamedArray:
        rotary, window = self.spec.rotary, self.spec.window
        if rotary is None:
            return x
        rotated = apply_rope(x, rotary, span).array
        if window is not None and window.rotary is not None:
            sliding = apply_rope(x, window.rotary, span).array
            rotated = jnp.where(_is_among(layer, window.layers), sliding, rotated)
        if nope_layers := self.architecture.nope_layers:
            rotated = jnp.where(_is_among(layer, nope_layers), x.array, rotated)
        return hax.named(rotated, x.axes)

    def _scale(self, query: NamedArray, layer: jax.Array, span: Span) -> NamedArray:
        """Scaling the queries is cheaper than scaling the scores, and no kernel needs to know."""
        scaled = query.astype(jnp.float32) * self.architecture.attention_scale
        if self.architecture.scale_by_inverse_layer:
            scaled = scaled / (layer + 1)
        if scaling := self.architecture.query_scaling:
            intervals = (span.position_ids(query) // scaling.interval).astype(jnp.float32)
            factor = 1 + scaling.beta * hax.log1p(intervals)
            scaled = recomputed(operator.mul)(scaled, factor)  # Which saves no broadcast of it.
        return scaled.astype(query.dtype)

    def _mask(self, layer: jax.Array, span: Span, kv_heads: int) -> AttentionMask:
        arch = self.architecture
        window = self.spec.window
        is_windowed = None
        if window is not None and len(window.layers) < self.layers:
            is_windowed = _is_among(layer, window.layers)
        return AttentionMask(
            window=window.size if window else None,
            is_windowed=is_windowed,
            packed=None if span.packed is None else span.packed.array,
            cap=arch.attention_cap,
            dropout=arch.dropout.attention,
            sinks=None if self.sinks is None else self.sinks.array.reshape(kv_heads, -1),
        )


def _gated(x: NamedArray, gate: NamedArray) -> NamedArray:
    return (x * hax.nn.sigmoid(gate.astype(jnp.float32))).astype(x.dtype)


def _repeat_heads(x: NamedArray, kv_heads: int, context: ForwardContext) -> NamedArray:
    copies = kv_heads // x.axis_size("kv_head")
    if copies == 1:
        return x
    names = axis_names(x)
    repeated = jnp.repeat(x.array, copies, axis=names.index("kv_head"))
    return context.shard(hax.named(repeated, names))


def _is_among(layer: jax.Array, layers: tuple[int, ...]) -> jax.Array:
    """A traced boolean, because the layers of a scan all run the same compiled code."""
    return (layer == jnp.array(layers)).any()
