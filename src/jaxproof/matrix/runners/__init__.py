"""Three ways to run a cell: in its Docker image, in a venv, or in this interpreter (`native`)."""

import logging
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from docker.errors import APIError, DockerException

from jaxproof.io import hardware
from jaxproof.io.errors import InputError, JaxproofError, UnavailableError, first_line
from jaxproof.matrix import images, uv_tool
from jaxproof.matrix.bases import base_image
from jaxproof.matrix.cells import Accelerator, Cell
from jaxproof.matrix.evidence import RunnerName
from jaxproof.matrix.project import Project
from jaxproof.matrix.runners import container, interpreter
from jaxproof.matrix.runners.environment import Environment
from jaxproof.matrix.uv_tool import find_python

log = logging.getLogger(__name__)


def build(project: Project, cell: Cell, runner: RunnerName) -> Environment:
    """Build a cell, or reuse what was built."""
    if runner == "native":
        return interpreter.native(project)
    if not suits_processor(cell):
        raise UnavailableError(f"{cell.name} is locked for Linux on x86-64, which this is not.")
    try:
        if runner == "venv":
            return interpreter.venv(project, cell.name, cell.python, cell.installed_last)
        with engine_errors():
            client = container.connect()
            return container.Container(client, images.ImageRecipe.of(client, project, cell).build())
    except JaxproofError as error:
        if _is_linux_x86() or project.settings.portable or isinstance(error, InputError):
            raise
        raise UnavailableError(f"{cell.name} is locked for Linux on x86-64. {error}") from error


def default_runner(project: Project, cell: Cell) -> RunnerName:
    """docker if an engine answers and has a base to build on, and otherwise venv."""
    try:
        client = container.connect()
        container.require_unconfined(client)
        base_image(client, project, cell.python)
    except (UnavailableError, DockerException) as error:
        log.info("%s\nUsing a venv from the same lock.", error)
        return "venv"
    return "docker"


def this_machine(
    project: Project, runner: RunnerName | None = None, accelerator: Accelerator = "cpu"
) -> tuple[Cell, RunnerName]:
    """`newest_of` an accelerator's cells."""
    return newest_of(project, cells_on(project, accelerator), runner)


def cells_on(project: Project, accelerator: Accelerator) -> list[Cell]:
    cells = project.catalog.on(accelerator)
    if not cells:
        raise InputError(f"{project.cells_file} has no {accelerator} cell.")
    return cells


def newest_of(
    project: Project, cells: Sequence[Cell], runner: RunnerName | None = None
) -> tuple[Cell, RunnerName]:
    """The last cell that can be built here, preferably with no Python to download."""
    if runner == "docker":  # Now, and not after the build.
        container.require_unconfined(container.connect())
    runner = runner or default_runner(project, cells[-1])
    if runner == "venv":
        return next((cell for cell in cells[::-1] if find_python(cell.python)), cells[-1]), runner
    return cells[-1], runner


def suits_processor(cell: Cell) -> bool:
    """Every cell is locked for Linux on x86-64, and only a CPU cell may suit other machines too."""
    return _is_linux_x86() or cell.suits_any_processor


def _is_linux_x86() -> bool:
    return (platform.system(), platform.machine()) == ("Linux", "x86_64")


def require_disk_space(project: Project, cell: Cell, runner: RunnerName) -> None:
    """Raise now if `build` would later run out of disk."""
    if runner == "docker":
        with engine_errors():
            recipe = images.ImageRecipe.of(container.connect(), project, cell)
            if recipe.packages_tag in recipe.missing():
                recipe.require_disk_space()
    elif runner == "venv" and not _venv_folder(project, cell).exists():
        uv_tool.require_disk_space(cell.name, project.lock(cell.name))


@contextmanager
def pruned(project: Project, cell: Cell, runner: RunnerName) -> Iterator[None]:
    """Remove the cell's images or venv after the block, unless they were there before it."""
    if runner == "docker":
        with engine_errors():
            recipe = images.ImageRecipe.of(container.connect(), project, cell)
            tags = recipe.missing()
        try:
            yield
        finally:
            for tag in tags:
                with suppress(APIError):  # It was never built, or someone has started to use it.
                    recipe.client.images.remove(tag)
    else:
        folder = _venv_folder(project, cell)
        is_new = runner == "venv" and not folder.exists()
        try:
            yield
        finally:
            if is_new:
                interpreter.remove_unless_reused(folder)


@contextmanager
def engine_errors() -> Iterator[None]:
    """Report a failure of the Docker engine as this machine's fault, and not a cell's."""
    try:
        yield
    except DockerException as error:
        cause = getattr(error, "explanation", None) or first_line(error)
        raise UnavailableError(f"The Docker engine failed: {cause}") from error


def device_obstacle(project: Project, cell: Cell, runner: RunnerName) -> str | None:
    """Why `runner` can't reach the cell's kind of device here, or None if it can."""
    # An interpreter that is taken as it is may have no lock.
    cudnn = None if runner == "native" else project.lock(cell.name).cudnn(cell.accelerator)
    obstacle = hardware.why_unavailable(cell.accelerator, cudnn)
    if obstacle or runner != "docker" or not cell.accelerator.startswith("cuda"):
        return obstacle
    with engine_errors():
        client = container.connect()
        base = base_image(client, project, cell.python)
        return container.gpu_obstacle(client, base.id, cell.accelerator)


def _venv_folder(project: Project, cell: Cell) -> Path:
    return interpreter.venv_folder(project, cell.name, cell.python, cell.installed_last)
