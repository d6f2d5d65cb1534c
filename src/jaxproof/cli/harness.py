"""`jaxproof verify` and `matrix`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxproof.cli.output import AsJson, print_json

if TYPE_CHECKING:
    from jaxproof.cells.project import Project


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
    resume: Annotated[
        bool | None,
        typer.Option(help="Skip cells whose evidence is current. On if no cell is named."),
    ] = None,
    prune: Annotated[
        bool | None,
        typer.Option(help="Remove each image or venv that it builds. On if no cell is named."),
    ] = None,
) -> None:
    """Build cells, run the proofs in them, and record the evidence."""
    from jaxproof.cells.project import Project
    from jaxproof.matrix import report
    from jaxproof.matrix.campaign import Campaign

    project = Project.find()
    if oracle is None:
        oracle = project.is_checkout and runner != Runner.native
    campaign = Campaign(
        project=project,
        folder=(evidence or project.new_evidence).resolve(),
        runner=runner.value if runner else None,
        use_oracle=oracle,
        resume=not cells if resume is None else resume,
        prune=not cells if prune is None else prune,
    )
    found: list[report.Row | None]
    if runner == Runner.native and not cells:
        found = [report.row(campaign.run_this_interpreter())]
    else:
        results = campaign.run(project.catalog.select(cells or []))
        found = [report.cell_row(project, cell, each) if each else None for cell, each in results]
    _show(project, [row for row in found if row], as_json)
    raise typer.Exit(0 if all(row and not row["surprise"] for row in found) else 1)


def matrix(
    as_json: AsJson = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write it as one self-contained page.")
    ] = None,
    add: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Add evidence that `verify` wrote on another machine."),
    ] = None,
    write: Annotated[
        bool, typer.Option("--write", help="Generate compat_matrix.yaml and the README's table.")
    ] = False,
) -> None:
    """Show every cell, and how far it has been verified."""
    from jaxproof import files
    from jaxproof.cells.project import Project
    from jaxproof.matrix import report

    project = Project.find()
    if add is not None:
        project.add_evidence(add)
    if write:
        project.require_checkout()
    if write or (add is not None and project.is_checkout):
        report.write_matrix(project)
    if html is not None:
        from jaxproof.matrix.report.page import as_html

        html.parent.mkdir(parents=True, exist_ok=True)
        files.write_text(html, as_html(project))
    if as_json or html is None:
        _show(project, report.rows(project), as_json)
    else:
        print(f"Page: {html.absolute()}")


def _show(project: "Project", rows: list[dict[str, Any]], as_json: bool) -> None:
    from jaxproof.matrix import report

    if as_json:
        print_json({"cells": rows})
    elif rows:
        report.print_table(rows, project.source_digest())
