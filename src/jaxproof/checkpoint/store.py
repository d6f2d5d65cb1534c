"""A checkpoint folder: named arrays, small files, and a manifest that vouches for both.

docs/checkpoints.md describes the format.
"""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxproof import __version__, files
from jaxproof.checkpoint.arrays import read_array, read_to_host, write_array
from jaxproof.checkpoint.trees import differences, table
from jaxproof.errors import InputError, JaxproofError

FORMAT = 1
ADAPTER_FORMAT = 2
MANIFEST = "manifest.json"
_ARRAYS = "arrays"


class Checkpoint:
    """A committed checkpoint. Every file is held against its digest before it is used."""

    def __init__(self, folder: Path):
        self.folder = folder
        try:
            manifest = files.read_json(folder / MANIFEST)
        except InputError as error:
            raise self._damaged(f"{MANIFEST} is missing or is not JSON") from error
        files.check_format(manifest, _format(manifest.get("record")), folder / MANIFEST)
        if manifest.pop("digest", None) != files.digest(manifest):
            raise self._damaged(f"{MANIFEST} has changed since it was written")
        self.record: dict[str, Any] = manifest["record"]
        self._digests: dict[str, str] = manifest["files"]
        self.arrays = {
            name: jax.ShapeDtypeStruct(tuple(entry["shape"]), np.dtype(entry["dtype"]))
            for name, entry in manifest["arrays"].items()
        }

    @staticmethod
    def write(
        folder: Path,
        arrays: Mapping[str, jax.Array],
        attachments: Mapping[str, bytes],
        record: Mapping[str, Any],
    ) -> None:
        """Write a checkpoint that appears whole or not at all. `record` is any JSON."""
        try:
            with files.staged(folder) as stage:
                for name, array in arrays.items():
                    write_array(stage / _ARRAYS / name, array)
                files.write_files(stage, attachments)
                manifest = {
                    "format": _format(record),
                    "jaxproof": __version__,
                    "record": record,
                    "arrays": {
                        name: {"shape": array.shape, "dtype": array.dtype.name}
                        for name, array in arrays.items()
                    },
                    "files": files.file_digests(stage),
                }
                files.write_json(stage / MANIFEST, manifest | {"digest": files.digest(manifest)})
        except (OSError, ValueError) as error:  # tensorstore raises ValueError for any failure.
            cause = str(error).partition(" [source locations")[0]
            raise JaxproofError(
                f"Could not save {folder}: {cause}\nEarlier checkpoints are untouched. "
                "Remove the cause, and run the same command to resume."
            ) from error

    def restore(self, wanted: Mapping[str, jax.ShapeDtypeStruct]) -> dict[str, jax.Array]:
        """Read every array straight into the sharding that `wanted` gives it."""
        if mismatches := differences(wanted, self.arrays):
            raise InputError(f"{self.folder} doesn't fit this run:\n{table(mismatches)}")
        return {
            name: read_array(self.verified(f"{_ARRAYS}/{name}"), like.sharding)
            for name, like in wanted.items()
        }

    def read(self, name: str) -> NDArray[Any]:
        """One array, in host memory."""
        return self.reader(name)(())

    def reader(self, name: str) -> Callable[[tuple[slice, ...]], NDArray[Any]]:
        """Checks an array once, and returns what reads any part of it into host memory."""
        return partial(read_to_host, self.verified(f"{_ARRAYS}/{name}"))

    def verified(self, subfolder: str) -> Path:
        """The path of `subfolder`, once every file in it has matched its digest."""
        for name, digest in self._digests.items():
            if not name.startswith(f"{subfolder}/"):
                continue
            if not (self.folder / name).is_file():
                raise self._damaged(f"{name} is missing")
            if files.file_digest(self.folder / name) != digest:
                raise self._damaged(f"{name} has changed since it was written")
        return self.folder / subfolder

    def _damaged(self, problem: str) -> JaxproofError:
        return JaxproofError(
            f"The checkpoint {self.folder} is damaged: {problem}.\n"
            "Restore it from a copy, or move it out of the run to use the one before it."
        )


def _format(record: Any) -> int:
    """One that records a base holds only adapters, which a reader of format 1 would not expect."""
    return ADAPTER_FORMAT if isinstance(record, Mapping) and "base" in record else FORMAT
