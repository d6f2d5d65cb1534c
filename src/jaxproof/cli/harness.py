"""`jaxproof verify` and `matrix`."""

import logging
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jaxproof.cli.output import AsJson, print_json
from jaxproof.errors import UnavailableError

if TYPE_CHECKING:
    from jaxproof.cells.evidence import Evidence
    from jaxproof.cells.project import Project

log = logging.getLogger(__name__)


class Runner(StrEnum):
    docker = "docker"
    venv = "venv"
    native = "native"


def verify(
    cells: Annotated[
        list[str] | None,
        typer.Argument(
            help="By default all, or with the native runner, this interpreter as it is."
        ),
    ] = None,
    runner: Annotated[
        Runner | None, typer.Option(help="By default docker, or venv if no engine answers.")
    ] = None,
    oracle: Annotated[
        bool | None,
        typer.Option(help="Install torch to judge the cell. On in a checkout, unless native."),
    ] = None,
    evidence: Annotated[
        Path | None, typer.Option(help="The folder for evidence; in a checkout, envs/evidence.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Build cells, run the proofs in them, and record the evidence."""
    from jaxproof.cells.project import Project
    from jaxproof.matrix import report

    project = Project.find()
    folder = (evidence or project.new_evidence).resolve()
    if oracle is None:
        oracle = project.is_checkout and runner != Runner.native

    rows, all_passed = [], True
    for found in _verify_each(project, cells or [], runner, oracle):
        all_passed &= found is not None and found.status != "broken"
        if found is not None:
            found.write(folder)
            log.info("Wrote the evidence for %s to %s.", found.cell, folder)
            rows.append(report.row(found))
            if project.is_checkout and folder == project.evidence:
                report.write_matrix(project)
    if as_json:
        print_json({"cells": rows})
    elif rows:
        report.print_table(rows, project.source_digest())
    raise typer.Exit(0 if all_passed else 1)


def matrix(as_json: AsJson = False) -> None:
    """Show every cell, and how far it has been verified."""
    from jaxproof.cells.project import Project
    from jaxproof.matrix import report

    project = Project.find()
    if as_json:
        print_json({"cells": report.rows(project)})
    else:
        report.print_table(report.rows(project), project.source_digest())


def _verify_each(
    project: "Project", names: list[str], runner: Runner | None, use_oracle: bool
) -> Iterator["Evidence | None"]:
    """Each cell's evidence, or None for one that this machine can't run."""
    from jaxproof.matrix import runners, verification

    if runner == Runner.native and not names:
        yield verification.verify_this_interpreter(project, use_oracle=use_oracle)
        return
    for cell in project.catalog.select(names):
        try:
            chosen = runner.value if runner else runners.default_runner(project, cell)
            yield verification.verify(project, cell, chosen, use_oracle=use_oracle)
        except UnavailableError as error:
            log.warning("%s was not run, and its evidence stays as it was. %s", cell.name, error)
            yield None
