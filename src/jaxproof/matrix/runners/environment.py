"""What the three runners have in common."""

import signal
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from jaxproof.cells.evidence import Image, RunnerName


@dataclass(frozen=True)
class Command:
    """Arguments for a cell's Python, and the host's paths that it needs.

    Those paths, and the working directory, are spelled the same inside the cell as outside.
    """

    arguments: Sequence[str | Path]
    reads: Sequence[Path] = ()
    writes: Sequence[Path] = ()  # Folders that exist.
    variables: Mapping[str, str] = field(default_factory=dict)


class Environment(Protocol):
    """A built cell."""

    @property
    def runner(self) -> RunnerName: ...

    @property
    def image(self) -> Image | None: ...

    def run(self, command: Command) -> int:
        """Run to the end, writing to our stdout and stderr, and return the exit code."""


def wait_forwarding_signals(wait: Callable[[], int], send: Callable[[int], None]) -> int:
    """Wait for a child, and pass Ctrl-C and SIGTERM on to it.

    If one came, we exit once the child has, so an interruption is never taken for a result.
    """
    if threading.current_thread() is not threading.main_thread():
        return wait()
    received: list[int] = []

    def forward(number: int, _: object) -> None:
        received.append(number)
        send(number)

    handlers = {each: signal.signal(each, forward) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        code = wait()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if received:
        raise SystemExit(code or 128 + received[0])
    return code
