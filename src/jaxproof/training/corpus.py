"""Joins a model to its data: which tokenizer reads the files, and what length of window fits."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxproof import hub, storage
from jaxproof.config.paths import expand
from jaxproof.config.schema import PASSTHROUGH
from jaxproof.convert.config_checks import seq_len_problems
from jaxproof.convert.description import Description
from jaxproof.data import cache, sharing
from jaxproof.data.packing import Windows
from jaxproof.data.tokenizers import Passthrough, Pretrained
from jaxproof.errors import InputError
from jaxproof.hosts import ALONE, Hosts
from jaxproof.training.sources import DESCRIPTION_FOLDER, find_checkpoint, on_this_machine


def adopt_tokenizer(description: Description, reference: str | None) -> Description:
    """The model with the tokenizer that `reference` names, if it names one."""
    if reference is None or reference == PASSTHROUGH:
        return description
    checkpoint = find_checkpoint(storage.locate(reference))
    if checkpoint is not None:
        folder = checkpoint.verified(DESCRIPTION_FOLDER)
    else:
        folder = hub.locate(on_this_machine(reference))
    adopted = description.with_tokenizer(folder)
    if not adopted.has_tokenizer:
        raise InputError(
            f"{reference} has no tokenizer: none of {', '.join(hub.VOCABULARY_FILES)}."
        )
    if adopted.vocabulary() == description.vocabulary():
        return adopted
    return adopted.with_token_ids(Pretrained(adopted.tokenizer_files()).special_ids())


@dataclass(frozen=True, kw_only=True)
class Reader:
    description: Description
    passthrough: bool
    seq_len: int
    text_key: str

    def problems(self, seq_len_field: str, tokenizer_field: str) -> list[str]:
        """What stops this model from reading data this way, under the user's names for things."""
        problems = list(
            seq_len_problems(seq_len_field, self.seq_len, self.description.architecture)
        )
        if not self.passthrough and not self.description.has_tokenizer:
            problems.append(
                f"{tokenizer_field}: the model has no tokenizer; name a hub id or folder that has "
                f"one, or {PASSTHROUGH} if the files hold token ids"
            )
        return problems

    def windows(self, patterns: Sequence[str], hosts: Hosts = ALONE) -> Windows:
        tokens = cache.read(sharing.built_once(lambda: self._cached(patterns), hosts))
        windows = Windows(tokens, self.seq_len, keep_exact=self.passthrough)
        if len(windows) == 0:
            raise InputError(f"There is one token in {', '.join(patterns)}, so nothing to predict.")
        return windows

    def _cached(self, patterns: Sequence[str]) -> Path:
        return cache.build(
            expand(patterns),
            Passthrough() if self.passthrough else Pretrained(self.description.tokenizer_files()),
            text_key=self.text_key,
            vocab_size=self.description.architecture.vocab_size,
        )
