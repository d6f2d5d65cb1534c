"""Records what a run ran on. No failure here stops a run."""

import importlib.metadata
import logging
import os
import platform
import subprocess
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from jaxproof import __version__, files
from jaxproof.training.job import Job

log = logging.getLogger(__name__)

FORMAT = 1


def record_stretch(path: Path, job: Job, first_step: int) -> None:
    """Add an entry for this start or resume."""
    facts: dict[str, Callable[[], Any]] = {
        "first_step": lambda: first_step,
        "date": lambda: datetime.now(UTC).isoformat(timespec="seconds"),
        "jaxproof": lambda: __version__,
        "cell": lambda: os.environ.get("JAXPROOF_CELL"),
        "python": platform.python_version,
        "platform": platform.platform,
        "devices": lambda: [device.device_kind for device in job.step.sharding.mesh.devices.flat],
        "xla_flags": lambda: os.environ.get("XLA_FLAGS"),
        "git_commit": _git_commit,
        "model_revision": lambda: job.source.revision,
        "data_digest": lambda: job.data.digest,
        "config": lambda: job.config.model_dump(mode="json"),
        "packages": _packages,
    }
    stretch = {name: _or_nothing(read) for name, read in facts.items()}
    earlier = _or_nothing(lambda: list(files.read_json(path)["stretches"])) or []
    try:
        files.write_json(path, {"format": FORMAT, "stretches": [*earlier, stretch]})
    except OSError as error:
        log.warning("Could not write %s: %s.", path, error.strerror)


def _or_nothing(read: Callable[[], Any]) -> Any:
    try:
        return read()
    except Exception:
        return None


def _git_commit() -> str:
    command = ["git", "rev-parse", "HEAD"]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=5)
    return done.stdout.strip()


def _packages() -> dict[str, str]:
    return dict(sorted((each.name, each.version) for each in importlib.metadata.distributions()))
