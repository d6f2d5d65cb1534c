"""What a bucket lacks, built from single objects: globs, folders that appear whole, and renaming.

Writing one object is atomic, but a bucket can't rename. So a folder is written in place, and counts
as unfinished while its marker, an empty object named `.NAME.partial`, stands beside it.
"""

import re
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from jaxproof.io import files
from jaxproof.io.buckets import BucketPath

_CONCURRENT_REQUESTS = 16


def matching(pattern: BucketPath) -> list[BucketPath]:
    """The objects that a glob matches, sorted. It follows `glob.glob(recursive=True)`."""
    from fsspec.utils import glob_translate  # type: ignore[import-untyped]

    if pattern.is_file():  # An object's own name may have brackets in it.
        return [pattern]
    # List only the prefix that comes before the first wildcard.
    root = pattern
    parts: list[str] = []
    while re.search(r"[*?[]", root.key):
        # To `glob`, `a**b` is `a*b`. fsspec refuses it.
        parts.insert(0, root.name if root.name == "**" else re.sub(r"\*+", "*", root.name))
        root = root.parent
    names = filter(re.compile(glob_translate("/".join(parts))).match, root.files())
    return [root / name for name in names if not _is_hidden(name, parts)]


def download(path: BucketPath) -> Path:
    """The cache's copy of an object or a folder, brought up to date."""
    copy = files.cache_home() / "buckets" / path.scheme / path.bucket / path.key
    version = path.version() if path.key else None
    if version is not None:
        _download_object(path, version, copy)
        return copy
    current = {download(path / name) for name in path.files()}
    for deleted in set(copy.rglob("*")) - current:
        if deleted.is_file():
            deleted.unlink(missing_ok=True)
    return copy


def remove(folder: BucketPath, names: Collection[str]) -> None:
    with ThreadPoolExecutor(_CONCURRENT_REQUESTS) as pool:
        list(pool.map(lambda name: (folder / name).unlink(), names))


@contextmanager
def staged(folder: BucketPath) -> Iterator[BucketPath]:
    marker(folder).write_bytes(b"")
    folder.delete_below()
    yield folder
    marker(folder).unlink()


def rename(folder: BucketPath, name: str) -> None:
    names = folder.files()
    with staged(folder.parent / name) as stage:
        for each in names:
            (stage / each).write_bytes((folder / each).read_bytes())
    marker(folder).write_bytes(b"")  # So that a half-deleted original is never listed.
    remove(folder, names)
    marker(folder).unlink()


def marker(folder: BucketPath) -> BucketPath:
    return folder.parent / f".{folder.name}.partial"


def _download_object(path: BucketPath, version: bytes, copy: Path) -> None:
    from filelock import FileLock

    version_file = files.cache_home() / "buckets" / "versions" / files.digest(str(path))
    with FileLock(version_file.with_suffix(".lock")):
        if copy.is_file() and version_file.exists() and version_file.read_bytes() == version:
            return
        # The version goes first and comes back last, so it never vouches for another copy.
        version_file.unlink(missing_ok=True)
        copy.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(copy, version_file.with_suffix(".partial")) as file:
            file.writelines(path.read_chunks())
        version_file.write_bytes(version)


def _is_hidden(name: str, pattern_parts: list[str]) -> bool:
    """fsspec's wildcards match a leading dot. As on a disk, only a dot in the pattern should."""
    dotted = [each for each in pattern_parts if each.startswith(".")]
    return any(
        part.startswith(".") and not any(fnmatchcase(part, each) for each in dotted)
        for part in name.split("/")
    )
