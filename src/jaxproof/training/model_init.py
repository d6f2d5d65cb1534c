"""Where a run's weights and LoRA adapter come from, and what its config changes in the model."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxproof.checkpoint.store import Checkpoint
from jaxproof.config.schema import PASSTHROUGH, Config, is_template_text
from jaxproof.convert import adapters, families, in_memory, loading
from jaxproof.convert.adapters import Adapter, weights_digest
from jaxproof.convert.assets import ModelAssets, with_vocab_size
from jaxproof.convert.bases import BaseReference
from jaxproof.convert.export.destinations import mark_of
from jaxproof.convert.families.base import Family
from jaxproof.convert.loading import ASSETS_FOLDER, ModelSource, find_checkpoint, local_reference
from jaxproof.data.tokenizers import PretrainedTokenizer
from jaxproof.io import hub, storage
from jaxproof.io.errors import InputError, JaxproofError, listing
from jaxproof.levanter import loading as levanter
from jaxproof.models.lora import Lora
from jaxproof.runs.folder import RunFolder

log = logging.getLogger(__name__)


def open_model(reference: str, levanter_yaml: Path | None = None) -> ModelSource:
    """Open any MODEL. Levanter's checkpoints are tried first, since they are named like ours."""
    return levanter.open_model(reference, levanter_yaml) or loading.open_source(reference)


def starting_point(config: Config) -> tuple[ModelSource, ModelAssets]:
    """A new run's model, and its assets after the config's overrides, tokenizer and template."""
    levanter.check_output_has_no_levanter_run(config)
    source = open_start(config)
    levanter.check_stated_model(config, source.assets)
    assets = adopt_tokenizer(source.assets, config.data.tokenizer)
    assets = adopt_template(_overridden(assets, config), config.data.chat_template)
    if config.data.grow_embedding:
        assets = _with_grown_embedding(assets, config)
    return source, assets


def resumed_source(checkpoint: Checkpoint, config: Config) -> ModelSource:
    """The model in `checkpoint`. If LoRA's base has moved, the config may say where it is now."""
    source = loading.from_checkpoint(checkpoint)
    if source.adapter is None or source.adapter.base.name == _base_copy(config):
        return source
    base = source.adapter.base
    named = start_if_available(config, checkpoint.record["config"])
    if named is None or named.adapter is not None or named.location.reference == base.reference:
        return source
    if weights_digest(named.weights()) != base.digest:
        return source
    return loading.on_base(source, named.location.model_copy(update={"digest": base.digest}))


def start_if_available(config: Config, stored: Mapping[str, Any]) -> loading.ModelSource | None:
    """What a resumed run's config names as its start, or None if that is gone.

    A run outlives its start. The hub is asked only about a name that is not the stored one.
    """
    start = config.train.init_from or config.model
    if not isinstance(start, str):
        return None
    if not config.train.init_from and hub.is_remote(start) and start == stored["model"]:
        return None
    try:
        return open_start(config.changed({"model": None}) if config.train.init_from else config)
    except JaxproofError:
        return None


def adopt_tokenizer(assets: ModelAssets, reference: str | None) -> ModelAssets:
    """The model with the tokenizer that `reference` names, if it names one."""
    if reference is None or reference == PASSTHROUGH:
        return assets
    checkpoint = find_checkpoint(storage.locate(reference))
    if checkpoint is not None:
        folder = checkpoint.verified(ASSETS_FOLDER)
    else:
        folder = hub.locate(local_reference(reference))
    adopted = assets.with_tokenizer(folder)
    if not adopted.has_tokenizer:
        raise InputError(
            f"{reference} has no tokenizer: none of {', '.join(hub.VOCABULARY_FILES)}."
        )
    if adopted.companions == assets.companions:
        return adopted
    ids = PretrainedTokenizer(adopted.tokenizer_files()).special_ids()
    if adopted.vocabulary() == assets.vocabulary():
        # The model's own ids still mean what they did, and it may stop at several.
        ids = {name: token for name, token in ids.items() if token is not None}
        if ids.get("eos_token_id") in assets.stop_ids():
            del ids["eos_token_id"]
    return adopted.with_token_ids(ids)


def adopt_template(assets: ModelAssets, template: str | None) -> ModelAssets:
    """The model with this chat template, which is Jinja or the path of a file of it."""
    if template is None:
        return assets
    if is_template_text(template):
        return assets.with_chat_template(template)
    try:
        return assets.with_chat_template(Path(template).read_text(encoding="utf-8-sig"))
    except UnicodeError:
        raise InputError(f"data.chat_template: {template} is not UTF-8 text.") from None


def with_quantization(config: Config, source: ModelSource) -> tuple[Config, Family]:
    """`config` with `lora.quantize` resolved, and the config.json of what would be the base.

    A pre-quantized base stays in NF4, and so does one that an adapter was trained on in NF4.
    """
    base = (source.base_assets() if config.lora else source.assets).hf_config
    was_quantized = source.adapter is not None and source.adapter.lora.quantize
    if config.lora and (base.quantization_config or was_quantized):
        config = config.changed({"lora.quantize": "nf4"})
    return config, base


def lora_settings(lora: Lora, hf_config: Family) -> dict[str, Any]:
    """The settings that give the adapter its shape and scale, each spelled in one way."""
    has_rows = bool(lora.row_tables(hf_config.architecture()))
    return {
        "rank": lora.rank,
        "alpha": lora.alpha,
        "targets": adapters.target_names(hf_config, lora.targets),
        "modules_to_save": adapters.saved_names(hf_config, lora.saved),
        "trainable_token_indices": list(lora.tokens) if has_rows else [],
    }


