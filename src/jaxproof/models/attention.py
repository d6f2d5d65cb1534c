"""Causal self-attention, in which a group of query heads may share one key and value head."""

import equinox as eqx
import haliax as hax
import jax
import jax.numpy as jnp
from haliax import NamedArray

from jaxproof.compat import axis_names
from jaxproof.models.architecture import Architecture
from jaxproof.models.compute import Compute
from jaxproof.models.layers import Linear, Weights
from jaxproof.models.rotary import rotate

BACKEND = "plain"
"""The implementation's name, as evidence records it."""


class Attention(eqx.Module):
    query: Linear
    key: Linear
    value: Linear
    output: Linear
    architecture: Architecture = eqx.field(static=True)

    def __init__(self, architecture: Architecture, weights: Weights, name: str):
        self.query = Linear(weights, f"{name}.query")
        self.key = Linear(weights, f"{name}.key")
        self.value = Linear(weights, f"{name}.value")
        self.output = Linear(weights, f"{name}.output")
        self.architecture = architecture

    def __call__(self, x: NamedArray, layer: jax.Array, compute: Compute) -> NamedArray:
        arch = self.architecture
        kv_head, head = hax.Axis("kv_head", arch.kv_heads), hax.Axis("head", arch.head_size)
        group = hax.Axis("group", arch.heads // arch.kv_heads)

        query = self.query(x, compute).unflatten_axis("heads", (kv_head, group, head))
        key = self.key(x, compute).unflatten_axis("heads", (kv_head, head))
        value = self.value(x, compute).unflatten_axis("heads", (kv_head, head))
        if arch.rotary is not None:
            query, key = rotate(query, arch.rotary), rotate(key, arch.rotary)
        query = query * arch.attention_scale
        if arch.scale_by_inverse_layer:
            query = query / (layer + 1)

        mixed = _attend(query, key, value, arch.dropout.attention, compute)
        return self.output(mixed.flatten_axes((kv_head, group, head), "heads"), compute)


def _attend(
    query: NamedArray, key: NamedArray, value: NamedArray, dropout: float, compute: Compute
) -> NamedArray:
    key, value = key.rename({"position": "source"}), value.rename({"position": "source"})
    scores = compute.contract(query, key, ("batch", "kv_head", "group", "position", "source"))
    visible = hax.named(jnp.tri(query.axis_size("position"), dtype=bool), ("position", "source"))
    shares = hax.nn.softmax(hax.where(visible, scores, -jnp.inf), axis="source")
    return compute.contract(compute.dropout(shares, dropout), value, axis_names(query))
