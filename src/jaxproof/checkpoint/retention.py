"""A run's `checkpoints/` folder: which to resume from, and which to delete.

Users keep their own files here too, beside checkpoints and inside them. So a checkpoint is deleted
file by file, from its manifest, and never as a whole folder.
"""

import itertools
import logging
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any, TypeVar

from jaxproof.checkpoint import manifest
from jaxproof.checkpoint.manifest import CHECKPOINT_NAME
from jaxproof.io import storage
from jaxproof.io.storage import Location

log = logging.getLogger(__name__)

Folder = TypeVar("Folder", bound=Location)

ONLY_AS_BEST = "only_as_best"
"""A key of the record: no save was due at this step, but it had the best validation loss."""

_ASIDE = re.compile(r"step-\d+\.(damaged|moved)(-\d+)?")
_DELETING = re.compile(r"\.(step-\d+)\.deleting\.json")


def step_folder(parent: Location, step: int) -> Location:
    return parent / f"step-{step}"


def step_of(folder: Location) -> int:
    return int(folder.name.removeprefix("step-"))


def committed(parent: Folder) -> list[Folder]:
    """The checkpoints in `parent` whose save finished, oldest first. Some may be damaged."""
    children = set(storage.children(parent))
    found: list[Any] = [
        each
        for each in children
        if CHECKPOINT_NAME.fullmatch(each.name)
        and _deletion_list(each) not in children
        and _is_ours(each)
    ]
    return sorted(found, key=step_of)


def by_step(parent: Location) -> dict[int, Location]:
    return {step_of(folder): folder for folder in committed(parent)}


def prune(parent: Location, keep: int, best: Collection[int] = ()) -> None:
    """Delete all but the newest `keep`, those of the `best` steps, and `keep_every`'s."""
    sweep(parent)
    regular = 0  # How many regular saves are this new or newer. Only those count towards `keep`.
    for index, folder in enumerate(reversed(committed(parent))):
        try:
            record = manifest.read(folder)["record"]
        except manifest.DamagedError:  # Without a manifest, we can't tell which files are ours.
            if regular >= keep:
                log.warning("%s is damaged, and is set aside as %s.", folder, set_aside(folder))
            continue
        if record.get("step") != step_of(folder):  # The user copied or renamed it.
            continue
        is_regular = not record.get(ONLY_AS_BEST)
        regular += is_regular
        is_recent = index == 0 or (is_regular and regular <= keep)
        if not (is_recent or record.get("kept") or step_of(folder) in best):
            _delete(folder)


def sweep(parent: Location) -> None:
    """Clean up after a save or a deletion that was killed midway."""
    for folder in storage.unfinished(parent):
        if CHECKPOINT_NAME.fullmatch(folder.name) or _ASIDE.fullmatch(folder.name):
            storage.abandon(folder, manifest.SAVED_FILE)
    for each in storage.children(parent):
        if found := _DELETING.fullmatch(each.name):
            _finish_deleting(parent / found[1])


def make_way(folder: Location) -> None:
    """Move whatever the user has under a name that saving `folder` needs."""
    for place in storage.in_the_way(folder):
        moved = _rename(place, f"{folder.name}.moved")
        log.warning("%s is in the way of a checkpoint, so it is now %s.", place, moved.name)


def is_kept(folder: Location) -> bool:
    """Whether `keep_every` made it permanent. Changing that setting later doesn't undo it."""
    return bool(manifest.read(folder)["record"].get("kept"))


def set_aside(folder: Location) -> Location:
    """Give a damaged checkpoint a name that nothing resumes from or deletes."""
    return _rename(folder, f"{folder.name}.damaged")


def set_aside_in(parent: Location) -> list[Location]:
    """The damaged checkpoints that `set_aside` has renamed."""
    named = {path: _ASIDE.fullmatch(path.name) for path in storage.children(parent)}
    return [path for path, found in named.items() if found and found[1] == "damaged"]


def _is_ours(folder: Location) -> bool:
    """Levanter names its checkpoints alike. Either sign will do, since one may be damaged."""
    with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
        if b'"jaxproof":' in (folder / manifest.NAME).read_bytes():
            return True
    return (folder / manifest.ARRAYS / "step" / "zarr.json").is_file()


def _delete(folder: Location) -> None:
    if storage.is_link(folder):  # The user moved it elsewhere, so only the link is deleted.
        folder.unlink()
        return
    # Moving the manifest out is the atomic step. From then on the folder is not a checkpoint, and
    # after a kill the moved manifest tells `sweep` what is left to delete.
    storage.move_file(folder / manifest.NAME, _deletion_list(folder))
    _finish_deleting(folder)


def _finish_deleting(folder: Location) -> None:
    with suppress(manifest.DamagedError):  # Then what remains shows as a damaged checkpoint.
        listed = manifest.read(folder.parent, _deletion_list(folder).name)["files"]
        storage.remove(folder, [*listed, manifest.NAME])
    _deletion_list(folder).unlink()


def _deletion_list(folder: Location) -> Location:
    return folder.parent / f".{folder.name}.deleting.json"


def _rename(folder: Location, stem: str) -> Location:
    """Rename to the first free name of `stem`, `stem-2`, `stem-3` and so on."""
    names = (stem if n == 1 else f"{stem}-{n}" for n in itertools.count(1))
    name = next(name for name in names if not (folder.parent / name).exists())
    storage.rename(folder, name)
    return folder.parent / name
