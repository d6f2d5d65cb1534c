"""`examine`, which judges an interpreter, a list of packages or a log."""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from jaxproof.doctor.cells import is_whole_cell, judged_by_matrix
from jaxproof.doctor.dependents import UNUSED_IN_A_CELL, only_for_haliax, softened
from jaxproof.doctor.ecosystem import pairs
from jaxproof.doctor.ecosystem.index import Index
from jaxproof.doctor.ecosystem.lists import resolve_list
from jaxproof.doctor.ecosystem.remedies import DOES_NOT_RESOLVE, with_pinned_remedies
from jaxproof.doctor.findings import Problem, Remedy, deduplicated, to_findings
from jaxproof.doctor.hazards import hazards_in
from jaxproof.doctor.installation import Installation
from jaxproof.doctor.installers import Installer
from jaxproof.doctor.live import LiveCheck
from jaxproof.doctor.logs import Log
from jaxproof.doctor.machine import HostMachine
from jaxproof.doctor.probing import DEFAULT_TIMEOUT, Prober
from jaxproof.doctor.report import NearestCell, Report
from jaxproof.doctor.versions import FOUNDATIONS, LIBRARIES, STEPS, Versions
from jaxproof.io.errors import InputError, UnavailableError
from jaxproof.matrix import pin_lists
from jaxproof.matrix.cells import PYTHONS
from jaxproof.matrix.pin_lists import abridged


def examine(
    python: str | os.PathLike[str] | None = None,
    *,
    requirements: str | os.PathLike[str] | None = None,
    explain: str | os.PathLike[str] | None = None,
    output: str | os.PathLike[str] = ".",
    timeout: float = DEFAULT_TIMEOUT,
    offline: bool = False,
) -> Report:
    """Examine a JAX environment, as `jaxproof doctor` does. Nothing in it is changed.

        report = examine()                           # this interpreter
        report = examine("~/venvs/old")              # another, which needs no jaxproof
        report = examine(requirements="freeze.txt")  # a list of packages
        report = examine(explain="train.log")        # a traceback, or a whole log

        for finding in report.findings:
            print(finding.severity, finding.message, finding.remedy)

    An interpreter is probed in child processes, so a crash or a hang is only another finding. They
    see what is on disk, and not what this process has already imported.

    Args:
        python: An interpreter of 3.9 or later, or its venv's folder.
        requirements: A file that pip, uv, Poetry or conda wrote. "-" is the standard input.
        explain: A log's file. With `python` or `requirements`, their versions rule out other
            causes of the same message.
        output: Where a run would be saved. Its disk is checked.
        timeout: Seconds for each probe, after which it counts as hung, and to resolve a list.
        offline: Don't ask the package index whether a list and the fixes resolve.

    Raises:
        InputError: A file can't be read, or `python` is no interpreter. A broken environment
            raises nothing: see `Report.has_errors`.
    """
    log_path = Path(explain) if explain else None
    if python and requirements:
        raise InputError("Give --python or --requirements, not both.")
    if not timeout > 0:
        raise InputError(f"The timeout must be more than 0 seconds, not {timeout:g}.")
    index = None if offline else Index(timeout)
    if requirements:
        if Path(requirements) == log_path == pin_lists.STDIN:
            raise InputError("Only one of --requirements and --explain can read stdin.")
        found = _examine_list(Path(requirements), log_path, index)
    elif log_path and not python:
        found = _examine_log(log_path)
    else:
        executable = _find_executable(Path(python)) if python else sys.executable
        found = _examine_interpreter(Prober(executable, timeout), Path(output), log_path)
    return found.report(index)


@dataclass
class _Examination:
    """What the checks have found so far."""

    subject: str
    versions: Versions
    installer: Installer
    problems: list[Problem]
    passed: list[str] = field(default_factory=list)
    not_run: list[str] = field(default_factory=list)
    nearest: NearestCell | None = None
    likely_python: str | None = None  # The one on which a list resolved.

    def explain(self, log: Log) -> None:
        if causes := log.causes(self.versions):
            self.problems[:0] = causes  # Of two alike, the first is kept, and a log tells more.
            return
        text = "The log shows no failure that the doctor knows. A live check may find the cause."
        self.problems.append(_note("not-recognised", text))
        self.not_run.append("explain the log")

    def add_pairs(self) -> None:
        """What the table says of versions that can't be tried here."""
        self.problems += pairs.broken_pairs(self.versions, self.problems)
        self.problems += pairs.excluded_pairs(self.versions, self.problems)

    def report(self, index: Index | None) -> Report:
        if self.installer.tool == "conda":  # Its channels have other releases.
            index = None
        if index:
            index.renew()
        problems = deduplicated(self.problems)
        problems = with_pinned_remedies(problems, self.versions, index, self.likely_python)
        fixes = [each.remedy for each in problems if each.severity != "info"]
        if any(remedy.install or remedy.upgrade for remedy in fixes):
            if index is None or index.has_failed:
                self.not_run.append("resolve the fixes")
            elif not any(DOES_NOT_RESOLVE in each.text for each in problems):
                self.passed.append("resolve the fixes")
        findings = to_findings(problems, self.versions, self.installer)
        return Report(self.subject, findings, self.passed, self.not_run, self.nearest)


