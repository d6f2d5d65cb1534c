"""The decoder-only transformer that every family maps onto."""

import equinox as eqx
import haliax as hax
import jax
import jax.numpy as jnp
from haliax import NamedArray

from jaxproof.models.architecture import Architecture, is_matrix
from jaxproof.models.attention import Attention
from jaxproof.models.compute import Compute
from jaxproof.models.layers import Mlp, Norm, Weights


class Block(eqx.Module):
    attention_norm: Norm
    attention: Attention
    mlp_norm: Norm
    mlp: Mlp
    dropout: float = eqx.field(static=True)

    def __init__(self, architecture: Architecture, weights: Weights, name: str):
        self.attention_norm = Norm(architecture, weights, f"{name}.attention_norm")
        self.attention = Attention(architecture, weights, f"{name}.attention")
        self.mlp_norm = Norm(architecture, weights, f"{name}.mlp_norm")
        self.mlp = Mlp(architecture, weights, f"{name}.mlp")
        self.dropout = architecture.dropout.residual

    def __call__(self, x: NamedArray, layer: jax.Array, compute: Compute) -> NamedArray:
        attended = self.attention(self.attention_norm(x), layer, compute.branch(0))
        x = x + compute.branch(1).dropout(attended, self.dropout)
        return x + compute.branch(2).dropout(self.mlp(self.mlp_norm(x), compute), self.dropout)


class Decoder(eqx.Module):
    """Named weights, arranged for computing. Build it inside `jit`, where that costs nothing.

    What is trained and stored is the flat mapping of weights, so no field of a module, and no
    setting, is ever part of a checkpoint's structure.
    """

    token_embedding: NamedArray
    position_embedding: NamedArray | None
    blocks: Block  # All of them, stacked along `layer`.
    final_norm: Norm
    output_embedding: NamedArray
    architecture: Architecture = eqx.field(static=True)

    def __init__(self, architecture: Architecture, weights: Weights):
        weights = {n: w if is_matrix(n) else w.astype(jnp.float32) for n, w in weights.items()}
        self.token_embedding = weights["token_embedding.weight"]
        self.position_embedding = weights.get("position_embedding.weight")
        self.blocks = Block(architecture, weights, "blocks")
        self.final_norm = Norm(architecture, weights, "final_norm")
        self.output_embedding = weights.get("output_embedding.weight", self.token_embedding)
        self.architecture = architecture

    def hidden(self, tokens: NamedArray, compute: Compute) -> NamedArray:
        """From tokens [batch, position] to the last hidden state [batch, position, embed]."""
        x = compute.shard(self.token_embedding.take("vocab", tokens).astype(jnp.float32))
        if self.position_embedding is not None:
            rows = self.position_embedding["position", : tokens.axis_size("position")]
            x = x + rows.astype(jnp.float32)
        x = compute.branch(0).dropout(x, self.architecture.dropout.embedding)

        def apply(x: NamedArray, block: Block, layer: NamedArray) -> NamedArray:
            return block(x, layer.array, compute.branch(1 + layer.array))

        layers = hax.Axis("layer", self.architecture.layers)
        x = hax.fold(apply, layers, remat=compute.rematerialize)(x, self.blocks, hax.arange(layers))
        return self.final_norm(x)

    def logits(self, tokens: NamedArray, compute: Compute) -> NamedArray:
        hidden = self.hidden(tokens, compute)
        return compute.contract(hidden, self.output_embedding, ("batch", "position", "vocab"))
