"""A config with every choice made, as a run trains with it, stores it and resumes from it."""

import json
from collections.abc import Mapping
from typing import Any, Literal, Self

from jaxproof.config.overrides import apply_overrides, setting_at
from jaxproof.config.schema import Config, DataConfig, LoraConfig, OptimizerConfig, TrainConfig
from jaxproof.io.redaction import redacted
from jaxproof.io.validation import Record

DEFAULT_BETA = 0.1

# Settings that a run resolves once, each with the value that means "unset". A later version may
# resolve them otherwise, so a resume takes the stored value.
_RESOLVED_ONCE = {
    "data.seq_len": None,
    "data.version": None,
    "optimizer.learning_rate": None,
    "lora.trainable_token_indices": None,
    "lora.final_token": "auto",
    "lora.quantize": None,
}
# What a run did before each of these settings existed.
_IMPLIED: dict[str, dict[str, Any]] = {
    "data": {"version": 1},
    "train": {"activations": "float32", "unroll": False},
    "optimizer": {"warmup_ratio": 0.0},
    "lora": {
        "dropout": 0.0,
        "modules_to_save": [],
        "trainable_token_indices": [],
        "final_token": None,
        "quantize": None,
    },
}
_IMPLIED_FOR_A_SOURCE = {"text_unit": None, "columns": None}


class ResolvedDataConfig(DataConfig):
    seq_len: int
    version: Literal[1, 2]


class ResolvedTrainConfig(TrainConfig):
    steps: int
    epochs: None = None
    micro_batch_size: int
    precision: Literal["float32", "bfloat16"]
    activations: Literal["float32", "bfloat16"]
    attention: Literal["cudnn", "splash", "blocked", "plain"]
    rematerialize: bool | Literal["selective"]
    unroll: bool
    validate_every: int


class ResolvedOptimizerConfig(OptimizerConfig):
    learning_rate: float


class ResolvedLoraConfig(LoraConfig):
    alpha: float
    targets: list[str]
    trainable_token_indices: list[int]
    final_token: int | None


class ResolvedConfig(Config):
    """A `Config` in which no setting of the run is `auto` or unset.

    `data.format` and `data.text_unit` may still say `auto`. There it is a rule that is applied to
    each file, and `data.version` fixes what the rule is.
    """

    data: ResolvedDataConfig
    train: ResolvedTrainConfig
    optimizer: ResolvedOptimizerConfig
    lora: ResolvedLoraConfig | None = None

    @classmethod
    def of(cls, config: Config, choices: Mapping[str, Any]) -> Self:
        """`choices` are by dotted name. One that is missing is our fault, and not the user's."""
        settings = config.model_dump()
        apply_overrides(settings, choices)
        return cls.model_validate(settings)


def migrated(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The config in a checkpoint or in the provenance, with the settings that it predates."""
    sections = {name: own | stored[name] for name, own in _IMPLIED.items() if stored.get(name)}
    for split in ("train", "validation"):
        sources = sections["data"].get(split)
        if isinstance(sources, list):
            sections["data"][split] = [
                source if isinstance(source, str) else _IMPLIED_FOR_A_SOURCE | source
                for source in sources
            ]
    return {**stored, **sections}


def with_stored_values(config: Config, stored: Mapping[str, Any]) -> Config:
    """`config`, with the run's own value for each setting that it leaves to be resolved."""
    stored, asked = migrated(stored), config.model_dump()
    values = {}
    for field, unset in _RESOLVED_ONCE.items():
        section = field.partition(".")[0]
        if asked[section] and stored.get(section) and setting_at(asked, field) == unset:
            values[field] = setting_at(stored, field)
    return config.changed(values)


def with_objective_defaults(config: Config) -> Config:
    """Dropout would blur the small differences that pairs are scored by, so TRL too has it off."""
    if not config.objective.needs_pairs:
        return config
    beta, dropout = config.objective.beta or DEFAULT_BETA, config.train.dropout or 0.0
    return config.changed({"objective.beta": beta, "train.dropout": dropout})


def changes_since(stored: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, tuple[str, str]]:
    """As `differences`, from a checkpoint's config, which may predate some settings."""
    defaults = {name: field.default for name, field in Config.model_fields.items()}
    defaults["data"] = DataConfig.model_construct()
    del defaults["hosts"]
    sections = {n: s.model_dump(mode="json") for n, s in defaults.items() if isinstance(s, Record)}
    before = _flatten(sections) | _flatten(migrated(stored))
    return differences(before, {"objective": sections["objective"], **now})


def differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, tuple[str, str]]:
    """Both values of each setting that differs, as JSON without credentials, by dotted name."""
    before, after = _flatten(before), _flatten(after)
    found = {}
    for field in dict.fromkeys([*after, *before]):
        if before.get(field) != after.get(field):
            was, now = redacted([before.get(field), after.get(field)])
            found[field] = json.dumps(was), json.dumps(now)
    return found


def _flatten(settings: Mapping[str, Any]) -> dict[str, Any]:
    """One level deep, so flattening twice changes nothing more."""
    flat: dict[str, Any] = {}
    for name, section in settings.items():
        if isinstance(section, dict) and "." not in name:
            flat |= {f"{name}.{key}": value for key, value in section.items()}
        else:
            flat[name] = section
    return flat
