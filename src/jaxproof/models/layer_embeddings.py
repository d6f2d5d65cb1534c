"""Gemma 4's per-layer embeddings: each block also reads a small embedding of the token."""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
from haliax import NamedArray

from jaxproof.models.architecture import Architecture
from jaxproof.models.context import ForwardContext
from jaxproof.models.embedding import look_up
from jaxproof.models.feed_forward import activate
from jaxproof.models.layers import Linear, Norm, Weights, scaled
from jaxproof.models.specs import Activation
from jaxproof.models.stack import unstack


class LayerEmbedding(eqx.Module):
    """The sum of a row from a table, and of a projection of the token's main embedding."""

    table: NamedArray
    projection: Linear
    norm: Norm

    @classmethod
    def if_present(cls, architecture: Architecture, weights: Weights) -> Self | None:
        if architecture.layer_embeddings is None:
            return None
        norm = Norm(architecture, weights, "layer_projection_norm")
        return cls(weights["layer_embedding.weight"], Linear(weights, "layer_projection"), norm)

    def __call__(
        self, tokens: NamedArray, embedded: NamedArray, context: ForwardContext
    ) -> list[NamedArray]:
        """For each layer, [batch, position, layer_embed]."""
        size = self.norm.weight.axis_size("layer_embed")
        axes = {"layer": self.table.axis_size("embed") // size, "layer_embed": size}
        rows = look_up(self.table, tokens, context).unflatten_axis("embed", axes)
        projected = scaled(self.projection(embedded, context), embedded.axis_size("embed") ** -0.5)
        projected = self.norm(projected.unflatten_axis("layer_embed", axes)).astype(jnp.float32)
        both = ((rows * size**0.5 + projected) * 0.5**0.5).astype(embedded.dtype)
        return unstack(both.rearrange(("layer", ...)))


class LayerInput(eqx.Module):
    """What a block adds to the residual stream: its embedding, gated by that stream."""

    gate: Linear
    output: Linear
    post_norm: Norm
    activation: Activation = eqx.field(static=True)

    @classmethod
    def if_present(cls, architecture: Architecture, weights: Weights, name: str) -> Self | None:
        if architecture.layer_embeddings is None:
            return None
        gate, output = Linear(weights, f"{name}.gate"), Linear(weights, f"{name}.output")
        post_norm = Norm(architecture, weights, f"{name}.post_norm")
        return cls(gate, output, post_norm, architecture.activation)

    def __call__(self, x: NamedArray, embedding: NamedArray, context: ForwardContext) -> NamedArray:
        gated = activate(self.activation, context, embedding, self.gate(x, context))
        return self.post_norm(self.output(gated, context))
