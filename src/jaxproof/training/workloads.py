"""The workload that `plan` sizes: that of the run, as far as this machine can know it."""

import logging
import os
from pathlib import Path
from typing import Any

import jax

from jaxproof.checkpoint import retention
from jaxproof.checkpoint.store import Checkpoint
from jaxproof.config.resolved import with_objective_defaults, with_stored_values
from jaxproof.config.schema import PASSTHROUGH, Config
from jaxproof.convert.assets import ModelAssets
from jaxproof.convert.loading import ModelSource
from jaxproof.data import paths
from jaxproof.distributed.sharding import Sharding, required_devices
from jaxproof.io.buckets import is_url
from jaxproof.io.errors import InputError, JaxproofError, first_line
from jaxproof.io.validation import refuse_problems
from jaxproof.planning.devices import Machine
from jaxproof.planning.estimates import capacity_of
from jaxproof.planning.topology import AbstractSharding
from jaxproof.planning.workload import Workload, with_earlier_choices
from jaxproof.runs.folder import RunFolder
from jaxproof.training import model_init, resume
from jaxproof.training.configure import PlanConfig, seq_len_problems, tokenizer_for_vocab_size
from jaxproof.training.data import fit_to_data
from jaxproof.training.step import Step

log = logging.getLogger(__name__)


def planned_workload(
    asked: PlanConfig, machine: Machine | None, *, on_cpu: bool = False
) -> tuple[Workload, list[str]]:
    """The workload of a run on `machine` or on the devices here, and what had to be assumed."""
    config, why_unread = asked
    earlier, ran_on = _run_to_resume(config)
    assumptions = []
    if earlier:
        assumptions.append(f"The run in {config.output} is resumed, with its own settings.")
        config = with_stored_values(config, earlier)
    config = config.changed({"output": os.devnull})  # Which may be a bucket, and is not asked.

    workload = workload_on(config, machine, on_cpu=on_cpu)
    if why_unread is None:
        try:
            source, assets = _with_data_at_hand(config)
        except JaxproofError as error:
            why_unread = first_line(error)
        else:  # Data that is here and wrong is an error, as it would be in the run.
            workload, _ = fit_to_data(workload, source, assets)
    if why_unread is not None:
        packed = "pairs" if config.objective.needs_pairs else "conversations"
        rows = f"packed {packed}" if workload.packed else "text"
        assumptions.append(
            f"Rows are {workload.seq_len} tokens of {rows} (see data.seq_len and data.format), "
            f"since the data was not read: {why_unread.rstrip('.')}."
        )
    if earlier:
        workload = with_earlier_choices(workload, earlier["train"], ran_on)
    return workload, assumptions


def workload_on(config: Config, machine: Machine | None, *, on_cpu: bool = False) -> Workload:
    """From the config and the model's config.json alone."""
    unread = {"data.tokenizer": tokenizer_for_vocab_size(config), "data.chat_template": None}
    source, assets = model_init.starting_point(config.changed(unread))
    config, stored_base = model_init.with_quantization(config, source)
    architecture = assets.architecture
    problems = seq_len_problems("data.seq_len", config.data.seq_len or 0, architecture)
    refuse_problems("The config", list(problems))
    if machine is None:
        devices = jax.devices("cpu") if on_cpu else required_devices()
        sharding = Sharding.over(devices).fitted(architecture, config.mesh)
        capacity = capacity_of(sharding.mesh.local_devices[0])
    else:
        sharding = AbstractSharding.of(machine, architecture, config.mesh)
        capacity = machine.device.capacity()
    return Workload(
        config=with_objective_defaults(config),
        hf_config=assets.hf_config,
        stored_base=stored_base,
        sharding=sharding,
        capacity=capacity,
        build_step=Step.from_config,
        packed=config.data.format == "chat" or config.objective.needs_pairs,
    )


def _with_data_at_hand(config: Config) -> tuple[ModelSource, ModelAssets]:
    """Fetch the data's files and the tokenizer, or raise."""
    source, assets = model_init.starting_point(config)
    if config.data.tokenizer != PASSTHROUGH and not assets.has_tokenizer:
        raise InputError("the model has no tokenizer")
    log.info("Reading the data, which decides the step. `--data.train null` plans without it.")
    paths.expand(config.data.patterns())
    return source, assets


def _run_to_resume(config: Config) -> tuple[dict[str, Any], dict[str, Any]]:
    """The stored config of the run on this disk that `config` resumes, and what it ran on."""
    run = RunFolder(Path(config.output))
    saved = [] if is_url(config.output) else retention.committed(run.checkpoints)
    for folder in reversed(saved):
        try:
            checkpoint = Checkpoint(folder)  # Only its manifest is read.
        except JaxproofError:  # The run too goes back to the one before.
            continue
        stored = checkpoint.record["config"]
        if stored["model"] == config.recorded()["model"]:
            return stored, resume.devices_that_saved(run, checkpoint)
        break
    return {}, {}
