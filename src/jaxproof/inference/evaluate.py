"""A model's loss on some data. A run is measured with its own settings."""

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, get_args

from jaxproof.checkpoint.store import Checkpoint
from jaxproof.config.resolved import migrated
from jaxproof.config.schema import PASSTHROUGH, Config, DataConfig, ObjectiveConfig
from jaxproof.convert.export import ownership
from jaxproof.convert.loading import (
    ModelSource,
    find_checkpoint,
    from_checkpoint,
    is_checkpoint,
    loaded,
)
from jaxproof.convert.model import Model, ModelOrigin
from jaxproof.data import paths
from jaxproof.data.dataset import mix_sources
from jaxproof.data.packing import Rows
from jaxproof.data.paths import resolve_relative
from jaxproof.distributed.hosts import ALONE
from jaxproof.distributed.sharding import Sharding
from jaxproof.io.buckets import is_url
from jaxproof.io.errors import InputError
from jaxproof.io.validation import validate
from jaxproof.models.architecture import Architecture
from jaxproof.models.context import Precision
from jaxproof.models.layers import Weights
from jaxproof.planning.workload import default_precision, even_micro_batch_size, has_bfloat16_units
from jaxproof.runs import best, provenance
from jaxproof.runs.provenance import working_directory
from jaxproof.training.configure import as_settings
from jaxproof.training.data import dataset_builder, default_seq_len
from jaxproof.training.evaluation import Evaluation, adapted, evaluate, forward_step
from jaxproof.training.log_prob_losses import objective_from_config
from jaxproof.training.model_init import adopt_tokenizer
from jaxproof.training.reference import ReferenceLogProbs
from jaxproof.training.step import Step

log = logging.getLogger(__name__)


def evaluate_model(
    model: Model | ModelSource,
    data: Any,
    settings: Mapping[str, Any],
    precision: str = "auto",
    objective: Any = None,
) -> Evaluation:
    """`data` is as `data.validation`, or None for a run's own. `settings` are of that section."""
    if precision not in ("auto", *get_args(Precision)):
        raise InputError(f"The precision should be auto, float32 or bfloat16, got {precision!r}.")
    run_settings = model.run_settings if isinstance(model, Model) else None
    if run_settings is None:
        run_settings = settings_of_run(model.origin)
    given = as_settings(settings, "data")
    if isinstance(data, list | tuple) and not data:
        raise InputError("The data is an empty list. Give records, or the names of files.")
    sources = as_settings(data, "data.validation")
    sources = [sources] if isinstance(sources, str | os.PathLike) else sources
    config = _data_config(run_settings.get("data", {}), sources, given)
    assets = adopt_tokenizer(model.assets, given.get("tokenizer"))
    measure = _objective_config(run_settings.get("objective") or {}, objective)
    options = ("seq_len (--seq-len)", "tokenizer (--tokenizer)")
    builder = dataset_builder(
        assets, config, pairs=measure.needs_pairs, origin="The evaluation", field_names=options
    )
    tokenized = builder.validation()
    if not tokenized:
        raise InputError(f"No file matches {', '.join(dict.fromkeys(config.patterns()))}.")

    architecture = assets.architecture
    final_token = (run_settings.get("lora") or {}).get("final_token")
    seq_len = config.seq_len or default_seq_len(architecture, tokenized, final_token=final_token)
    rows = mix_sources([builder.arrange(each, seq_len, final_token) for each in tokenized])
    assert rows is not None
    step = _step(architecture, rows, run_settings.get("train"), precision)
    step = replace(step, objective=objective_from_config(measure))
    if step.objective.needs_reference:
        rows = _with_reference(model, run_settings, step, rows)
    return evaluate(step, loaded(model).weights, rows)


def settings_of_run(origin: ModelOrigin) -> dict[str, Any]:
    """Empty unless the model is from a run: one of its checkpoints, or its own export."""
    checkpoint = _checkpoint_of(origin)
    if origin.folder is None or checkpoint is None:
        return {}
    run = ownership.run_around(origin.folder)
    settings = migrated(checkpoint.record["config"])
    if run is not None and (validated_in := best.validation_precision(run)):
        train = settings["train"]
        if validated_in != train["precision"]:
            train |= {"precision": validated_in, "activations": validated_in}
    if run is not None and (segments := provenance.read(run.provenance)):
        # The run's relative paths start from where it was trained.
        directory = working_directory(run.path.absolute(), segments[-1])
        for split in ("train", "validation"):
            sources = settings["data"][split]
            if isinstance(sources, list) and not directory.samefile("."):
                settings["data"][split] = resolve_relative(sources, directory)
        for section, key in ((settings, "model"), (settings["train"], "init_from")):
            if isinstance(section.get(key), str) and (directory / section[key]).exists():
                section[key] = str(directory / section[key])
    return settings


