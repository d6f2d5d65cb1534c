"""Takes one cell up the rungs, running those that are stale and carrying the others forward."""

import logging
import sys
import tempfile
import time
from contextlib import redirect_stdout
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from jaxproof.io.errors import InputError, UnavailableError, listing
from jaxproof.io.hardware import why_unavailable
from jaxproof.matrix import locking, rungs, runners
from jaxproof.matrix.benchmark import BenchmarkOptions, DeviceBenchmark
from jaxproof.matrix.cells import Accelerator, Cell, KnownBroken, series_of, slug
from jaxproof.matrix.evidence import (
    RUNGS,
    Evidence,
    Rung,
    RungName,
    RungOrigin,
    RunnerName,
    failed,
    not_run,
)
from jaxproof.matrix.inputs import RungInputs
from jaxproof.matrix.project import Project
from jaxproof.matrix.rungs import Oracle, hardware, take_inventory
from jaxproof.matrix.runners.environment import Environment
from jaxproof.matrix.runners.interpreter import Interpreter, native

log = logging.getLogger(__name__)

# The fields of `Evidence` that each rung fills in, and that are carried forward with it.
_FIELDS: dict[RungName, tuple[str, ...]] = {
    "locked": ("also_resolves",),
    "built": ("image", "python"),
    "proved": ("proofs",),
    "libraries": ("libraries",),
    "compiled": ("compilations",),
    "ran_on_device": ("device_proofs",),
}


def verify_cell(
    project: Project,
    cell: Cell,
    runner: RunnerName,
    *,
    use_oracle: bool,
    earlier: Evidence | None = None,
    resume: bool = False,
) -> Evidence:
    """Verify one cell, and return its evidence without saving it.

    With `resume`, the rungs of `earlier` that still hold are carried forward. Either way, a rung
    that can't be run here keeps its failure, or the date of its last pass. If the fault is this
    machine's, or the project is edited meanwhile, this raises `UnavailableError` and so gives no
    evidence.
    """
    allowed = _require_native_match(project, cell) if runner == "native" else []
    without_libtpu = runner != "native" and locking.index_lacks_libtpu(project, cell)
    if without_libtpu and earlier and not project.change_since(cell, earlier):
        runner = earlier.runner  # Nothing will be built, and what is kept was run with this one.
    ladder = _Ladder(project, cell, runner, use_oracle, earlier)
    keep = _reusable_rungs(ladder.inputs, cell, earlier, runner, use_oracle) if resume else set()
    if earlier and earlier.rungs["locked"].unavailable and not without_libtpu:
        keep.discard("locked")  # libtpu's pin can now be checked too.

    if "locked" in keep:
        ladder.carry("locked")
    else:
        ladder.check_lock()
    if ladder.rungs["locked"].result == "failed":
        return ladder.finish()
    if without_libtpu:
        ladder.skip_for_lack_of(locking.LIBTPU)
        return ladder.finish()

    environment = None
    if _runnable_rungs(project, cell, runner) - {"locked"} <= keep:
        ladder.carry("built")
    else:
        # Any other rung needs the environment, and so checks what was built once more.
        rung, environment, facts = rungs.built_rung(project, cell, runner, allowed)
        ladder.record("built", rung, **facts)
        if environment is None:
            return ladder.finish()
        if earlier and _platform(earlier) != _platform(ladder.evidence()):
            keep = set()  # One file of evidence describes one environment.
    ladder.climb(environment, keep)
    return ladder.finish()


def verify_this_interpreter(
    project: Project, use_oracle: bool, benchmark: bool | None, options: BenchmarkOptions
) -> Evidence:
    """Evidence for a row of its own, under the versions that are really installed.

    With `benchmark` unset, there is one if JAX is to use a GPU or TPU here.
    """
    inventory = take_inventory(native(project), project)
    if "jax" not in inventory.packages:
        raise InputError(f"The native runner needs JAX, and {sys.executable} has none.")
    jax = inventory.packages["jax"]
    name = slug(f"native-{inventory.accelerator}-jax{jax}-py{series_of(inventory.python)}")
    # Not validated, since an interpreter may have any Python and a local build of JAX.
    cell = Cell.model_construct(
        name=name, accelerator=inventory.accelerator, python=inventory.python, jax=jax
    )
    ladder = _Ladder(project, cell, "native", use_oracle, None, is_locked=False)
    ladder.fields["packages"] = inventory.packages
    ladder.rungs["locked"] = ladder.rungs["built"] = not_run("No lock describes this interpreter.")
    if _has_benchmark(project, cell.accelerator, benchmark):
        ladder.climb_with_benchmark(native(project), options)
    else:
        ladder.climb(native(project), keep=set())
    on_device = ladder.fields.get("device_proofs")
    if on_device:  # Each kind of device gets its own row.
        ladder.fields["cell"] = slug(f"{name}-{on_device.devices}")
    return ladder.finish()


