"""Opens a model from the hub, a folder, a run or a checkpoint, or initializes one from scratch.

The first four may hold a LoRA adapter, in which case its base model is found and opened too.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn, Protocol

import jax

from jaxproof.checkpoint import manifest
from jaxproof.checkpoint.retention import committed
from jaxproof.checkpoint.store import WEIGHTS_PREFIX, Checkpoint
from jaxproof.config.resolved import migrated
from jaxproof.config.schema import LoraConfig
from jaxproof.convert import adapters, peft, quantization
from jaxproof.convert.adapters import Adapter, weights_digest
from jaxproof.convert.assets import ModelAssets, fit_embeddings, with_embeddings_of
from jaxproof.convert.bases import BaseReference, base_of_adapter, is_adapter, read_notes
from jaxproof.convert.export.destinations import is_export
from jaxproof.convert.families import config_differences, parse_sizes
from jaxproof.convert.importing import open_other_tensors, open_weights
from jaxproof.convert.model import Model, ModelOrigin
from jaxproof.convert.peft_config import PeftConfig
from jaxproof.convert.tensors import LazyArray, OtherTensors, StoredTensor, held_in_memory
from jaxproof.distributed.sharding import Sharding
from jaxproof.io import hub, storage
from jaxproof.io.buckets import is_url
from jaxproof.io.errors import InputError, listing
from jaxproof.io.storage import Location
from jaxproof.models.initialization import HostWeights, random_weights
from jaxproof.models.layers import Weights
from jaxproof.runs.folder import RunFolder

ASSETS_FOLDER = "model"
"""Where a checkpoint keeps its config.json and tokenizer."""
OTHER_TENSORS_FOLDER = "other_tensors"
"""Where a full fine-tune's checkpoint keeps unused tensors, such as a vision tower's."""


class ResumableState(Protocol):
    """A checkpoint, ours or Levanter's, with the optimizer's state as well as the weights."""

    @property
    def record(self) -> Mapping[str, Any]: ...

    @property
    def state(self) -> str | None: ...  # A digest.

    def restore(self, wanted: Mapping[str, jax.ShapeDtypeStruct]) -> dict[str, jax.Array]: ...


def _no_base() -> NoReturn:
    raise InputError("This model has no LoRA adapter, so it has no base.")


@dataclass(frozen=True)
class ModelSource:
    """A model whose config and tokenizer have been read, and whose weights have not.

    What `weights` yields may be `LazyArray`s, which are read when they are indexed or converted.
    An adapter is merged into them, in float32, and `base_weights` gives them without it.
    """

    assets: ModelAssets
    weights: Callable[[], HostWeights]
    checkpoint: Checkpoint | None = None
    revision: str | None = None  # The commit, for a model from the hub.
    # How an adapter of this model finds it again.
    location: BaseReference = field(default_factory=BaseReference)
    adapter: Adapter | None = None
    base: Callable[[], "ModelSource"] = _no_base  # The adapter's base, checked against its digest.
    foreign_state: ResumableState | None = None  # From a checkpoint of Levanter's.
    origin: ModelOrigin = field(default_factory=ModelOrigin)
    other_tensors: OtherTensors = tuple

    def base_assets(self) -> ModelAssets:
        """The assets of the adapter's base, or without an adapter its own. Reads no weights."""
        if self.adapter is None:
            return self.assets
        origin = self.checkpoint.folder if self.checkpoint else "The model"
        return _open_base(self.adapter.base, origin).assets

    def base_weights(self) -> HostWeights:
        """The base's weights as the adapter has them: with any grown embeddings, or quantized."""
        base = self.base()
        weights = fit_embeddings(base.weights(), base.assets, self.assets)
        if self.adapter is None or self.adapter.lora.quantize is None:
            return weights
        return quantization.quantized(base.assets.hf_config, weights)

    def trained_weights(self, assets: ModelAssets, *, has_lora: bool) -> HostWeights:
        """The starting values of the weights that a run with these `assets` trains."""
        if has_lora and self.adapter is not None:
            return self.adapter.completed(self.base_weights())
        return fit_embeddings(self.weights(), self.assets, assets)

    def load(self, sharding: Sharding) -> Model:
        """Read the weights onto the devices. An adapter stays separate from its base."""
        architecture = self.assets.architecture
        adapter = self.adapter
        weights: Weights
        if adapter is None:
            weights = quantization.place(sharding, architecture, self.weights())
        else:
            base = quantization.place(sharding, architecture, self.base_weights())
            axes = adapter.lora.weight_axes(architecture)
            weights = adapter.lora.attach(sharding.place(axes, iter(adapter.weights.items())), base)
        others = held_in_memory(self.other_tensors())
        return Model(self.assets, weights, adapter, self.origin, others)


