"""Mistral: Llama with sliding-window attention."""

from dataclasses import replace
from typing import Any

from jaxproof.convert.families.llama import LayerType, LlamaLike
from jaxproof.io.validation import Count, Rate
from jaxproof.models.architecture import Architecture
from jaxproof.models.specs import Activation


class Mistral(LlamaLike):
    model_type = "mistral"
    torch_class = "MistralForCausalLM"
    default_tokenizer = "LlamaTokenizer"
    omitted_if_none = (*LlamaLike.omitted_if_none, "layer_types")

    intermediate_size: Count = 14336
    num_key_value_heads: Count | None = 8
    max_position_embeddings: Count = 131072
    hidden_act: Activation = "silu"
    attention_dropout: Rate = 0.0
    sliding_window: Count | None = 4096
    layer_types: list[LayerType] | None = None  # With these, transformers loads it as Ministral.

    def architecture(self) -> Architecture:
        window = self.window(self.sliding_window, self.layer_types, range(self.num_hidden_layers))
        return replace(self.llama_architecture(self.hidden_act), window=window)

    def to_config(self) -> dict[str, Any]:
        return super().to_config() | self.stated_heads()
