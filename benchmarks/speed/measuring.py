"""Takes the measurements in turn, and writes the results after each."""

import logging
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import yaml

from jaxproof.io import files
from jaxproof.io.errors import JaxproofError, UnavailableError
from jaxproof.matrix.project import Project
from jaxproof.matrix.watching import Watched, watch, without_places
from speed import commands, environments, inputs, launches, steps
from speed.cases import CASES, MODELS, Case, flops_per_token
from speed.environments import TUNED_ALLOCATOR, Environment
from speed.features import Feature
from speed.results import Measurement, Results, Training

log = logging.getLogger("jaxproof.bench")

Kind = TypeVar("Kind", bound=Measurement)

_PROSE = "examples/lighthouse/train.txt"
_SAVING_TIMEOUT = 300


def takes_part(contestant: str, case: Case) -> bool:
    if contestant == "jaxproof-tuned":
        return case.model == "distilgpt2" and not case.is_lora and not case.precision
    return contestant != "jaxproof-rerun" or (case.model == "distilgpt2" and not case.precision)


@dataclass
class Bench:
    project: Project
    results: Results
    path: Path
    pythons: Mapping[str, Path]
    scratch: Path
    models: Mapping[str, Path] = field(default_factory=dict)  # In place of the hub's.
    _prepared: dict[str, Environment | JaxproofError] = field(default_factory=dict)
    _peers: dict[tuple[str, Case], Training] = field(default_factory=dict)

    def time_matmuls(self) -> None:
        for name in ("jaxproof", "torch"):
            try:
                arguments = name, "cuda" if self._is_gpu else "cpu"
                rates = self._environment(name).ask("matmuls", *arguments, **TUNED_ALLOCATOR)
            except JaxproofError as error:
                log.warning("No matmul rate from %s: %s", name, error)
                continue
            log.info("GFLOP/s: %s", ", ".join(f"{n} {r / 1e9:,.0f}" for n, r in rates.items()))
            self.results.matmul_flops |= rates
            self.results.write(self.path)

    def time_commands(self) -> None:
        ours, source = self._environment("jaxproof"), self.project.package.parent
        for name in commands.COMMANDS:
            timed = commands.time_command(name, ours, source, self.scratch)
            self.results.commands[name] = self._stamped(timed)
            self.results.write(self.path)

    def time_saving(self) -> None:
        log.info("Training for two minutes, and saving every minute.")
        with self._job("jaxproof", CASES[0]) as job:
            launch = launches.jaxproof(job, job.folder / "cache", is_saving=True)
            watched = watch(launch, steps.has_saved, _SAVING_TIMEOUT)
            self._keep_log(job, watched, "saving")
        self.results.saving = self._stamped(steps.saving(watched))
        self.results.write(self.path)

    def time_steps(self, case: Case, contestants: Sequence[str]) -> None:
        for contestant in (each for each in contestants if takes_part(each, case)):
            found = self._stamped(self._at_its_best(contestant, case))
            self.results.training.setdefault(case.name, {})[contestant] = found
            self.results.write(self.path)

    def time_feature(self, case: Feature) -> None:
        """torch trains in the precision that jaxproof chose, since trials would double the time."""
        ours, rival = self._environment("jaxproof"), "torch-tuned"
        found = self.results.training[case.name] = {}
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            try:
                given = inputs.at_random(case, ours, Path(folder))
            except JaxproofError as error:
                log.warning("%s has no model. %s", case.name, error)
                found["jaxproof"] = Training(outcome="failed", reason=without_places(str(error)))
            else:
                found["jaxproof"] = self._stamped(self._train("jaxproof", case, None, given=given))
                precision = found["jaxproof"].precision or "float32"
                found[rival] = self._stamped(self._train(rival, case, precision, given=given))
        self.results.write(self.path)

    @property
    def _is_gpu(self) -> bool:
        return self.results.accelerator != "cpu"

    def _at_its_best(self, contestant: str, case: Case) -> Training:
        """A peer's first case is run in both precisions, and the rest in the faster."""
        if contestant.startswith("jaxproof"):
            return self._train(contestant, case, None)
        try:
            self._environment(contestant)
        except JaxproofError as error:
            log.warning("%s is not available. %s", contestant, error)
            reason = without_places(str(error))
            return Training(outcome="not available", reason=reason)
        if case.precision:
            return self._train_peer(contestant, case, case.precision)
        if contestant == "levanter" and not self._is_gpu:  # There its bfloat16 is the slower.
            return self._train_peer(contestant, case, "float32")
        if precision := self.results.better_precision(contestant):
            return self._train_peer(contestant, case, precision)
        first = self._train_peer(contestant, case, "float32")
        second = self._train(contestant, case, "bfloat16", steps.time_to_beat(first))
        tried = {"float32": first, "bfloat16": second}
        self.results.trials[contestant] = {n: t.tokens_per_second(case) for n, t in tried.items()}
        return tried[self.results.better_precision(contestant) or "float32"]

    def _train_peer(self, contestant: str, case: Case, precision: str) -> Training:
        """A trial in float32 also serves the case that asks for float32."""
        key = contestant, replace(case, precision=precision)
        if key not in self._peers:
            self._peers[key] = self._train(contestant, case, precision)
        return self._peers[key]

    def _train(
        self,
        contestant: str,
        case: Case,
        precision: str | None,
        timeout: float | None = None,
        given: inputs.Inputs | None = None,
    ) -> Training:
        is_rerun, cache = contestant == "jaxproof-rerun", self.scratch / f"cache-{case.name}"
        if is_rerun and not cache.exists():
            self._train("jaxproof", case, None)
        with self._job(contestant, case, given) as job:
            if precision and contestant == "levanter":
                launch = launches.levanter(job, precision)
            elif precision:
                launch = launches.torch(job, precision, is_tuned=contestant == "torch-tuned")
            elif contestant == "jaxproof-tuned":
                launch = launches.jaxproof(job, job.folder / "cache", is_tuned=True)
            else:
                launch = launches.jaxproof(job, cache)
            is_timed = steps.is_briefly_timed if given else steps.is_timed
            is_enough = steps.has_started if is_rerun else is_timed
            watched = watch(launch, is_enough, timeout or case.timeout)
            self._keep_log(job, watched, f"{case.name}-{contestant}")
            if (resolved := job.folder / "run" / "config.yaml").exists():
                precision = yaml.safe_load(resolved.read_text())["train"]["precision"]
        found = steps.training(watched, precision)
        log.info("%s, %s in %s: %s", case.name, contestant, precision, _summary(found, case))
        return found

    @contextmanager
    def _job(
        self, contestant: str, case: Case, given: inputs.Inputs | None = None
    ) -> Iterator[launches.Job]:
        """Unless its inputs are `given`, it trains the case's published model on prose."""
        if given is None:
            prose, ours = self.project.root / _PROSE, self._environment("jaxproof")
            reference = str(self.models.get(case.model, MODELS[case.model]))
            given = inputs.prepare(case, reference, prose, ours, self.scratch)
            self.results.flops_per_token[case.name] = flops_per_token(case, given.config)
        environment = self._environment(contestant)
        given.warm()
        with tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True) as folder:
            yield launches.Job(case, given, environment, Path(folder), self._is_gpu)

    def _environment(self, contestant: str) -> Environment:
        name = contestant.partition("-")[0]
        if name not in self._prepared:
            where = self.results.accelerator, self.pythons.get(name), self.scratch
            try:
                self._prepared[name] = ready = environments.prepare(name, self.project, *where)
                self.results.versions[name] = ready.ask("versions", name)
            except JaxproofError as error:
                self._prepared[name] = error
        if isinstance(found := self._prepared[name], JaxproofError):
            raise UnavailableError(str(found))
        return found

    def _keep_log(self, job: launches.Job, watched: Watched, name: str) -> None:
        if watched.outcome != "measured":
            kept = files.cache_home() / "bench" / f"{name}.log"
            kept.parent.mkdir(exist_ok=True)
            log.warning("See %s.", shutil.copy(job.folder / "log.txt", kept))

    def _stamped(self, measurement: Kind) -> Kind:
        stamp = {"date": self.results.date, "source_sha256": self.results.source_sha256}
        return measurement.model_copy(update=stamp)


def _summary(found: Training, case: Case) -> str:
    if found.outcome != "measured":
        return f"{found.outcome}. {found.reason}"
    start, rate = (
        f"first step after {found.first_step_seconds:.1f} s",
        found.tokens_per_second(case),
    )
    return f"{rate:,.0f} tokens/s, {found.peak_bytes / 1e9:.2f} GB, {start}" if rate else start
