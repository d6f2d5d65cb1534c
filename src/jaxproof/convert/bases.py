"""Where an adapter's base model is.

Nothing here imports JAX or NumPy: the host that launches a container reads this to mount the base.
"""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from jaxproof.io import files, hub
from jaxproof.io.buckets import BucketPath, is_url
from jaxproof.io.validation import Record, validate

NOTES = hub.ADAPTER_NOTES
"""The file beside an exported adapter that holds what PEFT's config has no place for."""
NOTES_FORMAT = 1
QUANTIZED_NOTES_FORMAT = 2  # A reader that ignored `quantize` would give another model.

_OWN_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")


class BaseReference(Record):
    """How to find an adapter's base model again, and to check that it is the same."""

    name: str | None = None  # A hub id or a folder.
    revision: str | None = None
    # A model from scratch has no name, and is initialized again from these.
    sizes: dict[str, Any] | None = None
    seed: int = 0
    digest: str | None = None  # Of its weights, if they are known.

    @property
    def reference(self) -> str | None:
        """What to give `jaxproof.load`: the name, with the revision of a hub model."""
        if self.name and self.revision and hub.is_remote(self.name):
            return f"{self.name}@{self.revision}"
        return self.name

    @property
    def folder(self) -> Path | None:
        """Its folder, if it is on a local disk."""
        if not self.name or hub.is_remote(self.name) or is_url(self.name):
            return None
        return Path(self.name)

    @property
    def place(self) -> Path | BucketPath | None:
        """Its folder on a disk or in a bucket."""
        return BucketPath.parse(self.name) if self.name and is_url(self.name) else self.folder

    def __str__(self) -> str:
        return self.reference or f"a model drawn from seed {self.seed}"


class AdapterNotes(BaseModel):
    """The content of the `NOTES` file."""

    base: BaseReference = BaseReference()  # Without its name, which is in PEFT's config.
    config: dict[str, Any] | None = None  # The adapted model's config.json.
    quantize: Literal["nf4"] | None = None  # How the base was held in training.


def is_adapter(folder: Path) -> bool:
    return (folder / hub.ADAPTER_CONFIG).is_file()


def base_of_adapter(folder: Path) -> BaseReference:
    """Its location is from PEFT's config, which users may edit. Its digest is from our notes."""
    path = folder / hub.ADAPTER_CONFIG
    config = files.read_json(path)
    name = config.get("base_model_name_or_path") or None
    revision = config.get("revision")
    # As in transformers, a whole model with an adapter in its folder is that adapter's base.
    if (folder / hub.CONFIG).exists() and any(any(folder.glob(each)) for each in _OWN_WEIGHTS):
        name = str(folder)
        revision = None
    noted = read_notes(folder).base.model_dump()
    return validate(BaseReference, noted | {"name": name, "revision": revision}, path)


def read_notes(folder: Path) -> AdapterNotes:
    """They are empty for an adapter that PEFT itself wrote."""
    path = folder / NOTES
    if not path.exists():
        return AdapterNotes()
    notes = files.read_versioned(path, QUANTIZED_NOTES_FORMAT, NOTES_FORMAT)
    return validate(AdapterNotes, notes, path)
