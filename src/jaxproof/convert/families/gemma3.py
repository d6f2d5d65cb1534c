"""Gemma 3's text model: Gemma 2 with QK-norm, and another RoPE theta in sliding-window layers."""

from dataclasses import replace
from typing import Any

from jaxproof.convert.families.gemma2 import Gemma2
from jaxproof.convert.families.llama import in_block
from jaxproof.convert.families.rope import flatten_layer_types
from jaxproof.io.validation import Count, Positive
from jaxproof.models.architecture import Architecture
from jaxproof.models.specs import Rotary

_PRETRAINED_POSITIONS = 32768


class Gemma3(Gemma2):
    model_type = "gemma3_text"
    torch_class = "Gemma3ForCausalLM"
    modules = (
        *Gemma2.modules,
        in_block("self_attn.q_norm", "attention.query_norm"),
        in_block("self_attn.k_norm", "attention.key_norm"),
    )
    omitted_if_none = (*Gemma2.omitted_if_none, "sliding_window_pattern")

    vocab_size: Count = 262208
    max_position_embeddings: Count = 131072
    rope_theta: Positive = 1e6
    rope_local_base_freq: Positive = 1e4
    sliding_window_pattern: Count | None = None
    attn_logit_softcapping: Positive | None = None
    final_logit_softcapping: Positive | None = None

    @classmethod
    def normalize_rope(cls, config: dict[str, Any]) -> dict[str, Any]:
        return flatten_layer_types(config, sliding_theta="rope_local_base_freq")

    def max_positions(self) -> int:
        """From 4B up, the stated length is the one that RoPE scaling has already extended."""
        stated = self.max_position_embeddings
        return stated if stated > _PRETRAINED_POSITIONS else super().max_positions()

    def window_period(self) -> int:
        return self.sliding_window_pattern or 6

    def architecture(self) -> Architecture:
        gemma2 = super().architecture()
        local = Rotary(theta=self.rope_local_base_freq)
        return replace(
            gemma2,
            query_key_norms="each_head",
            attention_cap=None,  # transformers reads the setting, and never applies it.
            window=gemma2.window and replace(gemma2.window, rotary=local),
        )
