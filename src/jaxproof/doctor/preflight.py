"""The doctor at the trainer's side: quick checks before a run, and an explanation if it fails.

Both also serve a notebook, where JAX may be imported and hold the GPU already. So they import no
library, start no device, and never judge the device's memory.
"""

import logging
import os
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from jaxproof.doctor.ecosystem import pairs
from jaxproof.doctor.ecosystem.remedies import with_pinned_remedies
from jaxproof.doctor.findings import Finding, Problem, deduplicated, to_findings
from jaxproof.doctor.hazards import hazards_in
from jaxproof.doctor.installation import Installation
from jaxproof.doctor.logs import Log
from jaxproof.doctor.machine import HostMachine
from jaxproof.doctor.versions import Versions
from jaxproof.io.errors import JaxproofError

log = logging.getLogger(__name__)

SKIP = "JAXPROOF_SKIP_CHECKS"

# A fault in a package that is in neither of these can't touch a run.
_EVERY_RUN_LOADS = (
    r"jax(lib|typing)?|(marin-)?haliax|equinox|optax|numpy|scipy|ml-dtypes|tensorstore|safetensors"
    r"|jax-cuda.*|libtpu.*"
)
_SOME_RUNS_LOAD = r"transformers|tokenizers|huggingface-hub"

_RESTART = "restart Python (in a notebook, the kernel)"


def check(output: Path) -> None:
    """Judge the installed versions and files, the driver, and the disk that holds `output`.

    A fault that a run may survive is logged as a warning. Setting the environment variable
    JAXPROOF_SKIP_CHECKS turns all of this off.

    Raises:
        JaxproofError: There is an error in a package that every run loads.
    """
    if os.environ.get(SKIP):
        return
    installation = Installation.here()
    machine = HostMachine.here(_configured_platforms())
    versions = Versions.installed(installation, machine.gpus)
    _warn_of_stale_imports(versions)
    problems = [
        *hazards_in(versions),
        *installation.overwritten_files(),
        *installation.shadowed_libraries(),
        *machine.problems(versions, output),
    ]
    problems += pairs.broken_pairs(versions, problems)
    essential = f"{_EVERY_RUN_LOADS}|nvidia-.*" if machine.gpus else _EVERY_RUN_LOADS
    errors = []
    for finding in _findings(problems, versions, installation):
        if finding.severity == "error" and _blames(finding, essential):
            errors.append(finding)
        elif finding.severity != "info" and _blames(finding, f"{essential}|{_SOME_RUNS_LOAD}"):
            log.warning("%s\n  Fix: %s", finding.message, finding.remedy)
    if errors:
        advice = f"To train in spite of that, set the environment variable {SKIP}=1."
        raise JaxproofError(_message("This environment is broken.", errors, advice))


@contextmanager
def explained() -> Iterator[None]:
    """If the block fails with the symptom of a known hazard, raise the cause and its fix instead.

    The original error is the new one's `__cause__`. Any other failure passes through as it is.
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, JaxproofError) and error.__cause__ is None:
            raise  # Our own verdict, with no library's failure behind it.
        installation = Installation.here()
        versions = Versions.installed(installation)
        failure = Log("".join(traceback.format_exception(error)), installation.modules)
        known = _findings(failure.hazards(versions), versions, installation)
        if not known:
            raise
        advice = (
            "`jaxproof doctor` checks the rest. On the command line, --debug shows the traceback."
        )
        raise JaxproofError(_message("This is a known failure.", known, advice)) from error


def _findings(
    problems: Sequence[Problem], versions: Versions, installation: Installation
) -> list[Finding]:
    """The fixes go by the table alone, since a run should not wait for the package index."""
    pinned = with_pinned_remedies(deduplicated(problems), versions)
    return to_findings(pinned, versions, installation.installer)


def _configured_platforms() -> str | None:
    """Once JAX is imported, its config decides and JAX_PLATFORMS is no longer read."""
    try:
        return sys.modules["jax"].config.jax_platforms or ""
    except (KeyError, AttributeError):  # It is not imported, or its import failed halfway.
        return None


def _warn_of_stale_imports(versions: Versions) -> None:
    """After a notebook's `pip install`, the kernel keeps the modules that it had imported.

    The checks judge what is on disk, so they would pass a mixture that then fails obscurely.
    """
    for name in ("jax", "jaxlib", "numpy"):
        imported = Versions({name: getattr(sys.modules.get(name), "__version__", None)})
        # By release, since a source checkout adds the day's date to its version.
        running, on_disk = imported.release(name), versions.release(name)
        if running and on_disk and running != on_disk:
            message = "%s %s is installed, but this process imported %s. To use the former, %s."
            log.warning(message, name, versions.known[name], imported.known[name], _RESTART)


def _blames(finding: Finding, pattern: str) -> bool:
    """One that blames no package is about the machine, and so touches every run."""
    return not finding.packages or any(re.fullmatch(pattern, name) for name in finding.packages)


def _message(title: str, findings: Sequence[Finding], advice: str) -> str:
    how_to_fix = f"Run the fix in a shell, and then {_RESTART}."
    return "\n".join([title, *map(str, findings), how_to_fix, advice])
