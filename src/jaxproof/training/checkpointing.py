"""A job's state, into and out of its run's checkpoints, and the run's final export."""

import logging
import math
import time
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

from jaxproof.checkpoint import retention
from jaxproof.checkpoint.arrays import Shards
from jaxproof.checkpoint.saver import BackgroundSaver
from jaxproof.checkpoint.store import Checkpoint, write_checkpoint
from jaxproof.convert.export import writing
from jaxproof.convert.loading import ASSETS_FOLDER, OTHER_TENSORS_FOLDER, from_checkpoint
from jaxproof.convert.model import ModelOrigin
from jaxproof.convert.tensor_files import encode_shards
from jaxproof.distributed.hosts import Hosts
from jaxproof.io.errors import InputError
from jaxproof.io.storage import Location
from jaxproof.runs import best, provenance
from jaxproof.runs.folder import RunFolder
from jaxproof.training import preflight
from jaxproof.training.job import Job
from jaxproof.training.log_prob_losses import sample_losses_of
from jaxproof.training.nan_guard import DivergedError
from jaxproof.training.resume import recorded_settings
from jaxproof.training.state import (
    TrainState,
    fresh_state,
    from_arrays,
    largest_value,
    to_arrays,
    trained_weights,
)

log = logging.getLogger(__name__)

_OVERFLOWS = 2.0**64  # Its square is beyond float32.
_SHARD_BYTES = 256 << 20  # Well within what a bucket takes as one file.


def starting_state(job: Job) -> TrainState:
    """Restore the whole state, or start an optimizer on the model's weights."""
    step = job.step
    if job.continues is not None:
        return from_arrays(step.template, job.continues.restore(to_arrays(step.template)))
    weights = trained_weights(job.source, job.assets, step.sharding, step.lora)
    seed = job.config.train.seed
    return fresh_state(step.architecture, weights, step.optimizer, step.sharding, seed, step.lora)


class _Snapshot(NamedTuple):
    step: int
    shards: dict[str, Shards]
    is_only_best: bool = False  # No save was due at this step.


