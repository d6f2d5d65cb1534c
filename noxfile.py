# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "nox>=2025.5.1",
#     "uv>=0.13",
#     "braceexpand>=0.1.7",
#     "docker>=7.1",
#     "filelock>=3.18",
#     "fsspec>=2025.3",
#     "huggingface-hub>=0.34",
#     "jinja2>=3.1",
#     "packaging>=24",
#     "pydantic>=2.11",
#     "pyyaml>=6",
#     "rich>=14",
#     "typer>=0.19",
# ]
# ///
"""Each session runs in an environment that is built from a hashed lock.

./nox                           the quickstart
./nox -s NAME -- ARGUMENTS      any session
./nox -s NAME -- --help         its arguments
.nox/tools/bin/nox --help       nox's own options
"""

import argparse
import functools
import inspect
import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import nox

SOURCE = Path(__file__).resolve().parent / "src"
sys.path.insert(0, str(SOURCE))

from jaxproof.cli.main import main, reported_errors
from jaxproof.doctor import reproductions
from jaxproof.doctor.ecosystem import measuring
from jaxproof.doctor.ecosystem.measuring_names import measure_names
from jaxproof.io.errors import InputError
from jaxproof.launch import sessions
from jaxproof.matrix import add_ons, publishing, runners
from jaxproof.matrix.project import ADD_ONS, Project
from jaxproof.matrix.publishing import build_twice
from jaxproof.matrix.rungs import Oracle
from jaxproof.matrix.runners.interpreter import build_venv

nox.options.sessions = ["quickstart"]
logging.getLogger().setLevel(logging.WARNING)  # nox would show every library's debug log.
logging.getLogger("nox").setLevel(logging.INFO)
project = Project.jaxproof()

# These pass --help on to a program that answers it. The others answer with their docstring.
FORWARDS_HELP = {"bench", "bisect", "doctor", "gate", "matrix", "slow_tests", "tests", "verify"}
FORWARDS_HELP |= {"bench_inference", "bench_precision", "build", "lock", "solve"}
# Optimizing a tiny model's machine code takes longer than running it.
FOR_TINY_MODELS = "--xla_backend_optimization_level=0"


def session(function: Callable[[nox.Session], int | None]) -> object:
    """A session with no venv of its own. Its errors are short, and its exit code is nox's."""

    @functools.wraps(function)
    def run(session: nox.Session) -> None:
        if {"-h", "--help"} & set(session.posargs) and session.name not in FORWARDS_HELP:
            print(inspect.getdoc(function))
            return
        with reported_errors(debug="--debug" in session.posargs):
            code = function(session)
            if code:
                sys.exit(code)

    return nox.session(run, venv_backend="none")


def call(*words: str | Path, packages: Sequence[Path] = ()) -> int:
    """Run a program with our source and `packages` on its path, and return its exit code."""
    path = os.pathsep.join(map(str, [SOURCE, *packages]))
    return abs(subprocess.call(words, env=os.environ | {"PYTHONPATH": path}))


def pytest(*words: str) -> int:
    """Run pytest in a CPU cell's venv, with every add-on: the jobs' and the tests' own."""
    cell, _ = runners.this_machine(project, "venv")
    python = build_venv(project, cell.name, cell.python)
    packages = add_ons.install(project, cell, project.settings.add_ons)
    return call(python, "-m", "pytest", *words, packages=packages)


def parse(session: nox.Session, *, cell: bool = False) -> tuple[argparse.Namespace, list[str]]:
    """The options that say where to run, and the other words."""
    parser = argparse.ArgumentParser(f"./nox -s {session.name} --", allow_abbrev=False)
    parser.add_argument("--runner", choices=["docker", "venv"])
    if cell:
        parser.add_argument("--cell")
    return parser.parse_known_args(session.posargs)


def names(words: list[str]) -> list[str]:
    """A session's arguments, without the flag that every session takes."""
    return [word for word in words if word != "--debug"]


def command(session: nox.Session, *first: str) -> int:
    """Run the `jaxproof` command of the session's name."""
    os.chdir(session.invoked_from)
    try:
        main([session.name, *first, *session.posargs])
    except SystemExit as exit:
        return exit.code
    return 0


def train(session: nox.Session, accelerator: str) -> int:
    options, words = parse(session, cell=True)
    config = project.root / sessions.QUICKSTART
    if words and not words[0].startswith("--"):
        os.chdir(session.invoked_from)
        config = Path(words.pop(0))
    where = {"runner": options.runner, "accelerator": accelerator, "cell_name": options.cell}
    return sessions.train_in_cell(project, config, words, **where)


