"""The checks in a built cell: its packages, the proofs and their oracle, libraries, compiling.

The first rung, `locked`, needs nothing built and is in `locking`.
"""

import logging
import os
import platform
import tempfile
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from filelock import FileLock
from packaging.utils import canonicalize_name

from jaxproof.io import files
from jaxproof.io.errors import InputError, JaxproofError, UnavailableError, listing
from jaxproof.io.hardware import VISIBLE_GPUS, processor, why_unavailable
from jaxproof.matrix import contents, runners, witness
from jaxproof.matrix.cells import PLUGINS, Accelerator, Cell, series_of
from jaxproof.matrix.evidence import (
    Compilation,
    Libraries,
    Proofs,
    ReferenceCorpus,
    Rung,
    RunnerName,
    failed,
    not_run,
    passed,
)
from jaxproof.matrix.locks import Pins, pin_differences
from jaxproof.matrix.project import Project
from jaxproof.matrix.runners import interpreter
from jaxproof.matrix.runners.environment import (
    Command,
    Environment,
    error_in,
    last_error,
    run_and_keep_output,
    run_for_json,
)

log = logging.getLogger(__name__)

# Reversed, so that of two copies of a distribution the one that would be imported wins.
_LIST_PACKAGES = """
import importlib.metadata, json, platform, sys
found = {each.name: each.version for each in reversed(list(importlib.metadata.distributions()))}
with open(sys.argv[1], "w") as file:
    json.dump({"python": platform.python_version(), "packages": found}, file)
"""

_CASES_PER_FAMILY = 6
_SHIPPED_PER_FAMILY = 3
_SHIPPED_SEED = 1

_REPORT_BACKEND = """
import json, sys, jax
found = {"platform": jax.default_backend()}
with open(sys.argv[1], "w") as file:
    json.dump(found, file)
"""

_ON_THE_CPU = {"JAX_PLATFORMS": "cpu"}


@dataclass(frozen=True)
class Inventory:
    """The versions that an environment really has."""

    python: str
    packages: Pins

    @property
    def accelerator(self) -> Accelerator:
        return next((kind for kind, plugin in PLUGINS.items() if plugin in self.packages), "cpu")

    def departures(self, cell: Cell, locked: Pins, allowed: Collection[str] = ()) -> list[str]:
        """Every way in which this is not exactly `cell`. It may also hold those in `allowed`."""
        extra = set(allowed) - locked.keys()
        found = {name: version for name, version in self.packages.items() if name not in extra}
        differences = pin_differences(locked, found)
        if series_of(self.python) != cell.python:
            differences.insert(0, f"Python: the cell has {cell.python}, found {self.python}")
        return differences


def take_inventory(environment: Environment, project: Project) -> Inventory:
    """The project, its local packages and pip are left out, since no lock has them."""
    found = run_for_json(environment, "-c", _LIST_PACKAGES)
    packages = {str(canonicalize_name(name)): v for name, v in found["packages"].items()}
    for name in (*project.needs().local, "pip"):
        packages.pop(name, None)
    return Inventory(found["python"], dict(sorted(packages.items())))


def hardware() -> str:
    """This machine, as evidence describes it."""
    parts = [f"{platform.system()} {platform.machine()}", processor(), f"{os.cpu_count()} cores"]
    return ", ".join(filter(None, parts))


def shipped_corpus(project: Project) -> Path:
    """The smaller corpus in the package, for proving a cell without torch."""
    return project.package / "proofs" / "reference"


