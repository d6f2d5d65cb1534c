"""PEFT's adapter_config.json, and which modules it adapts.

A setting that we don't implement is an error, since ignoring it would give another model.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BaseModel, Field

from jaxproof.convert.adapters import ALL_LINEAR, is_named, peft_name
from jaxproof.io.errors import InputError
from jaxproof.io.files import read_json
from jaxproof.io.validation import Count, Integer, Positive, validate

Value = TypeVar("Value")

# These don't change what a trained adapter computes, or are read elsewhere.
_IGNORED = (
    *("peft_type", "peft_version", "auto_mapping", "base_model_name_or_path", "revision"),
    *("inference_mode", "lora_dropout", "runtime_config", "megatron_core", "qalora_group_size"),
    *("loftq_config", "eva_config", "corda_config", "astra_config", "lora_ga_config"),
    "fan_in_fan_out",  # PEFT corrects it for each module.
)
# Any other setting must be off, or have one of these values.
_ACCEPTED: dict[str, tuple[Any, ...]] = {
    "bias": ("none",),
    "task_type": ("CAUSAL_LM",),
    # The others, such as PiSSA, change the base as the adapter is loaded.
    "init_lora_weights": (True, "gaussian", "eva", "orthogonal", "nora"),
}
REMEDY = "Merge it with PEFT's merge_and_unload, and use that model."

PREFIX = "base_model.model."  # Of every tensor's name in an adapter's file.


def _check_regex(pattern: str) -> str:
    try:
        re.compile(f"({pattern})")
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error.msg}") from None
    return pattern


Pattern = Annotated[str, AfterValidator(_check_regex)]


class PeftConfig(BaseModel):
    """The settings of adapter_config.json that we implement, with PEFT's defaults."""

    r: Count = 8
    lora_alpha: Positive = 8
    use_rslora: bool = False
    rank_pattern: dict[Pattern, Count] = Field(default_factory=dict)
    alpha_pattern: dict[Pattern, Positive] = Field(default_factory=dict)
    target_modules: Pattern | list[str]
    exclude_modules: Pattern | list[str] = Field(default_factory=list)
    layers_to_transform: Integer | list[Integer] = Field(default_factory=list)
    layers_pattern: Pattern | list[Pattern] = Field(default_factory=list)
    modules_to_save: list[str] = Field(default_factory=list)
    trainable_token_indices: list[Integer] | dict[str, list[Integer]] = Field(default_factory=list)
    ensure_weight_tying: bool = False

    @classmethod
    def read(cls, path: Path) -> Self:
        config = {key: value for key, value in read_json(path).items() if value is not None}
        method = config.get("peft_type")
        if method != "LORA":
            raise InputError(f"{path} has peft_type {method}, and only LORA is read. {REMEDY}")
        refused = list(cls._unsupported(config))
        if refused:
            raise InputError(f"{path} has {' and '.join(refused)}, which is not read. {REMEDY}")
        return validate(cls, config, path)

    def adapts(self, module: str, layer: int) -> bool:
        """Whether PEFT would adapt the linear layer with this full name."""
        if _matches(module, self.exclude_modules):
            return False
        if isinstance(self.target_modules, str):
            pattern = self.target_modules
            return pattern.lower() == ALL_LINEAR or _matches(module, pattern)
        if module in self.target_modules:  # A full name overrides `layers_to_transform`.
            return True
        return is_named(module, self.target_modules) and self._transforms(module, layer)

    def tokens_in(self, module: str, *, is_input: bool) -> list[int]:
        """The tokens whose rows are trained in the embedding with this full name."""
        indices = self.trainable_token_indices
        if isinstance(indices, list):
            return indices if is_input else []
        named = (own for name, own in indices.items() if is_named(module, [peft_name(name)]))
        return next(named, [])

    def rank(self, module: str) -> int:
        return _by_pattern(self.rank_pattern, module, self.r)

    def alpha(self, module: str, rank: int) -> float:
        """The alpha that gives this module's scale, at `rank` and without rsLoRA."""
        own_alpha = _by_pattern(self.alpha_pattern, module, self.lora_alpha)
        own_rank = self.rank(module)
        return own_alpha * (rank / (math.sqrt(own_rank) if self.use_rslora else own_rank))

    def _transforms(self, module: str, layer: int) -> bool:
        """Whether `layers_to_transform` and `layers_pattern` select this layer."""
        layers = _as_list(self.layers_to_transform)
        lists = _as_list(self.layers_pattern or [])
        in_list = not lists or any(re.search(rf"(^|\.){each}\.\d+\.", module) for each in lists)
        return not layers or (layer in layers and in_list)

    @classmethod
    def _unsupported(cls, config: Mapping[str, Any]) -> Iterator[str]:
        for key, value in config.items():
            understood = key in cls.model_fields or key in _IGNORED
            if value and not understood and value not in _ACCEPTED.get(key, ()):
                yield f"{key} {json.dumps(value)}"


def _matches(module: str, wanted: str | list[str]) -> bool:
    """In PEFT, a string is a regular expression, and a list holds suffixes."""
    if isinstance(wanted, str):
        return bool(re.fullmatch(wanted, module))
    return is_named(module, wanted)


def _by_pattern(values: Mapping[str, Value], module: str, default: Value) -> Value:
    return next((v for k, v in values.items() if re.fullmatch(rf"(.*\.)?({k})", module)), default)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
