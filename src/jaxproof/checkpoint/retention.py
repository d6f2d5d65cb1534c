"""A run's `checkpoints/` folder: which is the newest, and which to delete."""

import itertools
from typing import Any, TypeVar

from jaxproof import storage
from jaxproof.checkpoint import manifest
from jaxproof.config.paths import CHECKPOINT_NAME
from jaxproof.storage import Location

Folder = TypeVar("Folder", bound=Location)


def step_folder(parent: Location, step: int) -> Location:
    return parent / f"step-{step}"


def step_of(folder: Location) -> int:
    return int(folder.name.removeprefix("step-"))


def committed(parent: Folder) -> list[Folder]:
    """The checkpoints in `parent`, oldest first. One is listed only once it is whole."""
    found: list[Any] = [p for p in storage.children(parent) if CHECKPOINT_NAME.fullmatch(p.name)]
    return sorted(found, key=step_of)


def prune(parent: Location, keep: int) -> None:
    """Delete the remains of interrupted saves, and checkpoints that are neither new nor kept."""
    storage.sweep(parent)
    for folder in committed(parent)[:-keep]:
        try:
            if not is_kept(folder):
                storage.discard(folder)
        except manifest.DamagedError:  # It can't say whether it was to be kept.
            (set_aside if (folder / manifest.ARRAYS).exists() else storage.discard)(folder)


def is_kept(folder: Location) -> bool:
    """Whether it was saved for good. That stands whatever the run's settings become."""
    return bool(manifest.read(folder)["record"].get("kept"))


def set_aside(folder: Location) -> Location:
    """Give a damaged checkpoint a name that nothing resumes from or deletes."""
    names = (f"{folder.name}.damaged{f'-{n}' if n > 1 else ''}" for n in itertools.count(1))
    name = next(name for name in names if not (folder.parent / name).exists())
    storage.rename(folder, name)
    return folder.parent / name


def set_aside_in(parent: Location) -> list[Location]:
    return [path for path in storage.children(parent) if ".damaged" in path.name]
