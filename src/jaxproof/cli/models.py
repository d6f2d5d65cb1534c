"""`jaxproof eval`, `export`, `inspect` and `replay`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import jaxproof
from jaxproof.cli.output import AsJson, counted, print_json
from jaxproof.io.errors import listing

MODEL = "A hub id (name or name@revision), a Hugging Face or PEFT folder, a run or a checkpoint."
LevanterYaml = Annotated[
    Path | None, typer.Option(metavar="LEVANTER_YAML", help="For a checkpoint of Levanter's.")
]


def inspect(
    path: Annotated[str, typer.Argument(help=MODEL)],
    verify: Annotated[bool, typer.Option("--verify", help="Read every checksum.")] = False,
    as_json: AsJson = False,
    config: LevanterYaml = None,
) -> None:
    """Describe a run, a checkpoint or a model. Exits with 1 if it is damaged."""
    report = jaxproof.inspect(path, verify=verify, config=config)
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

    --data.train and --model say where those are now. A run with a loss of your own needs its
    --objective.function again. On many hosts, it takes --hosts.* too.
    """
    result = jaxproof.replay(run, context.args)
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
        print("Nothing on record has changed. docs/training.md says when a run repeats.")
    raise typer.Exit(0 if result.equal else 1)


def evaluate(
    model: Annotated[str, typer.Argument(help=MODEL)],
    data: Annotated[
        list[str] | None,
        typer.Option(help="A file or glob, or several. By default, a run's validation data."),
    ] = None,
    seq_len: Annotated[
        int | None, typer.Option(min=2, help="The sequence length, as data.seq_len.")
    ] = None,
    tokenizer: Annotated[
        str | None, typer.Option(help="passthrough for token ids, or another model's.")
    ] = None,
    text_key: Annotated[str | None, typer.Option(help="The key or column of the text.")] = None,
    as_json: AsJson = False,
    config: LevanterYaml = None,
    format: Annotated[
        Literal["auto", "text", "chat"] | None, typer.Option(help="For records that hold both.")
    ] = None,
    text_unit: Annotated[
        Literal["auto", "line", "paragraph", "file"] | None,
        typer.Option(help="What a document is in plain text."),
    ] = None,
    columns: Annotated[
        str | None, typer.Option(help="As data.columns: '{prompt: question, completion: answer}'.")
    ] = None,
    precision: Annotated[
        Literal["auto", "float32", "bfloat16"], typer.Option(help="As train.precision.")
    ] = "auto",
    objective: Annotated[
        str | None, typer.Option(help="sft, dpo or orpo, or that section of a config.")
    ] = None,
) -> None:
    """Measure the mean loss. A run's own settings are the defaults."""
    from jaxproof.io.yaml_files import parse_value

    result = jaxproof.evaluate(
        model,
        data or None,
        seq_len=seq_len,
        tokenizer=tokenizer,
        text_key=text_key,
        format=format,
        text_unit=text_unit,
        columns=parse_value(columns) if columns else None,
        precision=precision,
        objective=parse_value(objective) if objective else None,
        config=config,
    )
    if as_json:
        print_json(asdict(result))
    else:
        usual = (
            f"Loss {result.loss:.4f}, perplexity {result.perplexity:.2f}, {result.tokens} tokens"
        )
        print(", ".join([usual, *result.describe_metrics()]))


def export(
    source: Annotated[str, typer.Argument(help=MODEL)],
    dest: Annotated[str, typer.Argument(help="A new folder, or the same run's earlier export.")],
    dtype: Annotated[
        str | None,
        typer.Option(
            help="float32, bfloat16 or float16; by default, the source's, or for a merge float32."
        ),
    ] = None,
    as_json: AsJson = False,
    max_shard_size: Annotated[str, typer.Option(help="Of each weight file.")] = "5GB",
    push: Annotated[
        str | None,
        typer.Option(metavar="REPO", help="Upload it to the hub. A new repo is private."),
    ] = None,
    merge: Annotated[
        bool, typer.Option("--merge", help="Add a LoRA adapter to its base, as one whole model.")
    ] = False,
    config: LevanterYaml = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an export that is not from the same run.")
    ] = False,
    best: Annotated[
        bool, typer.Option("--best", help="Take a run's checkpoint with the best validation loss.")
    ] = False,
) -> None:
    """Write a folder that transformers loads, or for a LoRA adapter, one that PEFT loads."""
    result = jaxproof.export(
        source,
        dest,
        dtype=dtype,
        max_shard_size=max_shard_size,
        merge=merge,
        overwrite=overwrite,
        best=best,
        push=push,
        config=config,
    )
    places = {"export": str(result.path)} | ({"pushed": result.pushed} if result.pushed else {})
    if as_json:
        print_json(places)
    else:
        print("\n".join(f"{name.capitalize()}: {place}" for name, place in places.items()))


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
