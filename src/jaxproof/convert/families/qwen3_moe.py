"""Qwen3's mixtures of experts, such as Qwen3-30B-A3B. Some layers may keep a dense MLP."""

from dataclasses import replace
from typing import ClassVar

from jaxproof.convert.families.experts import DOWN, FUSED_EXPERTS, GATE, UP, ExpertsFamily
from jaxproof.convert.families.llama import all_but_every, in_block
from jaxproof.convert.families.qwen3 import Qwen3
from jaxproof.io.validation import Count, Integer
from jaxproof.models.architecture import Architecture
from jaxproof.models.specs import Activation, ExpertsSpec


class Qwen3Moe(ExpertsFamily):
    model_type = "qwen3_moe"
    torch_class = "Qwen3MoeForCausalLM"
    default_tokenizer = Qwen3.default_tokenizer
    default_token_ids = ()
    omitted_if_none = Qwen3.omitted_if_none
    # transformers 5 writes the first name, and 4 reads only the second.
    aliases: ClassVar[dict[str, str]] = {"num_local_experts": "num_experts"}
    modules = (
        *Qwen3.modules,
        in_block("mlp.gate", "mlp.router"),
        in_block("mlp.experts.{expert}.gate_proj", GATE),
        in_block("mlp.experts.{expert}.up_proj", UP),
        in_block("mlp.experts.{expert}.down_proj", DOWN),
    )
    fused_modules = (*Qwen3.modules, *FUSED_EXPERTS)

    vocab_size: Count = 151936
    hidden_size: Count = 2048
    intermediate_size: Count = 6144
    num_hidden_layers: Count = 24
    num_key_value_heads: Count = 4
    max_position_embeddings: Count = 32768
    hidden_act: Activation = "silu"
    attention_bias: bool = False
    use_sliding_window: bool = False
    sliding_window: Count | None = 4096  # Unlike Qwen3's, it is for every layer.
    moe_intermediate_size: Count = 768
    num_experts: Count = 128
    num_experts_per_tok: Count = 8
    norm_topk_prob: bool = False
    decoder_sparse_step: Count = 1
    mlp_only_layers: list[Integer] | None = None

    def architecture(self) -> Architecture:
        size = self.sliding_window if self.use_sliding_window else None
        dense = replace(
            self.llama_architecture(self.hidden_act),
            query_key_norms="each_head",
            attention_bias=self.attention_bias,
            window=self.window(size, None, range(self.num_hidden_layers)),
        )
        experts = ExpertsSpec(
            experts=self.num_experts,
            active=self.num_experts_per_tok,
            size=self.moe_intermediate_size,
            activation=self.hidden_act,
            normalized=self.norm_topk_prob,
        )
        dense_layers = [
            *all_but_every(self.decoder_sparse_step, self.num_hidden_layers),
            *(self.mlp_only_layers or ()),
        ]
        return self.with_experts(dense, experts, frozenset(dense_layers))
