"""Measure training beside transformers on torch and Levanter. It needs Linux, and idle cores."""

import argparse
import datetime
import logging
import sys
import tempfile
import time
from collections.abc import Collection, Sequence
from fnmatch import fnmatch
from pathlib import Path

from jaxproof.cli.main import reported_errors
from jaxproof.io import files, hardware, signals
from jaxproof.io.errors import InputError, JaxproofError, UnavailableError
from jaxproof.matrix.project import Project
from jaxproof.matrix.runners.environment import Command
from jaxproof.matrix.runners.interpreter import venv
from speed import environments, page
from speed.cases import CASES, MODELS, Case
from speed.features import FEATURES
from speed.measuring import Bench
from speed.results import CONTESTANTS, Results

log = logging.getLogger("jaxproof.bench")

PARTS = ("matmuls", "commands", "steps", "saving", "traffic")
TRAFFIC_CELL = "cuda13-jax0.11.2-py3.13"  # The published figures are from this one.


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("./nox -s bench --", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--output", type=Path, help="writes OUTPUT.json and OUTPUT.svg")
    add("--render", action="store_true", help="measure nothing, and draw OUTPUT.json again")
    add("--cases", nargs="+", metavar="PATTERN", help=f"such as {CASES[0].name} or '*-lora'")
    add("--contestants", nargs="+", choices=CONTESTANTS)
    add("--parts", nargs="+", choices=PARTS, help="by default all, or steps if those are limited")
    add("--features", action="store_true", help="instead, the newer families, QLoRA, DPO and ORPO")
    add("--accelerator", choices=["cpu", "cuda12", "cuda13"], default="cpu")
    names = ", ".join(environments.NAMES)
    add("--python", action="append", default=[], metavar="NAME=PATH", help=f"for {names}")
    models = ", ".join(MODELS)
    add("--model", action="append", default=[], metavar="NAME=FOLDER", help=f"for {models}")
    add("--debug", action="store_true", help="show a traceback for an error")
    options = parser.parse_args(words)
    if options.features and (options.parts or options.contestants):
        parser.error("--features has no --parts or --contestants")
    name = "features" if options.features else "speed"
    options.output = options.output or files.cache_home() / "bench" / name
    return options


def chosen_cases(patterns: list[str], cases: Sequence[Case]) -> list[Case]:
    for pattern in patterns:
        if not any(fnmatch(case.name, pattern) for case in cases):
            known = ", ".join(case.name for case in cases)
            raise InputError(f"No case is {pattern}. There are {known}.")
    return [case for case in cases if any(fnmatch(case.name, each) for each in patterns)]


def given_paths(option: str, pairs: list[str], names: Collection[str]) -> dict[str, Path]:
    paths = {}
    for pair in pairs:
        name, _, path = pair.partition("=")
        if name not in names or not path or not Path(path).exists():
            known = ", ".join(names)
            raise InputError(f"{option} {pair} should be one of {known}, then = and a path.")
        paths[name] = Path(path).absolute()
    return paths


def merged(fresh: Results, path: Path) -> Results:
    """What `path` holds already, for a limited run to add to."""
    if not path.exists():
        return fresh
    old = Results.read(path)
    if (old.hardware, old.accelerator) != (fresh.hardware, fresh.accelerator):
        raise InputError(
            f"{path} is from {old.hardware} ({old.accelerator}), and this is {fresh.hardware} "
            f"({fresh.accelerator}). Run the whole benchmark, or choose another --output."
        )
    return old.model_copy(update={"date": fresh.date, "source_sha256": fresh.source_sha256})


def count_traffic(project: Project) -> None:
    """Print the bytes that the step moves, as compiled for a GPU. Nothing is run or timed."""
    cell = project.catalog.named(TRAFFIC_CELL)
    python = venv(project, cell.name, cell.python, cell.installed_last)
    if code := python.run(Command(["-m", "traffic"], packages=[project.root / "benchmarks"])):
        raise JaxproofError(f"benchmarks/traffic.py exited with {code}.")


def measure(options: argparse.Namespace, path: Path) -> None:
    cases = chosen_cases(options.cases or ["*"], FEATURES if options.features else CASES)
    pythons = given_paths("--python", options.python, environments.NAMES)
    models = given_paths("--model", options.model, MODELS)
    contestants = [each for each in CONTESTANTS if each in (options.contestants or CONTESTANTS)]
    if obstacle := hardware.why_unavailable(options.accelerator):
        raise UnavailableError(obstacle)
    project, started = Project.jaxproof(), time.monotonic()
    results = Results(
        hardware=environments.hardware(options.accelerator),
        accelerator=options.accelerator,
        date=datetime.date.today().isoformat(),
        source_sha256=project.source_digest(),
    )
    parts = PARTS
    if options.cases or options.contestants or options.parts:
        results, parts = merged(results, path), options.parts or ["steps"]
    if options.features:
        parts = ["features"]
    results.local_models = sorted({*results.local_models, *models})
    files.cache_home().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="bench-", dir=files.cache_home()) as scratch:
        bench = Bench(project, results, path, pythons, Path(scratch), models)
        if "matmuls" in parts:
            bench.time_matmuls()
        if "commands" in parts:
            bench.time_commands()
        for case in cases if "steps" in parts else []:
            bench.time_steps(case, contestants)
        for case in cases if "features" in parts else []:
            bench.time_feature(case)
        if "saving" in parts:
            bench.time_saving()
    if "traffic" in parts:
        count_traffic(project)
    log.info(
        "That took %.1f minutes. The results are in %s.", (time.monotonic() - started) / 60, path
    )


def main(words: list[str]) -> None:
    options = parse(words)
    path = Path(f"{options.output}.json")
    with reported_errors(debug=options.debug), signals.exiting_on_sigterm():
        if not options.render:
            if sys.platform != "linux":
                raise UnavailableError("The benchmark needs Linux.")
            measure(options, path)
        print(page.publish(Results.read(path), options.output))


if __name__ == "__main__":
    main(sys.argv[1:])
