"""Resolves a config into a job: its model, data and train step. No weights are read yet."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxproof.checkpoint.store import Checkpoint
from jaxproof.config.resolved import (
    ResolvedConfig,
    differences,
    with_objective_defaults,
    with_stored_values,
)
from jaxproof.config.schema import DATA_VERSION, Config
from jaxproof.convert import quantization
from jaxproof.convert.adapters import Adapter, lora_from_config, weights_digest
from jaxproof.convert.assets import ModelAssets
from jaxproof.convert.bases import BaseReference
from jaxproof.convert.loading import ModelSource, ResumableState
from jaxproof.convert.model import Model
from jaxproof.convert.tensors import OtherTensors, held_in_memory
from jaxproof.data.dataset import mix_sources
from jaxproof.data.packing import AnyBatch, PackedExamples, Rows, indices_at, is_packed
from jaxproof.distributed.hosts import ALONE, Hosts
from jaxproof.distributed.sharding import Sharding
from jaxproof.io.errors import InputError, listing
from jaxproof.models.context import Precision
from jaxproof.models.layers import Weights
from jaxproof.planning import attention
from jaxproof.planning.estimates import capacity_of
from jaxproof.planning.workload import (
    Workload,
    default_epochs,
    default_validate_every,
    with_earlier_choices,
)
from jaxproof.training import model_init
from jaxproof.training.data import TrainingData, fit_to_data
from jaxproof.training.evaluation import adapted, summed_loss
from jaxproof.training.log_prob_losses import objective_from_config
from jaxproof.training.optimizer import default_learning_rate
from jaxproof.training.reference import ReferenceLogProbs
from jaxproof.training.state import TrainState
from jaxproof.training.step import Step


@dataclass(frozen=True, kw_only=True)
class Job:
    config: ResolvedConfig
    source: ModelSource
    assets: ModelAssets  # The source's, after the config's overrides and tokenizer.
    continues: ResumableState | None  # The optimizer state and weights to restore, if any.
    data: Rows
    validation: Rows | None
    step: Step
    workload: Workload  # What `step` was chosen from.
    reference: ReferenceLogProbs | None = None  # For DPO. `setup.measure_reference` fills it in.

    @property
    def steps(self) -> int:
        return self.config.train.steps

    def batch(self, step: int) -> AnyBatch:
        """The batch after `step` others. Rows that go to other hosts' devices are left blank."""
        return self.with_reference(self.data).take(self.indices(step), self._local_rows)

    def indices(self, step: int) -> list[int]:
        """The rows of the data that make up that batch."""
        train, shuffle = self.config.train, self.config.data.shuffle
        return indices_at(
            self.data, step, batch_size=train.batch_size, seed=train.seed, shuffle=shuffle
        )

    def with_reference(self, rows: Rows) -> Rows:
        """`rows`, with batches that have all that the objective needs."""
        return rows if self.reference is None else self.reference.beside(rows)

    def has_finite_loss(self, state: TrainState, step: int) -> bool:
        """On the first micro-batch of `step`. Steps count from 1."""
        rows = self.step.micro_batch_size * self.step.sharding.replicas
        batch = self.data.take(self.indices(step - 1)).padded(rows)
        weights = self.step.complete(state.weights, self.frozen)
        return math.isfinite(summed_loss(self.step, weights, batch))

    def validation_step(self, precision: Precision | None, hosts: Hosts) -> Step:
        """The run's own step, unless its kernel was tried for other rows or another `precision`."""
        rows, own = self.validation, self.step
        precision = precision or own.precision
        if rows is None or (precision == own.precision and is_packed(rows) == self.workload.packed):
            return own
        return adapted(own, rows, precision, self.workload.config.train.attention, hosts)

    def model(self, trained: Weights) -> Model:
        """The whole model, given the weights of a train state."""
        adapter = None
        if self.step.lora is not None and self.base is not None:
            arrays = {name: np.array(weight.array) for name, weight in trained.items()}
            adapter = Adapter(self.step.lora, arrays, self.base)
        weights = self.step.complete(trained, self.frozen)
        return Model(self.assets, weights, adapter, other_tensors=self.other_tensors)

    @cached_property
    def other_tensors(self) -> OtherTensors:
        """What checkpoints and the export carry unchanged. With LoRA, the base keeps those."""
        return held_in_memory(() if self.step.lora else self.source.other_tensors())

    @cached_property
    def base(self) -> BaseReference | None:
        """With LoRA, where the frozen weights are, and their digest."""
        if self.step.lora is None or self.source.adapter is None:
            return None
        base = model_init.durable_base(self.source, self.config)
        digest = base.digest or weights_digest(self.source.base().weights())
        return base.model_copy(update={"digest": digest})

    @cached_property
    def frozen(self) -> Weights | None:
        """With LoRA, the base's weights on the devices. They are read on first use."""
        step = self.step
        if step.lora is None:
            return None
        weights = (pair for pair in self.source.base_weights() if pair[0] not in step.lora.saved)
        return quantization.place(step.sharding, step.architecture, weights, step.frozen_dtype)

    @cached_property
    def _local_rows(self) -> set[int]:
        return self.step.local_rows(self.config.train.batch_size, self.data.seq_len)


