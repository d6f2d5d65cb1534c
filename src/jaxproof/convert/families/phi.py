"""Phi-1, Phi-1.5 and Phi-2: parallel blocks with one LayerNorm, partial RoPE, and biases."""

from typing import Self

from pydantic import model_validator

from jaxproof.convert.families.base import TorchModule
from jaxproof.convert.families.llama import in_block
from jaxproof.convert.families.rope import Fraction, RotaryFamily
from jaxproof.io.validation import Count, Positive, Rate
from jaxproof.models.architecture import Architecture
from jaxproof.models.specs import Activation, Dropout


class Phi(RotaryFamily):
    model_type = "phi"
    torch_class = "PhiForCausalLM"
    default_tokenizer = "GPT2Tokenizer"
    base_prefix = "model."
    modules = (
        TorchModule("model.embed_tokens", ("token_embedding",)),
        in_block("input_layernorm", "attention_norm"),
        in_block("self_attn.q_proj", "attention.query"),
        in_block("self_attn.k_proj", "attention.key"),
        in_block("self_attn.v_proj", "attention.value"),
        in_block("self_attn.q_layernorm", "attention.query_norm"),
        in_block("self_attn.k_layernorm", "attention.key_norm"),
        in_block("self_attn.dense", "attention.output"),
        in_block("mlp.fc1", "mlp.up"),
        in_block("mlp.fc2", "mlp.down"),
        TorchModule("model.final_layernorm", ("final_norm",)),
        TorchModule("lm_head", ("output_embedding",)),
    )
    buffers = (".rotary_emb.inv_freq",)
    omitted_if_none = (*RotaryFamily.omitted_if_none, "head_dim")
    has_partial_rotary = True

    vocab_size: Count = 51200
    hidden_size: Count = 2048
    intermediate_size: Count = 8192
    num_hidden_layers: Count = 24
    num_attention_heads: Count = 32
    num_key_value_heads: Count | None = None
    head_dim: Count | None = None
    partial_rotary_factor: Fraction = 0.5
    hidden_act: Activation = "gelu_new"
    layer_norm_eps: Positive = 1e-5
    qk_layernorm: bool = False
    embd_pdrop: Rate = 0.0
    attention_dropout: Rate | None = 0.0
    resid_pdrop: Rate = 0.0
    tie_word_embeddings: bool = False

    @model_validator(mode="after")
    def _check_rope_size(self) -> Self:
        size = self.rotary(self.architecture().head_size).size
        if size and size % 2:
            raise ValueError(f"partial_rotary_factor must give an even size, and gives {size}")
        return self

    def architecture(self) -> Architecture:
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
            activation=self.hidden_act,
            gated_mlp=False,
            block="parallel_one_norm",
            norm="layer",
            norm_eps=self.layer_norm_eps,
            query_key_norms="each_head" if self.qk_layernorm else None,
            attention_bias=True,
            mlp_bias=True,
            output_bias=True,
            tied_embeddings=self.tie_word_embeddings,
            attention_scale=head_size**-0.5,
            rotary=self.rotary(head_size),
            dropout=Dropout(
                embedding=self.embd_pdrop,
                attention=self.attention_dropout or 0.0,
                residual=self.resid_pdrop,
            ),
        )
