"""Trains a run again from its record, and compares every step. Nothing is written."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import jax

from jaxproof.checkpoint import retention
from jaxproof.checkpoint.arrays import state_digest
from jaxproof.checkpoint.store import Checkpoint
from jaxproof.config import resolved
from jaxproof.config.overrides import Overrides, apply_overrides
from jaxproof.config.schema import Config, Data, HostsConfig, Reference
from jaxproof.convert.export.destinations import is_export
from jaxproof.data import paths
from jaxproof.distributed import cluster
from jaxproof.distributed.hosts import Hosts
from jaxproof.distributed.sharding import Devices, Sharding, required_devices
from jaxproof.io import hub, storage
from jaxproof.io.errors import InputError
from jaxproof.io.progress import Progress
from jaxproof.io.redaction import is_redacted
from jaxproof.io.validation import Record, validate
from jaxproof.runs import provenance
from jaxproof.runs.folder import RunFolder
from jaxproof.runs.provenance import Segment, working_directory
from jaxproof.training import checkpointing, setup, user_functions
from jaxproof.training.configure import read_overrides
from jaxproof.training.job import Job, prepare
from jaxproof.training.pipeline import Metrics, Pipeline
from jaxproof.training.state import TrainState, digest_of, shardings_of, to_arrays

log = logging.getLogger(__name__)

_COMPARED = ("loss", "grad_norm", "learning_rate")
_WORDS = {
    "source": "jaxproof's source",
    "data_digest": "the digest of the training data",
    "xla_flags": "XLA_FLAGS",
    "starting_weights": "the digest of the starting weights",
}


@dataclass(frozen=True)
class Difference:
    step: int
    what: str
    recorded: Any
    replayed: Any


@dataclass(kw_only=True)
class Replay:
    """Whether a run repeats to the bit, and if not, where it first differs."""

    equal: bool = True
    steps: int = 0  # How many were compared.
    states: list[int] = field(default_factory=list)  # Steps at which the whole state was equal.
    first_difference: Difference | None = None
    changes: list[str] = field(default_factory=list)  # Since the run, whether they mattered or not.


class _DataOptions(Record):
    train: Data | None = None


class _ObjectiveOptions(Record):
    function: Reference | None = None


class _Options(Record):
    model: Reference | None = None
    data: _DataOptions = _DataOptions()
    objective: _ObjectiveOptions = _ObjectiveOptions()
    hosts: HostsConfig = HostsConfig()


def replay_run(
    reference: str | Path,
    overrides: Overrides = (),
    *,
    devices: Devices | None = None,
    find_cell: Callable[[], str | None] = lambda: None,
) -> Replay:
    """`overrides` may set `hosts`, and give `model`, `data.train` and `objective.function`."""
    settings: dict[str, Any] = {}
    apply_overrides(settings, read_overrides(overrides))
    options = validate(_Options, settings, "The replay")
    run = RunFolder(storage.locate(reference).absolute())
    segments = provenance.read(run.provenance)
    lines = {line["step"]: line for line in run.metrics.records()} if segments else {}
    if not lines:
        lack = "no step in metrics.jsonl" if segments else "no readable provenance.json"
        raise InputError(f"{reference} can't be replayed: it has {lack}.")
    if segments[0]["first_step"] > min(lines):
        raise InputError(f"{reference} can't be replayed: its first steps are not on record.")
    first, last = (working_directory(run.path, segments[index]).resolve() for index in (0, -1))
    if given := options.data.model_dump()["train"]:
        data = paths.resolve_relative(given, Path.cwd())
    else:
        data = paths.resolve_relative(_recorded_data(segments[-1]), None if last == first else last)
    model = options.model
    if model and Path(model).exists():  # The replay runs in the run's own working directory.
        model = str(Path(model).resolve())
    function = options.objective.function and user_functions.absolute(options.objective.function)
    with cluster.joined(options.hosts) as hosts, chdir(first):
        devices = devices or required_devices()
        cluster.check_all_have_joined(hosts)
        replayer = _Replayer(
            run=run,
            segments=provenance.live_segments(segments),
            states=provenance.state_digests(segments),
            lines=lines,
            data=data,
            model=model,
            function=function,
            devices=devices,
            hosts=hosts,
            find_cell=find_cell,
        )
        return replayer.compare()


@dataclass(kw_only=True)
class _Replayer:
    run: RunFolder
    segments: list[Segment]
    states: Mapping[int, str]  # The digest at each checkpoint.
    lines: Mapping[int, Metrics]
    data: list[Any]
    model: str | None  # In place of the one on record.
    function: str | None  # The user's own loss.
    devices: Devices
    hosts: Hosts
    find_cell: Callable[[], str | None]
    result: Replay = field(default_factory=Replay)

    def compare(self) -> Replay:
        first, last = self.segments[0]["first_step"], max(self.lines)
        with Progress(first - 1, last, is_shown=self.hosts.is_leader) as progress:
            for state, metrics in self._steps(last):
                progress.show(metrics)
                self.result.steps += metrics["step"] in self.lines
                if difference := self._difference(state, metrics):
                    self.result.equal, self.result.first_difference = False, difference
                    break
        self.result.changes = list(dict.fromkeys(self.result.changes))
        return self.result

    def _steps(self, last: int) -> Iterator[tuple[TrainState, Metrics]]:
        state, reference = None, None
        ends = [min(each["first_step"] - 1, last) for each in self.segments[1:]] + [last]
        for segment, end in zip(self.segments, ends, strict=True):
            job = self._job(segment)
            # As in the run, each segment scores every row that is left, even if it stopped early.
            job = replace(job, reference=(reference := reference or job.reference))
            setup.measure_reference(job, range(segment["first_step"] - 1, job.steps), self.hosts)
            if not job.step.deterministic and job.step.sharding.device.platform == "gpu":
                log.warning(
                    "From step %d the run had train.deterministic off, so a GPU won't repeat it.",
                    segment["first_step"],
                )
            now = setup.environment_and_inputs(job, self.find_cell)
            if state is None:
                state = checkpointing.starting_state(job)
                now["starting_weights"] = digest_of(state.weights, self.hosts)
            else:
                del now["model_revision"]  # A resumed run has its model from the checkpoint.
                state = jax.device_put(state, shardings_of(job.step.template))
            self.result.changes += _changes(segment, now)
            pipeline = Pipeline(job)
            for step in range(segment["first_step"], end + 1):
                state, metrics = pipeline.take_step(state, step)
                yield state, metrics

    def _job(self, segment: Segment) -> Job:
        """With the segment's own settings, from the model that the first one started from."""
        count = len(segment.get("devices") or self.devices)
        devices = self.devices[:count] if self.hosts.count == 1 else self.devices
        if not isinstance(settings := segment.get("config"), dict):
            raise InputError(
                f"The settings from step {segment['first_step']} on are not on record."
            )
        settings = resolved.migrated(settings) | {
            "mesh": segment.get("mesh") or {} if len(devices) == count else {},
        }
        if recorded := settings.get("objective", {}).get("function"):
            if self.function is None:  # The run may be somebody else's.
                raise InputError(
                    f"The run's loss is {recorded}, and a replay runs no code that you don't name. "
                    "Give it again as --objective.function."
                )
            settings["objective"] = settings["objective"] | {"function": self.function}
        data = settings["data"] = dict(settings["data"])
        data["train"] = self.data or data["train"]
        if isinstance(data["validation"], list):  # Only to leave its files out of training again.
            data["validation"] = paths.existing_patterns(data["validation"]) or None
        config = validate(Config, self._with_original_model(settings), "The run's record")
        return prepare(config, Sharding.over(devices), hosts=self.hosts, is_replay=True)

    def _with_original_model(self, settings: dict[str, Any]) -> dict[str, Any]:
        """The run or the hub repo that the settings name may have moved on since."""
        first, train = self.segments[0], settings["train"]
        model, start = settings["model"], first.get("starting_checkpoint")
        has_base_copy = settings.get("lora") and is_export(self.run.base)
        if has_base_copy and not first.get("starting_adapter"):
            fresh = train | {"init_from": None, "reset_optimizer": False}
            return settings | {"model": self.model or str(self.run.base), "train": fresh}
        if self.model:
            start = self.model
        elif start and not storage.locate(start).exists():
            raise InputError(f"The run started from {start}, which is gone. Put it back to replay.")
        if start and train["init_from"]:
            return settings | {"model": None, "train": train | {"init_from": start}}
        if start:
            return settings | {"model": start}
        if isinstance(model, str) and hub.is_remote(model) and first.get("model_revision"):
            return settings | {"model": f"{model.partition('@')[0]}@{first['model_revision']}"}
        return settings

    def _difference(self, state: TrainState, metrics: Metrics) -> Difference | None:
        step = metrics["step"]
        recorded = self.lines.get(step, metrics)
        for name in _COMPARED:
            if recorded.get(name) != metrics[name]:
                return Difference(step, name, recorded.get(name), metrics[name])
        if then := self.states.get(step) or self._saved_state(step, state):
            if (now := state_digest(to_arrays(state), self.hosts)) != then:
                return Difference(step, "state", then, now)
            self.result.states.append(step)
        return None

    @cached_property
    def _checkpoints(self) -> Mapping[int, storage.Location]:
        return retention.by_step(self.run.checkpoints)

    def _saved_state(self, step: int, like: TrainState) -> str | None:
        """For a checkpoint whose digest is not on record."""
        if step not in self._checkpoints:
            return None
        saved = Checkpoint(self._checkpoints[step])
        return saved.state or state_digest(saved.restore(to_arrays(like)), self.hosts)


def _recorded_data(last: Segment) -> list[Any]:
    """Every segment read the same tokens, and the last knows best where they are now."""
    sources = (last.get("config") or {}).get("data", {}).get("train", [])
    for path in paths.patterns_in(sources):
        if is_redacted(path):
            raise InputError(
                f"The run read {path}, and didn't record the query, which may be a secret. "
                "Give all of its data again as --data.train, by whole URLs or as copies."
            )
    return sources


def _changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    for name, value in now.items():
        if name not in before or (earlier := before[name]) == value:
            continue
        if name in ("packages", "variables", "compiler_options") and None not in (earlier, value):
            yield from _changes(dict.fromkeys(value) | earlier, dict.fromkeys(earlier) | value)
        else:
            yield f"{_WORDS.get(name, name)} was {_shown(earlier)}, is {_shown(value)}"


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return f"{len(value)} x {' and '.join(dict.fromkeys(value))}"
    text = "absent" if value is None else str(value)
    return text[:12] if text.isalnum() and len(text) >= 40 else text