@session
def quickstart(session: nox.Session) -> int:
    """Verify this machine's cell, then fine-tune examples/quickstart.yaml in it.

    --runner docker|venv    by default docker, or venv if no engine answers
    --section.key VALUE     overrides a setting of the config
    """
    options, words = parse(session)
    return sessions.main_job(project, options.runner, words)


@session
def train_cpu(session: nox.Session) -> int:
    """Train on the CPU: -- [CONFIG] [--cell NAME] [--section.key VALUE ...]

    CONFIG                  by default examples/quickstart.yaml
    --cell NAME             by default the accelerator's newest; `./nox -s matrix` lists them
    --runner docker|venv    by default docker, or venv if no engine answers
    --section.key VALUE     overrides a setting of the config
    """
    return train(session, "cpu")


@session
def train_gpu_cuda12(session: nox.Session) -> int:
    """Train on NVIDIA GPUs with CUDA 12. Takes the arguments of train_cpu."""
    return train(session, "cuda12")


@session
def train_gpu_cuda13(session: nox.Session) -> int:
    """Train on NVIDIA GPUs with CUDA 13. Takes the arguments of train_cpu."""
    return train(session, "cuda13")


@session
def train_tpu(session: nox.Session) -> int:
    """Train on this host's TPU. Takes the arguments of train_cpu."""
    return train(session, "tpu")


@session
def plan(session: nox.Session) -> int:
    """Plan a job in the cell that compiles for a device: -- CONFIG --device NAME [--cell NAME]"""
    options, words = parse(session, cell=True)
    parser = argparse.ArgumentParser("./nox -s plan --", allow_abbrev=False)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--hlo", type=Path)
    asked, words = parser.parse_known_args(words)
    if not words or words[0].startswith("--"):
        raise InputError("Name a config first: ./nox -s plan -- CONFIG --device NAME")
    os.chdir(session.invoked_from)
    where = {"runner": options.runner, "cell_name": options.cell, "hlo": asked.hlo}
    return sessions.plan_in_cell(project, Path(words[0]), words[1:], asked.device, **where)


@session
def doctor(session: nox.Session) -> int:
    """Examine the `python` on the path, or take the arguments of `jaxproof doctor`."""
    inputs = ("--python", "--requirements", "--explain")
    if any(word.startswith(inputs) for word in session.posargs):
        return command(session)
    return command(session, "--python", shutil.which("python") or "python3")


@session
def solve(session: nox.Session) -> int:
    """Print a lock of packages that work together. Takes the arguments of `jaxproof solve`."""
    return command(session)


@session
def matrix(session: nox.Session) -> int:
    """Show the matrix. Takes the arguments of `jaxproof matrix`."""
    return command(session)


@session
def verify(session: nox.Session) -> int:
    """Build cells, prove them and update the matrix. Takes the arguments of `jaxproof verify`."""
    return command(session)


@session
def bisect(session: nox.Session) -> int:
    """Find the pins that break a test. Takes the arguments of `jaxproof bisect`."""
    return command(session)


@session
def tests(session: nox.Session) -> int:
    """Run the quick tests, which need no torch, CUDA or Docker. Arguments after -- go to pytest."""
    # Without bytecode, each of the tests' many processes would compile JAX's source again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    if "-m" not in session.posargs:
        os.environ.setdefault("XLA_FLAGS", FOR_TINY_MODELS)
    # A file's tests share compilations, so each file stays in one process.
    parallel = [] if session.posargs else ["-n", "auto", "--maxprocesses=8", "--dist=loadfile"]
    return pytest("-m", "not slow", *parallel, *session.posargs)


@session
def slow_tests(session: nox.Session) -> int:
    """Run the other tests: torch, Docker, real models and killed processes. Takes pytest's too."""
    return pytest("-m", "slow", *session.posargs)


@session
def lint(session: nox.Session) -> int:
    """Run ruff, mypy and the import rules."""
    cell, _ = runners.this_machine(project, "venv")
    tools = build_venv(project, "lint", cell.python).parent
    libraries = build_venv(project, cell.name, cell.python)
    packages = add_ons.install(project, cell, ADD_ONS)
    return max(
        call(tools / "ruff", "check"),
        call(tools / "ruff", "format", "--check"),
        call(tools / "mypy", "--python-executable", libraries, packages=packages),
        call(tools / "lint-imports", "--no-logo"),
    )


