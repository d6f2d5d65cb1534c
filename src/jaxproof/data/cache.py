"""The token cache: files are tokenized once, into memory-mapped arrays.

An entry is a folder of arrays and an index.json. Its key covers the files' content and all the
settings that affect their tokens. It appears atomically, and a lock makes concurrent runs wait for
one build.
"""

import base64
import hashlib
import json
import logging
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from jaxproof.data.documents import ReadOptions
from jaxproof.data.encoding import NO_REPLY, BatchEncoder, EncodedBatch
from jaxproof.data.in_memory import display_name
from jaxproof.data.readers import read_documents, reading_key
from jaxproof.data.tokenizers import PassthroughTokenizer, Tokenizer
from jaxproof.distributed.hosts import Hosts
from jaxproof.io import files
from jaxproof.io.errors import InputError, JaxproofError
from jaxproof.io.files import explain_full_disk
from jaxproof.io.progress import ReadingProgress

log = logging.getLogger(__name__)

FORMAT = 4
# An entry's files and their dtypes, in the order of EncodedBatch's fields.
_ARRAYS = {"ids.bin": "<i4", "lengths.bin": "<i8", "supervised.bin": "?", "continues.bin": "?"}
_BLOCK = 1 << 18
_ATTEMPTS = 3  # At tokenizing files that change meanwhile.
_TRANSFER_BYTES = 8 << 20  # Sent to the other hosts at once.


@dataclass(frozen=True)
class Tokens:
    """The tokens of one source: all of its examples end to end, with their lengths."""

    ids: NDArray[np.int32]
    lengths: NDArray[np.int64]
    digest: str  # Of the arrays alone, so a moved or re-saved file keeps it.
    supervised: NDArray[np.bool_] | None = None  # The loss mask. None for plain text or ids.
    # For conversations: which examples come from the same record as the one before.
    continues: NDArray[np.bool_] | None = None
    dropped: Mapping[str, int] = field(default_factory=dict)  # Records left out, by reason.
    unused: Mapping[str, int] = field(default_factory=dict)  # Columns and keys, and their records.
    text_units: tuple[str, ...] = ()  # What a document was, in its files of plain text.
    are_pairs: bool = False  # Each record is two examples: the chosen, and then the rejected.

    @property
    def are_conversations(self) -> bool:
        return self.continues is not None


class _ChangedError(InputError):
    """A file is no longer the one that the cache's key names."""


def build(
    paths: Sequence[Path], tokenizer: Tokenizer, options: ReadOptions, vocab_size: int
) -> Path:
    """Tokenize these files unless the cache has them already. Returns the entry, for `read`."""
    _remove_leftovers()
    for _ in range(_ATTEMPTS - 1):
        try:
            return _find_or_build(paths, tokenizer, options, vocab_size)
        except _ChangedError as error:
            log.warning("%s changed while it was being tokenized. Starting again.", error)
    try:
        return _find_or_build(paths, tokenizer, options, vocab_size)
    except _ChangedError as error:
        raise InputError(f"{error} keeps changing. Wait until it is written, or copy it.") from None


def build_on_leader(build: Callable[[], Path], hosts: Hosts) -> Path:
    """Run `build` on host 0 only, and copy its entry to each host that lacks it.

    Every host must call this. Each gets the entry's folder on its own disk.
    """
    folder = home() / hosts.lead(lambda: build().name)
    has_copy = hosts.is_leader or _is_intact(folder)  # `build` has checked its own.
    # Of the hosts that share a disk, only the one that gets the lock is sent a copy.
    while not all(hosts.gather(has_copy)):
        with explain_full_disk(home(), "JAXPROOF_CACHE"), ExitStack() as stack:
            stage = None
            has_lock = not has_copy and stack.enter_context(_lock_if_free(folder))
            if has_lock and not _is_intact(folder):
                log.info("Receiving the token cache from host 0.")
                stage = stack.enter_context(files.staged(folder))
            _send(folder, stage, hosts)
        hosts.gather(None)  # A barrier: every copy is committed after it.
        has_copy = has_copy or _is_intact(folder)
        if any(hosts.gather(stage is not None and not has_copy)):
            raise JaxproofError(f"{folder} changed while host 0 was sending it. Run again.")
    return folder


def read(folder: Path) -> Tokens:
    """Memory-map an entry."""
    index = _read_index(folder)
    arrays: dict[str, Any] = {
        name.removesuffix(".bin"): np.memmap(folder / name, _ARRAYS[name], mode="r")
        for name in index["sizes"]
    }
    notes = {name: index[name] for name in ("digest", "dropped", "unused", "are_pairs")}
    return Tokens(**arrays, **notes, text_units=tuple(index["text_units"]))


