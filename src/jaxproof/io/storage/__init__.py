"""One interface for files on a disk and objects in a bucket.

A `Location` is a `pathlib.Path` or a `BucketPath`. Both have `/`, `name`, `parent`, `resolve`,
`exists`, `is_file`, `read_bytes` and `unlink`. For anything else, call a function of this module:

    run = storage.locate("s3://bucket/run")  # Or "runs/mine".
    with storage.lock(run, "trainer"), storage.staged(run / "model") as stage:
        storage.write(stage / "config.json", b"{}")
"""

import hashlib
import math
import os
import shutil
from collections.abc import Collection
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from re import Pattern
from typing import Any

from jaxproof.io import files
from jaxproof.io.buckets import BucketPath, is_url
from jaxproof.io.errors import InputError
from jaxproof.io.storage import bucket
from jaxproof.io.storage.append_only import BucketLog, DiskLog
from jaxproof.io.storage.bucket import matching as matching
from jaxproof.io.storage.locks import lock as lock
from jaxproof.io.storage.locks import lock_to_replace as lock_to_replace

Location = Path | BucketPath


def locate(reference: str | os.PathLike[str] | BucketPath) -> Location:
    """The location that a path, or an s3:// or gs:// URL, names."""
    if isinstance(reference, BucketPath):
        return reference
    return BucketPath.parse(str(reference)) if is_url(reference) else Path(reference)


# Reading


def children(folder: Location) -> list[Location]:
    """The entries of `folder` by name, without any that `staged` has not finished."""
    if isinstance(folder, Path):
        names = {entry.name for entry in folder.glob("*")}
    else:
        names = {name.partition("/")[0] for name in folder.files()}
        names = {name for name in names if f".{name}.partial" not in names}
    return [folder / name for name in sorted(names) if not files.PARTIAL_NAME.fullmatch(name)]


def is_empty(folder: Location) -> bool:
    """Whether `folder` is missing or holds nothing."""
    if isinstance(folder, Path):
        return not (folder.exists() and any(folder.iterdir()))
    return set(folder.files()) <= {files.LOCK_NAME}  # An export may hold the lease already.


def file_digest(path: Location) -> str:
    """The SHA-256 of a file."""
    if isinstance(path, Path):
        return files.file_digest(path)
    return hashlib.sha256(path.read_bytes()).hexdigest()


def local_copy(location: Location) -> Path:
    """A file or folder on this machine. Objects are downloaded to the cache if they changed."""
    return location if isinstance(location, Path) else bucket.download(location)


def disk_path(location: Location) -> Path | None:
    """`location` itself if it is on a disk, for work that needs a real file system."""
    return location if isinstance(location, Path) else None


def kvstore(folder: Location) -> Any:
    """`folder` as a `tensorstore.KvStore`."""
    import tensorstore

    if isinstance(folder, Path):
        return tensorstore.KvStore.open({"driver": "file", "path": f"{folder.resolve()}/"}).result()
    return folder.kvstore()


# Writing files. An object is written atomically, and is durable as soon as its write returns.


def write(path: Location, content: bytes) -> None:
    """Write a file and any missing parent folders. On a disk, this is not atomic."""
    if isinstance(path, Path):
        path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def replace_text(path: Location, text: str) -> None:
    """Write a file atomically: a reader or a crash sees the old content or the new."""
    if isinstance(path, Path):
        files.write_text(path, text)
    else:
        path.write_bytes(text.encode())


def flush(path: Location) -> None:
    """Wait until a file that was written would survive a power failure."""
    if isinstance(path, Path):
        files.flush(path)


def move_file(source: Location, target: Location) -> None:
    """Move a file within one disk or bucket. `target` appears whole, even on a full disk."""
    if isinstance(source, Path):
        files.flush(source.rename(str(target)).parent)
    else:
        target.write_bytes(source.read_bytes())
        source.unlink()


def remove(folder: Location, names: Collection[str]) -> None:
    """Delete these files of `folder`, and the folders that this empties. No link is followed."""
    if isinstance(folder, BucketPath):
        bucket.remove(folder, names)
        return
    paths = {folder / name for name in names}
    with_parents = paths.union([folder], *(path.parents for path in paths))
    # rglob doesn't follow links, so this never leaves the folder, whatever the names are.
    present = {folder, *folder.rglob("*")}
    for path in sorted(with_parents & present, reverse=True):  # Contents before their folder.
        if path.is_symlink() or path.is_file():
            path.unlink()
        else:
            with suppress(OSError):  # It holds something else.
                path.rmdir()


def open_log(path: Location) -> DiskLog | BucketLog:
    """Nothing is read or created until it is used."""
    return DiskLog(path) if isinstance(path, Path) else BucketLog(path)


# Writing folders atomically


