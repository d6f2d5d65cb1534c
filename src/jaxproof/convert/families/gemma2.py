"""Gemma 2: Gemma with post-norms, soft caps, and a sliding window on every other layer."""

from dataclasses import replace

from jaxproof.convert.families.gemma import GemmaLike
from jaxproof.convert.families.llama import LayerType, all_but_every, in_block
from jaxproof.io.validation import Count, Positive
from jaxproof.models.architecture import Architecture
from jaxproof.models.specs import Activation


class Gemma2(GemmaLike):
    model_type = "gemma2"
    torch_class = "Gemma2ForCausalLM"
    modules = (
        *(module for module in GemmaLike.modules if module.parts != ("blocks.mlp_norm",)),
        # In Llama, this name means the norm before the MLP.
        in_block("post_attention_layernorm", "attention_post_norm"),
        in_block("pre_feedforward_layernorm", "mlp_norm"),
        in_block("post_feedforward_layernorm", "mlp_post_norm"),
    )
    heads_divide_hidden_size = True

    hidden_size: Count = 2304
    intermediate_size: Count = 9216
    num_hidden_layers: Count = 26
    num_attention_heads: Count = 8
    num_key_value_heads: Count = 4
    hidden_activation: Activation = "gelu_pytorch_tanh"
    query_pre_attn_scalar: Count = 256
    sliding_window: Count = 4096
    layer_types: list[LayerType] | None = None
    attn_logit_softcapping: Positive | None = 50.0
    final_logit_softcapping: Positive | None = 30.0

    def window_period(self) -> int:
        """Without `layer_types`, every n-th layer has full attention, and the others the window."""
        return 2

    def architecture(self) -> Architecture:
        windowed = all_but_every(self.window_period(), self.num_hidden_layers)
        return replace(
            self.gemma_architecture(self.hidden_activation),
            post_norms=True,
            attention_scale=self.query_pre_attn_scalar**-0.5,
            attention_cap=self.attn_logit_softcapping,
            logit_cap=self.final_logit_softcapping,
            window=self.window(self.sliding_window, self.layer_types, windowed),
        )
