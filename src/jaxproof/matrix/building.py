"""Locks and builds a project's cells, without verifying them."""

from collections.abc import Sequence
from dataclasses import dataclass

from jaxproof.io.errors import InputError
from jaxproof.matrix import bases, locking, report, runners, series
from jaxproof.matrix.evidence import RunnerName
from jaxproof.matrix.project import Project
from jaxproof.matrix.rows import read_matrix
from jaxproof.matrix.runners import container
from jaxproof.matrix.runners.interpreter import Interpreter


@dataclass(frozen=True)
class Built:
    """One cell that was built. The fields are the keys in `jaxproof build --json`."""

    cell: str
    image: str | None  # Its tag.
    python: str | None  # The interpreter of a venv, which holds the lock but not the project.


def write_locks(project: Project, names: Sequence[str] = ()) -> None:
    """Lock the cells, tools and add-ons in `names`, or all of them: `jaxproof lock`.

    A pin moves only if it has to; `try_upgrade` moves pins on request. If the package index does
    not serve libtpu, a TPU cell keeps its old lock's pin. A cell for which that is not possible
    is reported after the others have been locked.
    """
    project.require_checkout()
    series.update_cells(project)
    try:
        if project.is_jaxproof and list(names) == [bases.LOCK_NAME]:
            with runners.engine_errors():
                bases.write_pins(container.connect(), project)
        else:
            locking.write_named(project, names)
    finally:  # Some locks may have changed even if one could not be written.
        report.write_matrix(project)


def build_cells(
    project: Project, cells: Sequence[str] = (), *, runner: RunnerName | None = None
) -> list[Built]:
    """Build cells' images, with the project and its local packages in them: `jaxproof build`.

    Args:
        cells: Their names. By default, the newest of each accelerator that is not known to fail.
        runner: "docker" or "venv". By default docker, or venv if no engine answers.
    """
    if runner == "native":
        raise InputError("The native runner is this interpreter, so there is nothing to build.")
    if series.update_cells(project):
        report.write_matrix(project)
    built = []
    for cell in project.catalog.select(cells or _newest_working(project)):
        environment = runners.build(project, cell, runner or runners.default_runner(project, cell))
        python = str(environment.python) if isinstance(environment, Interpreter) else None
        built.append(Built(cell.name, environment.image.tag if environment.image else None, python))
    return built


def _newest_working(project: Project) -> list[str]:
    usable = {row.name for row in read_matrix(project) if row.status != "broken"}
    newest = {
        cell.accelerator: cell.name
        for cell in project.catalog.cells
        if cell.name in usable and not project.excludes(cell) and runners.suits_processor(cell)
    }
    if not newest:
        raise InputError(f"{project.name} has no cell that works. To build one even so, name it.")
    return list(newest.values())
