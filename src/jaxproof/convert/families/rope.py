"""The RoPE settings of a config.json, which transformers 4 and 5 spell differently."""

import math
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from jaxproof.convert.families.base import Family
from jaxproof.io.validation import Count, Number, Positive
from jaxproof.models.specs import RopeType, Rotary

ORIGINAL_LENGTH = "original_max_position_embeddings"

Fraction = Annotated[Positive, Field(le=1)]

_REQUIRED = {
    "linear": ["factor"],
    "dynamic": ["factor"],
    "llama3": ["factor", "low_freq_factor", "high_freq_factor"],
    "yarn": ["factor"],
    "longrope": ["short_factor", "long_factor"],
}


class RopeScaling(BaseModel):
    """A config's `rope_scaling`. Each `rope_type` reads only some of the fields."""

    model_config = ConfigDict(extra="allow", frozen=True)

    rope_type: RopeType
    factor: Positive | None = None
    original_max_position_embeddings: Annotated[Count, Field(ge=2)] | None = None
    attention_factor: Positive | None = None
    # llama3
    low_freq_factor: Positive = 1.0
    high_freq_factor: Positive = 4.0
    # yarn
    beta_slow: Number | None = Field(None, ge=0)
    beta_fast: Number | None = Field(None, ge=0)
    mscale: Number | None = None
    mscale_all_dim: Number | None = None
    truncate: bool = True
    # longrope
    short_factor: list[Positive] = []
    long_factor: list[Positive] = []

    @model_validator(mode="after")
    def _check_required(self) -> Self:
        # YaRN alone takes a null factor, which then follows from the two context lengths.
        given = self.model_dump(exclude_unset=True, exclude_none=self.rope_type != "yarn")
        missing = [name for name in _REQUIRED.get(self.rope_type, []) if name not in given]
        if missing:
            raise ValueError(f"{self.rope_type} scaling needs {', '.join(missing)}")
        if self.high_freq_factor < self.low_freq_factor:
            raise ValueError("high_freq_factor is less than low_freq_factor")
        return self

    def apply(self, unscaled: Rotary, original: int, stated: int) -> Rotary:
        """Scale a model that was trained on `original` positions, and whose config has `stated`."""
        factor = self.factor or stated / original
        rotary = replace(
            unscaled, scaling=self.rope_type, factor=factor, original_positions=original
        )
        match self.rope_type:
            case "llama3":
                return replace(
                    rotary,
                    low_freq_factor=self.low_freq_factor,
                    high_freq_factor=self.high_freq_factor,
                )
            case "yarn":
                return replace(
                    rotary,
                    attention_factor=self.attention_factor or self._yarn_mscale(factor),
                    low_freq_factor=self.beta_slow or 1.0,
                    high_freq_factor=self.beta_fast or 32.0,
                    truncate=self.truncate,
                )
            case "longrope":
                return replace(
                    rotary,
                    attention_factor=self.attention_factor or _longrope_mscale(factor, original),
                    short_factors=tuple(self.short_factor),
                    long_factors=tuple(self.long_factor),
                )
        return rotary

    def _yarn_mscale(self, factor: float) -> float:
        """YaRN's default `attention_factor`."""
        growth = 0.1 * math.log(max(factor, 1))
        if self.mscale and self.mscale_all_dim:
            return (1 + growth * self.mscale) / (1 + growth * self.mscale_all_dim)
        return 1 + growth


def _longrope_mscale(factor: float, original: int) -> float:
    """LongRoPE's default `attention_factor`."""
    return math.sqrt(1 + math.log(factor, original)) if factor > 1 else 1.0


def flatten_layer_types(config: dict[str, Any], sliding_theta: str) -> dict[str, Any]:
    """For a family to which transformers 5 gives `rope_parameters` for each type of layer.

    Those of full attention become the model's, and the sliding layers' theta goes to the key
    `sliding_theta`. That is all that version 4 can express.
    """
    by_type = config.pop("rope_parameters", None) or {}
    if not isinstance(by_type, dict) or by_type.keys() - {"full_attention", "sliding_attention"}:
        raise ValueError("rope_parameters: its keys are full_attention and sliding_attention")
    full = by_type.get("full_attention") or {}
    sliding = by_type.get("sliding_attention") or {}
    kind = isinstance(sliding, dict) and sliding.get("rope_type", sliding.get("type"))
    if kind not in (None, "default"):
        raise ValueError(
            "rope_parameters.sliding_attention: can't be scaled, "
            "because transformers 4 would ignore that in an export"
        )
    if "rope_theta" in sliding:
        config[sliding_theta] = sliding["rope_theta"]
    if isinstance(full, dict) and isinstance(config.get("rope_scaling"), dict):
        config["rope_scaling"] = full | config["rope_scaling"]
    scaling = config.get("rope_scaling") or full
    is_yarn = isinstance(scaling, dict) and scaling.get("rope_type", scaling.get("type")) == "yarn"
    if is_yarn and not scaling.get("truncate", True):
        raise ValueError(
            "rope_scaling.truncate: transformers 5 ignores it in this family; delete it"
        )
    return config | {"rope_parameters": full}


def in_version_5(config: dict[str, Any]) -> dict[str, Any]:
    """With `rope_parameters`: the only spelling that loaders know for a family that is new in 5."""
    rope = config.pop("rope_scaling", None) or {"rope_type": "default"}
    rope["rope_theta"] = config.pop("rope_theta")
    if "partial_rotary_factor" in config:
        rope["partial_rotary_factor"] = config["partial_rotary_factor"]
    return config | {"rope_parameters": rope}


