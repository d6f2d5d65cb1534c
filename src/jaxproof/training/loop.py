"""A training run, from its config to its export."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from jaxproof.checkpoint import retention
from jaxproof.checkpoint.store import Checkpoint
from jaxproof.config.loading import ConfigLike
from jaxproof.config.schema import Config
from jaxproof.convert.config_checks import load_checked
from jaxproof.convert.exporting import save
from jaxproof.errors import JaxproofError
from jaxproof.training import persistence
from jaxproof.training.evaluation import evaluate
from jaxproof.training.job import Job, prepare
from jaxproof.training.optimizer import learning_rate
from jaxproof.training.progress import Progress
from jaxproof.training.provenance import record_stretch
from jaxproof.training.run_folder import RunFolder
from jaxproof.training.sharding import Devices, Sharding, required_devices
from jaxproof.training.state import TrainState, is_finite

log = logging.getLogger(__name__)

Metrics = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Result:
    output: Path
    export: Path
    steps: int
    validation_before: float | None
    validation_after: float | None


def train(
    config: ConfigLike,
    *,
    devices: Devices | None = None,
    on_step: Callable[[Metrics], None] | None = None,
) -> Result:
    """Train as `config` says, or resume the run that its output folder already holds.

    `config` is a YAML file's path or a mapping of the same shape. `devices` defaults to all the
    local ones. `on_step` is called with each line of metrics.jsonl once it is written.
    """
    config = load_checked(config)
    run = RunFolder(Path(config.output))
    with run.claimed():
        job, state = _start(run, config, Sharding.over(devices or required_devices()))
        if not _validation_losses(run, job):
            _validate(run, job, state)
        state = _take_steps(run, job, state, on_step)
        _validate(run, job, state)
        save(job.model(state.weights), run.export)
        losses = list(_validation_losses(run, job).values())
    return Result(
        output=run.path,
        export=run.export,
        steps=job.steps,
        validation_before=losses[0] if losses else None,
        validation_after=losses[-1] if losses else None,
    )


def _start(run: RunFolder, config: Config, sharding: Sharding) -> tuple[Job, TrainState]:
    """Check everything and load the state. Only then is anything in the folder changed."""
    saved = retention.committed(run.checkpoints)
    resumed = Checkpoint(saved[-1]) if saved else None
    job = prepare(config, sharding, resumed)
    if resumed is not None:
        persistence.check_resume(job, resumed)
        log.info("Resuming from %s.", resumed.folder)
    else:
        persistence.check_init_from(job)
        if run.metrics.records():
            log.warning("%s stopped before its first checkpoint, so it starts again.", run.path)
    done = job.continues.record["step"] if job.continues else 0
    _announce(job, done)
    state = persistence.starting_state(job)
    if job.base is not None and job.frozen:  # Reads the base, and so checks it.
        adapters = sum(weight.size for weight in state.weights.values())
        log.info("LoRA trains %s weights, and leaves %s as it is.", f"{adapters:,}", job.base)

    if done < job.steps:
        record_stretch(run.provenance, job, first_step=done + 1)
    run.begin(job.config, done if resumed else -1)
    if resumed is not None:
        retention.prune(run.checkpoints, config.checkpoint.keep)
    return job, state


def _take_steps(
    run: RunFolder, job: Job, state: TrainState, on_step: Callable[[Metrics], None] | None
) -> TrainState:
    config, last_save = job.config, time.monotonic()
    with Progress(int(state.step), job.steps) as progress:
        for step in range(int(state.step) + 1, job.steps + 1):
            state, metrics = _take_step(job, state, step)
            run.metrics.append(metrics)
            progress.show(metrics)
            if on_step is not None:
                on_step(metrics)
            if step % config.train.validate_every == 0:
                _validate(run, job, state)
            since_save = timedelta(seconds=time.monotonic() - last_save)
            if step == job.steps or config.checkpoint.is_due(step, since_save):
                _checkpoint(run, job, state)
                last_save = time.monotonic()
    return state


def _take_step(job: Job, state: TrainState, step: int) -> tuple[TrainState, Metrics]:
    started = time.perf_counter()
    batch, rate = job.batch(step - 1), learning_rate(job.config.optimizer, step - 1, job.steps)
    state, measured = job.step(state, batch, rate, job.frozen)
    loss, grad_norm = float(measured.loss), float(measured.grad_norm)
    if not (math.isfinite(loss) and math.isfinite(grad_norm)):
        raise _diverged(step, f"the loss is {loss} and the gradient's norm {grad_norm}")
    return state, {
        "step": step,
        "loss": loss,
        "learning_rate": rate,
        "grad_norm": grad_norm,
        "tokens_per_second": round(batch.tokens.size / (time.perf_counter() - started), 1),
    }


def _diverged(step: int, sign: str) -> JaxproofError:
    return JaxproofError(
        f"Step {step} diverged: {sign}. It was not saved. "
        "Try a lower optimizer.learning_rate, more warm-up, or float32."
    )


def _checkpoint(run: RunFolder, job: Job, state: TrainState) -> None:
    if not is_finite(state):  # The step's own loss was measured before its update.
        raise _diverged(int(state.step), "its update made the weights overflow")
    # The logs reach the disk first, so that a checkpoint is never ahead of them.
    run.metrics.flush()
    run.validation.flush()
    persistence.save_state(job, state, retention.step_folder(run.checkpoints, int(state.step)))
    retention.prune(run.checkpoints, job.config.checkpoint.keep)


def _validate(run: RunFolder, job: Job, state: TrainState) -> None:
    """Record the validation loss at the state's step, unless it is on record."""
    step = int(state.step)
    if job.validation is None or step in _validation_losses(run, job):
        return
    architecture, sharding = job.step.architecture, job.step.sharding
    weights = job.step.complete(state.weights, job.frozen)
    result = evaluate(architecture, weights, job.validation, sharding, job.step.micro_batch_size)
    run.validation.append({"step": step, **asdict(result), "data": job.validation.digest})
    log.info("Validation loss at step %d: %.4f", step, result.loss)


def _validation_losses(run: RunFolder, job: Job) -> dict[int, float]:
    """By step. Losses on other validation data, from before a resume, don't compare."""
    digest = job.validation.digest if job.validation is not None else None
    return {
        each["step"]: each["loss"] for each in run.validation.records() if each["data"] == digest
    }


def _announce(job: Job, done: int) -> None:
    if done == job.steps:
        log.info("The run has taken its %d steps already. Raise train.steps for more.", done)
        return
    step, batch_size = job.step, job.config.train.batch_size
    weights = sum(math.prod(axes.values()) for axes in step.architecture.weight_axes().values())
    log.info(
        "Training %s (%s weights) in %s on %d x %s: %d steps of %d x %d tokens, %.2f epochs.",
        job.description.settings.model_type,
        f"{weights:,}",
        step.precision,
        step.sharding.size,
        step.sharding.device.device_kind,
        job.steps - done,
        batch_size,
        job.data.seq_len,
        (job.steps - done) * batch_size / len(job.data),
    )
    if job.config.optimizer.warmup_steps >= job.steps:
        log.warning("The run ends within its warm-up, so it never reaches its learning rate.")
    if len(job.data) < batch_size:
        log.warning("The data fills only %d windows, so a batch repeats some.", len(job.data))
    if step.architecture.embed_size % step.sharding.size:
        log.warning(
            "The model's width, %d, doesn't divide among %d devices, so each holds every weight.",
            step.architecture.embed_size,
            step.sharding.size,
        )
