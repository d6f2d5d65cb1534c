"""`jaxproof init`, `lock`, `build`, `verify`, `matrix`, `gate` and `bisect`.

Its functions are imported on first use, so `jaxproof --help` loads none of the harness.
"""

import json
import logging
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from jaxproof import matrix as harness
from jaxproof.cli.output import AsJson, print_json
from jaxproof.io.errors import InputError, listing

log = logging.getLogger(__name__)

_PROJECT_FILES = ("pyproject.toml", "setup.py")

Runner = Literal["docker", "venv", "native"]
RunnerOption = Annotated[
    Runner | None, typer.Option(help="By default docker, or venv if no engine answers.")
]


def init(
    test: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="What tests it. By default, python -m pytest."),
    ] = None,
) -> None:
    """Add [tool.jaxproof] to the project in this folder, so that `verify` can test it."""
    project = harness.init(test=test)
    print(f"{project.root / 'pyproject.toml'} has these settings in [tool.jaxproof]:")
    for key, value in project.settings.model_dump(exclude_unset=True).items():
        print(f"  {key} = {json.dumps(value, ensure_ascii=False)}")
    print(f"Next, run `{project.command('verify')}`, and commit {project.settings.folder}/.")


def lock(
    names: Annotated[
        list[str] | None, typer.Argument(help="Cells, tools or add-ons. By default all.")
    ] = None,
) -> None:
    """Write the hashed locks. A pin moves only if it has to."""
    harness.write_locks(_project(may_be_jaxproof=False), names or [])


def build(
    cells: Annotated[
        list[str] | None,
        typer.Argument(help="By default, the newest of each accelerator that is not broken."),
    ] = None,
    runner: RunnerOption = None,
    as_json: AsJson = False,
) -> None:
    """Build cells' images, with the project in them, and print their tags."""
    project = _project(may_be_jaxproof=bool(cells))
    built = harness.build_cells(project, cells or [], runner=runner)
    if as_json:
        print_json({"cells": [asdict(each) for each in built]})
    else:
        print("\n".join(str(each.image or each.python) for each in built))


def verify(
    cells: Annotated[
        list[str] | None,
        typer.Argument(
            help="By default all, or with the native runner, this interpreter as it is."
        ),
    ] = None,
    runner: RunnerOption = None,
    oracle: Annotated[
        bool | None,
        typer.Option(help="Check the cell against torch. On in a checkout, unless native."),
    ] = None,
    evidence: Annotated[
        Path | None, typer.Option(help="The folder for evidence. By default, the project's.")
    ] = None,
    as_json: AsJson = False,
    resume: Annotated[
        bool | None,
        typer.Option(help="Run only the stale rungs. On if no cell is named."),
    ] = None,
    prune: Annotated[
        bool | None,
        typer.Option(help="Remove each image or venv that it builds. On if no cell is named."),
    ] = None,
    benchmark: Annotated[
        bool | None,
        typer.Option(
            help="With the native runner, also kill and resume a run of a real size, and measure "
            "the speed beside torch. On if there is a GPU or TPU."
        ),
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(help="The time limit with the benchmark, by default 10.")
    ] = None,
    torch: Annotated[
        Path | None,
        typer.Option(metavar="PYTHON", help="Where the benchmark runs torch, by default here."),
    ] = None,
) -> None:
    """Build cells, run the project's tests in them, and record the evidence."""
    is_native = runner == "native"
    project = _project(
        may_be_jaxproof=bool(cells) or is_native, needs_cells=bool(cells or oracle) or not is_native
    )
    result = harness.verify_cells(
        project,
        cells or [],
        runner=runner,
        oracle=oracle,
        evidence=evidence,
        resume=resume,
        prune=prune,
        benchmark=benchmark,
        minutes=minutes,
        torch=torch,
    )
    _print_rows(result.rows, as_json)
    if result.advice and not as_json:
        print(result.advice)
    raise typer.Exit(0 if result.passed else 1)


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
        bool,
        typer.Option(
            "--write", help="Generate compat_matrix.yaml, its badge and the README's table."
        ),
    ] = False,
    badge: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write its badge, as SVG.")
    ] = None,
) -> None:
    """Show every cell, and how far it has been verified."""
    project = _project(may_be_jaxproof=True)
    if add is not None:
        harness.add_evidence(project, add)
    if write:
        harness.write_matrix(project)
    if html is not None:
        harness.write_page(project, html)
    if badge is not None:
        harness.write_badge(project, badge)
    written = {title: path for title, path in (("Page", html), ("Badge", badge)) if path}
    if written and not as_json:
        print("\n".join(f"{title}: {path.absolute()}" for title, path in written.items()))
    elif (rows := harness.read_matrix(project)) or as_json:
        _print_rows(rows, as_json, () if as_json else project.stale_rungs())
    else:
        print(f"{project.name} has no cells yet. Run `{project.command('verify')}`.")


