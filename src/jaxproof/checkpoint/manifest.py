"""A checkpoint's manifest.json, which holds the SHA-256 of each of its other files.

This module imports no JAX, because the host that launches a job reads manifests too.
"""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxproof import __version__
from jaxproof.io import files
from jaxproof.io.errors import JaxproofError
from jaxproof.io.storage import Location

FORMAT = 1
ADAPTER_FORMAT = 2  # A LoRA adapter, without its base model's weights.
EXTENDED_ADAPTER_FORMAT = 3  # An adapter that also trains whole modules or token embeddings.
QUANTIZED_ADAPTER_FORMAT = 4  # Either kind of adapter, on a base that is held in NF4.
NAME = "manifest.json"
ARRAYS = "arrays"

CHECKPOINT_NAME = re.compile(r"step-([0-9]+)")
# A save that was cut short has no manifest to list its files, so they are known by their names.
SAVED_FILE = re.compile(
    r"manifest\.json|model/.+|arrays/.+/(zarr\.json|c(\.\d+)*)"
    r"|other_tensors/\d+\.safetensors|reference/\w+\.npy\.zlib"
)


class DamagedError(JaxproofError):
    """A checkpoint's files are not as they were written."""

    def __init__(self, folder: Location, problem: str):
        super().__init__(
            f"The checkpoint {folder} is damaged: {problem}.\n"
            "Restore it from a copy, or name an earlier one."
        )
        self.problem = problem


def build(
    record: Mapping[str, Any], arrays: Mapping[str, Any], digests: Mapping[str, str], state: str
) -> dict[str, Any]:
    """`digests` are those of the files, and `state` is that of the arrays' values."""
    manifest = {
        "format": _format(record),
        "jaxproof": __version__,
        "record": record,
        "state": state,
        "arrays": {
            name: {"shape": array.shape, "dtype": array.dtype.name}
            for name, array in arrays.items()
        },
        "files": dict(sorted(digests.items())),
    }
    return manifest | {"digest": files.digest(manifest)}


def read(folder: Location, name: str = NAME) -> dict[str, Any]:
    """The manifest in `folder`, checked against its own digest and for a format that we know."""
    try:
        manifest = json.loads((folder / name).read_bytes())
        stated = manifest.pop("digest", None)
    except (FileNotFoundError, NotADirectoryError, ValueError, AttributeError, TypeError) as error:
        raise DamagedError(folder, f"{name} is missing or is not JSON") from error
    expected_format = _format(manifest.get("record"))
    found_format = manifest.get("format")
    is_intact = stated == files.digest(manifest)
    # A newer format may compute its digest differently, and must never be set aside as damaged.
    # But if the digest matches with the expected number put back, the number itself is corrupt.
    is_newer = isinstance(found_format, int) and found_format > QUANTIZED_ADAPTER_FORMAT
    if is_intact or (is_newer and stated != files.digest(manifest | {"format": expected_format})):
        files.check_format(manifest, expected_format, folder / name)
    if not is_intact:
        raise DamagedError(folder, f"{name} has changed since it was written")
    return manifest


def will_resume(output: str) -> bool:
    """Whether `output` has a checkpoint, so that the model that it started from is not needed."""
    return any(CHECKPOINT_NAME.fullmatch(path.name) for path in Path(output).glob("checkpoints/*"))


def _format(record: Any) -> int:
    """The oldest format that can express `record`, so that as many versions as possible read it."""
    if not isinstance(record, Mapping) or "base" not in record:
        return FORMAT
    if record.get("quantizes_base"):
        return QUANTIZED_ADAPTER_FORMAT
    return EXTENDED_ADAPTER_FORMAT if record.get("extends_base") else ADAPTER_FORMAT