@dataclass(frozen=True)
class Oracle:
    """transformers on torch. It makes the proofs' reference cases, and loads what they export."""

    project: Project
    environment: interpreter.Interpreter

    @classmethod
    def build(cls, project: Project) -> Self:
        venv = interpreter.venv(project, "oracle")
        # It reads only folders. Online, importing bitsandbytes would ask the hub for a kernel.
        return cls(project, replace(venv, variables={**venv.variables, "HF_HUB_OFFLINE": "1"}))

    def corpus(self) -> Path:
        """The full corpus. It is generated again only when the oracle's lock or code changes."""
        proofs = self.project.package / "proofs"
        own = [path for path in sorted(proofs.glob("oracle/*.py")) if path.stem != "torch_steps"]
        code = [proofs / "strategies.py", proofs / "cases.py", *own]
        lock = self.project.lock("oracle")
        key = files.digest(
            lock.digest, [files.file_digest(path) for path in code], _CASES_PER_FAMILY
        )
        folder = files.cache_home() / "corpus" / key[:12]
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                log.info("Generating the oracle's reference cases.")
                self._run("corpus", folder, "--per-family", str(_CASES_PER_FAMILY))
        return folder

    def regenerate_shipped_corpus(self) -> None:
        size = ["--per-family", str(_SHIPPED_PER_FAMILY), "--seed", str(_SHIPPED_SEED)]
        self._run("corpus", shipped_corpus(self.project), *size)

    def judge(self, exports: Path) -> dict[str, str | None]:
        """For each export, what is wrong with it in transformers, or None."""
        with tempfile.TemporaryDirectory() as folder:
            report = Path(folder) / "report.json"
            self._run("exports", exports, "--report", report)
            return files.read_json(report)

    def _run(self, *arguments: str | Path) -> None:
        command = Command(
            ["-m", "jaxproof.proofs.oracle", *arguments],
            variables={"HYPOTHESIS_STORAGE_DIRECTORY": str(files.cache_home() / "hypothesis")},
        )
        code = self.environment.run(command)
        if code != 0:
            raise UnavailableError(f"The oracle exited with {code}. --no-oracle does without it.")


def built_rung(
    project: Project, cell: Cell, runner: RunnerName, allowed: Collection[str] = ()
) -> tuple[Rung, Environment | None, dict[str, Any]]:
    """Build the cell, and check that it holds its lock and nothing else but what is `allowed`."""
    try:
        environment = runners.build(project, cell, runner)
        inventory = take_inventory(environment, project)
    except (UnavailableError, InputError):  # Neither is evidence against the cell.
        raise
    except JaxproofError as error:
        return failed(str(error)), None, {}
    facts = {"image": environment.image, "python": inventory.python}
    differences = inventory.departures(cell, project.lock(cell.name).pins(), allowed)
    if differences:
        return failed(listing("What was built is not the lock:", differences, limit=5)), None, facts
    return passed(), environment, facts


def prove(
    project: Project,
    environment: Environment,
    oracle: Oracle | None,
    *options: str,
    accelerator: Accelerator = "cpu",
    cell: Cell | None = None,
) -> tuple[Rung, Proofs | None]:
    """The `proved` rung: run the project's test command, with `options` after it.

    There is no `cell` for an interpreter that no lock describes.
    """
    settings = project.settings
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tests, notes = folder / "tests", folder / "witness"
        # In a copy, the tests can neither change the project nor see an edit to it.
        has_files = contents.copy_for_tests(project, tests, cell.python if cell else None)
        variables = {"PYTEST_ADDOPTS": ""} | ({"PYTHONSAFEPATH": ""} if has_files else {})
        arguments, reads = [], []
        if settings.runs_the_proofs:
            arguments += [f"--report={folder / 'report.json'}", f"--exports={folder / 'exports'}"]
            if oracle:
                reads.append(oracle.corpus())
                arguments.append(f"--corpus={reads[0]}")
            if accelerator != "cpu":
                arguments.append("--on-device")
        command = Command(
            settings.test_command(*arguments, *options),
            is_python=False,
            reads=reads,
            writes=[folder],
            variables=variables | (_ON_THE_CPU if accelerator == "cpu" else {}),
            accelerator=accelerator,
            network=settings.network,
            working_dir=tests,
        )
        if settings.runs_the_proofs:  # They make a report of their own.
            started = time.monotonic()
            code = environment.run(command)
            return _judge_proofs(project, oracle, folder, code, time.monotonic() - started)

        witness.install(notes)
        code, output = run_and_keep_output(environment, replace(command, packages=[notes]))
        if code != 0:  # Evidence is published, so the copy's path is cut.
            problem = f"exited with {code}. {error_in(output.replace(f'{tests}/', ''))}".strip()
        else:
            problem = witness.why_not_a_pass(notes, output, cell.jax if cell else None) or ""
    return failed(f"`{settings.test}` {problem}") if problem else passed(), None


