"""`jaxproof inspect` and `replay`: what a run has left, and whether it holds up."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from jaxproof.cli.output import AsJson, counted, print_json
from jaxproof.cli.trainer import MODEL, LevanterYaml
from jaxproof.errors import listing


def inspect(
    path: Annotated[str, typer.Argument(help=MODEL)],
    verify: Annotated[bool, typer.Option("--verify", help="Read every checksum.")] = False,
    as_json: AsJson = False,
    config: LevanterYaml = None,
) -> None:
    """Describe a run, a checkpoint or a model. Exits with 1 if it is damaged."""
    from jaxproof.training import inspection

    report = inspection.inspect(path, verify=verify, config=config)
    problems = report["problems"]
    if as_json:
        print_json(report)
    else:
        for name, value in report.items():
            if name not in ("verified", "problems") and value not in (None, []):
                rows = value if isinstance(value, list) and isinstance(value[0], dict) else [value]
                print(f"{name.replace('_', ' '):17}" + f"\n{'':17}".join(map(_shown, rows)))
        if problems:
            print(listing("It is damaged:", problems, limit=20))
        elif verify:
            print("Every file was read, and nothing is wrong.")
    raise typer.Exit(1 if problems else 0)


def replay(
    context: typer.Context,
    run: Annotated[str, typer.Argument(help="A run's folder.")],
    as_json: AsJson = False,
) -> None:
    """Train a run again from its record, and compare. Exits with 1 if it differs.

    --data.train says where its data is now. On many hosts, it takes `train`'s --hosts.* too.
    """
    from jaxproof.training import replaying

    result = replaying.replay(run, context.args)
    if as_json:
        print_json(asdict(result))
    elif (difference := result.first_difference) is None:
        states = f"and the state at {counted(len(result.states), 'checkpoint')}"
        states = states if result.states else "but the run has no state on record"
        steps = counted(result.steps, "step")
        print(f"Bitwise equal: the loss and gradient norm of {steps}, {states}.")
    else:
        print(f"Step {difference.step} is the first that differs: its {difference.what} was")
        print(f"  {difference.recorded} in the run, and is\n  {difference.replayed} now.")
        if difference.what == "state":
            print(f"The state was last equal at step {max(result.states, default=0)}.")
    if not as_json and result.changes:
        print(listing("Changed since the run:", result.changes, limit=30))
    elif not as_json and not result.equal:
        print("Nothing on record has changed. docs/replay.md says when a run repeats.")
    raise typer.Exit(0 if result.equal else 1)


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        facts = {key.replace("_", " "): each for key, each in value.items() if each}
        return ", ".join(k if each is True else f"{k} {_shown(each)}" for k, each in facts.items())
    if isinstance(value, list):
        return ", ".join(map(_shown, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:.4f}"
    return value[:12] if value.isalnum() and len(value) == 64 else value
