"""Llama 2 and 3, TinyLlama and SmolLM2."""

from typing import Self

from pydantic import model_validator

from jaxproof.convert.family import Module
from jaxproof.convert.rope import RotaryFamily
from jaxproof.models.architecture import Activation, Architecture, Dropout
from jaxproof.validation import Count, Positive, Rate

_BLOCK = "model.layers.{layer}"


class Llama(RotaryFamily):
    model_type = "llama"
    torch_class = "LlamaForCausalLM"
    default_tokenizer = "LlamaTokenizer"
    base_prefix = "model."
    modules = (
        Module("model.embed_tokens", ("token_embedding",)),
        Module(f"{_BLOCK}.input_layernorm", ("blocks.attention_norm",)),
        Module(f"{_BLOCK}.self_attn.q_proj", ("blocks.attention.query",)),
        Module(f"{_BLOCK}.self_attn.k_proj", ("blocks.attention.key",)),
        Module(f"{_BLOCK}.self_attn.v_proj", ("blocks.attention.value",)),
        Module(f"{_BLOCK}.self_attn.o_proj", ("blocks.attention.output",)),
        Module(f"{_BLOCK}.post_attention_layernorm", ("blocks.mlp_norm",)),
        Module(f"{_BLOCK}.mlp.gate_proj", ("blocks.mlp.gate",)),
        Module(f"{_BLOCK}.mlp.up_proj", ("blocks.mlp.up",)),
        Module(f"{_BLOCK}.mlp.down_proj", ("blocks.mlp.down",)),
        Module("model.norm", ("final_norm",)),
        Module("lm_head", ("output_embedding",)),
    )
    buffers = (".rotary_emb.inv_freq",)

    vocab_size: Count = 32000
    hidden_size: Count = 4096
    intermediate_size: Count = 11008
    num_hidden_layers: Count = 32
    num_attention_heads: Count = 32
    num_key_value_heads: Count | None = None
    head_dim: Count | None = None
    hidden_act: Activation = "silu"
    rms_norm_eps: Positive = 1e-6
    attention_bias: bool = False
    mlp_bias: bool = False
    attention_dropout: Rate | None = 0.0
    tie_word_embeddings: bool = False

    @model_validator(mode="after")
    def _heads_divide(self) -> Self:
        arch = self.architecture()
        heads = f"num_attention_heads ({arch.heads})"
        if arch.embed_size % arch.heads:
            raise ValueError(f"hidden_size ({arch.embed_size}) is not a multiple of {heads}")
        if arch.heads % arch.kv_heads:
            raise ValueError(f"{heads} is not a multiple of num_key_value_heads ({arch.kv_heads})")
        if arch.head_size % 2:
            raise ValueError(f"rotary positions need an even head_dim, got {arch.head_size}")
        return self

    def architecture(self) -> Architecture:
        head_size = self.head_dim or max(1, self.hidden_size // self.num_attention_heads)
        return Architecture(
            vocab_size=self.vocab_size,
            max_positions=self.max_position_embeddings,
            embed_size=self.hidden_size,
            layers=self.num_hidden_layers,
            heads=self.num_attention_heads,
            kv_heads=self.num_key_value_heads or self.num_attention_heads,
            head_size=head_size,
            mlp_size=self.intermediate_size,
            activation=self.hidden_act,
            gated_mlp=True,
            norm="rms",
            norm_eps=self.rms_norm_eps,
            attention_bias=self.attention_bias,
            mlp_bias=self.mlp_bias,
            tied_embeddings=self.tie_word_embeddings,
            attention_scale=head_size**-0.5,
            rotary=self.rotary(),
            dropout=Dropout(attention=self.attention_dropout or 0.0),
        )
