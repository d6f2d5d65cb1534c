"""Runs `jaxproof train` inside a cell, and the main job that `./nox` does."""

import logging
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

from jaxproof import files, hub
from jaxproof.cells.cell import Cell
from jaxproof.cells.evidence import Evidence, RunnerName
from jaxproof.cells.project import Project
from jaxproof.config.loading import load_config
from jaxproof.config.paths import expand, will_resume
from jaxproof.config.schema import PASSTHROUGH, Config
from jaxproof.matrix import report, runners
from jaxproof.matrix.runners.environment import Command
from jaxproof.matrix.verification import verify

log = logging.getLogger(__name__)

QUICKSTART = Path("examples/quickstart.yaml")


def main_job(project: Project, runner: RunnerName | None, overrides: Sequence[str]) -> int:
    """Verify this machine's cell, then run the quickstart in it."""
    command = _training_command(project.root / QUICKSTART, overrides)
    cell, runner = runners.this_machine(project, runner)
    evidence = _local_evidence(project, cell, runner)
    code = _train(project, cell, runner, command) if evidence.status == "verified" else 1
    with redirect_stdout(sys.stderr if "--json" in overrides else sys.stdout):
        report.print_table([report.row(evidence)], project.source_digest())
    return code


def train_in_cell(
    project: Project, config: Path, overrides: Sequence[str], *, runner: RunnerName | None = None
) -> int:
    """Train in this machine's CPU cell, and return the trainer's exit code."""
    command = _training_command(config, overrides)
    return _train(project, *runners.this_machine(project, runner), command)


def _train(project: Project, cell: Cell, runner: RunnerName, command: Command) -> int:
    environment = runners.build(project, cell, runner)
    for folder in command.writes:
        folder.mkdir(parents=True, exist_ok=True)
    variables = {**command.variables, "JAXPROOF_CELL": cell.name}
    return environment.run(replace(command, variables=variables))


def _training_command(config: Path, overrides: Sequence[str]) -> Command:
    """Check the config and fetch its models, before anything slow. A cell has no network."""
    from huggingface_hub.constants import HF_HUB_CACHE

    settings = load_config(
        config, [word for word in overrides if word not in ("--json", "--debug")]
    )
    inputs = [*_inputs(settings), *_fetch_models(settings)]
    links = [path for folder in inputs for path in folder.rglob("*") if path.is_symlink()]
    reads = [
        config,
        *inputs,
        *(link.parent / link.readlink() for link in links),
        Path(HF_HUB_CACHE),
    ]
    return Command(
        ["-m", "jaxproof", "train", config.absolute(), *overrides],
        reads=[path for path in reads if path.exists()],
        writes=[Path(settings.output), files.cache_home() / "tokens"],
        variables={
            "HOME": str(Path.home()),  # For a ~ in the config.
            "HF_HUB_CACHE": HF_HUB_CACHE,
            "HF_HUB_OFFLINE": "1",
            "JAXPROOF_CACHE": str(files.cache_home()),
        },
    )


def _local_evidence(project: Project, cell: Cell, runner: RunnerName) -> Evidence:
    """This machine's own evidence, which is kept out of the checkout and reused while it holds."""
    folder = files.cache_home() / "evidence" / runner
    earlier = Evidence.all_in(folder).get(cell.name)
    if (
        earlier is not None
        and earlier.status == "verified"
        and earlier.lock_sha256 == project.lock(cell.name).digest
        and earlier.source_sha256 == project.source_digest()
        and earlier.image == runners.build(project, cell, runner).image
    ):
        log.info("%s passed its proofs here on %s.", cell.name, earlier.date)
        return earlier
    evidence = verify(project, cell, runner, use_oracle=False)
    evidence.write(folder)
    return evidence


def _inputs(config: Config) -> list[Path]:
    earlier = [Path(config.train.init_from)] if config.train.init_from else []
    return earlier + expand([*config.data.train, *(config.data.validation or [])])


def _fetch_models(config: Config) -> list[Path]:
    """Download the model and tokenizer if they are on the hub. Returns those that are local."""
    model = config.model if isinstance(config.model, str) else None
    tokenizer = None if config.data.tokenizer == PASSTHROUGH else config.data.tokenizer
    references = [reference for reference in (model, tokenizer) if reference]
    if not will_resume(config.output):
        for reference in filter(hub.is_remote, references):
            folder = hub.locate(reference)
            if reference == model and config.train.init_from is None:
                hub.weight_files(reference, folder)
    return [Path(reference) for reference in references if not hub.is_remote(reference)]
