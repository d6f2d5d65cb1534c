"""Turns documents into token ids, with a model's tokenizer or with none."""

import hashlib
import importlib.metadata
import logging
import os
import tempfile
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from jaxproof import files
from jaxproof.data.readers import Document
from jaxproof.errors import InputError, first_line

log = logging.getLogger(__name__)


class Tokenizer(Protocol):
    @property
    def fingerprint(self) -> str:
        """Changes whenever the ids might."""

    def encode(self, documents: Sequence[Document]) -> list[list[int]]: ...


class Passthrough:
    """For documents that are token ids already. Nothing is added to them."""

    fingerprint = "passthrough"

    def encode(self, documents: Sequence[Document]) -> list[list[int]]:
        return [document.ids() for document in documents]


class Pretrained:
    """A Hugging Face tokenizer. It adds its own special tokens, and we end a document with EOS."""

    def __init__(self, tokenizer_files: Mapping[str, bytes]):
        self._files = tokenizer_files

    @cached_property
    def fingerprint(self) -> str:
        contents = {name: hashlib.sha256(data).hexdigest() for name, data in self._files.items()}
        versions = [importlib.metadata.version(name) for name in ("transformers", "tokenizers")]
        return files.digest(contents, versions)

    def encode(self, documents: Sequence[Document]) -> list[list[int]]:
        texts = [document.text() for document in documents]
        encoded = self._tokenizer(texts, return_attention_mask=False, verbose=False)["input_ids"]
        eos = self._tokenizer.eos_token_id
        return [ids if eos is None or ids[-1:] == [eos] else [*ids, eos] for ids in encoded]

    def size(self) -> int:
        """The rows that an embedding needs."""
        return max(self._tokenizer.get_vocab().values()) + 1

    def special_ids(self) -> dict[str, int | None]:
        names = [f"{kind}_token_id" for kind in ("bos", "eos", "pad")]
        return {name: getattr(self._tokenizer, name) for name in names}

    @cached_property
    def _tokenizer(self) -> Any:
        # Importing transformers takes seconds, which a run whose tokens are cached never spends.
        os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # That torch is missing.
        from transformers import AutoTokenizer

        with tempfile.TemporaryDirectory() as folder:
            files.write_files(Path(folder), self._files)
            try:
                tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            except Exception as error:  # The tokenizers library raises nothing more exact.
                raise InputError(
                    f"The tokenizer's files don't load: {first_line(error)}"
                ) from error
        if tokenizer.eos_token_id is None:
            log.warning("The tokenizer has no EOS token, so nothing will separate the documents.")
        return tokenizer