def home() -> Path:
    """Where the token cache is."""
    return files.cache_home() / "tokens"


def describe_files(paths: Sequence[Path]) -> str:
    """A short name for these files, for messages."""
    return display_name(paths[0]) + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")


def _find_or_build(
    paths: Sequence[Path], tokenizer: Tokenizer, options: ReadOptions, vocab_size: int
) -> Path:
    versions = list(map(_file_version, paths))
    contents = [(each[0], reading_key(path)) for each, path in zip(versions, paths, strict=True)]
    key = files.digest(FORMAT, contents, tokenizer.fingerprint, asdict(options), vocab_size)
    folder = home() / key[:32]
    with explain_full_disk(home(), "JAXPROOF_CACHE"), _locked(folder):
        if not _is_intact(folder):
            if folder.exists():
                log.warning("The token cache %s is damaged, so it is built again.", folder)
            with files.staged(folder) as stage:
                try:
                    _write_entry(stage, paths, tokenizer, options, vocab_size)
                except InputError:
                    _check_unchanged(paths, versions)  # A file that is half written looks broken.
                    raise
                _check_unchanged(paths, versions)
    _log_notes(_read_index(folder), describe_files(paths))
    return folder


def _file_version(path: Path) -> tuple[str, int]:
    """The digest, and the modification time, which also shows an edit that was undone."""
    modified = path.stat().st_mtime_ns
    return files.file_digest(path), modified


def _check_unchanged(paths: Sequence[Path], versions: Sequence[tuple[str, int]]) -> None:
    for path, version in zip(paths, versions, strict=True):
        if _file_version(path) != version:
            raise _ChangedError(str(path))


def _write_entry(
    folder: Path,
    paths: Sequence[Path],
    tokenizer: Tokenizer,
    options: ReadOptions,
    vocab_size: int,
) -> None:
    log.info("Tokenizing %s.", describe_files(paths))
    as_ids = isinstance(tokenizer, PassthroughTokenizer)
    is_text = options.format == "text" or options.version == 1
    encoder = BatchEncoder(tokenizer, vocab_size, is_text=is_text)
    units: set[str] = set()
    on_unit = None if as_ids else units.add
    with ReadingProgress(paths) as progress:
        documents = (
            document
            for path in progress.each()
            for document in read_documents(
                path, options, as_ids=as_ids, on_bytes=progress.show, on_unit=on_unit
            )
        )
        sizes = _write_arrays(folder, encoder.encode(documents))
    if "ids.bin" not in sizes:
        cause = "it is empty"
        if NO_REPLY in encoder.dropped:
            cause = "no conversation has a reply"
        elif encoder.dropped:
            cause = f"every record has {' or '.join(encoder.dropped)}"
        raise InputError(f"There is nothing to read in {describe_files(paths)}: {cause}.")
    index = {
        "format": FORMAT,
        "sizes": sizes,
        "digest": _digest(folder, sizes),
        "dropped": encoder.dropped,
        "unused": dict(sorted(encoder.unused.items())),
        "text_units": sorted(units),
        "ids_as_text": encoder.ids_as_text,
        "are_pairs": options.format == "pairs",
    }
    files.write_json(folder / "index.json", index | {"checksum": _checksum(folder, index)})


def _write_arrays(folder: Path, batches: Iterable[EncodedBatch]) -> dict[str, int]:
    """Returns the size of each file. An array with nothing in it has no file."""
    with ExitStack() as stack:
        outputs = {name: stack.enter_context((folder / name).open("wb")) for name in _ARRAYS}
        mask = outputs["supervised.bin"]
        count = padded = 0
        for encoded in batches:
            if encoded.supervised is not None:
                padded += _pad_mask(mask, count)
            for (name, dtype), array in zip(_ARRAYS.items(), encoded, strict=True):
                if array is not None:
                    outputs[name].write(np.asarray(array, dtype).tobytes())
            count += len(encoded.ids)
        if mask.tell():
            padded += _pad_mask(mask, count)
        sizes = {name: file.tell() for name, file in outputs.items() if file.tell()}
    for name in _ARRAYS.keys() - sizes.keys():
        (folder / name).unlink()
    if padded:
        lengths = np.fromfile(folder / "lengths.bin", "<i8")
        supervised = np.memmap(folder / "supervised.bin", "?")
        supervised[np.cumsum(lengths) - lengths] = False  # Nothing predicts an example's first.
        supervised.flush()
    return sizes


def _read_index(folder: Path) -> dict[str, Any]:
    return files.read_versioned(folder / "index.json", FORMAT)


