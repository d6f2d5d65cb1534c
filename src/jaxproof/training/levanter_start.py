"""A Levanter checkpoint as `train.init_from`: its weights, and Adam's state as ours."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxproof import files, storage
from jaxproof.checkpoint.trees import differences, table
from jaxproof.config.schema import Config
from jaxproof.convert import adapters, levanter
from jaxproof.convert.description import Description
from jaxproof.convert.lazy import LazyArray
from jaxproof.convert.levanter_state import AdamState, open_adam_state
from jaxproof.errors import InputError
from jaxproof.models import noise
from jaxproof.training.sources import Source
from jaxproof.training.state import WEIGHTS_PREFIX


def find(place: storage.Location) -> Path | None:
    """Another name for `convert.levanter.find`, which programs may import."""
    return levanter.find(place)


@dataclass(frozen=True)
class _WholeState:
    folder: Path
    weights: Mapping[str, LazyArray]
    adam: AdamState
    seed: int

    @property
    def record(self) -> dict[str, Any]:
        return {"step": self.adam.updates}

    @property
    def state(self) -> str:
        parts = (self.weights, self.adam.mu, self.adam.nu)
        digests = [adapters.weights_digest(iter(part.items())) for part in parts]  # type: ignore[arg-type]
        return files.digest(digests, self.adam.updates, self.adam.count)

    def restore(self, wanted: Mapping[str, jax.ShapeDtypeStruct]) -> dict[str, jax.Array]:
        """Levanter's key is for another generator, so dropout's follows from the seed."""
        arrays: dict[str, Any] = {
            "step": np.int32(self.adam.updates),
            "key": noise.derive(np.uint32(self.seed), 0),  # type: ignore[arg-type]
            "optimizer/count": np.int32(self.adam.count),
            **{WEIGHTS_PREFIX + name: each for name, each in self.weights.items()},
            **{f"optimizer/mu/{name}": each for name, each in self.adam.mu.items()},
            **{f"optimizer/nu/{name}": each for name, each in self.adam.nu.items()},
        }
        found = {  # Levanter may have kept them in bfloat16.
            name: jax.ShapeDtypeStruct(each.shape, wanted.get(name, each).dtype)
            for name, each in arrays.items()
        }
        if mismatches := differences(wanted, found):
            raise InputError(f"{self.folder} doesn't fit this run:\n{table(mismatches)}")
        return {name: _placed(each, wanted[name]) for name, each in arrays.items()}


def open_start(folder: Path, config: Config, model: Description | None) -> Source:
    """`model` is what the config names as such, if anything."""
    train = config.train
    if config.lora is not None:
        raise InputError(
            f"An adapter could not find {folder} again. Start from a `jaxproof export` of it."
        )
    description, weights = levanter.open_for_training(folder, model, config.levanter)
    whole = None
    if not train.reset_optimizer:
        if config.optimizer.name != "adamw":
            raise InputError(
                f"Only Adam can carry on from {folder}, and this run has {config.optimizer.name}. "
                "To start from the weights alone, add --train.reset_optimizer true."
            )
        adam = open_adam_state(folder, description.settings)
        whole = _WholeState(folder, weights, adam, train.seed)
    return Source(description, lambda: iter(weights.items()), foreign_state=whole)  # type: ignore[arg-type]


def check_nothing_is_passed_over(config: Config) -> None:
    """Levanter would resume from its own run. A translation sees that on a disk, but not here."""
    output = storage.locate(config.output)
    if config.levanter is None or isinstance(output, Path):
        return
    if any(levanter.complete_saves(output)):
        raise InputError(
            f"{output} holds Levanter's own checkpoints. Choose another trainer.id, and to carry "
            f"on from them, set trainer.load_checkpoint_path to {output}."
        )


def _placed(array: Any, like: jax.ShapeDtypeStruct) -> jax.Array:
    values = np.asarray(array, like.dtype)
    placed = jax.make_array_from_callback(like.shape, like.sharding, lambda at: values[at].copy())
    return jax.block_until_ready(placed)  # type: ignore[no-any-return]
