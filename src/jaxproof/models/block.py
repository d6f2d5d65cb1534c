"""A transformer block: attention and a feed-forward, each added to the residual stream."""

from functools import partial
from typing import Any

import equinox as eqx
import jax
from haliax import NamedArray

from jaxproof.models.architecture import Architecture
from jaxproof.models.attention import Attention
from jaxproof.models.context import ForwardContext
from jaxproof.models.delta_net import DeltaNet
from jaxproof.models.experts import mixture_of_experts
from jaxproof.models.feed_forward import Auxiliary, feed_forward
from jaxproof.models.layer_embeddings import LayerInput
from jaxproof.models.layers import Norm, Weights, scaled
from jaxproof.models.rope import Span
from jaxproof.models.specs import DeltaNetSpec, ExpertsSpec, LayerGroup

feed_forward.register(ExpertsSpec, mixture_of_experts)

Memory = Any
"""What a block's kind of attention holds of the tokens so far, such as a `KVCache`. Or None."""


class Block(eqx.Module):
    """A layer group's blocks, with weights stacked along `layer`. Slice it to call one layer."""

    attention_norm: Norm | None
    attention: Attention | DeltaNet
    attention_post_norm: Norm | None
    mlp_norm: Norm | None
    mlp_weights: Weights
    mlp_post_norm: Norm | None
    layer_input: LayerInput | None
    layer_scale: NamedArray | None
    group: LayerGroup = eqx.field(static=True)
    architecture: Architecture = eqx.field(static=True)

    def __init__(self, architecture: Architecture, weights: Weights, group: LayerGroup):
        name = group.name
        optional_norm = partial(Norm.if_present, architecture, weights)
        attention = DeltaNet if isinstance(group.attention, DeltaNetSpec) else Attention
        self.attention_norm = optional_norm(f"{name}.attention_norm")
        self.attention = attention(architecture, weights, group)
        self.attention_post_norm = optional_norm(f"{name}.attention_post_norm")
        self.mlp_norm = optional_norm(f"{name}.mlp_norm")
        self.mlp_weights = {key: weights[key] for key in weights if key.startswith(f"{name}.mlp.")}
        self.mlp_post_norm = optional_norm(f"{name}.mlp_post_norm")
        self.layer_input = LayerInput.if_present(architecture, weights, f"{name}.layer_input")
        self.layer_scale = weights.get(f"{name}.layer_scale.weight")
        self.group = group
        self.architecture = architecture

    def __call__(
        self,
        x: NamedArray,
        layer: jax.Array,
        context: ForwardContext,
        span: Span,
        memory: Memory = None,
        embedding: NamedArray | None = None,
    ) -> tuple[NamedArray, Auxiliary, Memory]:
        """`layer` is its index in the whole model, and `embedding` its per-layer embedding."""
        normed = _normalized(x, self.attention_norm)
        update, memory = self.attention(normed, layer, context.fold_in(0), span, memory)
        y = x + self._post_process(update, self.attention_post_norm, context.fold_in(1))

        # A parallel block reads its own input again. With one norm (Phi), it reuses `normed`.
        if self.architecture.block == "sequential":
            normed = _normalized(y, self.mlp_norm)
        elif self.mlp_norm is not None:
            normed = self.mlp_norm(x)
        update, auxiliary = feed_forward(
            self.group.feed_forward, normed, self.mlp_weights, f"{self.group.name}.mlp", context
        )
        if self.group.parallel_experts is not None:
            update, auxiliary = self._add_experts(self.group.parallel_experts, update, y, context)
        y = y + self._post_process(update, self.mlp_post_norm, context.fold_in(2))

        if self.layer_input is not None and embedding is not None:
            y = y + self.layer_input(y, embedding, context)
        if self.layer_scale is not None:
            y = (y * jax.lax.stop_gradient(self.layer_scale)["scalar", 0]).astype(y.dtype)
        return y, auxiliary, memory

    def _add_experts(
        self, spec: ExpertsSpec, dense: NamedArray, x: NamedArray, context: ForwardContext
    ) -> tuple[NamedArray, Auxiliary]:
        """Gemma 4's experts, and their router, each read the residual stream `x` through a norm."""
        name = f"{self.group.name}.mlp"

        def norm(part: str, x: NamedArray) -> NamedArray:
            return Norm(self.architecture, self.mlp_weights, f"{name}.{part}")(x)

        routed = scaled(norm("router_norm", x), self.architecture.embed_size**-0.5)
        sparse, auxiliary = mixture_of_experts(
            spec, norm("experts_norm", x), self.mlp_weights, name, context, routed
        )
        return norm("dense_post_norm", dense) + norm("experts_post_norm", sparse), auxiliary

    def _post_process(
        self, x: NamedArray, norm: Norm | None, context: ForwardContext
    ) -> NamedArray:
        dropped = context.dropout(_normalized(x, norm), self.architecture.dropout.residual)
        return scaled(dropped, self.architecture.residual_scale)


def _normalized(x: NamedArray, norm: Norm | None) -> NamedArray:
    return x if norm is None else norm(x)
