"""The rotary settings of a config.json, which transformers 4 and 5 spell differently."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

from jaxproof.convert.family import Family
from jaxproof.models.architecture import Rotary
from jaxproof.validation import Count, Positive

_NEEDS = {"linear": ["factor"], "llama3": ["factor", "low_freq_factor", "high_freq_factor"]}


class RopeScaling(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True)

    rope_type: Literal["default", "linear", "llama3"]
    factor: Positive = 1.0
    low_freq_factor: Positive = 1.0
    high_freq_factor: Positive = 4.0
    original_max_position_embeddings: Count | None = None
    partial_rotary_factor: Literal[1] = 1

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        needed = _NEEDS.get(self.rope_type, [])
        if missing := [name for name in needed if name not in self.model_fields_set]:
            raise ValueError(f"{self.rope_type} scaling needs {', '.join(missing)}")
        if self.high_freq_factor < self.low_freq_factor:
            raise ValueError("high_freq_factor is less than low_freq_factor")
        return self


class RotaryFamily(Family):
    """A family with rotary positions.

    It reads both spellings and writes that of transformers 4, which 5 understands too. Given only
    `rope_parameters`, version 4 would silently use the default theta.
    """

    max_position_embeddings: Count = 2048
    rope_theta: Positive = 10000.0
    rope_scaling: RopeScaling | None = None

    @model_validator(mode="before")
    @classmethod
    def _one_spelling(cls, config: dict[str, Any]) -> dict[str, Any]:
        config = dict(config)
        parameters = config.pop("rope_parameters", None)
        scaling = config.get("rope_scaling") or parameters or {}
        if isinstance(scaling, dict):
            scaling = dict(scaling)
            if "rope_theta" in scaling:
                config["rope_theta"] = scaling.pop("rope_theta")
            if "type" in scaling or not scaling:  # A factor with no type is a mistake.
                scaling.setdefault("rope_type", scaling.get("type", "default"))
            if "partial_rotary_factor" in config:
                scaling.setdefault("partial_rotary_factor", config["partial_rotary_factor"])
        return config | {"rope_scaling": None if scaling == {"rope_type": "default"} else scaling}

    def to_config(self) -> dict[str, Any]:
        scaling = self.rope_scaling and self.rope_scaling.model_dump(exclude_unset=True)
        return super().to_config() | {"rope_scaling": scaling}

    def rotary(self) -> Rotary:
        scaling = self.rope_scaling
        if scaling is None:
            return Rotary(theta=self.rope_theta)
        return Rotary(
            theta=self.rope_theta,
            scaling=scaling.rope_type,
            factor=scaling.factor,
            low_freq_factor=scaling.low_freq_factor,
            high_freq_factor=scaling.high_freq_factor,
            original_positions=scaling.original_max_position_embeddings
            or self.max_position_embeddings,
        )
