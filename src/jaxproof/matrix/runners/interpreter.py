"""The `venv` and `native` runners, each of which is a Python on the host."""

import logging
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from shlex import quote
from typing import TextIO

from filelock import FileLock

from jaxproof.io import files
from jaxproof.io.signals import wait_forwarding_signals
from jaxproof.matrix import contents, uv_tool
from jaxproof.matrix.cells import HOST_PYTHON
from jaxproof.matrix.evidence import RunnerName
from jaxproof.matrix.project import Project
from jaxproof.matrix.runners.environment import Command, streams

log = logging.getLogger(__name__)

_REUSED = "reused"  # A file in a venv that a second caller has asked for.


@dataclass(frozen=True)
class Interpreter:
    """A Python on the host, and the environment variables that it is run with."""

    python: Path
    variables: Mapping[str, str]
    runner: RunnerName
    image: None = None

    def run(self, command: Command) -> int:
        if command.is_python:
            return self._run(replace(command, arguments=[self.python, *command.arguments]))
        with tempfile.TemporaryDirectory() as folder:
            # Beside a system's or a cluster's interpreter, `python` may be another or none.
            for name in ("python", "python3"):
                Path(folder, name).write_text(f'#!/bin/sh\nexec {quote(str(self.python))} "$@"\n')
                Path(folder, name).chmod(0o755)
            project = self.variables.get("PYTHONPATH", "").partition(os.pathsep)[0]
            path = [folder, f"{project}/bin", str(self.python.parent), *os.get_exec_path()]
            variables = {"PATH": os.pathsep.join(path), **command.variables}
            return self._run(replace(command, variables=variables))

    def _run(self, command: Command) -> int:
        sys.stdout.flush()
        variables = {**os.environ, **self.variables, **command.variables}
        if command.packages:
            folders = filter(None, [variables.get("PYTHONPATH"), *map(str, command.packages)])
            variables["PYTHONPATH"] = os.pathsep.join(folders)
        with streams(command) as (stdout, _):
            # A child can't write to a stream that is no file, as a notebook's may be.
            is_relayed = not _has_descriptor(stdout)
            child = subprocess.Popen(
                command.arguments,
                env=variables,
                cwd=command.working_dir,
                stdout=subprocess.PIPE if is_relayed else stdout,
                stderr=subprocess.STDOUT if command.output or is_relayed else None,
            )

        def send(number: int) -> None:
            if number != signal.SIGINT or not sys.stdin.isatty():  # A terminal tells both of us.
                child.send_signal(number)

        def wait() -> int:
            with child:
                for line in child.stdout or ():
                    stdout.write(line.decode(errors="replace"))
            code = child.wait()
            return code if code >= 0 else 128 - code  # As a shell and Docker report a signal.

        return wait_forwarding_signals(wait, send)


def native(project: Project) -> Interpreter:
    """The Python that is running, with the project's source ahead of whatever it has installed."""
    variables = _source_copy(project, HOST_PYTHON)
    folders = filter(None, [variables["PYTHONPATH"], os.environ.get("PYTHONPATH")])
    variables["PYTHONPATH"] = os.pathsep.join(folders)
    return Interpreter(Path(sys.executable), variables, "native")


def venv(
    project: Project, name: str, python: str = HOST_PYTHON, last: Sequence[str] = ()
) -> Interpreter:
    """The venv of the lock `name`, with the source as it is now, and nothing else on its path."""
    executable = build_venv(project, name, python, last)
    variables = _source_copy(project, python) | {"VIRTUAL_ENV": str(executable.parents[1])}
    return Interpreter(executable, variables, "venv")


def venv_folder(project: Project, name: str, python: str, last: Sequence[str]) -> Path:
    """Named by a digest, so that a changed lock gets a new venv."""
    key = files.digest(project.lock(name).digest, python, *last)
    return files.cache_home() / "venvs" / f"{name}-{key[:12]}"


def build_venv(
    project: Project, name: str, python: str = HOST_PYTHON, last: Sequence[str] = ()
) -> Path:
    """The Python of a venv that holds the lock `name`, with those in `last` installed last."""
    lock = project.lock(name)
    folder = venv_folder(project, name, python, last)
    executable = folder / "bin" / "python"
    finished = folder / "finished"  # A venv can't be moved into place, so it is marked instead.
    with FileLock(f"{folder}.lock"):
        if finished.exists() and executable.exists():
            log.info("Reusing the venv %s.", folder.name)
            with suppress(OSError):  # The cache may be shared, and read-only.
                (folder / _REUSED).touch()
            return executable
        log.info("Building the venv %s.", folder.name)
        shutil.rmtree(folder, ignore_errors=True)
        uv_tool.require_disk_space(name, lock)
        uv_tool.create_venv(folder, python, "Install it, or use the docker runner.")
        # As pip and our images do. Otherwise a test suite that makes errors of warnings fails on
        # those of its dependencies' source. The proofs don't, and torch would take minutes.
        bytecode = [] if project.settings.runs_the_proofs else ["--compile-bytecode"]
        uv_tool.install(lock, ["--python", executable, *bytecode], last)
        finished.touch()
    return executable


def remove_unless_reused(folder: Path) -> None:
    """Remove a venv, unless someone else has asked for it and so may be training in it."""
    with FileLock(f"{folder}.lock"):
        if not (folder / _REUSED).exists():
            shutil.rmtree(folder, ignore_errors=True)


def _has_descriptor(stream: TextIO) -> bool:
    try:
        return stream.fileno() >= 0
    except OSError:
        return False


def _source_copy(project: Project, python: str) -> dict[str, str]:
    """The variables that lead to a snapshot, as an image has, which no edit can change."""
    # Named after the very bytes that are copied, or an edit could be cached under the old name.
    content = contents.installed_files(project, python)
    digests = files.content_digests(content)
    folder = files.cache_home() / "sources" / files.digest(digests)[:12]
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            with files.staged(folder) as stage:
                contents.write_installed(stage, content)
    return {"PYTHONPATH": str(folder), "PYTHONSAFEPATH": "1"}