def staged(folder: Location) -> AbstractContextManager[Location]:
    """Yield an empty folder, which becomes `folder` only if the block succeeds."""
    return files.staged(folder) if isinstance(folder, Path) else bucket.staged(folder)


def stage_of(folder: Location) -> Location:
    """The folder that `staged(folder)` yields, for the other hosts to write into."""
    return files.hidden(folder, "partial") if isinstance(folder, Path) else folder


def in_the_way(folder: Location) -> list[Location]:
    """Whatever exists that `staged(folder)` would destroy."""
    if isinstance(folder, Path):
        used = (folder, files.hidden(folder, "partial"), files.hidden(folder, "old"))
        return [path for path in used if os.path.lexists(path)]
    return [folder] if folder.files() else []  # An object may share its name with a folder.


def can_replace(folder: Location) -> bool:
    """False for the working directory, its parents and mount points, which must not be renamed."""
    if isinstance(folder, Path):
        return not (Path.cwd().is_relative_to(folder.resolve()) or folder.is_mount())
    return True


def unfinished(parent: Location) -> list[Location]:
    """The folders in `parent` whose `staged` was killed, by the names that they were to have."""
    if isinstance(parent, Path):
        names = [each.name for each in parent.glob(".*") if each.is_dir() and not each.is_symlink()]
    else:
        names = [name for name in parent.files() if "/" not in name]
    return [parent / match[1] for match in map(files.PARTIAL_NAME.fullmatch, names) if match]


def abandon(folder: Location, ours: Pattern[str]) -> None:
    """Undo a `staged` that was killed. Only files whose relative names match `ours` are deleted."""
    if isinstance(folder, Path):
        stage = files.hidden(folder, "partial")
        entries = {path.relative_to(stage).as_posix(): path for path in stage.rglob("*")}
        # Folders are listed too, since a kill may fall between making one and writing its file.
        remove(
            stage, [name for name, path in entries.items() if ours.fullmatch(name) or path.is_dir()]
        )
    else:
        remove(folder, [name for name in folder.files() if ours.fullmatch(name)])
        bucket.marker(folder).unlink()


def rename(folder: Location, name: str) -> None:
    """Give `folder` another name in the same parent."""
    if isinstance(folder, Path):
        folder.rename(folder.with_name(name))
    else:
        bucket.rename(folder, name)


# Comparing locations


def holds(outer: Location, inner: Location) -> bool:
    """Whether `inner` is `outer` or lies inside it, however either is spelled or linked."""
    if isinstance(outer, Path) and isinstance(inner, Path) and outer.exists():
        # Comparing names would miss a bind mount, or a file system that ignores case.
        inner = inner.resolve()
        return any(each.exists() and each.samefile(outer) for each in (inner, *inner.parents))
    prefix = str(outer.resolve()).rstrip("/") + "/"
    return f"{inner.resolve()}/".startswith(prefix)


def is_same(one: Location, other: Location) -> bool:
    return holds(one, other) and holds(other, one)


def spellings(location: Location) -> list[Location]:
    """The absolute path as it was written and, if that differs, with its links followed."""
    if isinstance(location, BucketPath):
        return [location]
    return list(dict.fromkeys([Path(os.path.normpath(location.absolute())), location.resolve()]))


def is_link(location: Location) -> bool:
    return isinstance(location, Path) and location.is_symlink()


def links_in(folder: Location) -> list[Location]:
    """The symbolic links directly in `folder`. A bucket has none."""
    entries = folder.iterdir() if isinstance(folder, Path) and folder.is_dir() else ()
    return [entry for entry in entries if entry.is_symlink()]


# Space


def free_space(location: Location) -> float:
    """Bytes that can be written at `location`, which need not exist. A bucket has no limit."""
    if isinstance(location, Path):
        return shutil.disk_usage(_nearest_existing(location.resolve())).free
    return math.inf


def shares_disk(one: Location, other: Location) -> bool:
    """Whether writing at `one` takes free space from `other`."""
    if isinstance(one, Path) and isinstance(other, Path):
        first, second = (_nearest_existing(each.resolve()).stat() for each in (one, other))
        return first.st_dev == second.st_dev
    return False


def largest_file(location: Location) -> float:
    """The most bytes that one file should hold. An object is held in memory while it uploads."""
    return math.inf if isinstance(location, Path) else 10**9


def check_can_create(location: Location) -> None:
    """Raise if `location` clearly can't be created. In a bucket, only a write would tell."""
    if isinstance(location, Path):
        parent = _nearest_existing(location.resolve().parent)
        if not parent.is_dir() or not os.access(parent, os.W_OK):
            raise InputError(f"{parent} is not a folder that can be written to. Name another.")


def _nearest_existing(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if each.exists())
