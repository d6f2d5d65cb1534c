"""The nox sessions that run the trainer inside a cell: the quickstart, `train_*` and `plan`.

Each checks the config on the host first, so that a typo doesn't wait for an image to be built.
"""

import logging
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

from jaxproof.config.schema import Config
from jaxproof.io import files, hardware
from jaxproof.io.errors import InputError, UnavailableError
from jaxproof.io.validation import suggestion
from jaxproof.launch import mounts
from jaxproof.matrix import add_ons, runners
from jaxproof.matrix.cells import TRAINING_SESSIONS, Accelerator, Cell
from jaxproof.matrix.evidence import Evidence, RunnerName
from jaxproof.matrix.project import Project
from jaxproof.matrix.rows import evidence_row
from jaxproof.matrix.runners.environment import Command, Environment
from jaxproof.matrix.tables import print_table
from jaxproof.matrix.verification import verify_cell
from jaxproof.planning import devices
from jaxproof.training.configure import load_config, load_plan_config

log = logging.getLogger(__name__)

QUICKSTART = Path("examples/quickstart.yaml")

_FLAGS = ("--json", "--debug", "--estimate")  # Words that override no setting.
_COMPILES_FOR: dict[str, Accelerator] = {"gpu": "cuda13", "tpu": "tpu"}


def main_job(project: Project, runner: RunnerName | None, overrides: Sequence[str]) -> int:
    """Verify this machine's cell, then run the quickstart in it."""
    config = project.root / QUICKSTART
    command = _training_command(config, _load_config(config, overrides), overrides)
    cell, runner = runners.this_machine(project, runner)
    environment = runners.build(project, cell, runner)
    evidence = _local_evidence(project, cell, environment)
    code = _train(project, cell, environment, command) if evidence.status == "verified" else 1
    with redirect_stdout(sys.stderr if "--json" in overrides else sys.stdout):
        print_table([evidence_row(evidence)])
    if evidence.status != "verified":
        log.warning("Nothing was trained. `./nox -s train_cpu` trains without these checks.")
    return code


def train_in_cell(
    project: Project,
    config: Path,
    overrides: Sequence[str],
    *,
    runner: RunnerName | None = None,
    accelerator: Accelerator = "cpu",
    cell_name: str | None = None,
) -> int:
    """Train in the named cell, or the newest that suits the device. Returns the exit code."""
    settings = _load_config(config, overrides)
    cells = runners.cells_on(project, accelerator)
    if cell_name:
        cells = [_named_cell(project, cell_name, accelerator)]
    # Before the model is fetched, or the cell built.
    cell, runner = runners.newest_of(project, _suited_to_the_device(project, cells), runner)
    if obstacle := runners.device_obstacle(project, cell, runner):
        raise UnavailableError(obstacle)
    command = _training_command(config, settings, overrides)
    return _train(project, cell, runners.build(project, cell, runner), command)


def plan_in_cell(
    project: Project,
    config: Path,
    overrides: Sequence[str],
    device: str,
    *,
    runner: RunnerName | None = None,
    cell_name: str | None = None,
    hlo: Path | None = None,
) -> int:
    """Run `jaxproof plan` in a cell that has the device's compiler. It is given no device."""
    machine = devices.parse(device)
    accelerator = _COMPILES_FOR[machine.device.platform] if machine else "cpu"
    if hlo is not None:
        files.check_can_be_written(hlo)
    settings = load_plan_config(config, _settings_in(overrides))
    if cell_name is None:
        cell, runner = runners.this_machine(project, runner, accelerator)
    else:
        if accelerator == "cuda13" and cell_name.startswith("cuda12"):  # It has a compiler too.
            accelerator = "cuda12"
        cell = _named_cell(project, cell_name, accelerator)
        runner = runner or runners.default_runner(project, cell)
    arguments = ["-m", "jaxproof", "plan", str(config.absolute()), *overrides]
    arguments += ["--device", device if machine else "cpu"]  # In this container, `local` is a CPU.
    command = mounts.plan_command(config, settings, arguments)
    environment = runners.build(project, cell, runner)
    if hlo is None:
        return _run(environment, command)
    # The container gets a folder of its own to write in, and not the one around the file.
    with tempfile.TemporaryDirectory() as name:
        written = Path(name, "step.hlo")
        writes = [*command.writes, written.parent]
        arguments += ["--hlo", str(written)]
        code = _run(environment, replace(command, arguments=arguments, writes=writes))
        if written.exists():
            shutil.copyfile(written, hlo)
        return code


