"""Llama 2 and 3, TinyLlama and SmolLM2, and the base of the families that derive from Llama."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Literal

from jaxproof.convert.families.base import TorchModule
from jaxproof.convert.families.rope import RotaryFamily
from jaxproof.io.validation import Count, Positive, Rate
from jaxproof.models.architecture import Architecture
from jaxproof.models.specs import Activation, Dropout, Window

LayerType = Literal["full_attention", "sliding_attention"]

QUERY_KEY_VALUE = ("attention.query", "attention.key", "attention.value")


def in_block(name: str, *parts: str) -> TorchModule:
    """A module of each decoder layer, by its name within the layer on both sides."""
    return TorchModule(f"model.layers.{{layer}}.{name}", tuple(f"blocks.{part}" for part in parts))


def all_but_every(period: int, count: int) -> list[int]:
    """`count` layers, without the last of each `period`."""
    return [layer for layer in range(count) if (layer + 1) % period]


def layers_of_type(kind: str, types: Sequence[str], count: int) -> list[int]:
    """The layers that `layer_types` marks as `kind`."""
    if len(types) != count:
        raise ValueError(f"layer_types has {len(types)} entries for {count} layers")
    return [layer for layer in range(count) if types[layer] == kind]


class LlamaLike(RotaryFamily):
    """RMSNorm, RoPE, GQA and a SwiGLU MLP. A subclass replaces what it does differently."""

    base_prefix = "model."
    modules: ClassVar[tuple[TorchModule, ...]] = (
        TorchModule("model.embed_tokens", ("token_embedding",)),
        in_block("input_layernorm", "attention_norm"),
        in_block("self_attn.q_proj", "attention.query"),
        in_block("self_attn.k_proj", "attention.key"),
        in_block("self_attn.v_proj", "attention.value"),
        in_block("self_attn.o_proj", "attention.output"),
        in_block("post_attention_layernorm", "mlp_norm"),
        in_block("mlp.gate_proj", "mlp.gate"),
        in_block("mlp.up_proj", "mlp.up"),
        in_block("mlp.down_proj", "mlp.down"),
        TorchModule("model.norm", ("final_norm",)),
        TorchModule("lm_head", ("output_embedding",)),
    )
    buffers = (".rotary_emb.inv_freq",)

    vocab_size: Count = 32000
    hidden_size: Count = 4096
    intermediate_size: Count = 11008
    num_hidden_layers: Count = 32
    num_attention_heads: Count = 32
    num_key_value_heads: Count | None = None
    head_dim: Count | None = None
    rms_norm_eps: Positive = 1e-6
    attention_dropout: Rate | None = 0.0
    tie_word_embeddings: bool = False

    def llama_architecture(self, activation: Activation) -> Architecture:
        """The plain Llama of these sizes, with no biases and no sliding window."""
        head_size = self.head_dim or max(1, self.hidden_size // self.num_attention_heads)
        return Architecture(
            vocab_size=self.vocab_size,
            max_positions=self.max_positions(),
            embed_size=self.hidden_size,
            layers=self.num_hidden_layers,
            heads=self.num_attention_heads,
            kv_heads=self.num_key_value_heads or self.num_attention_heads,
            head_size=head_size,
            mlp_size=self.intermediate_size,
            activation=activation,
            gated_mlp=True,
            norm="rms",
            norm_eps=self.rms_norm_eps,
            attention_bias=False,
            mlp_bias=False,
            tied_embeddings=self.tie_word_embeddings,
            attention_scale=head_size**-0.5,
            rotary=self.rotary(head_size),
            dropout=Dropout(attention=self.attention_dropout or 0.0),
        )

    def stated_heads(self) -> dict[str, int]:
        """For a family in which transformers 4 leaves these null, and most scalings then fail."""
        architecture = self.architecture()
        return {"head_dim": architecture.head_size, "num_key_value_heads": architecture.kv_heads}

    def window(
        self,
        size: int | None,
        layer_types: Sequence[LayerType] | None,
        default_layers: Sequence[int],
    ) -> Window | None:
        """A sliding window on the layers that `layer_types` marks, or else on `default_layers`."""
        if layer_types is None:
            layers = tuple(default_layers)
            return Window(size=size, layers=layers) if size and layers else None
        marked = layers_of_type("sliding_attention", layer_types, self.num_hidden_layers)
        if marked and not size:
            raise ValueError("layer_types has sliding_attention, but no sliding_window is in use")
        return self.window(size, None, marked)


class Llama(LlamaLike):
    model_type = "llama"
    torch_class = "LlamaForCausalLM"
    default_tokenizer = "LlamaTokenizer"
    heads_divide_hidden_size = True

    hidden_act: Activation = "silu"
    attention_bias: bool = False
    mlp_bias: bool = False

    def architecture(self) -> Architecture:
        llama = self.llama_architecture(self.hidden_act)
        return replace(llama, attention_bias=self.attention_bias, mlp_bias=self.mlp_bias)
