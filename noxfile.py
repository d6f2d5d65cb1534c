# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "nox>=2025.5.1",
#     "uv>=0.13",
#     "docker>=7.1",
#     "filelock>=3.18",
#     "huggingface-hub>=0.34",
#     "packaging>=24",
#     "pydantic>=2.11",
#     "pyyaml>=6",
#     "rich>=14",
#     "typer>=0.16",
# ]
# ///
"""Thin calls into jaxproof.matrix, which builds every environment from a hashed lock."""

import argparse
import functools
import logging
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import nox

SOURCE = Path(__file__).resolve().parent / "src"
sys.path.insert(0, str(SOURCE))

from jaxproof.cells.project import Project
from jaxproof.cli.main import main, reported_errors
from jaxproof.matrix import launching, locking, report, runners
from jaxproof.matrix.oracle import Oracle
from jaxproof.matrix.runners.interpreter import build_venv

nox.options.sessions = ["quickstart"]
logging.getLogger().setLevel(logging.WARNING)  # nox would show every library's debug log.
logging.getLogger("nox").setLevel(logging.INFO)
project = Project.find()


def session(function: Callable[[nox.Session], int | None]) -> object:
    """A session with no venv of its own. Its errors are short, and its exit code is nox's."""

    @functools.wraps(function)
    def run(session: nox.Session) -> None:
        with reported_errors(debug="--debug" in session.posargs):
            if code := function(session):
                sys.exit(code)

    return nox.session(run, venv_backend="none")


def call(*command: str | Path) -> int:
    return abs(subprocess.call(command, env=os.environ | {"PYTHONPATH": str(SOURCE)}))


def split_runner(session: nox.Session) -> tuple[str | None, list[str]]:
    parser = argparse.ArgumentParser(f"./nox -s {session.name} --", allow_abbrev=False)
    parser.add_argument("--runner", choices=["docker", "venv"])
    options, rest = parser.parse_known_args(session.posargs)
    return options.runner, rest


@session
def quickstart(session: nox.Session) -> int:
    """Verify this machine's cell, then fine-tune examples/quickstart.yaml in it."""
    return launching.main_job(project, *split_runner(session))


@session
def train_cpu(session: nox.Session) -> int:
    """Train in this machine's CPU cell: -- [CONFIG] [--section.key VALUE ...]"""
    runner, words = split_runner(session)
    config = project.root / launching.QUICKSTART
    if words and not words[0].startswith("--"):
        os.chdir(session.invoked_from)
        config = Path(words.pop(0))
    return launching.train_in_cell(project, config, words, runner=runner)


@session
def tests(session: nox.Session) -> int:
    """Run the tests in a CPU cell's venv. Arguments after -- go to pytest."""
    cell, _ = runners.this_machine(project, "venv")
    python = build_venv(project, cell.name, cell.python)
    return call(python, "-m", "pytest", *session.posargs)


@session
def lint(session: nox.Session) -> int:
    """Run ruff, mypy and the import rules."""
    cell, _ = runners.this_machine(project, "venv")
    tools = build_venv(project, "lint", cell.python).parent
    libraries = build_venv(project, cell.name, cell.python)
    return max(
        call(tools / "ruff", "check"),
        call(tools / "ruff", "format", "--check"),
        call(tools / "mypy", "--python-executable", libraries),
        call(tools / "lint-imports", "--no-logo"),
    )


@session
def lock(session: nox.Session) -> None:
    """Write the hashed locks: -- [NAME ...]"""
    locking.write_locks(project, session.posargs)
    report.write_matrix(project)


@session
def build(session: nox.Session) -> None:
    """Build cells without verifying them: -- [CELL ...] [--runner docker|venv]"""
    runner, names = split_runner(session)
    for cell in project.catalog.select([name for name in names if name != "--debug"]):
        runners.build(project, cell, runner or runners.default_runner(project, cell))


@session
def verify(session: nox.Session) -> None:
    """Build cells, prove them and update the matrix. Takes the arguments of `jaxproof verify`."""
    try:
        main(["verify", *session.posargs])
    except SystemExit as exit:
        if exit.code:
            raise


@session
def reference(session: nox.Session) -> None:
    """Draw again the small set of reference cases that ships with the proofs."""
    Oracle.build(project).redraw_shipped_corpus()
