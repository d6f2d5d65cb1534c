"""Where a model comes from: the hub, a folder, a run, a checkpoint, or nothing but its sizes."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxproof import hub
from jaxproof.checkpoint.retention import committed
from jaxproof.checkpoint.store import MANIFEST, Checkpoint
from jaxproof.convert.description import Description
from jaxproof.convert.families import parse_sizes
from jaxproof.convert.importing import open_weights
from jaxproof.convert.lazy import LazyArray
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
    """A model whose description has been read, and whose weights have not.

    What `weights` yields may be `LazyArray`s, which are read when they are indexed or converted.
    """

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

    def weights() -> Iterator[tuple[str, Any]]:
        paths = hub.weight_files(reference, folder)
        yield from open_weights(description.settings, paths, reference).items()

    return Source(description, weights, revision=folder.name if hub.is_remote(reference) else None)


def from_checkpoint(checkpoint: Checkpoint) -> Source:
    description = Description.read(checkpoint.verified(DESCRIPTION_FOLDER))

    def weights() -> Iterator[tuple[str, Any]]:
        for name in description.architecture.weight_axes():
            stored = WEIGHTS_PREFIX + name
            like = checkpoint.arrays[stored]
            yield name, LazyArray(like.shape, like.dtype, checkpoint.reader(stored))

    return Source(description, weights, checkpoint)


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
