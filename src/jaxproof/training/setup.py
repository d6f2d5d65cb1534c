"""The parts of a run's start: saying what it will do, loading its state, and recording both."""

import logging
import math
import reprlib
from collections.abc import Callable
from functools import cache
from typing import Any

from jaxproof.config.schema import ObjectiveConfig
from jaxproof.convert.bases import BaseReference
from jaxproof.convert.export import writing
from jaxproof.convert.export.destinations import mark_of
from jaxproof.convert.model import ModelOrigin
from jaxproof.distributed.hosts import Hosts
from jaxproof.io import storage
from jaxproof.io.errors import InputError
from jaxproof.models.layers import Weights
from jaxproof.planning import oom, workload
from jaxproof.runs import best, provenance
from jaxproof.runs.folder import RunFolder
from jaxproof.training import checkpointing, model_init
from jaxproof.training.job import Job
from jaxproof.training.optimizer import warmup_steps
from jaxproof.training.state import TrainState, digest_of, largest_value, trained_weights

log = logging.getLogger(__name__)


def announce(job: Job, done: int) -> None:
    """Log what the run is about to do, and warn of settings that are probably mistakes."""
    if done == job.steps:
        log.info("The run has taken its %d steps already. Raise train.steps for more.", done)
        return
    step, batch_size = job.step, job.config.train.batch_size
    log.info(
        "Training %s (%s parameters) in %s on %d x %s: %d steps of %d x %d tokens, %.2f epochs.",
        job.assets.hf_config.model_type,
        f"{step.architecture.parameter_count():,}",
        step.precision,
        step.sharding.size,
        step.sharding.device.device_kind,
        job.steps - done,
        batch_size,
        job.data.seq_len,
        (job.steps - done) * batch_size / len(job.data),
    )
    log.info(
        "Attention uses the %s kernel. Activations are %s, and the layers are %s.",
        step.attention,
        step.activations,
        "unrolled" if step.unroll else "scanned",
    )
    log.info(
        "The micro-batch is %d, with %d gradient accumulation step(s). "
        "Activation checkpointing is %s.",
        step.micro_batch_size,
        math.ceil(batch_size / (step.micro_batch_size * step.sharding.replicas)),
        {False: "off", "selective": "selective", True: "on"}[step.rematerialize],
    )
    if (objective := job.config.objective) != ObjectiveConfig():
        settings = objective.model_dump(exclude_none=True, exclude={"name"})
        described = [objective.name, *(f"{key} {value}" for key, value in settings.items())]
        log.info("The objective is %s.", ", ".join(described))
    if step.sharding.size > 1:
        log.info(
            "The mesh is %s.", ", ".join(f"{a} {n}" for a, n in step.sharding.mesh.shape.items())
        )
    _warn_of_mistakes(job)


def measure_reference(job: Job, steps: range, hosts: Hosts, run: RunFolder | None = None) -> None:
    """For DPO, score the rows of `steps` and of validation that the run has no reference for yet.

    This comes before the state is loaded, so the devices never hold two models. `run` is the
    folder that the job resumes in, whose validations keep their precision.
    """
    if job.reference is None:
        return
    start = cache(lambda: _reference_weights(job, hosts))
    job.reference.measure(job.step, job.data, map(job.indices, steps), start, hosts)
    if job.validation is not None:
        data = job.validation.digest
        precision = hosts.lead(
            lambda: best.validation_precision(run, data, steps.start) if run else None
        )
        step = job.validation_step(precision, hosts)
        job.reference.measure_all(step, job.validation, start, hosts)


def _reference_weights(job: Job, hosts: Hosts) -> Weights:
    assert job.reference is not None
    step = job.step
    if job.reference.is_stored:  # `job.source` is then the run's own checkpoint.
        trained = job.reference.reopened_weights(job.config, job.source, step, hosts)
    else:
        trained = trained_weights(job.source, job.assets, step.sharding, step.lora)
        job.reference.weights_digest = digest_of(trained, hosts)
    return step.complete(trained, job.frozen)


