"""Tells Levanter's YAML from ours, and accounts for each of its keys.

No key is dropped silently. Each is translated, listed as having no effect, or refused by name.
"""

import reprlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from jaxproof.config.schema import Config, DataConfig, LoraConfig, OptimizerConfig
from jaxproof.io.errors import listing
from jaxproof.io.validation import suggestion

# YAML reads a name such as 2026 as a number.
Name = Annotated[
    str, Field(min_length=1), BeforeValidator(lambda x: str(x) if type(x) is int else x)
]


@dataclass(frozen=True, kw_only=True)
class Era:
    """The defaults that changed between Levanter's versions. A file's spelling tells its era."""

    name: str
    model_type: str = "gpt2"
    beta2: float = 0.999
    weight_decay: float = 0.1
    weight_decay_on: str = "all"
    min_lr_ratio: float = 0.1
    one_is_the_whole_run: bool = False  # Whether `warmup: 1` is a fraction, or else one step.


OF_2023 = Era(name="2023", weight_decay=0.0, min_lr_ratio=0.0)
OF_2024 = Era(name="March 2024")
OF_2025 = Era(
    name="September 2025",
    model_type="llama",
    beta2=0.95,
    weight_decay_on="projections",
    one_is_the_whole_run=True,
)

_SIGNS_OF_2023 = {
    "model.gpt2",
    "trainer.learning_rate",
    "trainer.weight_decay",
    "trainer.warmup_ratio",
}
_SIGNS_OF_2025 = {
    *("train_seq_len", "train_length", "model.max_seq_len", "trainer.mesh"),
    *("data.components", "data.format", "data.permutation_type"),
    "optimizer.default_weight_decay_mask",
}
_ONLY_LEVANTERS = {
    *("trainer", "initialize_from_hf", "use_hf_model_config", "hf_save_path", "hf_save_steps"),
    *("peft_save_path", "train_seq_len", "max_train_length", "lora.r", "lora.target_modules"),
    *("data.train_urls", "data.validation_urls", "data.id", "data.configs", "data.components"),
    *("data.train_weights", "data.cache_dir", "data.vocab_size", "data.enforce_eos"),
    *("model.type", "model.hidden_dim", "model.num_layers", "model.num_heads", "model.seq_len"),
    *("model.gpt2", "model.max_seq_len"),
    *("optimizer.warmup", "optimizer.lr_schedule", "optimizer.beta2"),
}
_SHARED_SECTIONS = {"data": DataConfig, "optimizer": OptimizerConfig, "lora": LoraConfig}
_SHARED = {
    *("model", *_SHARED_SECTIONS, "lora.alpha"),
    *("data.tokenizer", "data.text_key", "data.shuffle", "data.format", "data.chat_template"),
    *("optimizer.learning_rate", "optimizer.weight_decay", "optimizer.min_lr_ratio"),
    "optimizer.max_grad_norm",
}
_ONLY_OURS = {
    *Config.model_fields,
    *(f"{name}.{key}" for name, kind in _SHARED_SECTIONS.items() for key in kind.model_fields),  # type: ignore[attr-defined]
} - _SHARED

# Levanter's usual names for our settings.
LEVANTER_NAMES = {
    "output": "trainer.checkpointer.base_path",
    "export_to": "hf_save_path",
    "model": "initialize_from_hf",
    "data.train": "data.train_urls",
    "data.validation": "data.validation_urls",
    "data.seq_len": "model.seq_len",
    "data.add_eos": "data.enforce_eos",
    "train.steps": "trainer.num_train_steps",
    "train.batch_size": "trainer.train_batch_size",
    "train.seed": "trainer.seed",
    "train.init_from": "trainer.initialize_from",
    "optimizer.name": "optimizer.type",
    "optimizer.schedule": "optimizer.lr_schedule",
    "optimizer.warmup_steps": "optimizer.warmup",
    "optimizer.decay_fraction": "optimizer.decay",
    "optimizer.betas": "optimizer.beta1 and beta2",
    "optimizer.eps": "optimizer.epsilon",
    "lora.rank": "lora.r",
    "lora.targets": "lora.target_modules",
}


def is_levanter_config(document: Mapping[str, Any]) -> bool:
    """Whether a YAML is Levanter's, by a vote of its keys, so that no one typo decides it."""
    fields = _fields(document)
    names_a_model = isinstance(document.get("model"), str) or "model.family" in fields
    return len(fields & _ONLY_LEVANTERS) > len(fields & _ONLY_OURS) + names_a_model


def is_ours(field: str, value: Any) -> bool:
    """Whether an override is in our spelling, and means nothing in Levanter's."""
    parts = field.split(".")
    names_a_model = field == "model" and isinstance(value, str)
    return names_a_model or not _ONLY_OURS.isdisjoint([parts[0], ".".join(parts[:2])])


