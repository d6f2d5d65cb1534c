"""`jaxproof gate`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, cast

import typer

from jaxproof.cli.harness import Runner
from jaxproof.cli.output import AsJson, print_json
from jaxproof.errors import InputError, listing

if TYPE_CHECKING:
    from jaxproof.cells.evidence import RunnerName
    from jaxproof.matrix.gate import Verdict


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
    oracle: Annotated[bool, typer.Option(help="Have torch judge an upgrade.")] = True,
    release: Annotated[
        bool, typer.Option("--release", help="Fail on a cell's evidence from other source too.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check that the locks, ranges, Dockerfile and matrix agree with the evidence."""
    if not upgrade:
        if more or apply or cell or runner:
            raise InputError("A requirement, --apply, --cell and --runner go with --upgrade.")
        raise typer.Exit(_check(release, as_json))
    if release or runner == Runner.native:
        raise InputError("--upgrade goes with neither --release nor the native runner.")

    from jaxproof.cells.project import Project
    from jaxproof.matrix import upgrade as upgrading

    outcome = upgrading.upgrade(
        Project.find(),
        [*upgrade, *(more or [])],
        cells=cell or [],
        runner=cast("RunnerName | None", runner and runner.value),
        use_oracle=oracle,
        apply=apply,
    )
    if as_json:
        print_json({"passed": outcome.passed, **asdict(outcome)})
    else:
        print(outcome.markdown())
    raise typer.Exit(0 if outcome.passed else 1)


def _check(release: bool, as_json: bool) -> int:
    from jaxproof.cells.project import Project
    from jaxproof.matrix.gate import check

    verdict = check(Project.find(), release=release)
    if as_json:
        print_json({"passed": not verdict.problems, **asdict(verdict)})
    else:
        _print(verdict, release)
    return 1 if verdict.problems else 0


def _print(verdict: "Verdict", release: bool) -> None:
    older_cells = [name for name in verdict.older_source if name not in verdict.older_native]
    if older_cells and not release:
        title = "This evidence is from other source, which fails only under --release:"
        print(listing(title, older_cells))
    if verdict.older_native:
        title = "These native rows are from other source, which never closes the gate:"
        print(listing(title, verdict.older_native))
    if verdict.problems:
        print(listing("The gate is closed:", verdict.problems))
    else:
        print(f"The gate is open: all {verdict.cells} cells agree with their evidence.")
