"""Runs the test command, showing its output on stderr, and leaves none of its processes behind."""

import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from jaxproof.matrix.bisect.failures import Run
from jaxproof.signals import wait_forwarding_signals

_KEPT_CHARACTERS = 1_000_000
_SECONDS_TO_STOP = 2


def run(command: str, variables: Mapping[str, str], timeout: float | None) -> Run:
    # A file, because a pipe stays open for as long as anything that the test started.
    with (
        tempfile.NamedTemporaryFile() as sink,
        Path(sink.name).open(encoding="utf-8", errors="replace") as source,
    ):
        child = subprocess.Popen(
            command,
            shell=True,
            env={"PYTHONUNBUFFERED": "1", **variables},
            stdin=subprocess.DEVNULL,
            stdout=sink,
            stderr=sink,
            start_new_session=True,
        )
        deadline, output, code = time.monotonic() + (timeout or math.inf), "", None

        def wait() -> int:
            nonlocal output, code
            while code is None and time.monotonic() < deadline:
                with suppress(subprocess.TimeoutExpired):
                    code = child.wait(0.1)
                print(text := source.read(), end="", file=sys.stderr, flush=True)
                output = (output + text)[-_KEPT_CHARACTERS:]
            return 0

        def give_up(_: int) -> None:
            nonlocal deadline
            deadline = -math.inf

        try:
            wait_forwarding_signals(wait, give_up)
        finally:
            _stop(child)
    if output and not output.endswith("\n"):
        print(file=sys.stderr)
    return Run(code, output)


def _stop(child: "subprocess.Popen[bytes]") -> None:
    with suppress(ProcessLookupError, PermissionError):  # Its group is gone already.
        os.killpg(child.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            child.wait(_SECONDS_TO_STOP)
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()
