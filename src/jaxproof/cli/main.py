"""The `jaxproof` command, and the one place where an error becomes an exit code."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, NoReturn

import typer

from jaxproof import __version__
from jaxproof.cli import doctor, generate, harness, models, train
from jaxproof.cli.output import show_logs
from jaxproof.io.errors import JaxproofError, first_line

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_TAKES_SETTINGS = {"allow_extra_args": True, "ignore_unknown_options": True}
app.command(context_settings=_TAKES_SETTINGS)(train.train)
app.command(context_settings=_TAKES_SETTINGS)(train.data)
app.command(context_settings=_TAKES_SETTINGS)(train.plan)
app.command("eval")(models.evaluate)
app.command()(generate.generate)
app.command()(models.export)
app.command()(models.inspect)
app.command(context_settings=_TAKES_SETTINGS)(models.replay)
app.command()(doctor.doctor)
app.command()(doctor.solve)
app.command()(harness.init)
app.command()(harness.lock)
app.command()(harness.build)
app.command()(harness.verify)
app.command()(harness.matrix)
app.command()(harness.gate)
app.command()(harness.bisect)
for _command in app.registered_commands:  # Or the list of commands cuts each sentence short.
    _command.short_help = re.split(r"(?<=\.)\s", _command.callback.__doc__ or "")[0]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"jaxproof {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show an error's traceback.")] = False,
) -> None:
    """Fine-tune Hugging Face language models on JAX, in environments that are proven to work."""


def main(arguments: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if arguments is None else arguments)
    # Taken out here, so that it works after the command's name too.
    with reported_errors(debug="--debug" in words):
        app([word for word in words if word != "--debug"], prog_name="jaxproof")


@contextmanager
def reported_errors(*, debug: bool) -> Iterator[None]:
    """Show the log, and end with a short message and an exit code if the block raises."""
    show_logs()
    try:
        yield
    except Exception as error:
        if debug:
            raise
        _report(error)


def _report(error: Exception) -> NoReturn:
    if isinstance(error, JaxproofError):
        message, code = str(error), error.exit_code
    elif isinstance(error, OSError) and error.filename and error.strerror:
        bad_path = FileNotFoundError | FileExistsError | NotADirectoryError | PermissionError
        message, code = (
            f"{error.filename}: {error.strerror}.",
            2 if isinstance(error, bad_path) else 1,
        )
    else:
        hint = "Run again with --debug for the traceback."
        message, code = f"{type(error).__name__}: {first_line(error)}\n{hint}", 1
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(code)
