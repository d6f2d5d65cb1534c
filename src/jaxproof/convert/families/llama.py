"""Llama 2 and 3, TinyLlama and SmolLM2."""

from dataclasses import replace

from jaxproof.convert.families.common import LlamaLike
from jaxproof.models.architecture import Activation, Architecture


class Llama(LlamaLike):
    model_type = "llama"
    torch_class = "LlamaForCausalLM"
    default_tokenizer = "LlamaTokenizer"
    heads_divide_hidden_size = True

    hidden_act: Activation = "silu"
    attention_bias: bool = False
    mlp_bias: bool = False

    def architecture(self) -> Architecture:
        llama = self.llama(self.hidden_act)
        return replace(llama, attention_bias=self.attention_bias, mlp_bias=self.mlp_bias)