@session
def gate(session: nox.Session) -> int:
    """Check the locks against the evidence, or try an upgrade, as `jaxproof gate` does."""
    return command(session)


@session
def faults(session: nox.Session) -> int:
    """Kill the trainer 1,000 times, fill its disk, and run the state machine at length."""
    return pytest("tests/faults", "--campaign", "-s", *session.posargs)


@session
def lock(session: nox.Session) -> int:
    """Write the hashed locks. Takes the arguments of `jaxproof lock`."""
    return command(session)


@session
def build(session: nox.Session) -> int:
    """Build cells without verifying them. Takes the arguments of `jaxproof build`."""
    return command(session)


@session
def reproduce(session: nox.Session) -> None:
    """Build an image twice, and compare the installed files: -- [CELL ...]"""
    chosen = names(session.posargs)
    for cell in project.catalog.select(chosen) if chosen else project.catalog.on("cpu")[-1:]:
        print(f"{cell.name}: all {build_twice(project, cell):,} files are the same in both builds.")


@session
def publish(session: nox.Session) -> None:
    """Push verified images, and record their digests: -- REGISTRY [CELL ...]"""
    words = names(session.posargs)
    if not words:
        raise InputError("Name a registry: ./nox -s publish -- REGISTRY [CELL ...]")
    for push in publishing.publish(project, words[0], words[1:]):
        print(push.reference)


@session
def hazards(session: nox.Session) -> None:
    """Reproduce the doctor's hazards, and try their remedies: -- [ID ...]"""
    reproductions.reproduce(project, names(session.posargs))


@session
def ecosystem(session: nox.Session) -> None:
    """Measure the new releases of JAX and its libraries against each other: -- [LIBRARY ...]"""
    measuring.measure(names(session.posargs))
    measure_names()


@session
def bench(session: nox.Session) -> int:
    """Measure training beside torch and Levanter, in about half an hour. Takes --help."""
    os.chdir(session.invoked_from)
    packages = [project.root / "benchmarks"]
    return call(sys.executable, "-m", "speed", *session.posargs, packages=packages)


@session
def bench_plans(session: nox.Session) -> int:
    """Compile the published plans again, or with `-- cpu`, check CPU plans against real runs."""
    is_cpu = session.posargs[:1] == ["cpu"]
    cell, _ = runners.this_machine(project, "venv", "cpu" if is_cpu else "cuda13")
    python = build_venv(project, cell.name, cell.python, cell.installed_last)
    return call(python, "benchmarks/plans.py", *session.posargs)


@session
def bench_tokens(session: nox.Session) -> int:
    """Measure the token cache's speed and memory: -- [MEGABYTES ...]"""
    cell, _ = runners.this_machine(project, "venv")
    python = build_venv(project, cell.name, cell.python)
    return call(python, "benchmarks/tokenizing.py", *session.posargs)


@session
def bench_inference(session: nox.Session) -> int:
    """Time eval, generate, load, save and export beside transformers. Takes --help."""
    return call(sys.executable, "benchmarks/inference.py", *session.posargs)


@session
def bench_precision(session: nox.Session) -> int:
    """Compare bfloat16's loss curve with float32's, here and in torch. Takes --help."""
    return call(sys.executable, "benchmarks/precision.py", *session.posargs)


@session
def bench_memory(session: nox.Session) -> int:
    """Measure the memory to load and export a 4 GB model, and to resume a run."""
    cell, _ = runners.this_machine(project, "venv")
    pythons = build_venv(project, cell.name, cell.python), build_venv(project, "oracle")
    return call(sys.executable, "benchmarks/memory.py", *pythons)


@session
def reference(session: nox.Session) -> None:
    """Generate again the small set of reference cases that ships with the proofs."""
    Oracle.build(project).regenerate_shipped_corpus()


@session
def golden(session: nox.Session) -> int:
    """Record the fixed tiny run again, in the oldest CPU cell and in the newest."""
    cells, records = project.catalog.on("cpu"), project.package / "proofs" / "recorded"
    return max(
        call(build_venv(project, cell.name, cell.python), "-m", "jaxproof.proofs.golden", folder)
        for cell, folder in ((cells[0], records / "oldest"), (cells[-1], records / "newest"))
    )


@session
def docs(session: nox.Session) -> int:
    """Write the tables of docs/configuration.md from the schema."""
    return call(sys.executable, "docs/settings.py")
