"""What a decoder is, apart from the values of its weights."""

from dataclasses import dataclass
from typing import Literal

Axes = dict[str, int]
"""An array's axis names and sizes, in order."""

Activation = Literal[
    "gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh", "quick_gelu", "relu", "silu", "swish"
]


@dataclass(frozen=True, kw_only=True)
class Dropout:
    embedding: float = 0.0
    attention: float = 0.0
    residual: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Rotary:
    theta: float
    scaling: Literal["default", "linear", "llama3"] = "default"
    factor: float = 1.0
    # For llama3 only.
    low_freq_factor: float = 1.0
    high_freq_factor: float = 4.0
    original_positions: int = 0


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

    def weight_axes(self) -> dict[str, Axes]:
        """Every weight by name. The names and axes are part of the checkpoint format.

        A matrix is output-first, and the blocks' weights are stacked along `layer`.
        """
        embed, mlp = {"embed": self.embed_size}, {"mlp": self.mlp_size}
        heads = {"heads": self.heads * self.head_size}
        kv_heads = {"heads": self.kv_heads * self.head_size}
        vocab = {"vocab": self.vocab_size}
        norm_bias = self.norm == "layer"

        block = {
            **_layer("attention_norm", embed, {}, norm_bias),
            **_layer("attention.query", heads, embed, self.attention_bias),
            **_layer("attention.key", kv_heads, embed, self.attention_bias),
            **_layer("attention.value", kv_heads, embed, self.attention_bias),
            **_layer("attention.output", embed, heads, self.attention_bias),
            **_layer("mlp_norm", embed, {}, norm_bias),
            **(_layer("mlp.gate", mlp, embed, self.mlp_bias) if self.gated_mlp else {}),
            **_layer("mlp.up", mlp, embed, self.mlp_bias),
            **_layer("mlp.down", embed, mlp, self.mlp_bias),
        }
        weights = {"token_embedding.weight": vocab | embed}
        if self.rotary is None:
            weights["position_embedding.weight"] = {"position": self.max_positions} | embed
        weights |= {f"blocks.{name}": {"layer": self.layers} | axes for name, axes in block.items()}
        weights |= _layer("final_norm", embed, {}, norm_bias)
        if not self.tied_embeddings:
            weights["output_embedding.weight"] = vocab | embed
        return weights


def is_matrix(name: str) -> bool:
    """Whether a weight is a projection or an embedding, rather than a bias or a norm's scale."""
    return not name.endswith((".bias", "norm.weight"))


def _layer(name: str, outputs: Axes, inputs: Axes, bias: bool) -> dict[str, Axes]:
    return {f"{name}.weight": outputs | inputs, **({f"{name}.bias": outputs} if bias else {})}
