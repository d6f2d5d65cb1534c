"""A job's state, into and out of checkpoints, and whether a job may carry on from one."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxproof.checkpoint.store import Checkpoint
from jaxproof.errors import InputError, listing
from jaxproof.training.job import Job
from jaxproof.training.sources import DESCRIPTION_FOLDER
from jaxproof.training.state import TrainState, fresh_state, from_arrays, to_arrays, trained_axes

log = logging.getLogger(__name__)

# A run with any of these changed is another run. The data is compared by its tokens, not its path.
_DEFINING = (
    "model",
    "model_overrides",
    "optimizer",
    "lora",
    "data.tokenizer",
    "data.seq_len",
    "data.shuffle",
    "train.batch_size",
    "train.seed",
    "train.init_from",
    "train.reset_optimizer",
)


def save_state(job: Job, state: TrainState, folder: Path) -> None:
    description = job.description.files("float32")
    record = {"step": int(state.step), "config": _settings(job), "data": job.data.digest}
    if job.base is not None:
        record["base"] = job.base.model_dump(mode="json")
    Checkpoint.write(
        folder,
        to_arrays(state),
        {f"{DESCRIPTION_FOLDER}/{name}": content for name, content in description.items()},
        record,
    )


def starting_state(job: Job) -> TrainState:
    step = job.step
    if job.continues is not None:
        return from_arrays(step.template, job.continues.restore(to_arrays(step.template)))
    adapter = job.source.adapter if step.lora else None
    start = iter(adapter.weights.items()) if adapter else job.source.weights()
    weights = step.sharding.place(trained_axes(step.architecture, step.lora), start, np.float32)
    seed = job.config.train.seed
    return fresh_state(step.architecture, weights, step.optimizer, step.sharding, seed, step.lora)


def check_resume(job: Job, checkpoint: Checkpoint) -> None:
    """Refuse a job that is not the run that wrote `checkpoint`. Log changes that are harmless."""
    before, now = _flatten(checkpoint.record["config"]), _flatten(_settings(job))
    refused: list[str] = []
    harmless: list[str] = []
    for field in dict.fromkeys([*now, *before]):
        if before.get(field) != now.get(field):
            defining = field in _DEFINING or field.partition(".")[0] in _DEFINING
            change = f"{field} was {json.dumps(before.get(field))}, is {json.dumps(now.get(field))}"
            (refused if defining else harmless).append(change)
    if checkpoint.record["data"] != job.data.digest:
        refused.append("data.train holds other tokens than it did")
    if refused:
        output = job.config.output
        raise InputError(
            listing(f"{output} holds a run with other settings, so it can't be resumed:", refused)
            + f"\nChoose another output. To start there from this run's state, set "
            f"`train.init_from: {output}`."
        )
    if (done := checkpoint.record["step"]) > job.steps:
        raise InputError(f"train.steps is {job.steps}, but {job.config.output} is at step {done}.")
    for change in harmless:
        log.info("Changed since the checkpoint: %s.", change)


def check_init_from(job: Job) -> None:
    if job.continues is not None and (done := job.continues.record["step"]) >= job.steps:
        raise InputError(
            f"train.steps is {job.steps}, but train.init_from carries on from step {done}. "
            "Raise train.steps, or set train.reset_optimizer to count from 0."
        )


def _settings(job: Job) -> dict[str, Any]:
    return job.config.model_dump(mode="json", exclude=None if job.config.lora else {"lora"})


def _flatten(settings: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, section in settings.items():
        if isinstance(section, dict):
            flat |= {f"{name}.{key}": value for key, value in section.items()}
        else:
            flat[name] = section
    return flat
