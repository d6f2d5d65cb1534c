"""GPT-2 and DistilGPT2: LayerNorm, learned positions, and Conv1D's transposed matrices."""

from typing import ClassVar, Literal, Self

from pydantic import model_validator

from jaxproof.convert.families.base import Family, TorchModule
from jaxproof.io.validation import Count, Positive, Rate
from jaxproof.models.architecture import Architecture
from jaxproof.models.specs import Activation, Dropout

_BLOCK = "transformer.h.{layer}"
_QKV = ("blocks.attention.query", "blocks.attention.key", "blocks.attention.value")


class Gpt2(Family):
    model_type = "gpt2"
    torch_class = "GPT2LMHeadModel"
    default_tokenizer = "GPT2Tokenizer"
    base_prefix = "transformer."
    modules = (
        TorchModule("transformer.wte", ("token_embedding",)),
        TorchModule("transformer.wpe", ("position_embedding",)),
        TorchModule(f"{_BLOCK}.ln_1", ("blocks.attention_norm",)),
        TorchModule(f"{_BLOCK}.attn.c_attn", _QKV, input_first=True),
        TorchModule(f"{_BLOCK}.attn.c_proj", ("blocks.attention.output",), input_first=True),
        TorchModule(f"{_BLOCK}.ln_2", ("blocks.mlp_norm",)),
        TorchModule(f"{_BLOCK}.mlp.c_fc", ("blocks.mlp.up",), input_first=True),
        TorchModule(f"{_BLOCK}.mlp.c_proj", ("blocks.mlp.down",), input_first=True),
        TorchModule("transformer.ln_f", ("final_norm",)),
        TorchModule("lm_head", ("output_embedding",)),
    )
    buffers = (".attn.bias", ".attn.masked_bias")
    aliases: ClassVar[dict[str, str]] = {
        "hidden_size": "n_embd",
        "max_position_embeddings": "n_positions",
        "num_attention_heads": "n_head",
        "num_hidden_layers": "n_layer",
    }

    vocab_size: Count = 50257
    n_positions: Count = 1024
    n_embd: Count = 768
    n_layer: Count = 12
    n_head: Count = 12
    n_inner: Count | None = None
    activation_function: Activation = "gelu_new"
    layer_norm_epsilon: Positive = 1e-5
    embd_pdrop: Rate = 0.1
    attn_pdrop: Rate = 0.1
    resid_pdrop: Rate = 0.1
    scale_attn_weights: bool = True
    scale_attn_by_inverse_layer_idx: bool = False
    reorder_and_upcast_attn: bool = False  # Our attention scores are float32 either way.
    add_cross_attention: Literal[False] = False
    tie_word_embeddings: bool = True

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.n_embd % self.n_head:
            raise ValueError(f"n_embd ({self.n_embd}) is not a multiple of n_head ({self.n_head})")
        return self

    def architecture(self) -> Architecture:
        head_size = self.n_embd // self.n_head
        return Architecture(
            vocab_size=self.vocab_size,
            max_positions=self.n_positions,
            embed_size=self.n_embd,
            layers=self.n_layer,
            heads=self.n_head,
            kv_heads=self.n_head,
            head_size=head_size,
            mlp_size=self.n_inner or 4 * self.n_embd,
            activation=self.activation_function,
            gated_mlp=False,
            norm="layer",
            norm_eps=self.layer_norm_epsilon,
            attention_bias=True,
            mlp_bias=True,
            tied_embeddings=self.tie_word_embeddings,
            attention_scale=head_size**-0.5 if self.scale_attn_weights else 1.0,
            scale_by_inverse_layer=self.scale_attn_by_inverse_layer_idx,
            dropout=Dropout(
                embedding=self.embd_pdrop, attention=self.attn_pdrop, residual=self.resid_pdrop
            ),
        )
