"""Logs. What is appended is read back at once, and is durable after `flush`.

A log that doesn't exist reads as empty, and any thread may call `flush`.
"""

import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from jaxproof.io import files
from jaxproof.io.buckets import BucketPath


@dataclass(frozen=True)
class DiskLog:
    path: Path

    def append(self, content: bytes) -> None:
        try:
            with self.path.open("ab") as file:
                file.write(content)
        except OSError as error:
            raise files.naming(self.path, error) from error

    def read(self) -> bytes:
        return _read_if_any(self.path)

    def truncate(self, size: int) -> None:
        with self.path.open("r+b") as file:
            file.truncate(size)

    def flush(self) -> None:
        with suppress(FileNotFoundError):
            files.flush(self.path)


class BucketLog:
    """An object can't be appended to, so each flush uploads the whole log."""

    def __init__(self, path: BucketPath):
        self._path = path
        self._pending: list[bytes] = []
        self._flushing = threading.Lock()  # `append` doesn't take it, so steps never wait.

    def append(self, content: bytes) -> None:
        self._pending.append(content)

    def read(self) -> bytes:
        with self._flushing:
            return b"".join([_read_if_any(self._path), *self._pending])

    def truncate(self, size: int) -> None:
        self._path.write_bytes(self.read()[:size])
        self._pending.clear()

    def flush(self) -> None:
        with self._flushing:
            flushed = list(self._pending)  # More may be appended during the upload.
            if flushed:
                self._path.write_bytes(b"".join([_read_if_any(self._path), *flushed]))
                del self._pending[: len(flushed)]


def _read_if_any(path: Path | BucketPath) -> bytes:
    with suppress(FileNotFoundError):
        return path.read_bytes()
    return b""