def _is_intact(folder: Path) -> bool:
    """Whether the entry exists, and every byte of it is as it was written."""
    try:
        index = _read_index(folder)
        if any((folder / name).stat().st_size != size for name, size in index["sizes"].items()):
            return False
        return index.pop("checksum") == _checksum(folder, index)
    except (InputError, OSError, KeyError, ValueError):
        return False


def _pad_mask(mask: IO[bytes], count: int) -> int:
    """Where only some records have labels, all the tokens of the others are supervised."""
    missing = count - mask.tell()
    for start in range(0, missing, _BLOCK):
        mask.write(b"\1" * min(missing - start, _BLOCK))
    return missing


def _checksum(folder: Path, index: Mapping[str, Any]) -> int:
    """A CRC, since every run checks it, and it is several times as quick as the digest."""
    checksum = zlib.crc32(json.dumps(index).encode())
    for name in index["sizes"]:
        with (folder / name).open("rb") as file:
            while block := file.read(_BLOCK):
                checksum = zlib.crc32(block, checksum)
    return checksum


def _digest(folder: Path, sizes: Mapping[str, int]) -> str:
    """SHA-256 of each example's length and ids in turn, and then of the loss mask.

    Checkpoints store this to recognize their data, so its value must never change.
    """
    digest = hashlib.sha256()
    with (folder / "ids.bin").open("rb") as ids, (folder / "lengths.bin").open("rb") as table:
        while (lengths := np.frombuffer(table.read(1 << 16), "<i8")).size:
            starts = np.cumsum(lengths) - lengths
            total = int(lengths.sum())
            for first in range(0, total + 1, _BLOCK):
                block = np.frombuffer(ids.read(4 * min(total - first, _BLOCK)), "<i4")
                here = slice(*np.searchsorted(starts, [first, first + _BLOCK]))
                # The same bytes as a loop over examples would hash: an int64 length is two int32s.
                places = np.repeat(starts[here] - first, 2)
                digest.update(np.insert(block, places, lengths[here].view("<i4")).data)
    if "supervised.bin" in sizes:
        digest.update(bytes.fromhex(files.file_digest(folder / "supervised.bin")))
    return digest.hexdigest()


@contextmanager
def _lock_if_free(folder: Path) -> Iterator[bool]:
    """Yields whether the entry's lock was free, and is now held."""
    with ExitStack() as stack:
        lock = FileLock(folder.with_suffix(".lock"), timeout=0)
        with suppress(TimeoutError):
            stack.enter_context(lock)
        yield lock.is_locked


def _remove_leftovers() -> None:
    """Delete the partial entries of killed runs. A live run holds its entry's lock."""
    for leftover in (*home().glob(".*.partial"), *home().glob(".*.old")):
        # In a cache that users share, another's leftovers may not be ours to touch.
        with suppress(OSError), _lock_if_free(home() / leftover.stem[1:]) as is_free:
            if is_free:
                shutil.rmtree(leftover)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    lock = FileLock(folder.with_suffix(".lock"))
    try:
        held = lock.acquire(timeout=1)
    except TimeoutError:
        log.info("Waiting for another run, which is tokenizing the same files.")
        held = lock.acquire()
    with held:
        yield


def _log_notes(index: dict[str, Any], origin: str) -> None:
    """Say what was dropped or unused. The index keeps that, so a cache hit warns as well."""
    if index["text_units"]:
        units = " or ".join(index["text_units"])
        log.info("In %s, each %s is a document (data.text_unit).", origin, units)
    for reason, count in index["dropped"].items():
        if reason == NO_REPLY:
            log.warning("Dropped %d conversations with no reply in %s.", count, origin)
        else:
            log.warning("Dropped %d records of %s: %s.", count, origin, reason)
    if index["unused"]:
        log.info("Not used in %s: %s.", origin, ", ".join(index["unused"]))
    if index["ids_as_text"]:
        log.warning(
            "%s starts with only numbers, and they are read as text. If they are token ids, set "
            "the tokenizer to passthrough.",
            origin,
        )


def _send(folder: Path, stage: Path | None, hosts: Hosts) -> None:
    """Broadcast host 0's entry, into `stage` on the hosts that have one. Messages are JSON."""
    sizes = hosts.lead(lambda: {path.name: path.stat().st_size for path in folder.iterdir()})
    for name, size in sizes.items():
        for start in range(0, size, _TRANSFER_BYTES):
            piece = hosts.gather(_read_piece(folder / name, start) if hosts.is_leader else "")[0]
            if stage is not None:
                with (stage / name).open("ab") as file:
                    file.write(base64.b64decode(piece))


def _read_piece(path: Path, start: int) -> str:
    with path.open("rb") as file:
        file.seek(start)
        return base64.b64encode(file.read(_TRANSFER_BYTES)).decode()