def load_state(job: Job) -> TrainState:
    state = checkpointing.starting_state(job)
    if not math.isfinite(largest_value(state)):
        origin = job.config.train.init_from or job.config.model
        raise InputError(f"{origin} has weights that are not finite, so it can't be trained.")
    lora = job.config.lora
    if lora is not None and job.frozen:  # This reads the base, and so checks it.
        trainable = sum(weight.size for weight in state.weights.values())
        log.info("LoRA trains %s parameters, and leaves %s as it is.", f"{trainable:,}", job.base)
        if lora.quantize:
            size = oom.gibibytes(sum(weight.array.nbytes for weight in job.frozen.values()))
            log.info("With its projections in NF4, the base takes %s.", size)
        if tokens := lora.trainable_token_indices:
            log.info("It trains the embeddings of the tokens %s.", reprlib.repr(tokens))
        if lora.final_token is not None:
            log.info("Conversations end with token %s, at which the base stops.", lora.final_token)
    return state


def environment_and_inputs(job: Job, find_cell: Callable[[], str | None]) -> dict[str, Any]:
    """What a job's result may depend on beside its config. A replay reports changes in these."""
    inputs = {
        "compiler_options": job.step.compiler_options,
        "model_revision": job.source.revision,
        "data_digest": job.data.digest,
    }
    return provenance.environment_info(job.step.sharding, find_cell) | inputs


def record_start(
    run: RunFolder,
    job: Job,
    first_step: int,
    starting_weights: str | None,
    find_cell: Callable[[], str | None],
) -> None:
    """Add a segment to the provenance. `starting_weights` is their digest, unless this resumes."""
    source, checkpoint = job.source, job.source.checkpoint
    # An adapter that was loaded has no location of its own. A new one has its base's.
    adapter = source.adapter if starting_weights and source.location == BaseReference() else None
    facts = provenance.gather_facts(
        config=job.config.recorded,
        validation_digest=lambda: job.validation.digest if job.validation else None,
        starting_checkpoint=lambda: str(checkpoint.folder) if checkpoint else None,
        starting_run=lambda: _starting_run(job),
        starting_adapter=lambda: adapter.digest() if adapter else None,
        starting_weights=lambda: starting_weights,
    )
    provenance.record_segment(
        run.provenance, first_step, facts | environment_and_inputs(job, find_cell)
    )


def keep_base(run: RunFolder, job: Job) -> None:
    """Export LoRA's base into the run's folder, if it may not last where it is.

    That also lets PEFT read a base that is a checkpoint.
    """
    if job.base is None or not model_init.needs_base_copy(job.source):
        return
    log.info("Copying the base to %s, since it may not last where it is.", run.base)
    writing.export_to(job.source.base(), run.base)


def _starting_run(job: Job) -> str | None:
    """The mark of the run whose checkpoint or export this one starts from."""
    if job.source.checkpoint is not None:
        return ModelOrigin.of_checkpoint(job.source.checkpoint).run
    return mark_of(storage.locate(job.config.model)) if isinstance(job.config.model, str) else None


def _warn_of_mistakes(job: Job) -> None:
    step, batch_size = job.step, job.config.train.batch_size
    if step.precision == "bfloat16" and not workload.has_bfloat16_units(step.sharding.device):
        log.warning("JAX has no bfloat16 units to use here, so train.precision float32 is quicker.")
    oom.warn_if_too_large(job.workload)
    if warmup_steps(job.config.optimizer, job.steps) >= job.steps:
        log.warning("The run ends within its warm-up, so it never reaches its learning rate.")
    if len(job.data) < batch_size:
        log.warning(
            "The data has %d of the %d rows for a batch, so some repeat.",
            len(job.data),
            batch_size,
        )
    asked, copies = job.config.mesh, step.sharding.config.data or 1
    if asked.data is None and asked.fsdp is None and copies > 1:
        log.warning(
            "The model's width, %d, doesn't divide among %d devices, so %d hold each part.",
            step.architecture.embed_size,
            step.sharding.replicas,
            copies,
        )
