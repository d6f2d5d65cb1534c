"""Olmo 3: OLMo 2 with a sliding window in three layers of four, whose RoPE is never scaled."""

from dataclasses import replace
from typing import Any, Self

from pydantic import model_validator

from jaxproof.convert.families.llama import LayerType, all_but_every
from jaxproof.convert.families.olmo2 import OlmoLike
from jaxproof.convert.families.rope import flatten_layer_types
from jaxproof.io.validation import Count, Positive
from jaxproof.models.architecture import Architecture
from jaxproof.models.specs import Rotary

# transformers 4 gives `rope_theta` to every layer. Version 5 gives the sliding layers this value
# whatever `rope_theta` says, so it is the only one on which they agree.
_THETA = 500_000
_OTHER_THETA = f"rope_theta: must be {_THETA}, since transformers 4 and 5 disagree on any other"


class Olmo3(OlmoLike):
    model_type = "olmo3"
    torch_class = "Olmo3ForCausalLM"

    rope_theta: Positive = _THETA
    sliding_window: Count = 4096
    layer_types: list[LayerType] | None = None

    @classmethod
    def normalize_rope(cls, config: dict[str, Any]) -> dict[str, Any]:
        config = flatten_layer_types(config, sliding_theta="sliding_theta")
        if config.pop("sliding_theta", _THETA) != _THETA:
            raise ValueError(f"rope_parameters.sliding_attention.{_OTHER_THETA}")
        return config

    @model_validator(mode="after")
    def _check_theta(self) -> Self:
        if self.rope_theta != _THETA:
            raise ValueError(_OTHER_THETA)
        return self

    def architecture(self) -> Architecture:
        window = self.window(
            self.sliding_window, self.layer_types, all_but_every(4, self.num_hidden_layers)
        )
        if window and self.rotary().scaling != "default":
            window = replace(window, rotary=Rotary(theta=self.rope_theta))
        return replace(super().architecture(), window=window)
