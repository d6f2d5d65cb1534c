"""What a decoder is, apart from the values of its weights."""

from dataclasses import dataclass
from typing import Literal

Axes = dict[str, int]
"""An array's axis names and sizes, in order."""

Activation = Literal[
    "gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh", "quick_gelu", "relu", "silu", "swish"
]
Scaling = Literal["default", "linear", "dynamic", "llama3", "yarn", "longrope"]


@dataclass(frozen=True, kw_only=True)
class Dropout:
    embedding: float = 0.0
    attention: float = 0.0
    residual: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Rotary:
    theta: float
    size: int | None = None  # How much of a head is turned, if not all of it.
    scaling: Scaling = "default"
    factor: float = 1.0
    amplitude: float = 1.0
    original_positions: int = 0
    # llama3 and yarn slow a pair that turns fewer times than the first of these within the original
    # positions, and keep one that turns more often than the second.
    low_freq_factor: float = 1.0
    high_freq_factor: float = 4.0
    truncate: bool = True  # Whether yarn rounds those bounds to whole pairs.
    # longrope slows each pair by its own factor, which depends on the sequence's length.
    short_factors: tuple[float, ...] = ()
    long_factors: tuple[float, ...] = ()
    refills_cache: bool = False  # When generation passes from the one to the other.


@dataclass(frozen=True, kw_only=True)
class Window:
    """In these layers a token sees only the last `size` tokens, itself among them."""

    size: int
    layers: tuple[int, ...]
    rotary: Rotary | None = None  # If theirs differs from the other layers'.


@dataclass(frozen=True, kw_only=True)
class Architecture:
    vocab_size: int
    max_positions: int
    embed_size: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    mlp_size: int
    activation: Activation
    gated_mlp: bool
    norm: Literal["layer", "rms"]
    norm_eps: float
    attention_bias: bool
    mlp_bias: bool
    tied_embeddings: bool
    attention_scale: float
    scale_by_inverse_layer: bool = False
    rotary: Rotary | None = None  # Without it, positions have a learned embedding.
    dropout: Dropout = Dropout()
    window: Window | None = None
    # In a parallel block the MLP reads the block's input, through its own norm or attention's.
    block: Literal["sequential", "parallel", "parallel_one_norm"] = "sequential"
    post_norms: bool = False  # On what attention and the MLP add to the residual stream.
    query_key_norms: bool = False
    norm_offset: float = 0.0  # A norm scales by its weight plus this.
    query_key_value_bias: bool = False  # Unlike `attention_bias`, it leaves out the output.
    output_bias: bool = False
    embedding_scale: float = 1.0
    # Soft caps: x becomes cap * tanh(x / cap).
    attention_cap: float | None = None
    logit_cap: float | None = None

    def weight_axes(self) -> dict[str, Axes]:
        """Every weight by name. The names and axes are part of the checkpoint format.

        A matrix is output-first, and the blocks' weights are stacked along `layer`.
        """
        embed, mlp = {"embed": self.embed_size}, {"mlp": self.mlp_size}
        heads = {"heads": self.heads * self.head_size}
        kv_heads = {"heads": self.kv_heads * self.head_size}
        vocab, head = {"vocab": self.vocab_size}, {"head": self.head_size}
        norm_bias, input_bias = (
            self.norm == "layer",
            self.attention_bias or self.query_key_value_bias,
        )
        has_mlp_norm = self.block != "parallel_one_norm"

        block = {
            **_layer("attention_norm", embed, {}, norm_bias),
            **_layer("attention.query", heads, embed, input_bias),
            **_layer("attention.key", kv_heads, embed, input_bias),
            **_layer("attention.value", kv_heads, embed, input_bias),
            **_layer("attention.output", embed, heads, self.attention_bias),
            **(_layer("mlp_norm", embed, {}, norm_bias) if has_mlp_norm else {}),
            **(_layer("mlp.gate", mlp, embed, self.mlp_bias) if self.gated_mlp else {}),
            **_layer("mlp.up", mlp, embed, self.mlp_bias),
            **_layer("mlp.down", embed, mlp, self.mlp_bias),
        }
        if self.query_key_norms:
            block |= _layer("attention.query_norm", head, {}, norm_bias)
            block |= _layer("attention.key_norm", head, {}, norm_bias)
        if self.post_norms:
            block |= _layer("attention_post_norm", embed, {}, norm_bias)
            block |= _layer("mlp_post_norm", embed, {}, norm_bias)
        weights = {"token_embedding.weight": vocab | embed}
        if self.rotary is None:
            weights["position_embedding.weight"] = {"position": self.max_positions} | embed
        weights |= {f"blocks.{name}": {"layer": self.layers} | axes for name, axes in block.items()}
        weights |= _layer("final_norm", embed, {}, norm_bias)
        if not self.tied_embeddings:
            weights["output_embedding.weight"] = vocab | embed
        if self.output_bias:
            weights["output_embedding.bias"] = vocab
        return weights


def is_matrix(name: str) -> bool:
    """Whether a weight is a projection or an embedding, rather than a bias or a norm's scale."""
    return not name.endswith((".bias", "norm.weight"))


def _layer(name: str, outputs: Axes, inputs: Axes, bias: bool) -> dict[str, Axes]:
    return {f"{name}.weight": outputs | inputs, **({f"{name}.bias": outputs} if bias else {})}
