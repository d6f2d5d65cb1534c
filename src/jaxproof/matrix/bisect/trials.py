"""Installs a mix of the two ends into a scratch venv, and runs the test in it."""

import logging
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from jaxproof.io.errors import JaxproofError, last_exception
from jaxproof.io.signals import wait_forwarding_signals
from jaxproof.matrix.bisect.ends import End
from jaxproof.matrix.bisect.search import Changes, Installed, TrialOutcome, describe_installed
from jaxproof.matrix.pin_lists import abridged
from jaxproof.matrix.scratch_venv import Venv
from jaxproof.matrix.uv_tool import PackageError

log = logging.getLogger(__name__)

# What may differ between two reports of one failure.
_INCIDENTAL = re.compile(
    r"""
      [^\s'"(]*/[^\s'")]*              # A path.
    | \b[0-9a-f]{8}[0-9a-f-]*\b        # A digest or a UUID.
    | (?<!\w)-?\d([\w.]|(?<=e)[+-])*   # A number, a version or an address.
    | \.?\ Did\ you\ mean.*
    """,
    re.VERBOSE,
)
_TAIL_LINES = 15
_KEPT_CHARACTERS = 1_000_000
_SECONDS_TO_STOP = 2


@dataclass(frozen=True)
class Trial:
    """One run of the test."""

    applied: list[str]  # The packages that were as in BAD. All others were as in GOOD.
    outcome: TrialOutcome
    error: str | None
    seconds: float  # With the installation.
    release: str | None = None  # If the one package in `applied` was at a release in between.


@dataclass(frozen=True)
class CommandResult:
    code: int | None  # Negative for a signal, and None for a timeout.
    output: str

    @property
    def passed(self) -> bool:
        return self.code == 0

    @property
    def error(self) -> str:
        """The last exception in the output or, if there is none, how the test ended."""
        if exception := self._exception():
            return exception
        if self.code is None:
            return "a timeout"
        return f"signal {-self.code}" if self.code < 0 else f"exit code {self.code}"

    def fails_like(self, other: "CommandResult") -> bool:
        """Whether both show the same failure. A mix can fail in ways that neither end does."""
        mine, theirs = self._exception(), other._exception()
        if mine and theirs:
            return _INCIDENTAL.sub("", mine).split() == _INCIDENTAL.sub("", theirs).split()
        return mine == theirs and self.code == other.code

    def tail(self) -> str:
        lines = self.output.rstrip().splitlines()[-_TAIL_LINES:] or ["(no output)"]
        return "\n".join(f"  {line[:300]}" for line in lines)

    def _exception(self) -> str | None:
        if self.code is None or self.code < 0:  # Whatever it printed is not what ended it.
            return None
        return last_exception(self.output)


@dataclass
class TrialRunner:
    """Runs one trial after another in `venv`, and keeps the record of them."""

    venv: Venv
    command: str
    variables: Mapping[str, str]
    timeout: float | None
    folder: Path | None = None  # The test's working directory. By default ours.
    trials: list[Trial] = field(default_factory=list)
    _started: float = 0

    def run_end(
        self, end: End, applied: Changes, requirements: list[str]
    ) -> tuple[CommandResult, Installed]:
        """Run the test in GOOD or BAD. Also returns what that end installs."""
        if problem := self._install(lambda: requirements, end.label):
            raise JaxproofError(f"{end.label} could not be installed. {problem}")
        installed = describe_installed(self.venv.distributions(), end.extras, self.venv.markers)
        result = _run_command(self.command, self.variables, self.timeout, self.folder)
        self._record(applied, "passed" if result.passed else "failed", result.error)
        return result, installed

    def run(
        self,
        applied: Changes,
        requirements: Callable[[], list[str]],
        failure: CommandResult,
        release: str | None = None,
    ) -> TrialOutcome:
        """Whether a mix ends in `failure`. With a `release`, `applied` is the package at it."""
        names = abridged(sorted(applied))
        title = f"{names} {release}" if release else f"changing {names}"
        if problem := self._install(requirements, title):
            return self._record(applied, "could_not_install", " ".join(problem.split()), release)
        result = _run_command(self.command, self.variables, self.timeout, self.folder)
        outcome: TrialOutcome = "passed"
        if not result.passed:
            outcome = "failed" if result.fails_like(failure) else "failed_differently"
        return self._record(applied, outcome, result.error, release)

    def _install(self, requirements: Callable[[], list[str]], title: str) -> str | None:
        """Start a trial. Returns why it can't be resolved or installed, if it can't."""
        log.info("Trial %d: %s.", len(self.trials) + 1, title)
        self._started = time.monotonic()
        try:
            self.venv.install(requirements())
        except PackageError as error:
            return str(error)
        return None

    def _record(
        self, applied: Changes, outcome: TrialOutcome, error: str, release: str | None = None
    ) -> TrialOutcome:
        seconds = round(time.monotonic() - self._started, 1)
        trial = Trial(
            sorted(applied), outcome, None if outcome == "passed" else error, seconds, release
        )
        self.trials.append(trial)
        ending = f": {trial.error}" if trial.error else "."
        words = outcome.replace("_", " ")
        log.info("Trial %d %s (%s s)%s", len(self.trials), words, seconds, ending)
        return outcome


def _run_command(
    command: str, variables: Mapping[str, str], timeout: float | None, folder: Path | None
) -> CommandResult:
    """Run a shell command, and echo its output to stderr as it comes."""
    # A file, because a pipe stays open for as long as anything that the test started.
    with (
        tempfile.NamedTemporaryFile() as sink,
        Path(sink.name).open(encoding="utf-8", errors="replace") as source,
    ):
        child = subprocess.Popen(
            command,
            shell=True,
            cwd=folder,
            env={"PYTHONUNBUFFERED": "1", **variables},
            stdin=subprocess.DEVNULL,
            stdout=sink,
            stderr=sink,
            start_new_session=True,  # So that the shell and its children can be stopped as one.
        )
        deadline = time.monotonic() + (timeout or math.inf)
        output = ""
        code = None

        def wait() -> int:
            nonlocal output, code
            while code is None and time.monotonic() < deadline:
                with suppress(subprocess.TimeoutExpired):
                    code = child.wait(0.1)
                text = source.read()
                print(text, end="", file=sys.stderr, flush=True)
                output = (output + text)[-_KEPT_CHARACTERS:]
            return 0

        def give_up(_: int) -> None:
            nonlocal deadline
            deadline = -math.inf

        try:
            wait_forwarding_signals(wait, give_up)
        finally:
            _stop_group(child)
    if output and not output.endswith("\n"):
        print(file=sys.stderr)
    return CommandResult(code, output)


def _stop_group(child: "subprocess.Popen[bytes]") -> None:
    with suppress(ProcessLookupError, PermissionError):  # Its group is gone already.
        os.killpg(child.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            child.wait(_SECONDS_TO_STOP)
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()