def _examine_interpreter(prober: Prober, output: Path, log_path: Path | None) -> _Examination:
    machine = HostMachine.here()
    installation = Installation.of(prober)
    versions = Versions.installed(installation, machine.gpus)
    subject = f"{installation.executable}, Python {installation.python}"
    found = _Examination(subject, versions, installation.installer, hazards_in(versions))
    if log_path:
        found.explain(Log(_read_log(log_path), installation.modules))
    live = LiveCheck(prober, installation, versions, has_gpu=bool(machine.gpus))
    live.run()
    found.passed += live.passed
    found.not_run += live.not_run
    problems = [
        *found.problems,
        *live.problems,
        *machine.problems(versions, output),
        *installation.overwritten_files(),
        *installation.stale_records(),
        *installation.shadowed_libraries(live.loaded_files),
    ]
    problems = _with_unmet_requirements(problems, installation)
    # A step that has just passed here counts for more than the table's run of it.
    broken = pairs.broken_pairs(versions, problems)
    problems += [each for each in broken if STEPS[each.packages[0]] not in live.passed_steps]
    # With a log, something has failed already, and any fault may be the cause.
    if STEPS["haliax"] in live.passed_steps and not log_path:
        unused = only_for_haliax(
            installation, runs_jaxproof=installation.executable == sys.executable
        )
        problems = [softened(each, unused) for each in deduplicated(problems)]

    # With a CPU-only JAX beside a device, the cell to offer is one that uses the device.
    accelerator = versions.accelerator
    if accelerator == "cpu" and (machine.gpus or machine.has_tpu):
        accelerator = "tpu" if machine.has_tpu else "cuda12"
    if "jax" not in versions:
        remedy = Remedy(install=("jax" if accelerator == "cpu" else f"jax[{accelerator}]",))
        problems.append(Problem("jax-missing", "error", ("jax",), "JAX is not installed.", remedy))
    found.problems, found.nearest = judged_by_matrix(problems, versions, accelerator)
    return found


def _examine_list(path: Path, log_path: Path | None, index: Index | None) -> _Examination:
    subject = pin_lists.display_name(path)
    listed = pin_lists.read_pin_list(path)
    versions = Versions.listed(listed.packages)
    # Any lone word is a valid requirement, so prose can look like a list with no versions.
    if not versions.known or (listed.skipped and not any(versions.known.values())):
        advice = "Give the output of `pip freeze` or `conda list`."
        raise InputError(f"{subject} lists no packages. {advice}")

    log = Log(_read_log(log_path)) if log_path else None
    if log:
        stated = log.stated_versions
        versions |= {name: stated[name] for name in stated if not versions.known.get(name)}
    installer = _installer_of(listed, path, versions)
    pythons = [each for each in PYTHONS if listed.admits_python(each)]
    # `uv add` has to suit the oldest Python that the project admits.
    is_settled = len(pythons) == 1 or installer.tool == "uv-project"
    if listed.requires_python and pythons and is_settled and not versions.python:
        versions |= {"python": f"{pythons[0]}.*"}
    found = _Examination(subject, versions, installer, hazards_in(versions))
    if log:
        found.explain(log)
    found.add_pairs()
    installed = _add_resolution(found, listed, index)

    if listed.skipped:
        more = f", and {len(listed.skipped) - 1} more" if len(listed.skipped) > 1 else ""
        text = f"Not understood: {listed.skipped[0].where}{more}."
        found.problems.append(_note("lines-skipped", text))
    if unpinned := [name for name in LIBRARIES if name in versions and not installed.known[name]]:
        text = f"The list does not pin {', '.join(unpinned)}, so many checks could not be made."
        found.problems.append(_note("not-pinned", text))
    if "jax" not in installed:
        found.problems.append(_note("jax-missing", "The list has no JAX."))
    if unjudged := pairs.unjudged(installed):
        found.not_run.append(f"look up {' and '.join(unjudged)} with this JAX (not in the table)")
    found.not_run.append("import its packages")
    found.problems, found.nearest = judged_by_matrix(found.problems, versions, versions.accelerator)
    if found.nearest and is_whole_cell(found.nearest, versions) and not log:
        found.problems = [softened(each, UNUSED_IN_A_CELL) for each in deduplicated(found.problems)]
    return found


def _add_resolution(
    found: _Examination, listed: pin_lists.PinList, index: Index | None
) -> Versions:
    """Resolve the list, and judge what that adds. Returns what a fresh install would hold."""
    versions = found.versions
    if index is None or found.installer.tool == "conda":
        found.not_run.append("resolve the list")
        return versions
    try:
        resolution = resolve_list(listed, versions, index)
    except UnavailableError:
        found.not_run.append("resolve the list (the index did not answer in time)")
        return versions
    found.likely_python = resolution.python
    if names := sorted(resolution.without_wheels):
        found.not_run.append(f"resolve {abridged(names)} (no wheel on the index)")
    if names := sorted(resolution.not_looked_up):
        found.not_run.append(f"resolve {abridged(names)} (not from the index)")
    errors = [each for each in found.problems if each.severity == "error"]
    for problem in resolution.problems(versions):
        # The fix for such an error moves whatever has to move with it.
        if not any(_is_same_conflict(problem, error) for error in errors):
            found.problems.append(problem)
    if not resolution.conflicts and not resolution.without_wheels.keys() & set(LIBRARIES):
        found.passed.append("resolve the list")
    installed = resolution.installed(versions)
    fresh = list(_of_a_fresh_install(installed, versions, found.problems))
    found.problems += fresh
    found.versions |= {
        n: installed.known[n] for each in fresh for n in each.names if n in installed
    }
    return installed


