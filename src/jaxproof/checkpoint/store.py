"""Saves and restores a checkpoint, atomically and on any number of hosts.

step-100/
    manifest.json    the SHA-256 of every other file, and the run's record
    arrays/NAME/     one zarr3 array for each weight and each part of the optimizer's state
    model/           config.json and the tokenizer
"""

import errno
import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jaxproof.checkpoint import manifest
from jaxproof.checkpoint.arrays import (
    METADATA,
    Shards,
    checksum,
    combine_checksums,
    encode,
    files_to_read,
    files_to_write,
    read_array,
    read_to_host,
)
from jaxproof.checkpoint.manifest import ARRAYS, DamagedError
from jaxproof.checkpoint.retention import committed, step_of
from jaxproof.distributed.hosts import ALONE, Hosts
from jaxproof.io import storage
from jaxproof.io.errors import InputError, JaxproofError, listing
from jaxproof.io.storage import Location

WEIGHTS_PREFIX = "weights/"

_WRITER_THREADS = 4
_READER_THREADS = 4
_TABLE_ROWS = 10


def write_checkpoint(
    folder: Location,
    arrays: Mapping[str, jax.Array | Shards],
    attachments: Mapping[str, bytes],
    record: Mapping[str, Any],
    *,
    hosts: Hosts = ALONE,
    first: Callable[[], None] = lambda: None,
    check: Callable[[], None] = lambda: None,
) -> str:
    """Save a checkpoint, and return the digest of the arrays' values. Every host must call this.

    `attachments` are small files by relative name, and `record` is any JSON. The leader stages the
    folder, each host writes its own shards into it, and the leader commits it with the manifest.

    The leader calls `first` before anything is written, and each host calls `check` before each
    file. Either can abort the save by raising.
    """
    shards = {name: Shards.of(array) for name, array in arrays.items()}
    stage = storage.stage_of(folder)
    staging = ExitStack()  # Only the leader enters it. Closing it commits the folder.
    digests: dict[str, str] = {}

    def begin() -> None:
        first()
        staging.enter_context(storage.staged(folder))
        for name, content in attachments.items():
            put(name, content)

    def put(name: str, content: bytes) -> None:
        assert manifest.SAVED_FILE.fullmatch(name), f"a killed save would leave {name} behind"
        check()
        digests[name] = hashlib.sha256(content).hexdigest()
        storage.write(stage / name, content)
        # The leader flushes as it commits, but it can't flush another host's page cache.
        if not hosts.is_leader:
            storage.flush(stage / name)

    def put_array(name: str) -> int:
        total = 0
        for part in shards[name].on_host():
            total += checksum(*part)
            for file, content in encode(shards[name], *part):
                put(f"{ARRAYS}/{name}/{file}", content)
        return total

    def put_arrays() -> tuple[dict[str, int], dict[str, str]]:
        with ThreadPoolExecutor(_WRITER_THREADS) as pool:
            return dict(zip(shards, pool.map(put_array, shards), strict=True)), digests

    def commit(every_file: Mapping[str, str], state: str) -> None:
        for name, each in shards.items():
            if any(f"{ARRAYS}/{name}/{f}" not in every_file for f in files_to_write(each)):
                raise JaxproofError(f"a shard of {name} is on no host that takes part in the save")
        document = manifest.build(record, shards, every_file, state)
        put(manifest.NAME, (json.dumps(document, indent=2) + "\n").encode())
        staging.close()

    try:
        with staging:
            hosts.lead(begin)
            written = hosts.each(put_arrays)
            state = combine_checksums([checksums for checksums, _ in written])
            every_file = {name: digest for _, own in written for name, digest in own.items()}
            hosts.lead(partial(commit, every_file, state))
    except (OSError, JaxproofError) as error:
        cause = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise JaxproofError(
            f"Could not save {folder}: {cause}.\nEarlier checkpoints are untouched. "
            "Remove the cause, and run the same command to resume."
        ) from error
    return state


