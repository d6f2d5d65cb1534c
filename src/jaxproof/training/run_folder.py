"""The folder that a run writes to."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from jaxproof import files
from jaxproof.checkpoint.retention import committed
from jaxproof.config.schema import Config
from jaxproof.convert.exporting import check_destination
from jaxproof.errors import InputError


class StepLog:
    """A JSONL file whose lines are in order of `step`."""

    def __init__(self, path: Path):
        self.path = path

    def append(self, record: Mapping[str, Any]) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")

    def records(self) -> list[dict[str, Any]]:
        return [record for _, record in self._whole_lines()]

    def rewind(self, step: int) -> None:
        """Drop what came after `step`, and leave the bytes up to it alone."""
        end = max((end for end, record in self._whole_lines() if record["step"] <= step), default=0)
        with suppress(FileNotFoundError), self.path.open("r+b") as file:
            file.truncate(end)

    def flush(self) -> None:
        with suppress(FileNotFoundError):
            files.flush(self.path)

    def _whole_lines(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each record and the offset of its end. A line that a crash tore is not a record."""
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            for line in iter(file.readline, b""):
                with suppress(ValueError):
                    record = json.loads(line)
                    if line.endswith(b"\n") and isinstance(record, dict) and "step" in record:
                        yield file.tell(), record


class RunFolder:
    def __init__(self, path: Path):
        self.path = path
        self.config = path / "config.yaml"
        self.provenance = path / "provenance.json"
        self.metrics = StepLog(path / "metrics.jsonl")
        self.validation = StepLog(path / "validation.jsonl")
        self.checkpoints = path / "checkpoints"
        self.export = path / "hf"
        self._lock = path / ".lock"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder against other trainers. The lock dies with its process."""
        lock = FileLock(self._lock, timeout=0)
        is_new = not self.path.exists()
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"Another trainer is writing to {self.path}.") from None
        except OSError as error:
            raise InputError(f"output: can't write to {self.path}: {error.strerror}.") from None
        try:
            self._check_overwrites()
            yield
        finally:
            if is_new and set(self.path.iterdir()) <= {self._lock}:  # Refused before it began.
                self._lock.unlink(missing_ok=True)
                self.path.rmdir()
            lock.release()

    def begin(self, config: Config, step: int) -> None:
        """Make the folder show a run that is at `step`."""
        settings = config.model_dump(mode="json")
        files.write_text(self.config, yaml.safe_dump(settings, sort_keys=False, allow_unicode=True))
        self.metrics.rewind(step)
        self.validation.rewind(step)

    def _check_overwrites(self) -> None:
        if committed(self.checkpoints):
            check_destination(self.export)
            return
        ours = [self.config, self.metrics.path, self.validation.path, self.export]
        # Provenance is written first, so without it these files are somebody else's.
        for path in [self.export] if self.provenance.exists() else ours:
            if path.exists():
                raise InputError(
                    f"{self.path} has no checkpoint to resume from, and a new run would overwrite "
                    f"{path}. Choose another output, or move that away."
                )
