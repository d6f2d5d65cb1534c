"""GPT-NeoX and Pythia: parallel blocks, partial RoPE, and a fused QKV that is ordered by head."""

from typing import Any, ClassVar

from jaxproof.convert.families.base import TorchModule
from jaxproof.convert.families.rope import Fraction, RotaryFamily
from jaxproof.io.validation import Count, Positive, Rate
from jaxproof.models.architecture import Architecture
from jaxproof.models.specs import Activation, Dropout

_BLOCK = "gpt_neox.layers.{layer}"
_QKV = ("blocks.attention.query", "blocks.attention.key", "blocks.attention.value")


class GptNeoX(RotaryFamily):
    model_type = "gpt_neox"
    torch_class = "GPTNeoXForCausalLM"
    default_tokenizer = "GPTNeoXTokenizer"
    base_prefix = "gpt_neox."
    modules = (
        TorchModule("gpt_neox.embed_in", ("token_embedding",)),
        TorchModule(f"{_BLOCK}.input_layernorm", ("blocks.attention_norm",)),
        TorchModule(f"{_BLOCK}.attention.query_key_value", _QKV, by_head=True),
        TorchModule(f"{_BLOCK}.attention.dense", ("blocks.attention.output",)),
        TorchModule(f"{_BLOCK}.post_attention_layernorm", ("blocks.mlp_norm",)),
        TorchModule(f"{_BLOCK}.mlp.dense_h_to_4h", ("blocks.mlp.up",)),
        TorchModule(f"{_BLOCK}.mlp.dense_4h_to_h", ("blocks.mlp.down",)),
        TorchModule("gpt_neox.final_layer_norm", ("final_norm",)),
        TorchModule("embed_out", ("output_embedding",)),
    )
    buffers = (".attention.bias", ".attention.masked_bias", ".rotary_emb.inv_freq")
    aliases: ClassVar[dict[str, str]] = {
        "rotary_emb_base": "rope_theta",
        "rotary_pct": "partial_rotary_factor",
    }
    has_partial_rotary = True
    heads_divide_hidden_size = True

    vocab_size: Count = 50432
    hidden_size: Count = 6144
    intermediate_size: Count = 24576
    num_hidden_layers: Count = 44
    num_attention_heads: Count = 64
    partial_rotary_factor: Fraction = 0.25
    hidden_act: Activation = "gelu"
    layer_norm_eps: Positive = 1e-5
    use_parallel_residual: bool = True
    attention_bias: bool = True
    attention_dropout: Rate = 0.0
    hidden_dropout: Rate = 0.0
    tie_word_embeddings: bool = False

    @classmethod
    def normalize_rope(cls, config: dict[str, Any]) -> dict[str, Any]:
        """transformers reads only the aliases, though some versions write both names."""
        for alias, name in cls.aliases.items():
            value = config.pop(alias, cls.model_fields[name].default)
            if config.get(name, value) != value and not config.get("rope_parameters"):
                raise ValueError(f"{name}: GPT-NeoX uses {alias}, which is {value}; set that")
            config[name] = value
        return config

    def to_config(self) -> dict[str, Any]:
        aliases = {name: alias for alias, name in self.aliases.items()}
        return {aliases.get(key, key): value for key, value in super().to_config().items()}

    def architecture(self) -> Architecture:
        head_size = max(1, self.hidden_size // self.num_attention_heads)
        return Architecture(
            vocab_size=self.vocab_size,
            max_positions=self.max_positions(),
            embed_size=self.hidden_size,
            layers=self.num_hidden_layers,
            heads=self.num_attention_heads,
            kv_heads=self.num_attention_heads,
            head_size=head_size,
            mlp_size=self.intermediate_size,
            activation=self.hidden_act,
            gated_mlp=False,
            block="parallel" if self.use_parallel_residual else "sequential",
            norm="layer",
            norm_eps=self.layer_norm_eps,
            attention_bias=self.attention_bias,
            mlp_bias=True,
            tied_embeddings=self.tie_word_embeddings,
            attention_scale=head_size**-0.5,
            rotary=self.rotary(head_size),
            dropout=Dropout(
                embedding=self.hidden_dropout,
                attention=self.attention_dropout,
                residual=self.hidden_dropout,
            ),
        )