def _checkpoint_of(origin: ModelOrigin) -> Checkpoint | None:
    if origin.folder is None:
        return None
    if is_checkpoint(origin.folder):
        return Checkpoint(origin.folder)
    run = ownership.run_around(origin.folder)
    return None if run is None else find_checkpoint(run.checkpoints)


def _objective_config(stored: Mapping[str, Any], given: Any) -> ObjectiveConfig:
    """The run's own objective, as far as `given` leaves it, but never with code from its record."""
    given = as_settings({"name": given} if isinstance(given, str) else given or {}, "objective")
    if not isinstance(given, dict):
        raise InputError(f"The objective should be a name or a mapping, got {given!r}.")
    if given.get("name") not in (None, stored.get("name")):
        stored = {}
    if stored.get("function") and not given.get("function"):
        log.warning(
            "This is %s's own loss. For the run's, give {function: %s} as the objective.",
            stored["name"],
            stored["function"],
        )
    return validate(ObjectiveConfig, {**stored, "function": None, **given}, "The objective")


def _with_reference(
    model: Model | ModelSource, run_settings: Mapping[str, Any], step: Step, rows: Rows
) -> Rows:
    """With the run's stored reference, or for other pairs, that of the model that it began as."""
    checkpoint = _checkpoint_of(model.origin)
    reference = ReferenceLogProbs(checkpoint)
    if checkpoint is None or not reference.is_stored:
        raise InputError(
            "dpo measures a model against the reference in its run's checkpoints, and this model "
            "has none. Name a DPO run, or set the objective to orpo, which needs no reference."
        )
    advice, scored_in = "", run_settings["train"]["precision"]
    if step.precision != scored_in:  # The difference in rounding would pass for a reward.
        reference.forget()
        advice = f" The run's own scores serve only --precision {scored_in}."

    def start() -> Weights:
        config = validate(Config, run_settings, "The run's record")
        saved = from_checkpoint(checkpoint)
        own = replace(step, lora=saved.adapter.lora if saved.adapter else None)
        trained = reference.reopened_weights(config, saved, own, ALONE, advice)
        return own.complete(trained, loaded(model).weights if own.lora else None)

    reference.measure_all(step, rows, start, ALONE)
    return reference.beside(rows)


def _step(
    architecture: Architecture, rows: Rows, train: Mapping[str, Any] | None, precision: Any
) -> Step:
    """As the run with the settings `train` validates, or else as a new run here would."""
    sharding = Sharding.over()
    own = default_precision(sharding, architecture)
    activations = own
    # A run's bfloat16 would be emulated, slowly, on a device that lacks it.
    if train and (train["precision"] == "float32" or has_bfloat16_units(sharding.device)):
        own, activations = train["precision"], train["activations"]
    step = replace(
        forward_step(architecture, sharding),
        precision=own,
        activations=activations,
        micro_batch_size=even_micro_batch_size(len(rows), rows.seq_len, sharding, None),
    )
    return adapted(step, rows, own if precision == "auto" else precision)


def _data_config(stored: Mapping[str, Any], sources: Any, given: Mapping[str, Any]) -> DataConfig:
    data = dict(stored)
    if data.get("tokenizer") != PASSTHROUGH:
        data["tokenizer"] = None  # The model has it.
    if sources:
        # One of the run's own sources may have settings of its own.
        own = [
            source
            for split in (data.get("validation"), data.get("train"))
            for source in (split if isinstance(split, list) else [])
            if isinstance(source, dict) and source["path"] == sources and not given
        ]
        data["train"] = data["validation"] = own[:1] or sources
    elif not data.get("validation"):
        raise InputError("Name the data (--data), since this is not a run with validation data.")
    elif isinstance(data["validation"], list):  # The training files matter only if it takes them.
        on_disk = [each for each in data["train"] if not (isinstance(each, str) and is_url(each))]
        data["train"] = paths.existing_patterns(on_disk) or data["validation"]
    return validate(DataConfig, data | dict(given), "The evaluation")
