"""Granite: Llama with multipliers on the embeddings, attention, residual updates and logits."""

from dataclasses import replace

from jaxproof.convert.families.llama import LlamaLike
from jaxproof.io.validation import Positive, Rate
from jaxproof.models.architecture import Architecture
from jaxproof.models.specs import Activation


class Granite(LlamaLike):
    model_type = "granite"
    torch_class = "GraniteForCausalLM"
    default_tokenizer = "PreTrainedTokenizerFast"
    omitted_if_none = (*LlamaLike.omitted_if_none, "head_dim")

    hidden_act: Activation = "silu"
    attention_bias: bool = False
    mlp_bias: bool = False
    attention_dropout: Rate = 0.0
    embedding_multiplier: Positive = 1.0
    attention_multiplier: Positive = 1.0  # In place of 1 / sqrt(head_dim).
    residual_multiplier: Positive = 1.0
    logits_scaling: Positive = 1.0  # A divisor.

    def architecture(self) -> Architecture:
        return replace(
            self.llama_architecture(self.hidden_act),
            attention_bias=self.attention_bias,
            mlp_bias=self.mlp_bias,
            embedding_scale=self.embedding_multiplier,
            attention_scale=self.attention_multiplier,
            residual_scale=self.residual_multiplier,
            logit_scale=1 / self.logits_scaling,
        )