class RotaryFamily(Family):
    """A family with RoPE.

    It reads both spellings and writes that of transformers 4, which 5 understands too. Given only
    `rope_parameters`, version 4 would silently use the default theta. Where the two versions would
    choose different defaults, it takes version 5's, and writes them out.
    """

    omitted_if_none: ClassVar[tuple[str, ...]] = ("partial_rotary_factor", ORIGINAL_LENGTH)
    has_partial_rotary: ClassVar[bool] = False
    heads_divide_hidden_size: ClassVar[bool] = False  # Whether transformers insists on it.

    max_position_embeddings: Count = 2048
    original_max_position_embeddings: Annotated[Count, Field(ge=2)] | None = None
    rope_theta: Positive = 10000.0
    rope_scaling: RopeScaling | None = None
    partial_rotary_factor: Fraction | None = None

    @classmethod
    def normalize_rope(cls, config: dict[str, Any]) -> dict[str, Any]:
        """Translate any RoPE settings that are peculiar to the family into the common ones."""
        return config

    @model_validator(mode="before")
    @classmethod
    def _to_version_4(cls, config: dict[str, Any]) -> dict[str, Any]:
        """Turn `rope_parameters` into `rope_theta`, `partial_rotary_factor` and `rope_scaling`."""
        config = cls.normalize_rope(dict(config))
        parameters = config.pop("rope_parameters", None)
        scaling = config.get("rope_scaling") or parameters or {}
        if isinstance(scaling, dict):
            scaling = dict(scaling)
            for name in ("rope_theta", "partial_rotary_factor"):
                if name in scaling:
                    config[name] = scaling.pop(name)
            if "type" in scaling:
                scaling["type"] = scaling.setdefault("rope_type", scaling["type"])
            if scaling in ({}, {"rope_type": "default"}):  # A factor with no type is a mistake.
                scaling = None
        if scaling is None and "rope_scaling" not in config:  # So that an export adds no null.
            return config
        return config | {"rope_scaling": scaling}

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        arch = self.architecture()
        rotary = self.rotary()
        heads = f"num_attention_heads ({arch.heads})"
        if self.heads_divide_hidden_size and arch.embed_size % arch.heads:
            raise ValueError(f"hidden_size ({arch.embed_size}) is not a multiple of {heads}")
        if arch.heads % arch.kv_heads:
            raise ValueError(f"{heads} is not a multiple of num_key_value_heads ({arch.kv_heads})")
        if self.partial_rotary_factor not in (None, 1) and not self.has_partial_rotary:
            raise ValueError(f"partial_rotary_factor: {self.model_type} has no partial RoPE")
        size = int(arch.head_size * (self.partial_rotary_factor or 1))
        if size == 0:
            raise ValueError(f"partial_rotary_factor leaves nothing of a head of {arch.head_size}")
        if size == arch.head_size and size % 2:
            raise ValueError(f"RoPE needs an even head_dim, got {arch.head_size}")
        pairs = math.ceil(size / 2)
        counts = {len(rotary.short_factors), len(rotary.long_factors)}
        if rotary.scaling == "longrope" and counts != {pairs}:
            raise ValueError(f"rope_scaling: short_factor and long_factor need {pairs} values each")
        return self

    def to_config(self) -> dict[str, Any]:
        config = super().to_config()
        if self.rope_scaling is None:
            return config
        rotary = self.rotary()
        scaling = self.rope_scaling.model_dump(exclude_unset=True)
        original = rotary.original_positions
        if rotary.scaling in ("llama3", "yarn", "longrope"):
            scaling[ORIGINAL_LENGTH] = original
        if rotary.scaling == "yarn":
            scaling["factor"] = rotary.factor
        if rotary.scaling == "longrope":
            # Version 4 reads the original length only at the top level, and derives the factor.
            config[ORIGINAL_LENGTH] = original
            if not self.has_default_attention_factor():
                scaling["attention_factor"] = rotary.attention_factor
        return config | {"rope_scaling": scaling}

    def rotary(self, head_size: int | None = None) -> Rotary:
        """The model's RoPE. Only partial RoPE's `size` depends on `head_size`."""
        fraction = self.partial_rotary_factor or 1
        size = int(head_size * fraction) if head_size and fraction < 1 else None
        scaling = self.rope_scaling
        unscaled = Rotary(theta=self.rope_theta, size=size)
        if scaling is None or scaling.rope_type == "default":
            return unscaled
        original = stated = self.max_position_embeddings
        if scaling.rope_type not in ("linear", "dynamic"):
            # As in transformers, the top-level setting wins over the one inside `rope_scaling`.
            inner = scaling.original_max_position_embeddings
            original = self.original_max_position_embeddings or inner or stated
        return scaling.apply(unscaled, original, stated)

    def has_default_attention_factor(self) -> bool:
        """Whether LongRoPE's `attention_factor` is the one that follows from the two lengths."""
        rotary = self.rotary()
        factor = self.max_position_embeddings / rotary.original_positions
        return rotary.attention_factor == _longrope_mscale(factor, rotary.original_positions)

    def max_positions(self) -> int:
        """The context length. Scaling extends it, and `max_position_embeddings` may not say so."""
        rotary = self.rotary()
        stated = self.max_position_embeddings
        # llama3's factor is no measure of length: Llama 3.2 has 32, for 16 times the positions.
        if rotary.scaling == "llama3" and stated > rotary.original_positions:
            return stated
        return max(stated, round(rotary.original_positions * rotary.factor))
