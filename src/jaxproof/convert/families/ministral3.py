"""Ministral 3's text model: Mistral with YaRN, and queries that grow with their position."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from jaxproof.convert.families.llama import LlamaLike
from jaxproof.convert.families.rope import ORIGINAL_LENGTH, RopeScaling, in_version_5
from jaxproof.io.validation import Count, Number, Positive, Rate
from jaxproof.models.architecture import Architecture
from jaxproof.models.specs import Activation, QueryScaling

_DEFAULT_ROPE = {
    "rope_type": "yarn",
    "rope_theta": 1e6,
    "factor": 16.0,
    ORIGINAL_LENGTH: 16384,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "llama_4_scaling_beta": 0.1,
}


class _Scaling(RopeScaling):
    """transformers can't run the model without the last two."""

    rope_type: Literal["default", "yarn"]
    original_max_position_embeddings: Annotated[Count, Field(ge=2)]
    llama_4_scaling_beta: Number


class Ministral3(LlamaLike):
    model_type = "ministral3"
    torch_class = "Ministral3ForCausalLM"
    default_tokenizer = "PreTrainedTokenizerFast"
    default_token_ids = (*LlamaLike.default_token_ids, "pad_token_id")

    vocab_size: Count = 131072
    intermediate_size: Count = 14336
    num_hidden_layers: Count = 34
    num_key_value_heads: Count = 8
    head_dim: Count = 128
    max_position_embeddings: Count = 262144
    original_max_position_embeddings: None = None  # It belongs with the RoPE settings.
    rope_scaling: _Scaling
    hidden_act: Activation = "silu"
    rms_norm_eps: Positive = 1e-5
    attention_dropout: Rate = 0.0
    sliding_window: Count | None = None

    @classmethod
    def normalize_rope(cls, config: dict[str, Any]) -> dict[str, Any]:
        if config.get("rope_parameters") is None:
            return config | {"rope_parameters": _DEFAULT_ROPE}
        return config

    def architecture(self) -> Architecture:
        return replace(
            self.llama_architecture(self.hidden_act),
            window=self.window(self.sliding_window, None, range(self.num_hidden_layers)),
            query_scaling=QueryScaling(
                beta=self.rope_scaling.llama_4_scaling_beta,
                interval=self.rope_scaling.original_max_position_embeddings,
            ),
        )

    def respelled(self, config: dict[str, Any]) -> dict[str, Any]:
        return in_version_5(config)
