"""Results go to stdout, and everything else to stderr."""

import json
import logging
import sys
from typing import Annotated, Any

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document on stdout.")]


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because the progress bar swaps stderr to keep lines above itself.
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


def show_logs() -> None:
    logger = logging.getLogger("jaxproof")
    logger.handlers, logger.propagate = [_StderrHandler()], False
    logger.setLevel(logging.INFO)


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, default=str))


def counted(count: int, noun: str) -> str:
    return f"{count or 'no'} {noun}{'s' * (count != 1)}"
