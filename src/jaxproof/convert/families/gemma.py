"""Gemma: Llama with GeGLU, scaled embeddings, and RMSNorm that scales by 1 + weight."""

from dataclasses import replace

from pydantic import field_validator

from jaxproof.convert.families.llama import LlamaLike
from jaxproof.io.validation import Count, Rate
from jaxproof.models.architecture import Architecture
from jaxproof.models.specs import Activation


class GemmaLike(LlamaLike):
    """What Gemma, Gemma 2 and Gemma 3 share."""

    default_tokenizer = "GemmaTokenizer"
    default_token_ids = (*LlamaLike.default_token_ids, "pad_token_id")

    vocab_size: Count = 256000
    head_dim: Count = 256
    max_position_embeddings: Count = 8192
    attention_bias: bool = False
    tie_word_embeddings: bool = True

    def gemma_architecture(self, activation: Activation) -> Architecture:
        return replace(
            self.llama_architecture(activation),
            attention_bias=self.attention_bias,
            embedding_scale=self.hidden_size**0.5,
            norm_offset=1.0,
        )


class Gemma(GemmaLike):
    model_type = "gemma"
    torch_class = "GemmaForCausalLM"

    hidden_size: Count = 3072
    intermediate_size: Count = 24576
    num_hidden_layers: Count = 28
    num_attention_heads: Count = 16
    num_key_value_heads: Count = 16
    hidden_act: Activation = "gelu_pytorch_tanh"
    attention_dropout: Rate = 0.0

    @field_validator("hidden_act")
    @classmethod
    def _correct_gelu(cls, activation: Activation) -> Activation:
        """Published configs name the wrong GELU. transformers 5 corrects it; 4.57 does not."""
        return "gelu_pytorch_tanh" if activation == "gelu" else activation

    def architecture(self) -> Architecture:
        return self.gemma_architecture(self.hidden_act)
