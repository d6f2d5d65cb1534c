"""The files that a config's paths and globs stand for."""

import glob
import re
from collections.abc import Iterable
from pathlib import Path

from jaxproof import storage
from jaxproof.buckets import BucketPath, is_url
from jaxproof.errors import InputError

CHECKPOINT_NAME = re.compile(r"step-([0-9]+)")


def expand(patterns: Iterable[str]) -> list[Path]:
    """Every file that `patterns` name: patterns in the order given, a glob's files by name.

    Those in a bucket are downloaded to the cache.
    """
    return [path for pattern in patterns for path in _matches(pattern)]


def will_resume(output: str) -> bool:
    """Whether `output` has a checkpoint, so that the model that it started from is not needed."""
    return any(CHECKPOINT_NAME.fullmatch(path.name) for path in Path(output).glob("checkpoints/*"))


def _matches(pattern: str) -> list[Path]:
    if is_url(pattern):
        return _downloaded(BucketPath.parse(pattern))
    if Path(pattern).is_file():  # A name such as "notes[1].txt" is not a glob.
        return [Path(pattern)]
    if Path(pattern).is_dir():
        raise InputError(f"{pattern} is a folder. Name its files, as in {Path(pattern) / '*.txt'}.")
    names = sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207 (Path.glob needs a root)
    files = [Path(name) for name in names if Path(name).is_file()]
    if not files:
        where = "" if Path(pattern).is_absolute() else f" in {Path.cwd()}"
        raise InputError(f"No file matches {pattern}{where}.")
    return files


def _downloaded(pattern: BucketPath) -> list[Path]:
    if found := storage.matching(pattern):
        return [storage.local_copy(each) for each in found]
    if pattern.files():
        raise InputError(f"{pattern} is a folder. Name its files, as in {pattern / '*.txt'}.")
    raise InputError(f"No file matches {pattern}.")
