"""SmolLM3: Llama with no position encoding (NoPE) in every fourth layer."""

from dataclasses import replace
from typing import Literal

from jaxproof.convert.families.llama import LayerType, LlamaLike
from jaxproof.io.validation import Count, Positive, Rate
from jaxproof.models.architecture import Architecture
from jaxproof.models.specs import Activation


class SmolLm3(LlamaLike):
    model_type = "smollm3"
    torch_class = "SmolLM3ForCausalLM"
    default_tokenizer = "PreTrainedTokenizerFast"
    default_token_ids = (*LlamaLike.default_token_ids, "pad_token_id")
    omitted_if_none = (*LlamaLike.omitted_if_none, "head_dim")

    vocab_size: Count = 128256
    hidden_size: Count = 2048
    num_hidden_layers: Count = 36
    num_attention_heads: Count = 16
    num_key_value_heads: Count | None = 4
    max_position_embeddings: Count = 32768
    rope_theta: Positive = 2e6
    hidden_act: Activation = "silu"
    attention_bias: bool = False
    mlp_bias: bool = False
    attention_dropout: Rate = 0.0
    tie_word_embeddings: bool = True
    no_rope_layers: list[Literal[0, 1]] | None = None  # Despite its name, 1 is a layer with RoPE.
    no_rope_layer_interval: Count = 4
    use_sliding_window: bool = False
    sliding_window: Count | None = None
    layer_types: list[LayerType] | None = None

    def architecture(self) -> Architecture:
        nope_layers = self._nope_layers()
        size = self.sliding_window if self.use_sliding_window else None
        return replace(
            self.llama_architecture(self.hidden_act),
            attention_bias=self.attention_bias,
            mlp_bias=self.mlp_bias,
            nope_layers=nope_layers,
            window=self.window(size, self.layer_types, nope_layers),
        )

    def _nope_layers(self) -> tuple[int, ...]:
        layers = range(self.num_hidden_layers)
        has_rope = self.no_rope_layers
        if has_rope is None:
            return tuple(layers[self.no_rope_layer_interval - 1 :: self.no_rope_layer_interval])
        if len(has_rope) < len(layers):
            raise ValueError(f"no_rope_layers has {len(has_rope)} entries for {len(layers)} layers")
        return tuple(layer for layer in layers if not has_rope[layer])
