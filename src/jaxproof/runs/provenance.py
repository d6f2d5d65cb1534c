"""provenance.json: what each segment of a run ran on, and the digests of its checkpoints.

A segment is the steps between one start or resume and the next. The file lists them under the key
`stretches`. Failing to write it is a warning, and never stops a run.
"""

import json
import logging
import os
import platform
import subprocess
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxproof import __version__
from jaxproof.checkpoint.store import Checkpoint
from jaxproof.io import files, hardware, installed, storage
from jaxproof.io.buckets import BucketError
from jaxproof.io.errors import first_line
from jaxproof.io.storage import Location

if TYPE_CHECKING:
    from jaxproof.distributed.sharding import Sharding

log = logging.getLogger(__name__)

FORMAT = 1

Segment = dict[str, Any]

# Variables that can change a result. An allowlist, so that no secret is ever recorded.
_VARIABLES = (
    *("JAX_DEFAULT_MATMUL_PRECISION", "JAX_ENABLE_X64", "PJRT_NPROC"),
    *("LIBTPU_INIT_ARGS", "NVIDIA_TF32_OVERRIDE", "NCCL_ALGO", "NCCL_PROTO"),
)


def environment_info(sharding: "Sharding", find_cell: Callable[[], str | None]) -> dict[str, Any]:
    """The software and hardware that a result may depend on."""
    return gather_facts(
        jaxproof=lambda: __version__,
        source=installed.source_digest,
        cell=lambda: os.environ.get("JAXPROOF_CELL") or find_cell(),
        python=platform.python_version,
        platform=platform.platform,
        processor=hardware.processor,
        cores=lambda: len(os.sched_getaffinity(0)),
        hosts=lambda: len({device.process_index for device in sharding.mesh.devices.flat}),
        devices=lambda: [device.device_kind for device in sharding.mesh.devices.flat],
        mesh=lambda: sharding.config.model_dump(),
        xla_flags=lambda: os.environ.get("XLA_FLAGS"),
        variables=lambda: {name: os.environ[name] for name in _VARIABLES if name in os.environ},
        git_commit=_git_commit,
        packages=installed.packages,
    )


def record_segment(path: Location, first_step: int, facts: Mapping[str, Any]) -> None:
    """Add an entry for this start or resume."""
    date = datetime.now(UTC).isoformat(timespec="seconds")
    began = {"first_step": first_step, "date": date, "directory": _or_none(os.getcwd)}
    _update(path, lambda segments: segments.append({**began, "states": {}, **facts}))


def record_state(path: Location, step: int, digest: str | None) -> None:
    """Record a checkpoint's digest in the segment that took `step`, so it outlives pruning."""

    def note(segments: list[Segment]) -> None:
        begun = [each for each in live_segments(segments) if each["first_step"] <= step]
        if begun:
            begun[-1].setdefault("states", {})[str(step)] = digest

    _update(path, note)


def record_resumed(path: Location, checkpoint: Checkpoint) -> None:
    """Check a checkpoint against its recorded digest, or record that now if a kill prevented it."""
    step = checkpoint.record["step"]
    recorded = state_digests(_or_none(lambda: read(path)) or []).get(step)
    if checkpoint.state and recorded is None:
        record_state(path, step, checkpoint.state)
    elif checkpoint.state and recorded != checkpoint.state:
        log.warning("%s is not the checkpoint that this run saved at that step.", checkpoint.folder)


def read(path: Location) -> list[Segment]:
    """The recorded segments, or none if the file is missing or malformed."""
    try:
        segments = files.read_versioned(path, FORMAT)["stretches"]
        state_digests(segments)  # Raises if they are malformed.
        return segments if all(isinstance(each["first_step"], int) for each in segments) else []
    except BucketError:  # An outage must not be mistaken for a run with no history.
        raise
    except Exception:
        return []


def live_segments(segments: list[Segment]) -> list[Segment]:
    """The segments that led to the current state: not those whose steps a later resume redid."""
    kept: list[Segment] = []
    for segment in segments:
        kept = [each for each in kept if each["first_step"] < segment["first_step"]] + [segment]
    return kept


def state_digests(segments: list[Segment]) -> dict[int, str]:
    """The digest of the state at each checkpoint, by step."""
    found: dict[int, str] = {}
    for segment in segments:
        found = {step: digest for step, digest in found.items() if step < segment["first_step"]}
        found |= {int(step): digest for step, digest in segment.get("states", {}).items()}
    return found


def working_directory(run: Location, segment: Segment) -> Path:
    """The directory that the segment's relative paths start from, wherever that is now."""
    output = Path((segment.get("config") or {}).get("output") or "/")
    depth = len(output.parts)
    # If a relative `output` still ends the run's path, the whole project may have been moved.
    folder = storage.disk_path(run)
    if folder and not output.root and folder.parts[-depth:] == output.parts:
        return folder.parents[depth - 1]
    recorded = Path(segment.get("directory") or ".")
    return recorded if os.path.isdir(recorded) else Path()  # noqa: PTH112 (never raises)


def gather_facts(**facts: Callable[[], Any]) -> dict[str, Any]:
    """Call each function for its value. One that raises gives None."""
    return {name: _or_none(read) for name, read in facts.items()}


def _update(path: Location, change: Callable[[list[Segment]], None]) -> None:
    try:
        segments = read(path)
        if not segments and path.exists():
            aside = path.parent / f"{path.name}.unreadable"
            storage.write(aside, path.read_bytes())
            log.warning("%s can't be read, so it is kept as %s and begun again.", path, aside.name)
        change(segments)
        if segments:
            document = {"format": FORMAT, "stretches": segments}
            storage.replace_text(path, json.dumps(document, indent=2) + "\n")
    except Exception as error:
        log.warning("Could not write %s: %s", path, first_line(error))


def _or_none(read: Callable[[], Any]) -> Any:
    try:
        return read()
    except Exception:
        return None


def _git_commit() -> str:
    command = ["git", "rev-parse", "HEAD"]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=5)
    return done.stdout.strip()