def prepare(
    config: Config,
    sharding: Sharding,
    resumed: Checkpoint | None = None,
    hosts: Hosts = ALONE,
    ran_on: Mapping[str, Any] | None = None,
    *,
    is_replay: bool = False,
) -> Job:
    """Load the model's assets, build the data set, and resolve every `auto`.

    `ran_on` has the devices and the mesh that saved `resumed`. A replay validates nothing, and
    takes the attention kernel on record without a trial.
    """
    config = with_objective_defaults(config)
    if resumed is None:
        source, assets = model_init.starting_point(config)
    else:
        config = with_stored_values(config, resumed.record["config"])
        source = model_init.resumed_source(resumed, config)
        assets = source.assets
    config, stored_base = model_init.with_quantization(config, source)
    if config.lora:  # A wrong module name should not wait for the data to be tokenized.
        lora_from_config(config.lora, assets.hf_config)
    objective_from_config(config.objective)  # Nor should a mistake in the user's function.

    device = sharding.mesh.local_devices[0]
    workload = Workload(
        config=config,
        hf_config=assets.hf_config,
        stored_base=stored_base,
        sharding=sharding.fitted(assets.architecture, config.mesh),
        capacity=min(hosts.gather(capacity_of(device))),
        build_step=Step.from_config,
    )
    workload, data = fit_to_data(workload, source, assets, hosts, validates=not is_replay)
    if resumed is None:
        source = model_init.with_adapter(source, data.assets, workload.step.lora, config)
    else:
        workload = with_earlier_choices(workload, resumed.record["config"]["train"], ran_on or {})

    choices = data.choices | _length(config, data, resumed) | _step_choices(workload)
    check_hosts_agree(config.changed(choices), hosts)  # Before they run kernel trials.
    if not is_replay:
        kernel = attention.select_kernel(
            config.train.attention, workload.attention_spec, device, hosts
        )
        choices["train.attention"] = kernel
    resolved = ResolvedConfig.of(config, choices)

    restores = resumed or (config.train.init_from and not config.train.reset_optimizer)
    return Job(
        config=resolved,
        source=source,
        assets=data.assets,
        continues=(source.checkpoint or source.foreign_state) if restores else None,
        data=data.rows,
        validation=mix_sources(data.validation),
        step=replace(workload.step, attention=resolved.train.attention),
        workload=workload,
        reference=ReferenceLogProbs(resumed) if workload.step.objective.needs_reference else None,
    )


def check_hosts_agree(config: Config, hosts: Hosts) -> None:
    first, *others = hosts.gather(config.recorded())
    for index, own in enumerate(others, start=1):
        if found := differences(first, own):
            lines = [f"{field} is {a} on host 0, and {b} there" for field, (a, b) in found.items()]
            raise InputError(
                listing(f"Host {index} has other settings:", lines)
                + "\nIf these are separate runs, set hosts.launcher to none."
            )


def _step_choices(workload: Workload) -> dict[str, Any]:
    config, step = workload.config, workload.step
    rate = config.optimizer.learning_rate
    if rate is None:
        rate = default_learning_rate(
            config.optimizer, has_lora=step.lora is not None, on_pairs=config.objective.needs_pairs
        )
    choices = {
        "data.version": config.data.version or DATA_VERSION,
        "train.attention": step.attention,
        "train.precision": step.precision,
        "train.activations": step.activations,
        "train.unroll": step.unroll,
        "train.micro_batch_size": step.micro_batch_size,
        "train.rematerialize": step.rematerialize,
        "optimizer.learning_rate": rate,
    }
    if step.lora is not None:
        settings = model_init.lora_settings(step.lora, workload.hf_config)
        choices |= {f"lora.{key}": value for key, value in settings.items()}
    return choices


def _length(config: Config, data: TrainingData, resumed: Checkpoint | None) -> dict[str, Any]:
    """The run's steps, and the steps between its validations."""
    train, rows = config.train, len(data.rows)
    earlier = resumed.record["config"]["train"] if resumed else {"steps": 0, "validate_every": 1}
    if train.steps:
        steps = train.steps
    elif train.epochs:
        steps = math.ceil(train.epochs * rows / train.batch_size)
    else:
        are_conversations = all(isinstance(part.rows, PackedExamples) for part in data.train)
        may_repeat = are_conversations and config.data.version != 1
        epochs = default_epochs(rows, train.batch_size) if may_repeat else 1
        # A short trial goes on to the default length, and a longer run keeps its own.
        steps = max(math.ceil(epochs * rows / train.batch_size), earlier["steps"])

    every = earlier["validate_every"]
    if steps > earlier["steps"]:  # A short trial's interval is too short for the run it grows into.
        every = max(every, default_validate_every(steps))
    return {
        "train.steps": steps,
        "train.epochs": None,
        "train.validate_every": train.validate_every or every,
    }
