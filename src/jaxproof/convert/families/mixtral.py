"""Mixtral: Mistral with a mixture of experts."""

from dataclasses import replace
from typing import Any, ClassVar

from pydantic import field_validator

from jaxproof.convert.families.experts import DOWN, FUSED_EXPERTS, GATE, UP, ExpertsFamily
from jaxproof.convert.families.llama import in_block
from jaxproof.io.validation import Count, Number, Positive
from jaxproof.models.architecture import Architecture
from jaxproof.models.specs import Activation, ExpertsSpec


class Mixtral(ExpertsFamily):
    model_type = "mixtral"
    torch_class = "MixtralForCausalLM"
    default_tokenizer = "LlamaTokenizer"
    omitted_if_none = (*ExpertsFamily.omitted_if_none, "head_dim")
    aliases: ClassVar[dict[str, str]] = {"num_experts": "num_local_experts"}
    modules = (
        *ExpertsFamily.modules,
        in_block("block_sparse_moe.gate", "mlp.router"),
        in_block("block_sparse_moe.experts.{expert}.w1", GATE),
        in_block("block_sparse_moe.experts.{expert}.w3", UP),
        in_block("block_sparse_moe.experts.{expert}.w2", DOWN),
    )
    fused_modules = (*ExpertsFamily.modules, *FUSED_EXPERTS)

    intermediate_size: Count = 14336
    num_key_value_heads: Count | None = 8
    max_position_embeddings: Count = 131072
    rope_theta: Positive = 1e6
    rms_norm_eps: Positive = 1e-5
    hidden_act: Activation = "silu"
    sliding_window: Count | None = None
    num_local_experts: Count = 8
    num_experts_per_tok: Count = 2
    router_jitter_noise: Number = 0.0

    @field_validator("router_jitter_noise")
    @classmethod
    def _refuse_jitter(cls, noise: float) -> float:
        if noise:
            raise ValueError("noise on the router's input is not supported; set it to 0")
        return noise

    def architecture(self) -> Architecture:
        window = self.window(self.sliding_window, None, range(self.num_hidden_layers))
        experts = ExpertsSpec(
            experts=self.num_local_experts,
            active=self.num_experts_per_tok,
            size=self.intermediate_size,
            activation=self.hidden_act,
        )
        dense = replace(self.llama_architecture(self.hidden_act), window=window)
        return self.with_experts(dense, experts)

    def to_config(self) -> dict[str, Any]:
        return super().to_config() | self.stated_heads()
