"""Settings that name other folders, checked before a run spends any time."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxproof import storage
from jaxproof.checkpoint import retention
from jaxproof.checkpoint.manifest import DamagedError
from jaxproof.config.schema import Config
from jaxproof.convert.bases import Base
from jaxproof.errors import InputError
from jaxproof.storage import Location
from jaxproof.training import destinations, sources
from jaxproof.training.run_folder import RunFolder


def check(run: RunFolder, config: Config) -> None:
    _check_optimizer(run, config)
    if (destination := second_export(run, config)) is not None:
        with _blaming_export_to():
            _check_export(run, destination)


def check_base(run: RunFolder, config: Config, base: Base | None) -> None:
    if base and (destination := second_export(run, config)):
        with _blaming_export_to():
            base.protect_from(destination)


def second_export(run: RunFolder, config: Config) -> Location | None:
    """Where `export_to` points, unless the run exports there anyway."""
    if config.export_to is None:
        return None
    destination = storage.locate(config.export_to)
    return None if destination.resolve() == run.export.resolve() else destination


@contextmanager
def _blaming_export_to() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"export_to: {error}") from error


def _check_export(run: RunFolder, destination: Location) -> None:
    if _holds(destination, run.path) or any(
        _holds(own, destination) for own in (run.checkpoints, run.export)
    ):
        raise InputError(f"{destination} overlaps the run's own files. Name another folder.")
    destinations.check(destination)
    if isinstance(destination, Path):
        parent = next(each for each in destination.resolve().parents if each.exists())
        if not parent.is_dir() or not os.access(parent, os.W_OK):
            raise InputError(f"{parent} is not a folder that can be written to. Name another.")


def _holds(outer: Location, inner: Location) -> bool:
    return f"{inner.resolve()}/".startswith(f"{str(outer.resolve()).rstrip('/')}/")


def _check_optimizer(run: RunFolder, config: Config) -> None:
    origin, name = config.train.init_from, config.optimizer.name
    if origin is None or config.train.reset_optimizer or retention.committed(run.checkpoints):
        return
    try:
        checkpoint = sources.find_checkpoint(storage.locate(origin))
        earlier = checkpoint.record["config"]["optimizer"]["name"] if checkpoint else name
    except (DamagedError, InputError):  # It is Levanter's, or the start will say what is wrong.
        return
    if earlier != name:
        raise InputError(
            f"optimizer.name is {name}, but {origin} holds the state of {earlier}. "
            "Set train.reset_optimizer to true, to keep only its weights."
        )
