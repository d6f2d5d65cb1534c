"""gpt-oss: experts with biases and a clamped SwiGLU, attention sinks, and alternating windows."""

from dataclasses import replace
from typing import Any, ClassVar, Self

from pydantic import model_validator

from jaxproof.convert.families.experts import DOWN, GATE, UP, ExpertsFamily, parameter
from jaxproof.convert.families.llama import LayerType, all_but_every, in_block
from jaxproof.convert.families.rope import ORIGINAL_LENGTH
from jaxproof.io.validation import Count, Positive
from jaxproof.models.architecture import Architecture
from jaxproof.models.specs import ExpertsSpec

_SWIGLU = {"swiglu_alpha": 1.702, "swiglu_limit": 7.0}  # transformers 4 has these as constants.
_YARN = {"rope_type": "yarn", "factor": 32.0, "beta_fast": 32.0, "beta_slow": 1.0}
_YARN |= {"truncate": False, ORIGINAL_LENGTH: 4096}


class GptOss(ExpertsFamily):
    model_type = "gpt_oss"
    torch_class = "GptOssForCausalLM"
    default_tokenizer = "PreTrainedTokenizerFast"
    default_token_ids = ()
    dequantizes = "mxfp4"
    aliases: ClassVar[dict[str, str]] = {"num_experts": "num_local_experts"}
    modules = (
        *ExpertsFamily.modules,
        parameter("self_attn.sinks", "attention.sinks"),
        in_block("mlp.router", "mlp.router"),
        replace(parameter("mlp.experts.gate_up_proj", GATE, UP), input_first=True, by_output=True),
        replace(parameter("mlp.experts.down_proj", DOWN), input_first=True),
    )

    vocab_size: Count = 201088
    hidden_size: Count = 2880
    intermediate_size: Count = 2880
    num_hidden_layers: Count = 36
    num_attention_heads: Count = 64
    num_key_value_heads: Count = 8
    head_dim: Count = 64
    max_position_embeddings: Count = 131072
    rope_theta: Positive = 150000.0
    rms_norm_eps: Positive = 1e-5
    attention_bias: bool = True
    sliding_window: Count | None = 128
    layer_types: list[LayerType] | None = None
    num_local_experts: Count = 128
    num_experts_per_tok: Count = 4

    @classmethod
    def normalize_rope(cls, config: dict[str, Any]) -> dict[str, Any]:
        if config.get("rope_scaling") or config.get("rope_parameters"):
            return config
        if "rope_scaling" in config:
            raise ValueError(
                "rope_scaling: null means YaRN to transformers 5, and no scaling to 4. "
                "Delete it for YaRN, or set it to {rope_type: default}"
            )
        return config | {"rope_scaling": _YARN}

    @model_validator(mode="after")
    def _check_swiglu(self) -> Self:
        for name, value in _SWIGLU.items():
            if (self.model_extra or {}).get(name, value) != value:
                raise ValueError(f"{name}: must be {value}, since transformers 4 ignores any other")
        return self

    def architecture(self) -> Architecture:
        # The activation is x * sigmoid(1.702 x), whatever `hidden_act` says.
        dense = replace(
            self.llama_architecture("quick_gelu"),
            attention_bias=self.attention_bias,
            attention_sinks=True,
            window=self.window(
                self.sliding_window, self.layer_types, all_but_every(2, self.num_hidden_layers)
            ),
        )
        experts = ExpertsSpec(
            experts=self.num_local_experts,
            active=self.num_experts_per_tok,
            size=self.intermediate_size,
            activation=dense.activation,
            bias=True,
            limit=_SWIGLU["swiglu_limit"],
        )
        return self.with_experts(dense, experts)

    def to_config(self) -> dict[str, Any]:
        # A missing scaling would mean YaRN, and so would a null in transformers 5.
        unscaled = {} if self.rope_scaling else {"rope_scaling": {"rope_type": "default"}}
        return super().to_config() | unscaled