def prove_on_device(
    project: Project,
    environment: Environment,
    oracle: Oracle | None,
    accelerator: Accelerator = "cpu",
    *options: str,
    cell: Cell | None = None,
) -> tuple[Rung, Proofs | None]:
    """The `ran_on_device` rung: the same tests, once JAX is known to be using the accelerator."""
    # The system is asked before JAX is, because libtpu would look for a TPU on the network.
    if obstacle := why_unavailable(accelerator):
        return not_run(obstacle), None
    try:
        backend = run_for_json(environment, "-c", _REPORT_BACKEND, accelerator=accelerator)
    except JaxproofError as error:
        return failed(f"JAX does not start on the device. {error}"), None
    if backend["platform"] == "cpu":
        # A container doesn't inherit the caller's variables, so they can't be the cause there.
        if accelerator == "cpu" or (environment.runner != "docker" and caller_hides_devices()):
            return not_run("JAX was not asked to use an accelerator."), None
        return failed("This machine has the device, and JAX fell back to the CPU."), None
    return prove(project, environment, oracle, *options, accelerator=accelerator, cell=cell)


def libraries_rung(
    environment: Environment, command: Sequence[str], accelerator: Accelerator
) -> tuple[Rung, Libraries | None]:
    """The CUDA or TPU libraries load, their symbols resolve, and their versions suit JAX."""
    try:
        report = run_for_json(environment, *command, accelerator)
    except JaxproofError as error:
        return failed(str(error)), None
    problems = report.pop("problems")
    rung = failed(listing("The libraries are wrong:", problems, limit=5)) if problems else passed()
    return rung, Libraries(**report)


def compiled_rung(
    environment: Environment, command: Sequence[str], accelerator: Accelerator
) -> tuple[Rung, list[Compilation]]:
    """The train step compiles ahead of time, for devices that need not be present."""
    try:
        report = run_for_json(environment, *command, accelerator)
    except JaxproofError as error:
        return failed(str(error)), []
    return passed(), [Compilation(**each) for each in report["compilations"]]


def script_rung(environment: Environment, script: str) -> Rung:
    """A known-broken cell's reproduction. Its success proves nothing, so it can only fail."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "output"
        code = environment.run(Command(["-c", script], variables=_ON_THE_CPU, output=output))
        return failed(last_error(output, code)) if code else not_run("Its script did not fail.")


def _judge_proofs(
    project: Project, oracle: Oracle | None, folder: Path, code: int, seconds: float
) -> tuple[Rung, Proofs | None]:
    """Read the proofs' report in `folder`, and have the oracle load the models they exported."""
    if not (folder / "report.json").exists():
        return failed(f"The proofs exited with {code} before they could report."), None
    report = files.read_json(folder / "report.json")
    if report.get("is_cut_off") and not report["failures"]:
        done = f"after {report['counts']['passed']} had passed"
        return not_run(f"The proofs were cut off {done}. Allow more time with --minutes."), None
    export_errors = oracle.judge(folder / "exports") if oracle else {}
    corpus = oracle.corpus() if oracle else shipped_corpus(project)
    proofs = Proofs(
        **report["counts"],
        devices=report["devices"],
        attention=report["attention"],
        drift=report["drift"],
        seconds=round(seconds, 1),
        corpus=ReferenceCorpus(
            origin="oracle" if oracle else "shipped",
            sha256=files.digest(files.file_digests(corpus)),
            cases=len(list(corpus.iterdir())),
        ),
        exports_loaded_by_oracle=sum(error is None for error in export_errors.values()),
    )

    problems = list(report["failures"])
    problems += [f"export {name}: {error}" for name, error in export_errors.items() if error]
    # No failure is not enough: a run that did less than it should must not pass.
    if not problems and (code != 0 or proofs.passed == 0):
        problems.append(f"pytest exited with {code} after {proofs.passed} tests")
    exports, cases = len(export_errors), proofs.corpus.cases
    if not problems and oracle and exports < cases:
        problems.append(f"the oracle got {exports} exports for {cases} cases")
    if problems:
        return failed(listing("The proofs failed:", problems, limit=5)), proofs
    return passed(), proofs


def caller_hides_devices() -> bool:
    on_the_cpu = os.environ.get("JAX_PLATFORMS", "").startswith("cpu")
    return on_the_cpu or os.environ.get(VISIBLE_GPUS) in ("", "-1")
