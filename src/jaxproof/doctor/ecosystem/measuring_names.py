"""Fills in names.txt: installs each release of JAX, and lists its names with `names_probe.py`."""

import json
import logging
import subprocess
from pathlib import Path

from packaging.version import Version

from jaxproof.doctor.ecosystem import index
from jaxproof.doctor.ecosystem.names import FILE, NameTable, known_names
from jaxproof.doctor.probing import NO_CLOUD
from jaxproof.io import files
from jaxproof.io.errors import JaxproofError, last_exception
from jaxproof.matrix.ecosystem import shipped_table
from jaxproof.matrix.locks import as_lines
from jaxproof.matrix.scratch_venv import Venv, temporary_venv

log = logging.getLogger(__name__)

_PROBE = Path(__file__).with_name("names_probe.py")
_PYTHON = "3.12"
_TIMEOUT = 600
_FOR_JAX_0_4 = ("numpy<2", "scipy<1.13", "ml-dtypes<0.6")  # It declares no upper bounds.


def measure_names() -> None:
    """Add the releases of the ecosystem's table that names.txt lacks. A stopped run resumes."""
    surveys = known_names().surveys() if FILE.exists() else {}
    wanted = [version for version in shipped_table().jax if version not in surveys]
    if not wanted:
        return
    with temporary_venv(_PYTHON) as venv:
        for version in wanted:
            log.info("Listing the names of JAX %s.", version)
            if names := _survey(venv, version):
                surveys[version] = names
                files.write_text(FILE, str(NameTable.of(surveys)))
                known_names.cache_clear()


def _survey(venv: Venv, version: str) -> set[str] | None:
    """None if the release can't be installed."""
    limits = _FOR_JAX_0_4 if Version(version) < Version("0.5") else ()
    try:
        pins = index.Query(
            [f"jax=={version}", f"jaxlib<={version}", "scipy", *limits], _PYTHON
        ).pins()
    except index.Unresolvable as error:
        log.warning("JAX %s can't be installed on Python %s: %s", version, _PYTHON, error)
        return None
    venv.install(as_lines(pins))
    answer = venv.scratch / "names.json"
    done = subprocess.run(
        [venv.python, "-I", _PROBE, answer],
        env=venv.variables() | NO_CLOUD | {"JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
        timeout=_TIMEOUT,
    )
    if done.returncode:
        reason = last_exception(done.stderr) or f"exit code {done.returncode}"
        raise JaxproofError(f"The names of JAX {version} could not be listed: {reason}")
    return set(json.loads(answer.read_text(encoding="utf-8")))