def _has_benchmark(project: Project, accelerator: Accelerator, asked: bool | None) -> bool:
    """Raises if one is `asked` for and can't be run. A GPU's row never gets a CPU's speed."""
    if asked is False or (asked is None and accelerator == "cpu"):
        return False
    obstacle = why_unavailable(accelerator)
    if accelerator != "cpu" and rungs.caller_hides_devices():
        obstacle = obstacle or "JAX was not asked to use an accelerator."
    if not project.settings.runs_the_proofs or sys.platform != "linux":
        obstacle = "It is only for jaxproof itself, on Linux."
    if asked and obstacle:
        raise UnavailableError(f"The benchmark can't run here. {obstacle}")
    return obstacle is None


def is_complete(
    project: Project,
    inputs: RungInputs,
    cell: Cell,
    earlier: Evidence,
    runner: RunnerName,
    use_oracle: bool,
) -> bool:
    """Whether verifying `cell` again on this machine could add nothing to `earlier`."""
    if project.change_since(cell, earlier) or inputs.stale(cell, earlier):
        return False
    if earlier.surprise(cell):
        return cell.is_excluded
    if earlier.unavailable:
        return runner != "native" and locking.index_lacks_libtpu(project, cell)
    try:
        runnable = _runnable_rungs(project, cell, runner)
    except UnavailableError:  # There is a GPU, and no engine to reach it with.
        runnable = set(project.required_rungs(cell))
    return runnable <= _reusable_rungs(inputs, cell, earlier, runner, use_oracle)


def _require_native_match(project: Project, cell: Cell) -> list[str]:
    """Raise unless this interpreter is `cell`. Returns what else it may hold: the add-ons."""
    allowed = [pin for name in project.settings.add_ons for pin in project.add_on_lock(name).pins()]
    inventory = take_inventory(native(project), project)
    differences = inventory.departures(cell, project.lock(cell.name).pins(), allowed)
    if differences:
        title = f"This interpreter is not {cell.name}. To verify it as it is, name no cell."
        raise InputError(listing(title, differences, limit=5))
    return allowed


def _runnable_rungs(project: Project, cell: Cell, runner: RunnerName) -> set[RungName]:
    """The rungs that apply to `cell`, and that this machine has the hardware for."""
    runnable = set(project.required_rungs(cell))
    if not isinstance(cell, KnownBroken) and not runners.device_obstacle(project, cell, runner):
        runnable.add("ran_on_device")
    return runnable


def _reusable_rungs(
    inputs: RungInputs, cell: Cell, earlier: Evidence | None, runner: RunnerName, use_oracle: bool
) -> set[RungName]:
    """The rungs of `earlier` that running again could add nothing to."""
    is_known_broken = isinstance(cell, KnownBroken)
    if earlier is None or (is_known_broken and earlier.surprise(cell)):
        return set()
    expected = ("passed", "failed") if is_known_broken else ("passed",)
    reusable = {name for name, rung in earlier.rungs.items() if rung.result in expected}
    reusable -= set(inputs.stale(cell, earlier))
    if runner != earlier.runner:
        reusable &= {"locked"}
    if use_oracle and earlier.proofs and earlier.proofs.corpus.origin != "oracle":
        reusable.discard("proved")
    return reusable


def _platform(evidence: Evidence) -> tuple[str, str | None]:
    """What a lock leaves open: Python's patch release, and the base image."""
    return evidence.python, evidence.image.base if evidence.image else None


