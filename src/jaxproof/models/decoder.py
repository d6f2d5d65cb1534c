"""The decoder-only transformer that every model family maps onto."""

from functools import partial
from itertools import groupby
from typing import Any

import equinox as eqx
import haliax as hax
import jax.numpy as jnp
from haliax import NamedArray

from jaxproof.models.architecture import Architecture, is_matrix
from jaxproof.models.block import Block
from jaxproof.models.context import ForwardContext
from jaxproof.models.embedding import look_up
from jaxproof.models.feed_forward import Auxiliary
from jaxproof.models.kv_cache import KeysAndValues
from jaxproof.models.layer_embeddings import LayerEmbedding
from jaxproof.models.layers import LmHead, Norm, TrainedRows, Weights
from jaxproof.models.rope import Span
from jaxproof.models.stack import over_layers, unstack

_Layer = tuple[Block, NamedArray, NamedArray | None]  # A block, its index, and its own embedding.
_Shared = dict[str | None, KeysAndValues]  # Of a group's last layer, if other layers read them.


class Decoder(eqx.Module):
    """A model's weights, arranged for a forward pass. Build it inside `jit`, where that is free:

        @jax.jit
        def logits(weights, tokens):
            tokens = hax.named(tokens, ("batch", "position"))
            return Decoder(architecture, weights).logits(tokens, ForwardContext())

    What is trained and saved is the flat mapping of weights. So no field of a module, and no
    setting, is ever part of a checkpoint's structure.
    """

    token_embedding: NamedArray
    token_rows: TrainedRows | None
    position_embedding: NamedArray | None
    layer_embedding: LayerEmbedding | None
    blocks: dict[str, Block]  # For each layer group, its blocks stacked along `layer`.
    final_norm: Norm
    head: LmHead
    architecture: Architecture = eqx.field(static=True)

    def __init__(self, architecture: Architecture, weights: Weights):
        # A matrix keeps its dtype until its matmul, so a bfloat16 one is never whole in float32.
        weights = {
            name: weight if is_matrix(name) else weight.astype(jnp.float32)
            for name, weight in weights.items()
        }
        self.token_embedding = weights["token_embedding.weight"]
        self.token_rows = TrainedRows.if_present(weights, "token_embedding")
        self.position_embedding = weights.get("position_embedding.weight")
        self.layer_embedding = LayerEmbedding.if_present(architecture, weights)
        groups = architecture.layer_groups()
        self.blocks = {group.name: Block(architecture, weights, group) for group in groups}
        self.final_norm = Norm(architecture, weights, "final_norm")
        output = "token_embedding" if architecture.tied_embeddings else "output_embedding"
        self.head = LmHead(
            weights[f"{output}.weight"],
            weights.get("output_embedding.bias"),
            architecture.logit_cap,
            TrainedRows.if_present(weights, output),
            architecture.logit_scale,
        )
        self.architecture = architecture

    def __call__(
        self, tokens: NamedArray, context: ForwardContext, positions: NamedArray | None = None
    ) -> tuple[NamedArray, Auxiliary]:
        """From tokens [batch, position] to the last hidden state [batch, position, embed].

        For packed rows, `positions` has each token's position in its own example. Each 0 starts an
        example that attends to nothing before it.

        The feed-forwards' auxiliary outputs come back too, stacked along `layer`, and named after
        their group: "blocks.sparse.load".
        """
        span = Span(0, tokens.axis_size("position"), positions)
        x, layer_inputs = self.embed(tokens, context, span)
        order = self.architecture.group_of_each_layer()
        sharing = {group.kv_from for group in order}

        def apply(shared: _Shared, x: NamedArray, sliced: _Layer) -> Any:
            block, layer, own_input = sliced
            # Dropout's stream 0 is the embedding's.
            own_context = context.fold_in(1 + layer.array)
            memory = shared.get(block.group.kv_from)
            x, outputs, memory = block(x, layer.array, own_context, span, memory, own_input)
            return x, (outputs, memory if block.group.name in sharing else None)

        def stack(name: str) -> _Layer:
            layers = self.blocks[name].group.layers
            inputs = layer_inputs and hax.stack("layer", [layer_inputs[n] for n in layers])
            # Not `arange`: given a constant, XLA can drop an unrolled layer's branch on its window.
            return self.blocks[name], hax.named(jnp.array(layers), "layer"), inputs

        auxiliary: Auxiliary = {}
        shared: _Shared = {}
        # The layers that read other layers' keys and values come last, in loops of their own.
        for _, groups in groupby(order, lambda group: group.kv_from is None):
            names = [group.name for group in groups]
            stacks = {name: stack(name) for name in dict.fromkeys(names)}
            x, by_group = over_layers(partial(apply, dict(shared)), x, stacks, names, context)
            for name, (outputs, memory) in by_group.items():
                auxiliary |= {f"{name}.{key}": output for key, output in outputs.items()}
                if memory is not None:
                    shared[name] = unstack(memory)[-1]
        return self.final_norm(x), auxiliary

    def logits(self, tokens: NamedArray, context: ForwardContext) -> NamedArray:
        """Float32 logits [batch, position, vocab]. The loss avoids holding these all at once."""
        hidden, _ = self(tokens, context)
        return self.head(hidden, context)

    def embed(
        self, tokens: NamedArray, context: ForwardContext, span: Span
    ) -> tuple[NamedArray, list[NamedArray] | None]:
        """The first block's input, and with per-layer embeddings, each block's own."""
        x = look_up(self.token_embedding, tokens, context)
        if self.token_rows is not None:
            x = self.token_rows.add_to_embeddings(x, tokens)
        x = x * self.architecture.embedding_scale
        if self.position_embedding is not None:
            positions = span.position_ids(tokens).broadcast_axis(tokens.axes)
            x = x + look_up(self.position_embedding, positions, context)
        x = context.fold_in(0).dropout(x, self.architecture.dropout.embedding)
        x = x.astype(context.policy.activations)
        return x, None if self.layer_embedding is None else self.layer_embedding(tokens, x, context)