class Checkpointer(BackgroundSaver):
    """Saves a run's checkpoints, and prunes the old ones.

    The best state so far is held in host memory, since the next validation usually beats it. It is
    written before any later checkpoint, so no resume ever finds it gone.
    """

    def __init__(self, run: RunFolder, job: Job, hosts: Hosts, state: TrainState):
        super().__init__(hosts)
        self._run, self._job = run, job
        self._other_tensors = job.other_tensors()  # Now, since their files may not last.
        self._held: list[_Snapshot] = []
        self._last_began = time.monotonic()
        self._largest_allowed = max(_OVERFLOWS, 2 * float(largest_value(state)))

    def is_due(self, step: int) -> bool:
        """The clock waits for the save in flight, so that slow storage never holds steps up."""
        since = 0 if self.is_busy else time.monotonic() - self._last_began
        return self._job.config.checkpoint.is_due(step, timedelta(seconds=since))

    def save(self, state: TrainState, *, wait: bool = False, is_best: bool = False) -> None:
        self.wait()
        snapshot = self._snapshot(state)
        if is_best:
            self._held = []
        wait = wait or not self.copy_to_host(snapshot.shards)
        self._last_began = time.monotonic()
        self._start([*self._held, snapshot], wait=wait)

    def hold(self, state: TrainState) -> None:
        """Keep `state` as the best so far, at a step where no save is due."""
        snapshot = self._snapshot(state)._replace(is_only_best=True)
        self._held = []  # Before the copy, so that there are never two.
        if self.copy_to_host(snapshot.shards):
            self._held = [snapshot]
        else:
            self._start([snapshot], wait=True)

    def save_held(self) -> None:
        if self._held:
            self._start(self._held, wait=False)

    def _snapshot(self, state: TrainState) -> _Snapshot:
        step, largest = int(state.step), float(largest_value(state))
        # The step's loss was measured before its update, so it says nothing of these weights.
        if not math.isfinite(largest) or largest > self._largest_allowed:
            raise DivergedError(step, "its update made the weights overflow", self._job.config)
        return _Snapshot(step, {name: Shards.of(array) for name, array in to_arrays(state).items()})

    def _start(self, snapshots: list[_Snapshot], *, wait: bool) -> None:
        self.wait()
        self._held = []
        self.start([partial(self._write, snapshot) for snapshot in snapshots], wait=wait)

    def _write(self, snapshot: _Snapshot) -> None:
        run, hosts, step = self._run, self.hosts.on("saves"), snapshot.step
        folder = retention.step_folder(run.checkpoints, step)
        assets = {f"{ASSETS_FOLDER}/{n}": c for n, c in self._job.assets.files("float32").items()}
        if hosts.is_leader:
            for number, shard in enumerate(encode_shards(self._other_tensors, _SHARD_BYTES), 1):
                assets[f"{OTHER_TENSORS_FOLDER}/{number:05}.safetensors"] = shard
        if self._job.reference is not None:
            assets |= self._job.reference.files()

        def first() -> None:
            run.flush()  # So that a checkpoint is never ahead of the logs.
            retention.make_way(folder)

        def check() -> None:
            self.check_not_abandoned()
            run.check_lock()

        record = self._record(snapshot)
        digest = write_checkpoint(
            folder, snapshot.shards, assets, record, hosts=hosts, first=first, check=check
        )
        snapshot.shards.clear()  # Frees the host's copy.
        hosts.lead(partial(self._prune, step, digest))

    def _record(self, snapshot: _Snapshot) -> dict[str, Any]:
        job, lora = self._job, self._job.step.lora
        record = {"step": snapshot.step, "config": recorded_settings(job), "data": job.data.digest}
        if job.base is not None:
            record["base"] = job.base.model_dump(mode="json")
        if lora and (lora.saved or lora.tokens):
            record["extends_base"] = True
        if lora and lora.quantize:
            record["quantizes_base"] = True
        if job.reference is not None:
            record["reference"] = job.reference.weights_digest
        if losses := sample_losses_of(job.step.objective):
            record["sample_losses"] = losses
        if job.config.checkpoint.is_kept(snapshot.step):
            record["kept"] = True
        if snapshot.is_only_best:
            record[retention.ONLY_AS_BEST] = True
        return record

    def _prune(self, step: int, digest: str) -> None:
        run, keep = self._run, self._job.config.checkpoint.keep
        retention.prune(run.checkpoints, keep, best.steps_to_keep(run, step))
        provenance.record_state(run.provenance, step, digest)  # Last: `finish_pruning` goes by it.


def finish_pruning(run: RunFolder, newest: Checkpoint) -> None:
    """If the run was killed just after `newest` was saved, prune as that save would have."""
    step, keep = newest.record["step"], newest.record["config"]["checkpoint"]["keep"]
    recorded = provenance.read(run.provenance)
    if recorded and step not in provenance.state_digests(recorded):
        retention.prune(run.checkpoints, keep, best.steps_to_keep(run, step))
    provenance.record_resumed(run.provenance, newest)


def export_run(run: RunFolder, job: Job, step: int, state: TrainState | None) -> None:
    """Write the run's own exports, from `state` or else from its checkpoint at `step`."""
    run.flush()
    checkpoint = Checkpoint(retention.step_folder(run.checkpoints, step))
    mark = ModelOrigin.of_checkpoint(checkpoint).run

    model = from_checkpoint(checkpoint) if state is None else job.model(state.weights)

    def write(destination: Location) -> None:
        # It was checked at the start, but another export may have been put there since.
        check = partial(preflight.check_owner, run, destination, job)
        writing.export_to(model, destination, run=mark, check_owner=check)

    write(run.export)
    if (second := preflight.second_export(run, job.config)) is not None:
        try:
            preflight.check_export_to(run, job.config, second)
            write(second)
        except InputError as error:
            raise InputError(f"export_to: {error}\nThe export is in {run.export}.") from error
        log.info("The export is also in %s.", second)