def gate(
    upgrade: Annotated[
        list[str] | None,
        typer.Option(
            metavar="REQUIREMENT",
            help="Try jax==X, a package's newest release, or latest for everything.",
        ),
    ] = None,
    more: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="REQUIREMENT")] = None,
    apply: Annotated[
        bool, typer.Option("--apply", help="Change the locks if the upgrade passes.")
    ] = False,
    cell: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Upgrade only this. May be repeated.")
    ] = None,
    runner: Annotated[Runner | None, typer.Option(help="What an upgrade is verified in.")] = None,
    oracle: Annotated[bool, typer.Option(help="Check an upgrade against torch.")] = True,
    release: Annotated[
        bool, typer.Option("--release", help="Also fail if a rung's code has changed since it ran.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check that the locks, ranges, Dockerfile and matrix agree with the evidence."""
    if not upgrade and (more or apply or cell or runner):
        raise InputError("A requirement, --apply, --cell and --runner go with --upgrade.")
    if upgrade and (release or runner == "native"):
        raise InputError("--upgrade goes with neither --release nor the native runner.")

    project = _project(may_be_jaxproof=False)
    result: harness.GateResult | harness.UpgradeResult
    if upgrade:
        result = harness.try_upgrade(
            project,
            [*upgrade, *(more or [])],
            cells=cell or [],
            runner=runner,
            oracle=oracle,
            apply=apply,
        )
        text = result.markdown()
    else:
        result = harness.check_gate(project, release=release)
        text = _describe_gate(result, release)
    if as_json:
        print_json({"passed": result.passed, **asdict(result)})
    else:
        print(text)
    raise typer.Exit(0 if result.passed else 1)


def _project(*, may_be_jaxproof: bool, needs_cells: bool = True) -> "harness.Project":
    """The one that we are in. Inside another's folder, jaxproof's own is never taken silently."""
    project = harness.Project.find(needs_cells=needs_cells)
    for folder in (Path.cwd(), *Path.cwd().parents):
        if folder == project.root:
            break
        if project.is_jaxproof and any((folder / name).exists() for name in _PROJECT_FILES):
            problem = f"The project in {folder} has no [tool.jaxproof], which `jaxproof init` adds."
            if not may_be_jaxproof:
                raise InputError(problem)
            log.info("%s This is about jaxproof itself.", problem)
            break
    return project


def _print_rows(
    rows: "list[harness.MatrixRow]", as_json: bool, stale: Collection[str] = ()
) -> None:
    from jaxproof.matrix.tables import print_table

    if as_json:
        print_json({"cells": [row.model_dump(mode="json") for row in rows]})
    elif rows:
        print_table(rows, stale)


def _describe_gate(result: "harness.GateResult", release: bool) -> str:
    parts = [f"Checking {result.project}, in {result.root}."]
    stale = [
        f"{name}: {', '.join(rungs)}"
        for name, rungs in result.stale_rungs.items()
        if name not in result.older_native
    ]
    if stale and not release:
        title = "The code has changed since these rungs ran, which fails only under --release:"
        parts.append(listing(title, stale))
    if result.older_native:
        title = "The code has changed since these native rows ran, which never closes the gate:"
        parts.append(listing(title, result.older_native))
    if result.unavailable:
        title = "These cells are untested and can't be published, which doesn't close the gate:"
        parts.append(listing(title, [f"{name}: {gap}" for name, gap in result.unavailable.items()]))
    if result.notes:
        parts.append(listing("These don't close the gate:", result.notes))
    if result.problems:
        parts.append(listing("The gate is closed:", result.problems))
        parts += filter(None, [result.advice])
    else:
        agree = f"all {result.cells} cells agree with their"
        agree = "its one cell agrees with its" if result.cells == 1 else agree
        parts.append(f"The gate is open: {agree} evidence.")
    return "\n".join(parts)


def bisect(
    good: Annotated[Path, typer.Argument(help="Pins with which the test passes.")],
    bad: Annotated[Path, typer.Argument(help="Pins with which it fails.")],
    test: Annotated[
        str | None,
        typer.Option(
            metavar="COMMAND",
            help="A shell command, run with the trial's python first on the path. "
            "By default, that of the project that you are in, or jaxproof's proofs.",
        ),
    ] = None,
    python: Annotated[
        str | None,
        typer.Option(metavar="VERSION", help="The trials' Python. By default, this version."),
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Stop a test that runs for longer.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Find the smallest set of changes between two pin lists that breaks a test."""
    from jaxproof.matrix import bisect as bisecting

    found = bisecting.bisect(good, bad, test, python=python, timeout=timeout)
    if as_json:
        print_json(asdict(found))
    else:
        print(found)