def loaded(model: Model | ModelSource) -> Model:
    """The model with its weights on the local devices."""
    return model if isinstance(model, Model) else model.load(Sharding.over())


def open_source(reference: str) -> ModelSource:
    """Open a hub id, a Hugging Face or PEFT folder, a run or a checkpoint."""
    place = storage.locate(reference)
    if checkpoint := find_checkpoint(place):
        return replace(from_checkpoint(checkpoint), origin=ModelOrigin.of_checkpoint(checkpoint))
    folder = hub.locate(local_reference(reference))
    source = _from_peft(reference, folder) if is_adapter(folder) else _pretrained(reference, folder)
    if hub.is_remote(reference):
        origin = ModelOrigin(hub_id=f"{reference.partition('@')[0]}@{source.revision}")
    else:
        origin = ModelOrigin.of_folder(place)
    return replace(source, origin=origin)


def local_reference(reference: str) -> str:
    """`reference` itself or, for a folder in a bucket, the path of its copy in the cache."""
    if not is_url(reference):
        return reference
    folder = storage.locate(reference)
    if not folder.exists():
        raise InputError(f"{reference} does not exist.")
    return str(storage.local_copy(folder))


def from_checkpoint(checkpoint: Checkpoint) -> ModelSource:
    """The model in a checkpoint. That of a LoRA run holds only the adapter."""
    assets = ModelAssets.read(checkpoint.verified(ASSETS_FOLDER))
    if "base" in checkpoint.record:
        source = _adapted(assets, _saved_adapter(checkpoint, assets), checkpoint.folder)
        return replace(source, checkpoint=checkpoint)

    def weights() -> Iterator[tuple[str, Any]]:
        for name in assets.architecture.weight_axes():
            stored = WEIGHTS_PREFIX + name
            like = checkpoint.arrays[stored]
            yield name, LazyArray(like.shape, like.dtype, checkpoint.reader(stored))

    def other_tensors() -> list[StoredTensor]:
        if not checkpoint.has(OTHER_TENSORS_FOLDER):
            return []
        folder = checkpoint.verified(OTHER_TENSORS_FOLDER)
        return open_other_tensors(assets.hf_config, sorted(folder.glob("*.safetensors")))

    location = BaseReference(name=str(checkpoint.folder.resolve()))
    return ModelSource(assets, weights, checkpoint, location=location, other_tensors=other_tensors)


def on_base(source: ModelSource, base: BaseReference) -> ModelSource:
    """The adapter in a checkpoint, with its base in another place."""
    assert source.adapter is not None
    assert source.checkpoint is not None
    adapter = replace(source.adapter, base=base)
    checkpoint = source.checkpoint
    return replace(_adapted(source.assets, adapter, checkpoint.folder), checkpoint=checkpoint)


def from_scratch(sizes: Mapping[str, Any], seed: int) -> ModelSource:
    """A randomly initialized model. `sizes` has keys of a Hugging Face config.json."""
    hf_config = parse_sizes(sizes)
    deviation = hf_config.initializer_range
    return ModelSource(
        ModelAssets(hf_config),
        lambda: random_weights(hf_config.architecture(), deviation=deviation, seed=seed),
        location=BaseReference(sizes=dict(sizes), seed=seed),
    )


def is_checkpoint(path: Location) -> bool:
    """Either of two files will do, so that a damaged checkpoint is reported as one."""
    signs = (path / manifest.NAME, path / ASSETS_FOLDER / hub.CONFIG)
    return not (path / hub.CONFIG).exists() and any(sign.exists() for sign in signs)


def find_checkpoint(path: Location) -> Checkpoint | None:
    """The checkpoint at `path`, or the newest one if `path` is a run."""
    if is_checkpoint(path):
        return Checkpoint(path)
    if (path / hub.CONFIG).exists():
        return None
    run = RunFolder(path)
    if saved := committed(run.checkpoints) or committed(path):
        return Checkpoint(saved[-1])
    if run.has_provenance():
        raise InputError(f"The run {path} has no checkpoint.")
    return None


