"""Qwen3.5's text model: Gated DeltaNet in most layers, and gated softmax attention in the rest."""

from dataclasses import replace
from typing import Any, Literal

from jaxproof.convert.families.experts import parameter
from jaxproof.convert.families.llama import LlamaLike, all_but_every, in_block, layers_of_type
from jaxproof.convert.families.qwen3 import Qwen3
from jaxproof.convert.families.rope import Fraction, in_version_5
from jaxproof.io.validation import Count, Rate
from jaxproof.models.architecture import Architecture
from jaxproof.models.specs import Activation, DeltaNetSpec

_CONVOLVED = [f"delta_net.{part}" for part in ("query", "key", "value")]


class Qwen35(LlamaLike):
    model_type = "qwen3_5_text"
    torch_class = "Qwen3_5ForCausalLM"
    default_tokenizer = "Qwen3_5Tokenizer"
    default_token_ids = ()
    has_partial_rotary = True
    has_unused_tensors = True
    omitted_if_none = (*LlamaLike.omitted_if_none, "full_attention_interval")
    modules = (
        *(module for module in Qwen3.modules if module.parts != ("blocks.attention.query",)),
        replace(in_block("self_attn.q_proj", "attention.query", "attention.gate"), by_head=True),
        in_block("linear_attn.in_proj_qkv", *_CONVOLVED),
        in_block("linear_attn.conv1d", *(f"{part}_convolution" for part in _CONVOLVED)),
        in_block("linear_attn.in_proj_b", "delta_net.rate"),
        in_block("linear_attn.in_proj_a", "delta_net.time_step"),
        in_block("linear_attn.in_proj_z", "delta_net.gate"),
        parameter("linear_attn.dt", "delta_net.time_step_offset"),  # Its tensor is `dt_bias`.
        parameter("linear_attn.A_log", "delta_net.log_speed"),
        in_block("linear_attn.norm", "delta_net.output_scale"),
        in_block("linear_attn.out_proj", "delta_net.output"),
    )

    vocab_size: Count = 248320
    intermediate_size: Count = 12288
    num_attention_heads: Count = 16
    num_key_value_heads: Count = 4
    head_dim: Count = 256
    max_position_embeddings: Count = 32768
    partial_rotary_factor: Fraction = 0.25
    hidden_act: Activation = "silu"
    attention_bias: bool = False
    attention_dropout: Rate = 0.0
    layer_types: list[Literal["linear_attention", "full_attention"]] | None = None
    full_attention_interval: Count | None = None
    linear_num_key_heads: Count = 16
    linear_num_value_heads: Count = 32
    linear_key_head_dim: Count = 128
    linear_value_head_dim: Count = 128
    linear_conv_kernel_dim: Count = 4

    def architecture(self) -> Architecture:
        attending = replace(
            self.llama_architecture(self.hidden_act),
            attention_bias=self.attention_bias,
            attention_gate=True,
            query_key_norms="each_head",
            norm_offset=1.0,
        )
        (whole,) = attending.layer_groups()
        if self.layer_types is None:
            linear = all_but_every(self.full_attention_interval or 4, attending.layers)
        else:
            linear = layers_of_type("linear_attention", self.layer_types, attending.layers)
        groups = (
            replace(whole, attention=self._delta_net()).part("linear", linear),
            whole.part("full", [layer for layer in whole.layers if layer not in linear]),
        )
        return replace(attending, groups=tuple(group for group in groups if group.layers))

    def passes_through(self, tensor: str) -> bool:
        """Servers draft tokens with the multi-token prediction head. transformers ignores it."""
        return tensor.startswith("mtp.") or super().passes_through(tensor)

    def respelled(self, config: dict[str, Any]) -> dict[str, Any]:
        return in_version_5(config)

    def _delta_net(self) -> DeltaNetSpec:
        keys, values = self.linear_num_key_heads, self.linear_num_value_heads
        if values % keys:
            raise ValueError(
                f"linear_num_value_heads ({values}) is not a multiple of the {keys} key heads"
            )
        return DeltaNetSpec(
            key_heads=keys,
            size=self.linear_key_head_dim,
            value_heads=values,
            value_size=self.linear_value_head_dim,
            taps=self.linear_conv_kernel_dim,
            activation=self.hidden_act,
        )
