"""Three ways to run a cell, behind one interface."""

import logging

from docker.errors import DockerException

from jaxproof.cells.cell import Cell
from jaxproof.cells.evidence import RunnerName
from jaxproof.cells.project import Project
from jaxproof.errors import UnavailableError, first_line
from jaxproof.matrix.base_images import base_image
from jaxproof.matrix.images import build_image
from jaxproof.matrix.runners import container, interpreter
from jaxproof.matrix.runners.environment import Environment
from jaxproof.matrix.uv_tool import find_python

log = logging.getLogger(__name__)


def build(project: Project, cell: Cell, runner: RunnerName) -> Environment:
    """Build a cell, or reuse what was built."""
    match runner:
        case "docker":
            client = container.connect()
            try:
                return container.Container(client, build_image(client, project, cell))
            except DockerException as error:
                cause = getattr(error, "explanation", None) or first_line(error)
                raise UnavailableError(f"The Docker engine failed: {cause}") from error
        case "venv":
            return interpreter.venv(project, cell.name, cell.python)
        case "native":
            return interpreter.native()


def default_runner(project: Project, cell: Cell) -> RunnerName:
    """docker if an engine answers and has a base to build on, and otherwise venv."""
    try:
        base_image(container.connect(), project, cell.python)
    except (UnavailableError, DockerException) as error:
        log.info("%s\nUsing a venv from the same lock.", error)
        return "venv"
    return "docker"


def this_machine(project: Project, runner: RunnerName | None = None) -> tuple[Cell, RunnerName]:
    """The newest CPU cell that can be built here, preferably with no Python to download."""
    cells = [cell for cell in reversed(project.catalog.cells) if cell.accelerator == "cpu"]
    runner = runner or default_runner(project, cells[0])
    if runner == "venv":
        return next((cell for cell in cells if find_python(cell.python)), cells[0]), runner
    return cells[0], runner