def _pretrained(reference: str, folder: Path) -> ModelSource:
    assets = ModelAssets.read(folder)

    def weights() -> Iterator[tuple[str, Any]]:
        paths = hub.weight_files(reference, folder)
        yield from open_weights(assets.hf_config, paths, reference).items()

    def other_tensors() -> list[StoredTensor]:
        if assets.hf_config.wrapper is None and not assets.hf_config.has_unused_tensors:
            return []
        return open_other_tensors(assets.hf_config, hub.weight_files(reference, folder))

    source = ModelSource(assets, weights, other_tensors=other_tensors)
    if not hub.is_remote(reference):
        name = reference if is_url(reference) else str(folder.resolve())
        return replace(source, location=BaseReference(name=name))
    location = BaseReference(name=reference.partition("@")[0], revision=folder.name)
    return replace(source, revision=folder.name, location=location)


def _from_peft(reference: str, folder: Path) -> ModelSource:
    config = PeftConfig.read(folder / hub.ADAPTER_CONFIG)
    named = base_of_adapter(folder)
    base = _open_base(named, reference)
    assets, adapter = peft.read_adapter(
        hub.adapter_file(reference, folder),
        config,
        peft.adapted_assets(folder, base.assets),
        base.location.model_copy(update={"digest": named.digest}),
    )
    lora = replace(adapter.lora, quantize=read_notes(folder).quantize)
    source = _adapted(assets, replace(adapter, lora=lora), reference)
    return replace(source, revision=folder.name if hub.is_remote(reference) else None)


def _saved_adapter(checkpoint: Checkpoint, assets: ModelAssets) -> Adapter:
    saved = migrated(checkpoint.record["config"])["lora"]
    lora = adapters.lora_from_config(LoraConfig(**saved), assets.hf_config)
    names = lora.weight_axes(assets.architecture)
    weights = {name: checkpoint.read(WEIGHTS_PREFIX + name) for name in names}
    return Adapter(lora, weights, _base_of(checkpoint))


def _base_of(checkpoint: Checkpoint) -> BaseReference:
    """Where an adapter's base is now: the run may have a copy, or its project may have moved."""
    base = BaseReference(**checkpoint.record["base"])
    run = RunFolder(checkpoint.folder.resolve().parent.parent)
    is_in_a_run = checkpoint.folder.resolve().parent == run.checkpoints
    if is_in_a_run and base.name and not base.revision and is_export(run.base):
        return base.model_copy(update={"name": str(run.base)})
    run_path = storage.disk_path(run.path)
    if base.folder is None or base.folder.exists() or run_path is None:
        return base
    # Try each suffix of the old path, longest first, under the folders around the run. A wrong
    # guess is harmless, because the base's weights are checked against their digest.
    parts = base.folder.parts
    ends = [Path(*parts[start:]) for start in range(1, len(parts))]
    near = (root / end for end in ends for root in run_path.parents[:3])
    moved = next((each for each in near if (each / hub.CONFIG).exists()), base.folder)
    return base.model_copy(update={"name": str(moved)})


def _adapted(assets: ModelAssets, adapter: Adapter, origin: object) -> ModelSource:
    """An adapter on its base. `origin` says where the adapter is, in messages."""

    @functools.cache  # The check reads all of the base's weights.
    def checked_base() -> ModelSource:
        base = _open_base(adapter.base, origin)
        digest = adapter.base.digest
        title = f"{adapter.base} has changed since the adapter in {origin} was trained on it"
        fitted = with_embeddings_of(base.assets, assets)
        if fitted.architecture != assets.architecture:
            changes = config_differences(fitted.hf_config, assets.hf_config)
            raise InputError(listing(f"{title}. Put the original back:", changes))
        if digest is not None and weights_digest(base.weights()) != digest:
            raise InputError(f"{title}: its weights differ. Put the original back.")
        return base

    def merged() -> HostWeights:
        return adapter.merged(source.base_weights())

    source = ModelSource(
        assets,
        merged,
        adapter=adapter,
        base=checked_base,
        other_tensors=lambda: checked_base().other_tensors(),
    )
    return source


def _open_base(base: BaseReference, origin: object) -> ModelSource:
    if base.reference is None:
        if base.sizes is None:
            raise InputError(f"{origin} names no base. Set base_model_name_or_path in its config.")
        return from_scratch(base.sizes, base.seed)
    if base.folder is not None and not base.folder.exists():
        raise InputError(
            f"{origin} is an adapter for {base}, which does not exist. Put that model back, or "
            "leave a link to it there."
        )
    try:
        if checkpoint := find_checkpoint(storage.locate(base.reference)):
            source = from_checkpoint(checkpoint)
        else:
            source = _pretrained(base.reference, hub.locate(local_reference(base.reference)))
    except InputError as error:
        raise InputError(f"The base of {origin} can't be opened: {error}") from error
    if source.adapter is not None:
        raise InputError(f"The base of {origin}, {base}, is an adapter too. Merge that one first.")
    return source
