"""What `lora` means for a new run: fresh adapters, or those that its source has."""

import logging
from dataclasses import replace

from jaxproof.checkpoint.store import MANIFEST
from jaxproof.config.schema import Config, LoraConfig
from jaxproof.convert import targets
from jaxproof.convert.adapters import Adapter
from jaxproof.convert.bases import Base
from jaxproof.convert.family import Family
from jaxproof.errors import InputError, listing
from jaxproof.models.lora import Lora
from jaxproof.training.sources import Source

log = logging.getLogger(__name__)


def from_config(config: LoraConfig, settings: Family) -> Lora:
    chosen = targets.choose(settings, config.targets)
    return Lora(rank=config.rank, alpha=config.alpha or 2.0 * config.rank, targets=chosen)


def to_config(lora: Lora, settings: Family) -> LoraConfig:
    """One spelling for each adapter, with nothing left to a default."""
    names = targets.short_names(settings, lora.targets)
    return LoraConfig(rank=lora.rank, alpha=lora.alpha, targets=names)


def starting_source(source: Source, lora: Lora | None, config: Config) -> Source:
    """`source`, with the adapter that the run starts from. Without `lora`, any is merged in."""
    train = config.train
    if train.init_from and not train.reset_optimizer and bool(lora) != bool(source.adapter):
        raise InputError(
            f"{train.init_from} trained {'every weight' if lora else 'a LoRA adapter'}, so its "
            f"optimizer doesn't fit a run {'with' if lora else 'without'} `lora`. "
            "Set train.reset_optimizer, or give `lora` as that run had it."
        )
    if lora is None:
        if source.adapter is not None:
            log.info("The adapter is merged into its base, and every weight is trained.")
        return source
    if source.adapter is not None:
        _check_same(lora, source.adapter.lora, source.description.settings, config)
        return source
    if source.location == Base():
        raise InputError(
            f"An adapter could not find {config.model} again. Name a `jaxproof export` of it as "
            "`model`."
        )
    if source.location.folder and (source.location.folder / MANIFEST).exists():
        log.warning(
            "The base is the checkpoint %s, which PEFT can't read and which its run deletes if it "
            "trains on. For a base that lasts, name a `jaxproof export` of it as `model`.",
            source.location,
        )
    weights = dict(lora.initial_weights(source.description.architecture, train.seed))
    adapter = Adapter(lora, weights, source.location)
    return replace(source, adapter=adapter, base_weights=source.weights)


def _check_same(lora: Lora, stored: Lora, settings: Family, config: Config) -> None:
    asked, found = (to_config(each, settings).model_dump() for each in (lora, stored))
    if conflicts := [
        f"lora.{key} is {asked[key]}, but the adapter has {found[key]}"
        for key in asked
        if asked[key] != found[key]
    ]:
        origin = config.train.init_from or config.model
        raise InputError(
            listing(f"`lora` conflicts with the adapter in {origin}:", conflicts)
            + "\nGive its values to train it further. For a new adapter on top of it, name the "
            "result of `jaxproof export --merge` as `model`."
        )
