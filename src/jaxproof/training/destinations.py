"""Where an export goes. One for a bucket is written on this machine first, and then uploaded."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxproof import files, hub
from jaxproof.buckets import BucketPath
from jaxproof.convert import exporting
from jaxproof.convert.export_folder import MARKER, exported_files, is_export
from jaxproof.errors import InputError
from jaxproof.storage import Location

_CONFIGS = (hub.CONFIG, hub.ADAPTER_CONFIG)  # Nothing loads a folder that has neither.
_LARGEST_UPLOAD = 10**9  # Bytes. A file is held in memory while it is sent.


def check(destination: Location, dtype: str | None = None) -> None:
    """Raise unless an export may be written to `destination`."""
    if isinstance(destination, Path):
        exporting.check_destination(destination, dtype)
    elif destination.files() and not is_export(destination):
        raise InputError(f"{destination} holds files that jaxproof didn't export. Name a new one.")


def shard_size(destination: Location, size: int | str = exporting.MAX_SHARD_SIZE) -> int:
    asked = exporting.parse_size(size)
    return asked if isinstance(destination, Path) else min(asked, _LARGEST_UPLOAD)


@contextmanager
def delivering(destination: Location) -> Iterator[Path]:
    """Yield the folder to export to."""
    if isinstance(destination, Path):
        yield destination
        return
    (parent := files.cache_home() / "buckets").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="export-", dir=parent) as scratch:
        yield Path(scratch) / "hf"
        _upload(Path(scratch) / "hf", destination)


def _upload(folder: Path, destination: BucketPath) -> None:
    """The config is deleted first and written last, so that a part never loads as the whole."""
    earlier = exported_files(destination) if is_export(destination) else {}
    for name in sorted(earlier, key=lambda name: name not in _CONFIGS):
        (destination / name).unlink()
    for name in [MARKER, *sorted(exported_files(folder), key=_CONFIGS.__contains__)]:
        (destination / name).write_bytes((folder / name).read_bytes())
