"""Tokenizes files once, into a memory-mapped cache that is keyed by their content."""

import hashlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from jaxproof import files
from jaxproof.data.readers import Document, is_jsonl, read_documents
from jaxproof.data.tokenizers import Passthrough, Tokenizer
from jaxproof.errors import InputError

log = logging.getLogger(__name__)

FORMAT = 1
_TOKEN, _LENGTH = np.dtype("<i4"), np.dtype("<i8")
_BATCH_SIZE = 1 << 20  # Characters handed to the tokenizer at once.


@dataclass(frozen=True)
class Tokens:
    """Documents laid end to end."""

    ids: NDArray[np.int32]
    lengths: NDArray[np.int64]
    digest: str  # Of the ids and lengths alone, so a moved or re-saved file keeps it.


def home() -> Path:
    return files.cache_home() / "tokens"


def tokenize(
    paths: Sequence[Path], tokenizer: Tokenizer, *, text_key: str, vocab_size: int
) -> Tokens:
    return read(build(paths, tokenizer, text_key=text_key, vocab_size=vocab_size))


def build(paths: Sequence[Path], tokenizer: Tokenizer, *, text_key: str, vocab_size: int) -> Path:
    """The folder of these files' cache, which is made unless it is there."""
    contents = [(files.file_digest(path), is_jsonl(path)) for path in paths]
    key = files.digest(FORMAT, contents, tokenizer.fingerprint, text_key, vocab_size)
    folder = home() / key[:32]
    with FileLock(folder.with_suffix(".lock")):
        if not is_whole(folder):
            with files.staged(folder) as stage:
                _build(stage, paths, tokenizer, text_key, vocab_size)

    index = files.read_versioned(folder / "index.json", FORMAT)
    if index["skipped"]:
        log.warning("Skipped %d records with no text in %s.", index["skipped"], names(paths))
    if index["ids_as_text"]:
        log.warning(
            "There are only numbers in %s, and they are read as text. If they are token ids, set "
            "the tokenizer to passthrough.",
            names(paths),
        )
    return folder


def read(folder: Path) -> Tokens:
    return Tokens(
        np.memmap(folder / "ids.bin", _TOKEN, mode="r"),
        np.memmap(folder / "lengths.bin", _LENGTH, mode="r"),
        files.read_versioned(folder / "index.json", FORMAT)["digest"],
    )


def names(paths: Sequence[Path]) -> str:
    return str(paths[0]) + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")


def is_whole(folder: Path) -> bool:
    try:
        sizes = files.read_versioned(folder / "index.json", FORMAT)["sizes"]
        return all((folder / name).stat().st_size == size for name, size in sizes.items())
    except (InputError, OSError):
        return False


def _build(
    folder: Path, paths: Sequence[Path], tokenizer: Tokenizer, text_key: str, vocab_size: int
) -> None:
    log.info("Tokenizing %s.", names(paths))
    as_ids = isinstance(tokenizer, Passthrough)
    skipped, digest, ids_as_text = 0, hashlib.sha256(), not as_ids
    everything = (each for path in paths for each in read_documents(path, text_key, as_ids=as_ids))
    with (folder / "ids.bin").open("wb") as ids, (folder / "lengths.bin").open("wb") as lengths:
        for batch in _batches(everything):
            documents = [document for document in batch if document.content is not None]
            skipped += len(batch) - len(documents)
            ids_as_text = ids_as_text and all(document.looks_like_ids for document in documents)
            encoded = tokenizer.encode(documents) if documents else []
            for document, tokens in zip(documents, encoded, strict=True):
                _check_vocabulary(document, tokens, vocab_size, as_ids)
                data = np.array(tokens, _TOKEN).tobytes()
                length = np.array(len(tokens), _LENGTH).tobytes()
                ids.write(data)
                lengths.write(length)
                digest.update(length + data)
        sizes = {"ids.bin": ids.tell(), "lengths.bin": lengths.tell()}
    if sizes["ids.bin"] == 0:
        raise InputError(f"There is nothing to read in {names(paths)}: every line is empty.")
    index = {
        "format": FORMAT,
        "sizes": sizes,
        "skipped": skipped,
        "ids_as_text": ids_as_text,
        "digest": digest.hexdigest(),
    }
    files.write_json(folder / "index.json", index)


def _batches(documents: Iterable[Document]) -> Iterator[list[Document]]:
    batch, size = [], 0
    for document in documents:
        batch.append(document)
        size += len(document.content) if isinstance(document.content, str | list) else 1
        if size >= _BATCH_SIZE:
            yield batch
            batch, size = [], 0
    yield batch


def _check_vocabulary(document: Document, tokens: list[int], vocab_size: int, as_ids: bool) -> None:
    advice = "" if as_ids else " For a larger tokenizer, set data.grow_embedding."
    for token in (min(tokens, default=0), max(tokens, default=0)):
        if not 0 <= token < vocab_size:
            raise document.error(
                f"token id {token} is outside the model's vocabulary, 0 to {vocab_size - 1}."
                + advice
            )
