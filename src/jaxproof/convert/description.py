"""Everything about a model but its weights: config.json, the tokenizer and generation settings."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from jaxproof import hub
from jaxproof.convert.families import TOKEN_IDS, parse_config
from jaxproof.convert.family import Family
from jaxproof.errors import InputError
from jaxproof.files import read_json
from jaxproof.models.architecture import Architecture


@dataclass(frozen=True)
class Description:
    settings: Family
    companions: Mapping[str, bytes] = field(default_factory=dict, repr=False)

    @classmethod
    def read(cls, folder: Path) -> Self:
        config = folder / hub.CONFIG
        if not config.exists():
            raise InputError(f"{folder} is no model, run or checkpoint: it has no {hub.CONFIG}.")
        return cls(parse_config(read_json(config), config), _read(folder, hub.companions(folder)))

    @property
    def architecture(self) -> Architecture:
        return self.settings.architecture()

    @property
    def has_tokenizer(self) -> bool:
        return self.vocabulary() is not None

    def vocabulary(self) -> bytes | None:
        """The content of the file that defines the tokenizer."""
        return next(
            (self.companions[n] for n in hub.VOCABULARY_FILES if n in self.companions), None
        )

    def with_tokenizer(self, folder: Path) -> Self:
        """The same model, with the tokenizer in `folder` in place of its own."""
        kept = {k: v for k, v in self.companions.items() if not hub.is_tokenizer_file(k)}
        tokenizer = _read(folder, filter(hub.is_tokenizer_file, hub.companions(folder)))
        options_file = folder / hub.TOKENIZER_CONFIG
        options = read_json(options_file) if options_file.exists() else {}
        # Left unnamed, the class would follow from this model's family, and impose its own rules.
        if "tokenizer_class" not in options:
            options["tokenizer_class"] = (
                Description.read(folder).settings.default_tokenizer
                if (folder / hub.CONFIG).exists()
                else "PreTrainedTokenizerFast"
            )
            tokenizer[hub.TOKENIZER_CONFIG] = _encode(options)
        return replace(self, companions=kept | tokenizer)

    def with_token_ids(self, settings: Mapping[str, Any]) -> Self:
        """Take any special token ids in `settings`, into both of the files that hold them."""
        ids = {name: settings[name] for name in TOKEN_IDS if name in settings}
        companions = dict(self.companions)
        if ids and hub.GENERATION_CONFIG in companions:
            generation = json.loads(companions[hub.GENERATION_CONFIG])
            companions[hub.GENERATION_CONFIG] = _encode(generation | ids)
        return replace(self, settings=self.settings.model_copy(update=ids), companions=companions)

    def tokenizer_files(self) -> dict[str, bytes]:
        """The least that transformers needs to load the tokenizer."""
        files = {k: v for k, v in self.companions.items() if hub.is_tokenizer_file(k)}
        return files | {hub.CONFIG: _encode({"model_type": self.settings.model_type})}

    def files(self, dtype: str) -> dict[str, bytes]:
        """The files that go beside weights of type `dtype`."""
        # transformers 5 reads the first key, and 4 the second.
        config = self.settings.to_config() | {"dtype": dtype, "torch_dtype": dtype}
        return {hub.CONFIG: _encode(config), **self.companions}


def _read(folder: Path, names: Iterable[str]) -> dict[str, bytes]:
    return {name: (folder / name).read_bytes() for name in names}


def _encode(document: Mapping[str, Any]) -> bytes:
    return (json.dumps(document, indent=2, sort_keys=True) + "\n").encode()