class Checkpoint:
    """A committed checkpoint. Every file is checked against its SHA-256 before it is used."""

    def __init__(self, folder: Location):
        self.folder = folder
        document = manifest.read(folder)
        self.format: int = document["format"]
        self.record: dict[str, Any] = document["record"]
        # The digest of the arrays' values. The first checkpoints of format 1 have none.
        self.state: str | None = document.get("state")
        self.arrays = {
            name: jax.ShapeDtypeStruct(tuple(entry["shape"]), np.dtype(entry["dtype"]))
            for name, entry in document["arrays"].items()
        }
        self._digests: dict[str, str] = document["files"]
        self._metadata = {f"{ARRAYS}/{name}/{METADATA}" for name in self.arrays}
        self._required = sorted(self._digests.keys() | self._metadata)
        self._is_verified = False

    def damage(self, hosts: Hosts = ALONE) -> list[str]:
        """Verify every file, and list the problems. The hosts divide the files among them."""
        own = self._required[hosts.index :: hosts.count]
        problems = [each for found in hosts.each(lambda: self._problems(own)) for each in found]
        self._is_verified = not problems
        return problems

    def restore(self, wanted: Mapping[str, jax.ShapeDtypeStruct]) -> dict[str, jax.Array]:
        """Read every array straight into the sharding that `wanted` gives it."""
        check_arrays_fit(wanted, self.arrays, self.folder)
        # Reading an array needs temporary memory, so the largest go first, while most is free.
        return {
            name: read_array(self._checked(f"{ARRAYS}/{name}"), wanted[name].sharding)
            for name in sorted(wanted, key=lambda name: -wanted[name].size)
        }

    def read(self, name: str) -> NDArray[Any]:
        """One array, in host memory."""
        return self.reader(name)(())

    def reader(self, name: str) -> Callable[[tuple[slice, ...]], NDArray[Any]]:
        """Verify an array once, and return a function that reads any slice of it to the host."""
        return partial(read_to_host, self._checked(f"{ARRAYS}/{name}"))

    def has(self, subfolder: str) -> bool:
        return any(name.startswith(f"{subfolder}/") for name in self._required)

    def verified(self, subfolder: str) -> Path:
        """`subfolder` on this machine, once every file in it has matched its digest."""
        return storage.local_copy(self._checked(subfolder))

    def _checked(self, subfolder: str) -> Location:
        names = [name for name in self._required if name.startswith(f"{subfolder}/")]
        if not self._is_verified and (problems := self._problems(names)):
            raise DamagedError(self.folder, problems[0])
        return self.folder / subfolder

    def _problems(self, names: Sequence[str]) -> list[str]:
        with ThreadPoolExecutor(_READER_THREADS) as pool:
            return [problem for problem in pool.map(self._problem, names) if problem]

    def _problem(self, name: str) -> str | None:
        if name not in self._digests:
            return f"{name} was never saved"
        try:
            is_same = storage.file_digest(self.folder / name) == self._digests[name]
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            return f"{name} is missing"
        except OSError as error:
            if error.errno != errno.EIO:  # A permission error, say, is not damage.
                raise
            return f"{name} can't be read from the disk"
        if not is_same:
            return f"{name} has changed since it was written"
        return self._unlisted_chunk(name.rpartition("/")[0]) if name in self._metadata else None

    def _unlisted_chunk(self, array: str) -> str | None:
        """The manifest may be intact and still lack chunks, if a host's shards never reached it."""
        needed = (f"{array}/{name}" for name in files_to_read(self.folder / array))
        return next((self._problem(name) for name in needed if name not in self._digests), None)


def verify_checkpoint(
    folder: Location, hosts: Hosts = ALONE
) -> tuple[Checkpoint | None, list[str]]:
    """Verify one of a run's checkpoints. Returns it if it is intact, or None and its problems."""
    try:
        checkpoint = Checkpoint(folder)
    except DamagedError as error:
        return None, [error.problem]
    step = checkpoint.record.get("step")
    if step != step_of(folder):
        return None, [f"it holds step {step}"]
    problems = checkpoint.damage(hosts)
    return None if problems else checkpoint, problems


