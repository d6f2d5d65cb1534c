"""Qwen2 and Qwen2.5: Llama with QKV biases, and optionally a sliding window on later layers."""

from dataclasses import replace

from jaxproof.convert.families.llama import LayerType, LlamaLike
from jaxproof.io.validation import Count, Integer, Rate
from jaxproof.models.architecture import Architecture
from jaxproof.models.specs import Activation


class Qwen2(LlamaLike):
    model_type = "qwen2"
    torch_class = "Qwen2ForCausalLM"
    default_tokenizer = "Qwen2Tokenizer"
    default_token_ids = ()
    omitted_if_none = (*LlamaLike.omitted_if_none, "head_dim")

    vocab_size: Count = 151936
    intermediate_size: Count = 22016
    num_key_value_heads: Count | None = 32
    max_position_embeddings: Count = 32768
    hidden_act: Activation = "silu"
    attention_dropout: Rate = 0.0
    use_sliding_window: bool = False
    sliding_window: Count | None = 4096
    max_window_layers: Integer = 28  # Despite its name, the first layer that has the window.
    layer_types: list[LayerType] | None = None

    def architecture(self) -> Architecture:
        size = self.sliding_window if self.use_sliding_window else None
        later = range(max(self.max_window_layers, 0), self.num_hidden_layers)
        return replace(
            self.llama_architecture(self.hidden_act),
            query_key_value_bias=True,
            window=self.window(size, self.layer_types, later),
        )
