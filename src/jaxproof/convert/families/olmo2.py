"""OLMo 2: Llama with its norms after attention and the MLP, and QK-norm over all the heads."""

from dataclasses import replace
from typing import Any, Self

from pydantic import model_validator

from jaxproof.convert.families.llama import LlamaLike, in_block
from jaxproof.io.validation import Count, Positive, Rate
from jaxproof.models.architecture import Architecture
from jaxproof.models.specs import Activation

_PRE_NORMS = (("blocks.attention_norm",), ("blocks.mlp_norm",))


class OlmoLike(LlamaLike):
    """What OLMo 2 and Olmo 3 share."""

    default_tokenizer = "PreTrainedTokenizerFast"
    default_token_ids = ("eos_token_id", "pad_token_id")
    modules = (
        *(module for module in LlamaLike.modules if module.parts not in _PRE_NORMS),
        in_block("self_attn.q_norm", "attention.query_norm"),
        in_block("self_attn.k_norm", "attention.key_norm"),
        in_block("post_attention_layernorm", "attention_post_norm"),
        in_block("post_feedforward_layernorm", "mlp_post_norm"),
    )
    omitted_if_none = (*LlamaLike.omitted_if_none, "head_dim")

    vocab_size: Count = 50304
    hidden_act: Activation = "silu"
    rms_norm_eps: Positive = 1e-5
    attention_bias: bool = False
    attention_dropout: Rate = 0.0

    def architecture(self) -> Architecture:
        return replace(
            self.llama_architecture(self.hidden_act),
            attention_bias=self.attention_bias,
            pre_norms=False,
            post_norms=True,
            query_key_norms="all_heads",
        )


class Olmo2(OlmoLike):
    """transformers 4 takes only linear or dynamic scaling here, as exactly `type` and `factor`."""

    model_type = "olmo2"
    torch_class = "Olmo2ForCausalLM"

    @model_validator(mode="after")
    def _check_scaling(self) -> Self:
        rotary = self.rotary()
        is_supported = rotary.scaling in ("linear", "dynamic") and rotary.factor > 1
        if rotary.scaling != "default" and not is_supported:
            raise ValueError(
                "rope_scaling: OLMo 2 takes only linear or dynamic, by a factor over 1"
            )
        return self

    def respelled(self, config: dict[str, Any]) -> dict[str, Any]:
        rotary = self.rotary()
        if rotary.scaling != "default":
            return config | {"rope_scaling": {"type": rotary.scaling, "factor": rotary.factor}}
        return config | {"rope_scaling": None} if "rope_scaling" in config else config