def era_of(document: Mapping[str, Any]) -> Era:
    fields = _fields(document)
    if fields & _SIGNS_OF_2023:
        return OF_2023
    return OF_2025 if fields & _SIGNS_OF_2025 else OF_2024


def _fields(document: Mapping[str, Any]) -> set[str]:
    sections = {name: keys for name, keys in document.items() if isinstance(keys, Mapping)}
    return {*document, *(f"{name}.{key}" for name, keys in sections.items() for key in keys)}


@dataclass
class Translation:
    """Our settings as far as they are translated, and what to tell the user about them."""

    era: Era
    settings: dict[str, Any] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)  # Keys that have no effect here.
    notes: list[str] = field(default_factory=list)  # Where we chose, or differ from Levanter.
    names: dict[str, str] = field(default_factory=LEVANTER_NAMES.copy)  # The user's, by ours.
    path_names: dict[tuple[str, str], str] = field(default_factory=dict)  # By our field and path.

    def put(self, ours: str, value: Any, theirs: str | None = None) -> None:
        """Set the setting `ours`, which the user wrote as `theirs`. None leaves our default."""
        if value is None:
            return
        section, _, key = ours.rpartition(".")
        (self.settings.setdefault(section, {}) if section else self.settings)[key] = value
        if theirs is not None:
            self.names[ours] = theirs

    def renamed(self, problem: str) -> str:
        """A problem of the translated settings, under the user's name for its field."""
        ours, colon, rest = problem.partition(": ")
        return self.names.get(ours, ours) + colon + rest

    def summary(self, origin: object) -> str:
        unused = [f"These have no effect here: {', '.join(self.unused)}."] if self.unused else []
        title = f"{origin} is read as Levanter's, with the meanings of {self.era.name}:"
        return listing(title, [*self.notes, *unused])


class Keys:
    """One mapping of the YAML, which remembers the keys that were asked for.

    A wrong value is recorded and taken as absent, so that one error can list every problem.
    """

    def __init__(self, content: Any, path: str, translation: Translation):
        self.path = path
        self.translation = translation
        self.content: Mapping[Any, Any] = content if isinstance(content, Mapping) else {}
        self._known: set[str] = set()
        self._sections: dict[str, list[Keys]] = {}
        if content is not None and not isinstance(content, Mapping):
            got = reprlib.repr(content)
            translation.problems.append(f"{path}: should be a mapping of keys, got {got}")

    def __contains__(self, key: str) -> bool:
        return self.content.get(key) is not None

    def name(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key

    def take(self, key: str, kind: Any = Any, default: Any = None) -> Any:
        """The value of `key`, validated as the type `kind`."""
        self._known.add(key)
        if key not in self:
            return default
        try:
            return TypeAdapter(kind).validate_python(self.content[key])
        except ValidationError as error:
            expectation = error.errors()[0]["msg"].removeprefix("Input ")
            if not expectation.startswith("Value error, "):
                expectation += f", got {reprlib.repr(self.content[key])}"
            self.refuse(key, expectation.removeprefix("Value error, "))
            return default

    def copy(self, key: str, ours: str, default: Any = None, kind: Any = Any) -> Any:
        """Take a value that means the same as our setting `ours`. Our schema checks it."""
        value = self.take(key, kind, default)
        self.translation.put(ours, value, self.name(key))
        return value

    def section(self, key: str) -> "Keys":
        if key not in self._sections:
            self._sections[key] = [Keys(self.take(key), self.name(key), self.translation)]
        return self._sections[key][0]

    def sections(self, key: str) -> list["Keys"]:
        """A list of mappings, or one alone."""
        if not isinstance(items := self.take(key, default=[]), list | tuple):
            return [self.section(key)]
        self._sections[key] = [
            Keys(item, f"{self.name(key)}.{index}", self.translation)
            for index, item in enumerate(items)
        ]
        return self._sections[key]

    def ignore(self, *keys: str) -> None:
        self._known.update(keys)
        self.translation.unused += [self.name(key) for key in self.content if key in keys]

    def ignore_the_rest(self) -> None:
        self.ignore(*(key for key in self.content if key not in self._known))

    def refuse(self, key: str, reason: str) -> None:
        self._known.add(key)
        self.translation.problems.append(f"{self.name(key)}: {reason}")

    def refuse_if_on(self, reasons: Mapping[str, str]) -> None:
        """Refuse features that we lack, unless they are turned off."""
        for key, reason in reasons.items():
            if self.take(key):
                self.refuse(key, reason)

    def unknown(self) -> Iterator[str]:
        """A problem for each key that nothing asked for, here and in the sections below."""
        for key in map(str, self.content):
            if key not in self._known:
                yield f"{self.name(key)}: unknown key{suggestion(key, sorted(self._known))}"
        for sections in self._sections.values():
            for section in sections:
                yield from section.unknown()