def _is_same_conflict(conflict: Problem, error: Problem) -> bool:
    shared = conflict.names.intersection(error.packages) - {"jax"}
    return bool(shared) or set(conflict.packages) <= error.names | {"jax"}


def _of_a_fresh_install(
    installed: Versions, versions: Versions, known: Sequence[Problem]
) -> Iterator[Problem]:
    """A list may be only a part of an environment, so a fault in what it omits is a warning."""
    problems = [each for each in hazards_in(installed) if each.severity != "info"]
    problems += pairs.broken_pairs(installed, [*known, *problems])
    for problem in deduplicated(problems):
        if not any(each.subsumes(problem) or problem.subsumes(each) for each in known):
            is_listed = all(name in versions for name in problem.packages)
            text = (
                f"The list leaves a version open, and this is what it takes today. {problem.text}"
            )
            yield replace(problem, text=text, severity=problem.severity if is_listed else "warning")


def _installer_of(listed: pin_lists.PinList, path: Path, versions: Versions) -> Installer:
    """conda only if it has installed JAX and each of the table's libraries."""
    libraries = {"jax", *STEPS} - set(FOUNDATIONS)
    relevant = [package for package in listed.packages if package.name in libraries]
    if all(package.is_from_conda for package in relevant or listed.packages):
        return Installer("conda")
    if path.name != "uv.lock":
        return Installer()
    oldest = next(filter(listed.admits_python, PYTHONS), None)
    # A lock may have another JAX for an older Python, and one pin can't suit both.
    is_forked = listed.requires_python and oldest not in versions.pythons_for(versions.exact("jax"))
    return Installer("uv" if is_forked else "uv-project")


def _examine_log(path: Path) -> _Examination:
    log = Log(_read_log(path))
    versions = Versions(log.stated_versions)
    errors = [each for each in hazards_in(versions) if each.severity == "error"]
    installer = Installer("conda" if log.in_conda else "pip")
    found = _Examination(pin_lists.display_name(path), versions, installer, errors)
    found.explain(log)
    found.add_pairs()
    found.not_run.append("examine the rest of the environment")
    return found


def _find_executable(python: Path) -> str:
    """It may be given as a name on the path, or as the environment's folder."""
    python = python.expanduser()
    if python.is_dir():
        python = python / "bin" / "python"
    if python.exists():
        return str(python.absolute())  # Not resolved, since a venv's Python is a link out of it.
    if found := shutil.which(python):
        return found
    raise InputError(f"There is no {python}. --python takes an interpreter or a venv's folder.")


def _read_log(path: Path) -> str:
    text = pin_lists.read_text(path)
    if not text.strip():
        advice = "Errors go to stderr, so save a log with `> log 2>&1`."
        raise InputError(f"{pin_lists.display_name(path)} is empty. {advice}")
    return text


def _note(kind: str, text: str) -> Problem:
    """Says that a list or a log told too little. The interpreter itself would tell more."""
    return Problem(kind, "info", (), text, Remedy(run="jaxproof doctor --python python"))


def _with_unmet_requirements(problems: list[Problem], installation: Installation) -> list[Problem]:
    """An unmet requirement is the likeliest cause of a failure that nothing else explains."""
    unmet = list(_unmet_requirements(installation))
    result = []
    for problem in problems:
        related = [each for each in unmet if each.names & problem.names]
        if problem.id in ("probe-failed", "missing-name", "missing-package") and related:
            result += [replace(each, severity="error", seen=problem.seen) for each in related]
        else:
            result.append(problem)
    blamed = {name for each in result if each.severity == "error" for name in each.packages}
    return result + [each for each in unmet if blamed.isdisjoint(each.packages)]


def _unmet_requirements(installation: Installation) -> Iterator[Problem]:
    """Only warnings, since a declared bound is often stricter than it has to be."""
    versions = Versions(installation.versions)
    markers = pin_lists.python_markers(installation.python)
    for library in LIBRARIES:
        declared = installation.requirements.get(library, ())
        for need in pin_lists.requirements_that_apply(declared, markers):
            name = canonicalize_name(need.name)
            if name in versions and versions.meets(name, str(need.specifier)) is not False:
                continue
            wanted = f"{need.name}{need.specifier}"
            state = "another version is installed" if name in versions else "it is missing"
            text = f"{library} needs {wanted}, and {state}."
            remedy = Remedy(install=(wanted,))
            yield Problem("unmet-requirement", "warning", (name,), text, remedy, (library,))