class _Ladder:
    """One cell's evidence, as it is gathered. A rung that is never reached stays `not_run`."""

    def __init__(
        self,
        project: Project,
        cell: Cell,
        runner: RunnerName,
        use_oracle: bool,
        earlier: Evidence | None,
        *,
        is_locked: bool = True,
    ):
        self._project = project
        self._cell = cell
        self._runner = runner
        self._use_oracle = use_oracle
        self._earlier = earlier
        self._started = time.monotonic()
        self.inputs = RungInputs(project)
        self._is_locked = is_locked
        self._digests = self._rung_digests(self.inputs)  # `finish` compares them again.
        self.rungs = dict.fromkeys(RUNGS, not_run("An earlier rung failed."))
        self.fields: dict[str, Any] = {
            "cell": cell.name,
            "accelerator": cell.accelerator,
            "jax": cell.jax,
            "python": cell.python,
            "runner": runner,
            "hardware": hardware(),
            "source_sha256": self.inputs.source_digest,
            "lock_sha256": project.lock(cell.name).digest if is_locked else None,
            "containers_sha256": project.containers_digest() if runner == "docker" else None,
            "procedure_sha256": cell.procedure_digest,
        }

    def check_lock(self) -> None:
        rung = locking.check_lock(self._project, self._cell)
        platforms = locking.other_platforms(self._project, self._cell)
        self.record(
            "locked", rung, also_resolves=list(platforms) if rung.result == "passed" else []
        )

    def climb(self, environment: Environment | None, keep: set[RungName]) -> None:
        """The rungs above `built`. There is no `environment` only if none of them is to be run."""
        cell = self._cell
        runnable = _runnable_rungs(self._project, cell, self._runner)
        for name in RUNGS[2:]:
            if name == "ran_on_device" and name in runnable and cell.accelerator == "cpu":
                self.rungs[name] = self.rungs["proved"]  # The CPU is this cell's device.
            elif name in keep:
                self.carry(name)
            elif name in runnable and environment is not None:
                self._run_and_record(name, environment)
            else:
                self.rungs[name] = not_run(self._reason_to_skip(name))

    def climb_with_benchmark(self, environment: Interpreter, options: BenchmarkOptions) -> None:
        """Within a time limit, which leaves none for the rungs that stand in for a device."""
        is_cpu = self._cell.accelerator == "cpu"
        name: RungName = "proved" if is_cpu else "ran_on_device"

        def prove(seconds: float) -> None:
            self._run_and_record(name, environment, f"--seconds={seconds:.0f}")

        with tempfile.TemporaryDirectory(prefix="jaxproof-benchmark-") as scratch:
            benchmark = DeviceBenchmark(environment, self._cell.accelerator, options, Path(scratch))
            for other in ("proved", "libraries", "compiled"):
                reason = "The time went to the device itself. --no-benchmark runs this too."
                self.rungs[other] = not_run(self._reason_to_skip(other) if is_cpu else reason)
            if not is_cpu:
                self._run_and_record("libraries", environment)
            found = self.fields["benchmark"] = benchmark.run(prove)

        if found.failures and self.rungs[name].result != "failed":
            self.record(name, failed(listing("The benchmark's runs failed:", found.failures)))
        self.rungs["ran_on_device"] = self.rungs[name]

    def skip_for_lack_of(self, package: str) -> None:
        """An environment without `package` is not the cell, so nothing from `built` on is run."""
        cell, earlier = self._cell, self._earlier
        keep: set[RungName] = set()
        if earlier and not self._project.change_since(cell, earlier):
            # What another machine found stays while it holds, and a failure until it is run again.
            stale = self.inputs.stale(cell, earlier)
            for name, rung in earlier.rungs.items():
                if rung.result == "failed" or (rung.result == "passed" and name not in stale):
                    keep.add(name)
        reason = f"The package index does not serve {package}."
        for name in RUNGS[1:]:
            if name in keep:
                self.carry(name)
            elif name in self._project.required_rungs(cell):
                self.rungs[name] = Rung(result="not_run", reason=reason, unavailable=package)
            elif name == "ran_on_device":  # Not marked, since no gate or release waits for it.
                self.rungs[name] = not_run(why_unavailable(cell.accelerator) or reason)
            else:
                self.rungs[name] = not_run(self._reason_to_skip(name))

    def record(self, name: RungName, rung: Rung, **fields: Any) -> None:
        """Note a rung that has just been tried, and what it measured."""
        if rung.result != "not_run":
            origin = RungOrigin(
                date=_now(),
                hardware=self.fields["hardware"],
                source_sha256=self.fields["source_sha256"],
                lock_sha256=self.fields["lock_sha256"],
                inputs_sha256=self._digests[name],
            )
            rung = rung.model_copy(update={"origin": origin})
        self.rungs[name] = rung
        self.fields.update(fields)

    def carry(self, name: RungName) -> None:
        """Take a rung from the earlier evidence, with its own date and measurements."""
        assert self._earlier is not None
        log.info("Keeping the earlier result of `%s` in %s.", name, self._cell.name)
        self.rungs[name] = self._earlier.rungs[name]
        self.fields.update({field: getattr(self._earlier, field) for field in _FIELDS[name]})

    def finish(self) -> Evidence:
        """The evidence to save, once every rung has had its turn."""
        # The source, tests and locks were read after their digests were taken.
        now = RungInputs(self._project)
        is_same_source = now.source_digest == self.inputs.source_digest
        if not is_same_source or self._rung_digests(now) != self._digests:
            changed = sorted({name for name, _ in now.tests.items() ^ self.inputs.tests.items()})
            hint = f" {changed[0]} has changed. If it is a log, name it *.log." if changed else ""
            raise UnavailableError(
                f"{self._project.name} was edited while {self._cell.name} was being "
                f"verified, so nothing is recorded. Verify it again.{hint}"
            )
        self._keep_failures()
        return self.evidence()

    def evidence(self) -> Evidence:
        results = dict(self.rungs)
        earlier = self._earlier.rungs if self._earlier else {}
        for name, before in earlier.items():
            if results[name].result == "not_run":
                last_pass = before.origin if before.result == "passed" else before.last_pass
                results[name] = results[name].model_copy(update={"last_pass": last_pass})
        seconds = round(time.monotonic() - self._started, 1)
        return Evidence(**self.fields, rungs=results, date=_now(), seconds=seconds)

    def _rung_digests(self, inputs: RungInputs) -> dict[RungName, str]:
        cell = self._cell if self._is_locked else None
        return {name: inputs.digest(cell, name, self._runner) for name in RUNGS}

    def _keep_failures(self) -> None:
        """A failure stands until its rung is run again, or the environment is another."""
        cell, earlier = self._cell, self._earlier
        # A known-broken cell's script is `not_run` when it has run and no longer fails.
        if not earlier or isinstance(cell, KnownBroken):
            return
        if self._project.change_since(cell, earlier):
            return
        applicable: set[RungName] = {*self._project.required_rungs(cell), "ran_on_device"}
        for name in applicable:
            if self.rungs[name].result == "not_run" and earlier.rungs[name].result == "failed":
                self.carry(name)

    def _run_and_record(self, name: RungName, environment: Environment, *options: str) -> None:
        log.info("Running the rung `%s` in %s.", name, self._cell.name)
        with redirect_stdout(sys.stderr):  # stdout is kept for the result.
            rung, measured = self._run(name, environment, *options)
        self.record(name, rung, **{_FIELDS[name][0]: measured})

    def _run(self, name: RungName, environment: Environment, *options: str) -> tuple[Rung, object]:
        """`options` are for the proofs."""
        project, cell = self._project, self._cell
        if name == "libraries":
            if not project.settings.libraries:  # Only a known-broken cell gets here.
                raise InputError(f"{cell.name} needs a `script` that shows its failure.")
            return rungs.libraries_rung(environment, project.settings.libraries, cell.accelerator)
        if name == "compiled" and project.settings.compile:
            return rungs.compiled_rung(environment, project.settings.compile, cell.accelerator)
        locked = cell if self._is_locked else None
        if name == "ran_on_device":
            return rungs.prove_on_device(
                project, environment, self._oracle, cell.accelerator, *options, cell=locked
            )
        if isinstance(cell, KnownBroken) and cell.script is not None:
            return rungs.script_rung(environment, cell.script), None
        return rungs.prove(project, environment, self._oracle, *options, cell=locked)

    def _reason_to_skip(self, name: RungName) -> str:
        cell = self._cell
        if isinstance(cell, KnownBroken):
            return "A known-broken cell runs only its reproduction."
        if cell.accelerator == "cpu":
            return "A CPU cell has no accelerator."
        if name == "ran_on_device":
            return str(runners.device_obstacle(self._project, cell, self._runner))
        return f"{self._project.name} has no such check."

    @cached_property
    def _oracle(self) -> Oracle | None:
        """Built on first use, since torch takes gigabytes and only the proofs need it."""
        return Oracle.build(self._project) if self._use_oracle else None


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
