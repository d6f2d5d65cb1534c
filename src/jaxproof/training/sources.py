"""Where a model comes from: the hub, a folder, a run, a checkpoint, or nothing but its sizes."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxproof import hub
from jaxproof.checkpoint.retention import committed
from jaxproof.checkpoint.store import MANIFEST, Checkpoint
from jaxproof.convert.description import Description
from jaxproof.convert.families import parse_sizes
from jaxproof.convert.importing import read_weights
from jaxproof.convert.model import Model
from jaxproof.errors import InputError
from jaxproof.models.initialization import HostWeights, random_weights
from jaxproof.training.run_folder import RunFolder
from jaxproof.training.sharding import Sharding
from jaxproof.training.state import WEIGHTS_PREFIX

DESCRIPTION_FOLDER = "model"
"""Where a checkpoint keeps its config.json and tokenizer."""


@dataclass(frozen=True)
class Source:
    """A model whose description has been read, and whose weights have not."""

    description: Description
    weights: Callable[[], HostWeights]
    checkpoint: Checkpoint | None = None
    revision: str | None = None

    def load(self, sharding: Sharding) -> Model:
        architecture = self.description.architecture
        return Model(self.description, sharding.place_weights(architecture, self.weights()))


def load(reference: str | os.PathLike[str]) -> Model:
    """Load a hub id (`name` or `name@revision`), a Hugging Face folder, a run or a checkpoint.

    Weights keep the type that they were stored in, and are sharded over the local devices.
    """
    return open_source(os.fspath(reference)).load(Sharding.over())


def open_source(reference: str) -> Source:
    if checkpoint := find_checkpoint(Path(reference)):
        return from_checkpoint(checkpoint)
    folder = hub.locate(reference)
    description = Description.read(folder)
    return Source(
        description,
        lambda: read_weights(description.settings, hub.weight_files(reference, folder), reference),
        revision=folder.name if hub.is_remote(reference) else None,
    )


def from_checkpoint(checkpoint: Checkpoint) -> Source:
    description = Description.read(checkpoint.verified(DESCRIPTION_FOLDER))
    names = description.architecture.weight_axes()
    return Source(
        description,
        lambda: ((name, checkpoint.read(WEIGHTS_PREFIX + name)) for name in names),
        checkpoint,
    )


def from_scratch(sizes: Mapping[str, Any], seed: int) -> Source:
    settings = parse_sizes(sizes)
    deviation = settings.initializer_range
    return Source(
        Description(settings),
        lambda: random_weights(settings.architecture(), deviation=deviation, seed=seed),
    )


def find_checkpoint(path: Path) -> Checkpoint | None:
    """The checkpoint at `path`, or the newest one if `path` is a run."""
    if (path / hub.CONFIG).exists():
        return None
    if (path / MANIFEST).exists() or (path / DESCRIPTION_FOLDER / hub.CONFIG).exists():
        return Checkpoint(path)
    run = RunFolder(path)
    if saved := committed(run.checkpoints) or committed(path):
        return Checkpoint(saved[-1])
    if run.provenance.exists():
        raise InputError(f"The run {path} has no checkpoint.")
    return None
