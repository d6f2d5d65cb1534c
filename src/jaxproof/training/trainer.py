"""A training run, from its config to its export. Start reading here."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

from jaxproof.checkpoint import retention
from jaxproof.checkpoint.store import newest_intact
from jaxproof.config.schema import Config
from jaxproof.distributed import cluster
from jaxproof.distributed.hosts import Hosts
from jaxproof.distributed.sharding import Devices, Sharding, required_devices
from jaxproof.io import signals, storage
from jaxproof.io.storage import Location
from jaxproof.planning.oom import explaining_oom
from jaxproof.runs import report
from jaxproof.runs.folder import RunFolder
from jaxproof.runs.trackers import tracking
from jaxproof.training import checkpointing, preflight, resume, setup
from jaxproof.training.job import Job, check_hosts_agree, prepare
from jaxproof.training.loop import Callback, TrainLoop
from jaxproof.training.state import TrainState, digest_of

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class TrainResult:
    """What a finished run came to. The validation fields are None without validation data."""

    output: Location  # The run's folder.
    export: Location  # The folder that transformers or PEFT loads.
    steps: int  # The step that the run ended at, which is the one exported.
    validation_before: float | None
    validation_after: float | None
    best_step: int | None  # By validation loss. It may be the step that the run began at.
    best_validation: float | None
    best_checkpoint: Location | None  # If that step has one.
    stopped_early: bool
    skipped_steps: list[int]
    report: Location | None  # If it could be written.


def train(
    config: Config,
    *,
    devices: Devices | None = None,
    on_step: Callback | None = None,
    on_validation: Callback | None = None,
    find_cell: Callable[[], str | None] = lambda: None,
) -> TrainResult:
    """Train as a validated `config` says, or resume the run that its output folder holds.

    Every host makes the same calls in the same order. `hosts.lead` runs something on host 0 alone,
    and gives every host its result or its error.
    """
    run = RunFolder(storage.locate(config.output))
    with cluster.joined(config.hosts) as hosts, signals.exiting_on_sigterm(), ExitStack() as held:
        sharding = Sharding.over(devices or required_devices())
        cluster.check_all_have_joined(hosts)
        hosts.lead(lambda: held.enter_context(run.locked()))

        job, state = start(run, config, sharding, hosts, find_cell)

        loop = TrainLoop(run, job, state, hosts, on_step, on_validation)
        del state  # The loop donates it to the first step.
        if hosts.is_leader:
            loop.track = held.enter_context(tracking(run, job.config))
        with explaining_oom(job.workload):
            loop.run_steps()

        # On many hosts no one of them has the whole state, so the export reads the checkpoint.
        final = loop.state if hosts.count == 1 else None
        hosts.lead(lambda: checkpointing.export_run(run, job, loop.step, final))
        ending = loop.why_stopped_early() or "The run has finished."
        has_report = hosts.lead(lambda: report.write(run, job.config, ending))
    return _result(run, loop, has_report)


def start(
    run: RunFolder,
    config: Config,
    sharding: Sharding,
    hosts: Hosts,
    find_cell: Callable[[], str | None],
) -> tuple[Job, TrainState]:
    """Bring a run to its first step. Nothing in its folder changes until every check has passed."""
    hosts.lead(lambda: preflight.check_config(run, config))
    check_hosts_agree(config, hosts)
    preflight.check_hosts_share_output(run, hosts)

    resumed, damaged = newest_intact(run.checkpoints, hosts)
    for folder, problem in damaged.items():
        log.warning("The checkpoint %s is damaged: %s.", folder, problem)
    if resumed is None:
        hosts.lead(lambda: resume.check_nothing_is_lost(run))

    # Load the model's assets, build the data set, and resolve each `auto`.
    ran_on = hosts.lead(lambda: resume.devices_that_saved(run, resumed))
    job = prepare(config, sharding, resumed, hosts, ran_on)
    if resumed is None:
        resume.check_new_run(job, hosts)
    else:
        resume.check_same_run(job, resumed)
        log.info("Resuming from %s.", resumed.folder)

    done = job.continues.record["step"] if job.continues else 0
    hosts.lead(lambda: retention.sweep(run.checkpoints))  # Leftovers may be what filled the disk.
    has_stopped = resumed is not None and hosts.lead(lambda: resume.stopped_early(run, job, done))
    if not has_stopped:
        hosts.lead(lambda: preflight.check_disk(run, job, done))
        if hosts.is_leader:
            setup.announce(job, done)

    # Restore the state, or initialize it.
    with explaining_oom(job.workload):
        steps_left = range(done, done if has_stopped else job.steps)
        setup.measure_reference(job, steps_left, hosts, run if resumed else None)
        state = setup.load_state(job)
    starting_weights = None if resumed else digest_of(state.weights, hosts)

    def begin() -> None:
        for folder in damaged:
            log.warning("It is set aside as %s.", retention.set_aside(folder))
        if resumed is not None:
            checkpointing.finish_pruning(run, resumed)
        if done < job.steps and not has_stopped:
            setup.record_start(run, job, done + 1, starting_weights, find_cell)
        setup.keep_base(run, job)
        run.begin(job.config, done if resumed else -1)
        preflight.claim_exports(run, job)

    hosts.lead(begin)
    return job, state


def _result(run: RunFolder, loop: TrainLoop, has_report: bool) -> TrainResult:
    losses, best_step = loop.losses, loop.losses.best_step
    saved = retention.by_step(run.checkpoints)
    return TrainResult(
        output=run.path,
        export=run.export,
        steps=loop.step,
        validation_before=losses[min(losses)] if losses else None,
        validation_after=losses[max(losses)] if losses else None,
        best_step=best_step,
        best_validation=min(losses.values(), default=None),
        best_checkpoint=None if best_step is None else saved.get(best_step),
        stopped_early=loop.step < loop.job.steps,
        skipped_steps=loop.nan_guard.skipped,
        report=run.report if has_report else None,
    )