def with_adapter(
    source: ModelSource, assets: ModelAssets, lora: Lora | None, config: Config
) -> ModelSource:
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
        elif source.assets.hf_config.quantization_config:
            log.warning(
                "%s is stored in 4 bits. Without `lora`, every weight is dequantized and trained "
                "in float32. The unquantized model is a better start, for the same memory.",
                config.model,
            )
        return source
    if source.adapter is not None:
        stored = source.adapter.lora
        has_more_rows = lora.tokens[: len(stored.tokens)] == stored.tokens
        if has_more_rows and (train.reset_optimizer or not train.init_from):
            stored = replace(stored, tokens=lora.tokens)  # New ones start as the base has them.
        _check_same_adapter(lora, stored, assets.hf_config, config)
        return replace(source, assets=assets, adapter=replace(source.adapter, lora=lora))
    if source.location == BaseReference():
        raise InputError(
            f"{config.model} can't be a LoRA base, since an adapter could not find it again. "
            "Name a `jaxproof export` of it as `model`."
        )
    weights = dict(lora.initial_weights(assets.architecture, train.seed))
    adapter = Adapter(lora, weights, source.location)
    return replace(source, assets=assets, adapter=adapter, base=lambda: source)


def durable_base(source: ModelSource, config: Config) -> BaseReference:
    """Where the run's adapters say that their base is: the run's own copy, if it takes one."""
    assert source.adapter is not None
    base = source.adapter.base
    return base.model_copy(update={"name": _base_copy(config)}) if needs_base_copy(source) else base


def needs_base_copy(source: ModelSource) -> bool:
    """A pre-quantized base is never copied: no run will replace it, and a copy would be floats."""
    may_vanish = source.adapter is not None and _may_vanish(source.adapter.base)
    return may_vanish and source.base().assets.hf_config.quantization_config is None


def _may_vanish(base: BaseReference) -> bool:
    """A run that trains on prunes its checkpoints and replaces its exports. A cache is cleared."""
    place = base.place
    if place is None:
        return False
    return loading.is_checkpoint(place) or mark_of(place) is not None or in_memory.is_stored(place)


def _base_copy(config: Config) -> str:
    return str(RunFolder(storage.locate(config.output)).base.resolve())


def open_start(config: Config) -> ModelSource:
    init_from = config.train.init_from
    if init_from is None:
        return _open_configured_model(config)

    def named() -> ModelAssets | None:
        return None if config.model is None else _open_configured_model(config).assets

    if theirs := levanter.open_init_from(config, named):
        return theirs
    checkpoint = find_checkpoint(storage.locate(init_from))
    if checkpoint is None:
        raise InputError(
            f"train.init_from: {init_from} is not a run or a checkpoint. "
            "To start from a Hugging Face model, name it as `model`."
        )
    source = loading.from_checkpoint(checkpoint)
    if (assets := named()) is not None:
        asked = _overridden(assets, config).hf_config
        stored = _overridden(source.assets, config).hf_config
        if asked.architecture() != stored.architecture():
            title = (
                f"`model` conflicts with {init_from}. Delete it, since the checkpoint has its own:"
            )
            raise InputError(listing(title, families.config_differences(asked, stored)))
    return source


def _open_configured_model(config: Config) -> loading.ModelSource:
    if not isinstance(sizes := config.model, dict):
        return open_model(str(config.model))
    if sizes.get("vocab_size") == "auto":
        bare = ModelAssets(families.parse_sizes(sizes | {"vocab_size": 1}))
        if not (adopted := adopt_tokenizer(bare, config.data.tokenizer)).has_tokenizer:
            raise InputError("model.vocab_size is auto, so data.tokenizer should name a tokenizer.")
        sizes = sizes | {"vocab_size": PretrainedTokenizer(adopted.tokenizer_files()).size()}
    return loading.from_scratch(sizes, config.train.seed)


def _overridden(assets: ModelAssets, config: Config) -> ModelAssets:
    hf_config = families.apply_model_overrides(assets.hf_config, config.model_overrides)
    return replace(assets, hf_config=hf_config).with_token_ids(config.model_overrides)


def _with_grown_embedding(assets: ModelAssets, config: Config) -> ModelAssets:
    """The model with a row for each of its tokenizer's ids. Rows beyond those are kept."""
    if config.data.tokenizer == PASSTHROUGH or not assets.has_tokenizer:
        raise InputError("data.grow_embedding needs a tokenizer to take the size from.")
    rows = assets.architecture.vocab_size
    size = PretrainedTokenizer(assets.tokenizer_files()).size()
    if size <= rows:
        return assets
    if config.train.init_from and not config.train.reset_optimizer:
        raise InputError(
            f"data.grow_embedding adds {size - rows} rows, for which {config.train.init_from} has "
            "no optimizer state. Set train.reset_optimizer."
        )
    log.info("The embedding grows from %d to %d rows.", rows, size)
    return with_vocab_size(assets, size)


def _check_same_adapter(lora: Lora, stored: Lora, hf_config: Family, config: Config) -> None:
    asked, found = (lora_settings(each, hf_config) for each in (lora, stored))
    if conflicts := [
        f"lora.{key} is {asked[key]}, but the adapter has {found[key]}"
        for key in asked
        if asked[key] != found[key]
    ]:
        origin = config.train.init_from or config.model
        raise InputError(
            listing(f"`lora` conflicts with the adapter in {origin}:", conflicts)
            + "\nGive its values to train it further. More rows need train.reset_optimizer. For a "
            "new adapter on top of it, name the result of `jaxproof export --merge` as `model`."
        )