def _load_config(config: Path, overrides: Sequence[str]) -> Config:
    return load_config(config, _settings_in(overrides), quiet=True)


def _settings_in(words: Sequence[str]) -> list[str]:
    return [word for word in words if word not in _FLAGS]


def _named_cell(project: Project, name: str, accelerator: Accelerator) -> Cell:
    cells = {cell.name: cell for cell in project.catalog.on(accelerator)}
    if name not in cells:
        hint = suggestion(name, cells) or f". They are: {', '.join(cells)}."
        raise InputError(f"{name} is not one of the working {accelerator} cells{hint}")
    return cells[name]


def _suited_to_the_device(project: Project, cells: Sequence[Cell]) -> list[Cell]:
    """Those that this machine's device can run. With none, the error offers another session."""

    def obstacle(cell: Cell) -> str | None:
        cudnn = project.lock(cell.name).cudnn(cell.accelerator)
        return hardware.why_unavailable(cell.accelerator, cudnn)

    if suited := [cell for cell in cells if not obstacle(cell)]:
        return suited
    others = (cell for cell in reversed(project.catalog.cells) if cell.accelerator != "cpu")
    if other := next((cell for cell in others if not obstacle(cell)), None):
        offer = f"This machine can run `./nox -s {TRAINING_SESSIONS[other.accelerator]}`."
    else:
        offer = "To train on the CPU, use `./nox -s train_cpu`."
    raise UnavailableError(f"{obstacle(cells[0])}\n{offer}")


def _train(
    project: Project, cell: Cell, environment: Environment, command: mounts.TrainCommand
) -> int:
    in_image = environment.runner == "docker"
    packages = add_ons.for_job(project, cell, command.add_ons, in_image=in_image)
    ours = {"JAXPROOF_CELL": cell.name, hardware.REQUIRED: cell.accelerator}
    variables = {**command.variables, **ours}
    command = replace(command, packages=packages, variables=variables, accelerator=cell.accelerator)
    return _run(environment, command)


def _run(environment: Environment, command: Command) -> int:
    for folder in command.writes:  # Only a folder that exists can be mounted.
        folder.mkdir(parents=True, exist_ok=True)
    with runners.engine_errors():
        return environment.run(command)


def _training_command(
    config: Path, settings: Config, overrides: Sequence[str]
) -> mounts.TrainCommand:
    arguments: list[str | Path] = ["-m", "jaxproof", "train", config.absolute(), *overrides]
    return mounts.train_command(config, settings, arguments)


def _local_evidence(project: Project, cell: Cell, environment: Environment) -> Evidence:
    """This machine's own evidence, which is kept out of the checkout and reused while it holds."""
    folder = files.cache_home() / "evidence" / environment.runner
    earlier = Evidence.all_in(folder).get(cell.name)
    if (
        earlier is not None
        and earlier.status == "verified"
        and project.is_current(cell, earlier)
        and earlier.image == environment.image
    ):
        log.info("%s passed its proofs here on %s.", cell.name, earlier.date)
        return earlier
    log.info("Verifying %s here first. That takes some minutes, and is done once.", cell.name)
    evidence = verify_cell(project, cell, environment.runner, use_oracle=False)
    evidence.write(folder)
    return evidence