def newest_intact(
    parent: Location, hosts: Hosts = ALONE
) -> tuple[Checkpoint | None, dict[Location, str]]:
    """The newest intact checkpoint, and the first problem of each newer one. Changes nothing.

    Gives None if `parent` has no checkpoint, and raises if it has only damaged ones.
    """
    damaged: dict[Location, str] = {}
    # The leader lists the folder, so that all hosts try the same checkpoints in the same order.
    for name in reversed(hosts.lead(lambda: [each.name for each in committed(parent)])):
        checkpoint, problems = verify_checkpoint(parent / name, hosts)
        if checkpoint is not None:
            return checkpoint, damaged
        damaged[parent / name] = problems[0]
    if damaged:
        faults = [f"{folder.name}: {problem}" for folder, problem in damaged.items()]
        raise JaxproofError(
            listing(f"Every checkpoint in {parent} is damaged:", faults, limit=5)
            + "\nRestore one from a copy, or choose another output to start again."
        )
    return None, damaged


def check_arrays_fit(wanted: Mapping[str, Any], found: Mapping[str, Any], folder: Location) -> None:
    """Raise unless the arrays that were `found` in `folder` are those that a run wants."""
    if mismatches := compare_arrays(wanted, found):
        raise InputError(f"{folder} doesn't fit this run:\n{format_differences(mismatches)}")


class ArrayDifference(NamedTuple):
    path: str
    aspect: str
    expected: str
    found: str


def compare_arrays(expected: Mapping[str, Any], found: Mapping[str, Any]) -> list[ArrayDifference]:
    """Compare two sets of named arrays, and give the first way in which each array differs.

    Leaves are arrays or `jax.ShapeDtypeStruct`s. Shardings and bits are compared wherever both
    sides have them.
    """
    paths = sorted(expected.keys() | found.keys())
    compared = ((path, _compare(expected.get(path), found.get(path))) for path in paths)
    return [ArrayDifference(path, *mismatch) for path, mismatch in compared if mismatch]


def format_differences(mismatches: Sequence[ArrayDifference]) -> str:
    """The first few differences, in aligned columns."""
    rows = [("path", "differs in", "expected", "found"), *mismatches[:_TABLE_ROWS]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if len(mismatches) > _TABLE_ROWS:
        lines.append(f"  ... and {len(mismatches) - _TABLE_ROWS} more")
    return "\n".join(lines)


def _compare(expected: Any, found: Any) -> tuple[str, str, str] | None:
    if expected is None or found is None:
        return "presence", _summary(expected), _summary(found)
    if expected.shape != found.shape:
        return "shape", _summary(expected), _summary(found)
    if expected.dtype != found.dtype:
        return "dtype", _summary(expected), _summary(found)
    ours = getattr(expected, "sharding", None)
    theirs = getattr(found, "sharding", None)
    if ours is not None and theirs is not None and not ours.is_equivalent_to(theirs, expected.ndim):
        return "sharding", _placement(expected), _placement(found)
    if isinstance(expected, jax.ShapeDtypeStruct) or isinstance(found, jax.ShapeDtypeStruct):
        return None
    return _compare_bits(np.asarray(expected).ravel(), np.asarray(found).ravel())


def _compare_bits(expected: Any, found: Any) -> tuple[str, str, str] | None:
    # As integers, a NaN equals itself and the two zeros differ.
    bits = f"u{expected.itemsize}"
    unequal = np.flatnonzero(expected.view(bits) != found.view(bits))
    if not unequal.size:
        return None
    first = unequal[0]
    return f"{unequal.size} of {expected.size} values", str(expected[first]), str(found[first])


def _summary(leaf: Any) -> str:
    return "nothing" if leaf is None else f"{leaf.dtype}{list(leaf.shape)}"


def _placement(leaf: Any) -> str:
    sharding = leaf.sharding
    return f"{list(sharding.shard_shape(leaf.shape))} on each of {len(sharding.device_set)}"
