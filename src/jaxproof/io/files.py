"""Files and folders that appear whole or not at all, their digests, and a full disk.

Code that must also work in a bucket goes through `storage`.
"""

import errno
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from jaxproof.io.errors import InputError, UnavailableError

if TYPE_CHECKING:
    from jaxproof.io.storage import Location


LOCK_NAME = ".lock"
PARTIAL_NAME = re.compile(r"\.(.+)\.partial")  # `.NAME.partial`: NAME is still being written.


def cache_home() -> Path:
    """Where token caches, built environments and the oracle's corpus are kept."""
    if chosen := os.environ.get("JAXPROOF_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxproof"


def file_digest(path: Path) -> str:
    """The SHA-256 of a file, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_digests(folder: Path, known: Mapping[str, str] | None = None) -> dict[str, str]:
    """The digest of every file under `folder`, by relative path. Those in `known` are not read."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    names = (path.relative_to(folder).as_posix() for path in paths)
    return {name: (known or {}).get(name) or file_digest(folder / name) for name in names}


def content_digests(content: Mapping[str, bytes]) -> dict[str, str]:
    """As `file_digests`, of files that are in memory."""
    return {name: hashlib.sha256(data).hexdigest() for name, data in content.items()}


def digest(*parts: Any) -> str:
    """One digest for any values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def read_json(path: "Location") -> dict[str, Any]:
    """The JSON object in a file. Anything else is an `InputError` that names the file."""
    try:
        document = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise InputError(f"{path} does not exist.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(document, dict):
        raise InputError(f"{path} should hold a JSON object.")
    return document


def read_versioned(path: "Location", supported: int, *older: int) -> dict[str, Any]:
    """Read one of our own JSON documents, unless its `format` is one that we don't know."""
    document = read_json(path)
    if document.get("format") not in older:
        check_format(document, supported, path)
    return document


def check_format(document: Mapping[str, Any], supported: int, origin: object) -> None:
    found = document.get("format")
    if found != supported:
        raise InputError(
            f"{origin} has format {found}, and this jaxproof reads format {supported}. "
            "If a newer jaxproof wrote it, upgrade."
        )


def write_json(path: Path, document: Any) -> None:
    write_text(path, json.dumps(document, indent=2) + "\n")


def check_can_be_written(path: Path) -> None:
    """For a file that takes long to make, so that a wrong name doesn't waste that time."""
    if path.is_dir():
        raise InputError(f"{path} is a folder, and should be a file.")
    if not path.parent.is_dir():
        raise InputError(f"{path} can't be written, since there is no folder {path.parent}.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"{path} can't be written: permission denied.")


def write_text(path: Path, text: str) -> None:
    """Write `path` atomically: a reader or a crash sees the old content or the new."""
    try:
        with replacing(path, hidden(path, "partial")) as file:
            file.write(text.encode())
    except OSError as error:
        raise naming(path, error) from error


@contextmanager
def replacing(path: Path, partial: Path) -> Iterator[IO[bytes]]:
    """Yield the new file `partial`, which atomically replaces `path` if the block succeeds."""
    try:
        with partial.open("wb") as file:
            yield file
        flush(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield an empty folder, which atomically replaces `folder` if the block succeeds."""
    partial = hidden(folder, "partial")
    old = hidden(folder, "old")
    recover(folder)
    for leftover in (partial, old):
        shutil.rmtree(leftover, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        # The content must reach the disk before the rename does, or a power failure could leave
        # a folder that looks complete and holds empty files.
        for path in (*partial.rglob("*"), partial):
            if not path.is_symlink():
                flush(path)
        # POSIX can't rename over a folder that holds files, so replacing one takes two renames.
        if folder.exists():
            folder.rename(old)
        partial.rename(folder)
        flush(folder.parent)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def recover(folder: Path) -> None:
    """Put back a folder whose replacement was killed between the two renames of `staged`."""
    old = hidden(folder, "old")
    if old.exists() and not folder.exists():
        old.rename(folder)


def flush(path: Path) -> None:
    """fsync a file, or a folder's list of entries."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def naming(path: Path, error: OSError) -> OSError:
    """`error` with `path` as its file name. A write to a full disk raises one that has none."""
    return type(error)(error.errno, error.strerror, str(path))


def hidden(path: Path, suffix: str) -> Path:
    """`.NAME.suffix`, beside `path` so that renaming one to the other stays on the same disk."""
    return path.with_name(f".{path.name}.{suffix}")


@contextmanager
def explain_full_disk(folder: Path | str, variable: str) -> Iterator[None]:
    """Name the folder that filled up, and the environment variable that moves it."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise UnavailableError(
            f"There is no room in {folder} ({error.strerror}). "
            f"Free some, or set {variable} to a folder on a larger disk."
        ) from None
