"""`jaxproof generate`."""

import logging
from dataclasses import asdict
from typing import Annotated

import typer

from jaxproof.cli.output import AsJson, print_json
from jaxproof.cli.trainer import MODEL, LevanterYaml

log = logging.getLogger(__name__)


def generate(
    model: Annotated[str, typer.Argument(help=MODEL)],
    prompt: Annotated[str, typer.Option(help="Text; token ids if there is no tokenizer.")],
    max_new_tokens: Annotated[int, typer.Option(min=1)] = 128,
    temperature: Annotated[float | None, typer.Option(help="0 takes the likeliest.")] = None,
    top_k: Annotated[int | None, typer.Option(help="0 keeps every token.")] = None,
    top_p: float | None = None,
    repetition_penalty: float | None = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1)] = 0,
    system: Annotated[str | None, typer.Option(help="A system message for the chat.")] = None,
    chat: Annotated[
        bool | None, typer.Option(help="By default, if the model has a chat template.")
    ] = None,
    tokenizer: Annotated[
        str | None, typer.Option(help="passthrough for token ids, or another model's.")
    ] = None,
    config: LevanterYaml = None,
    as_json: AsJson = False,
) -> None:
    """Continue a prompt. Sampling follows the model's generation_config.json unless it is set."""
    from jaxproof.training import prompting

    reply = prompting.generate(
        model,
        prompt,
        max_new_tokens=max_new_tokens,
        sampling={
            "temperature": temperature,
            "top_k": top_k,
            "top_p": top_p,
            "repetition_penalty": repetition_penalty,
        },
        seed=seed,
        system=system,
        chat=chat,
        tokenizer=tokenizer,
        config=config,
        on_text=lambda text: None if as_json else print(text, end="", flush=True),
    )
    if as_json:
        print_json(asdict(reply))
    else:
        print()
    if reply.stopped_by == "max_positions":
        log.warning("The model ran out of positions after %d new tokens.", len(reply.tokens))
