"""The doctor at the trainer's side: quick checks before a run, and an explanation if it fails."""

import logging
import os
import re
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from jaxproof.doctor.examination import installer_of, versions_of
from jaxproof.doctor.findings import Finding, findings
from jaxproof.doctor.hazards import hazards_in
from jaxproof.doctor.installation import Installation
from jaxproof.doctor.machine import Machine
from jaxproof.doctor.probe import survey
from jaxproof.doctor.tracebacks import Log
from jaxproof.errors import JaxproofError

log = logging.getLogger(__name__)

SKIP = "JAXPROOF_SKIP_CHECKS"

# A fault in any other package can't touch a run.
_TRAINERS = re.compile(
    r"jax(lib|typing)?|(marin-)?haliax|equinox|optax|numpy|scipy|ml-dtypes|tensorstore|safetensors"
    r"|transformers|tokenizers|huggingface-hub|jax-cuda.*|libtpu.*"
)


def check(output: Path) -> None:
    """Everything that needs no import. Raises on an error that would touch the run."""
    if os.environ.get(SKIP):
        return
    installation, machine = Installation(**survey.take()), Machine.here()
    versions = versions_of(installation, machine)
    problems = [
        *hazards_in(versions),
        *installation.overwritten_files(),
        *installation.shadowed_libraries(),
        *machine.problems(versions, output),
    ]
    found = findings(problems, versions, installer_of(installation))
    relevant = [each for each in found if _touches_a_run(each, bool(machine.gpus))]
    for finding in relevant:
        if finding.severity == "warning":
            log.warning("%s\n  Fix: %s", finding.message, finding.remedy)
    if errors := [each for each in relevant if each.severity == "error"]:
        advice = f"To train in spite of that, set {SKIP}=1."
        raise JaxproofError(_listed("This environment is broken.", errors, advice))


@contextmanager
def explained() -> Iterator[None]:
    """Raise the cause and its remedy in place of a failure that is a known hazard's."""
    try:
        yield
    except Exception as error:
        if isinstance(error, JaxproofError) and error.__cause__ is None:
            raise
        installation = Installation(**survey.take())
        versions = versions_of(installation, Machine())
        failure = Log("".join(traceback.format_exception(error)), installation.modules)
        if not (known := findings(failure.hazards(versions), versions, installer_of(installation))):
            raise
        advice = "`jaxproof doctor` checks the rest, and --debug shows the traceback."
        raise JaxproofError(_listed("This is a known failure.", known, advice)) from error


def _touches_a_run(finding: Finding, has_gpu: bool) -> bool:
    return not finding.packages or any(
        _TRAINERS.fullmatch(name) or (has_gpu and name.startswith("nvidia-"))
        for name in finding.packages
    )


def _listed(title: str, found: Sequence[Finding], advice: str) -> str:
    return "\n".join([title, *map(str, found), advice])
