"""Reproduces the doctor's hazards in real venvs, and tries on each the remedy that it prints."""

import logging
import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from unittest.mock import patch

from jaxproof.doctor.examination import Report, examine
from jaxproof.doctor.findings import Finding
from jaxproof.doctor.hazards import Hazard, Reproduction, known_hazards
from jaxproof.doctor.logs import one_line
from jaxproof.doctor.probing import NO_CLOUD
from jaxproof.io import files
from jaxproof.io.errors import InputError, JaxproofError, UnavailableError, last_exception, listing
from jaxproof.io.hardware import offline_libtpu_variables
from jaxproof.io.validation import suggestion
from jaxproof.matrix.project import Project
from jaxproof.matrix.scratch_venv import Venv, temporary_venv

log = logging.getLogger(__name__)

FORMAT = 1

_TIMEOUT = 900  # Seconds for one command, which may install CUDA.


def records(project: Project) -> dict[str, Any]:
    """What each hazard's last successful trial showed, by its id."""
    path = project.reproductions
    return files.read_versioned(path, FORMAT)["hazards"] if path.exists() else {}


def digest(hazard: Hazard) -> str:
    """Covers what a trial tests, and so leaves the wording and the ranges free to improve."""
    return files.digest(hazard.model_dump(mode="json", include={"reproduction", "remedy"}))


def reproduce(project: Project, ids: Sequence[str]) -> None:
    """Try the hazards in `ids`, or all that have a reproduction, and record each result."""
    hazards = {hazard.id: hazard for hazard in known_hazards() if hazard.reproduction}
    for name in ids:
        if name not in hazards:
            raise InputError(f"{name} is no hazard with a reproduction{suggestion(name, hazards)}")
    failures = []
    for name in ids or hazards:
        log.info("Reproducing %s.", name)
        record = None
        try:
            record = _run_trial(hazards[name])
            log.info("  %s\n  Repaired by: %s", record["error"], record["remedy"])
        except (UnavailableError, InputError):  # This machine's fault, not the hazard's.
            raise
        except JaxproofError as error:
            failures.append(f"{name}: {error}")
        # Written after each hazard, so that an interruption loses only one.
        merged = records(project) | {name: record}
        kept = {each: merged[each] for each in hazards if merged.get(each)}
        files.write_json(project.reproductions, {"format": FORMAT, "hazards": kept})
    if failures:
        raise JaxproofError(listing("These did not go as hazards.yaml says:", failures))


def _run_trial(hazard: Hazard) -> dict[str, Any]:
    """It must fail, be recognized from each kind of input, and work after the remedy."""
    started = time.monotonic()
    recipe = hazard.reproduction
    assert recipe is not None
    with temporary_venv(recipe.python) as venv, _as_a_terminal(venv):
        _build_broken(venv, recipe)
        code, output = _run("python reproduction.py")
        symptom = hazard.search(output)
        if code == 0 or (hazard.symptoms and not symptom):  # A silent failure has none.
            raise JaxproofError(f"It exits with {code}, and no symptom is in: {output[-1500:]}")
        Path("log").write_text(output, encoding="utf-8")
        _require("python -m pip list --format=freeze --disable-pip-version-check > before")

        reports = {"log": examine(explain="log")} if symptom else {}
        if hazard.when:
            reports["list"] = examine(requirements="before")
        reports["interpreter"] = examine("python", explain=None if hazard.when else "log")
        found = {kind: _expected_finding(hazard, each, kind) for kind, each in reports.items()}
        finding = found["interpreter"]
        remedy = finding.remedy.replace(shlex.quote(str(venv.python)), "python")

        _require(finding.remedy)
        _require("python reproduction.py")
        _require("python -m pip list --format=freeze --disable-pip-version-check > after")
        for left in examine("python").findings:
            if left.id == hazard.id or (left.severity == "error" and left.id != "jax-missing"):
                raise JaxproofError(f"After `{remedy}`, the doctor still finds: {left}")
        before, after = (set(Path(name).read_text().split()) for name in ("before", "after"))
        error = one_line(last_exception(output) or (symptom[0] if symptom else f"Exit code {code}"))
        error = error.replace(f"{venv.scratch}/", "")
    return {
        "sha256": digest(hazard),
        "date": datetime.now(UTC).date().isoformat(),
        "seconds": round(time.monotonic() - started),
        "error": error,
        "recognised_from": list(reports),
        "blamed": finding.packages,
        "remedy": remedy,
        "removed": sorted(before - after),
        "installed": sorted(after - before),
    }


def _build_broken(venv: Venv, recipe: Reproduction) -> None:
    # With pip there and no record of uv, the remedy is pip's, as for most users.
    install = ("install", "-r", "-", "--no-installer-metadata")
    venv.pip(*install, lines=["pip"])
    venv.pip(*install, f"--exclude-newer={recipe.date}", lines=recipe.install)
    for line in recipe.then:
        _require(line)
    Path("reproduction.py").write_text(recipe.script, encoding="utf-8")


def _expected_finding(hazard: Hazard, report: Report, kind: str) -> Finding:
    for finding in report.findings:
        if finding.id == hazard.id:
            return finding
    found = ", ".join(finding.id for finding in report.findings) or "nothing"
    raise JaxproofError(f"From the {kind}, the doctor finds {found}.")


@contextmanager
def _as_a_terminal(venv: Venv) -> Iterator[None]:
    """This process stands for a user's shell, so that the doctor sees what a command exports."""
    variables = venv.variables() | NO_CLOUD | offline_libtpu_variables()
    variables |= {"JAX_PLATFORMS": "cpu", "PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": ""}
    with chdir(venv.scratch), patch.dict(os.environ, variables):
        yield


def _run(command: str) -> tuple[int, str]:
    # bash leaves its variables in a file, and this process takes them over.
    script = f'set -e\n{command}\ncode=$?; env -0 > "$0"; exit $code'
    with tempfile.NamedTemporaryFile() as exported:
        try:
            done = subprocess.run(
                ["bash", "-c", script, exported.name],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=_TIMEOUT,
            )
        except subprocess.TimeoutExpired:
            raise JaxproofError(f"`{command}` took more than {_TIMEOUT} s.") from None
        if pairs := os.fsdecode(exported.read()).split("\0")[:-1]:
            os.environ.clear()
            os.environ.update(dict(pair.split("=", 1) for pair in pairs))
    return done.returncode, done.stdout.decode(errors="replace")


def _require(command: str) -> None:
    code, output = _run(command)
    if code:
        raise JaxproofError(f"`{command}` exits with {code}: {output[-1500:]}")
