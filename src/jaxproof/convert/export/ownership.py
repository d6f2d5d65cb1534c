"""What an export may replace: the same run's export, and never what the model came from."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from jaxproof.checkpoint import retention
from jaxproof.checkpoint.manifest import DamagedError
from jaxproof.checkpoint.store import Checkpoint
from jaxproof.config.schema import PASSTHROUGH, is_template_text
from jaxproof.convert import loading
from jaxproof.convert.bases import BaseReference
from jaxproof.convert.export.destinations import (
    UNMARKED,
    exported_files,
    is_export,
    mark_of,
    run_mark,
    set_run,
)
from jaxproof.convert.model import ModelOrigin
from jaxproof.data import paths, patterns
from jaxproof.io import files, hub, storage
from jaxproof.io.buckets import BucketPath, is_url
from jaxproof.io.errors import InputError
from jaxproof.io.storage import Location, holds
from jaxproof.runs import provenance
from jaxproof.runs.folder import RunFolder
from jaxproof.runs.provenance import working_directory


def as_run(path: Location) -> RunFolder | None:
    """The run at `path`, if there is one."""
    run = RunFolder(path)
    return run if run.has_provenance() or retention.committed(run.checkpoints) else None


def run_around(path: Location) -> RunFolder | None:
    """The run whose export, or one of whose checkpoints, is at `path`."""
    for each in storage.spellings(path):
        parent = RunFolder(each.parent)
        grandparent = RunFolder(each.parent.parent)
        if each == parent.export and as_run(parent.path):
            return parent
        if each.parent == grandparent.checkpoints and as_run(grandparent.path):
            return grandparent
    return None


def run_behind(origin: ModelOrigin) -> RunFolder | None:
    """The run that a model was read from, if that run did train it."""
    run = run_around(origin.folder) if origin.folder and origin.run else None
    return run if run and origin.run in marks(run) else None


def may_replace(destination: Location, run: RunFolder | None, *also: str | None) -> bool:
    """Whether `destination` is free, or its export is `run`'s or has one of the marks `also`."""
    holder = run_around(destination)
    if holder and not (run and storage.is_same(holder.path, run.path)):
        return False  # It is inside another run, which will export there even if it is empty now.
    if not is_export(destination):
        return True
    mark = mark_of(destination)
    if mark == UNMARKED:
        return run is not None and _looks_like_its_export(run, destination)
    return mark is not None and (mark in also or (run is not None and mark in marks(run)))


def adopt(run: RunFolder, export: Location) -> None:
    """Give `run`'s export from 0.1.0 a mark, before the checkpoint that identifies it is pruned."""
    if mark_of(export) == UNMARKED and (saved := _checkpoints(run)):
        set_run(export, ModelOrigin.of_checkpoint(saved[-1]).run)


def marks(run: RunFolder) -> dict[str | None, int | None]:
    """Every mark that an export of `run` could have, with its checkpoint's step, pruned or not."""
    recorded: dict[str | None, int | None] = {
        run_mark(state, segment.get("data_digest"), segment.get("config") or {}): int(step)
        for segment in provenance.read(run.provenance)
        for step, state in segment.get("states", {}).items()
    }
    saved = map(ModelOrigin.of_checkpoint, _checkpoints(run))
    return recorded | {origin.run: origin.step for origin in saved}


def _checkpoints(run: RunFolder) -> list[Checkpoint]:
    found = []
    for folder in retention.committed(run.checkpoints):
        with suppress(DamagedError):
            found.append(Checkpoint(folder))
    return found


def _looks_like_its_export(run: RunFolder, export: Location) -> bool:
    """An export with no mark is the run's if its weights are those of one of the checkpoints."""
    ruled_out = set()
    for checkpoint in reversed(_checkpoints(run)):
        with suppress(DamagedError, InputError):  # An adapter's base may have moved.
            if _has_weights_of(export, checkpoint):
                return True
            ruled_out.add(checkpoint.record["step"])
    # The checkpoint that the run exported may have been pruned. If so, the only evidence left is
    # the export in the run's own folder.
    segments = provenance.read(run.provenance)
    if segments and _last_steps(segments) <= ruled_out:
        return False
    return is_export(run.export) and exported_files(export) == exported_files(run.export)


def _last_steps(segments: list[provenance.Segment]) -> set[int]:
    """The steps at which the run has finished, and so exported."""
    lengths = {(each.get("config") or {}).get("train", {}).get("steps") for each in segments}
    return lengths & provenance.state_digests(segments).keys()


def _has_weights_of(export: Location, checkpoint: Checkpoint) -> bool:
    exported = loading.open_source(str(export))
    saved = loading.from_checkpoint(checkpoint)
    ours: dict[str, Any]
    if exported.adapter is None:
        theirs = dict(exported.weights())
        ours = dict(saved.weights())
    else:
        theirs = dict(exported.adapter.weights)
        ours = dict(saved.adapter.weights) if saved.adapter else {}
    return theirs.keys() == ours.keys() and all(
        np.array_equal(weight, np.asarray(ours[name], weight.dtype))
        for name, weight in theirs.items()
    )


def check_source(destination: Location, source: Location, what: str = "the source") -> None:
    """Raise if `destination` is `source` under any name, contains it, or is inside it.

    Inside a model's own folder is allowed, since nothing reads a model from its subfolders.
    """
    if storage.is_same(destination, source):
        raise InputError(f"{destination} is {what}. Name another folder.")
    is_model = any((source / name).exists() for name in (hub.CONFIG, hub.ADAPTER_CONFIG))
    if holds(source, destination) and not is_model:
        raise InputError(f"{destination} is inside {what}, {source}. Name another folder.")
    # A model's files may be links, as those in the hub's cache are.
    for each in (source, *storage.links_in(source)):
        if holds(destination, each):
            raise InputError(f"{destination} holds {what}, {each}. Name another folder.")


def check_base(destination: Location, base: BaseReference) -> None:
    """Raise if `destination` overlaps a LoRA adapter's base model."""
    if base.place is not None:
        check_source(destination, base.place, "the adapter's base")


def check_outside_runs(destination: Location) -> None:
    """Raise if `destination` is where any run keeps its checkpoints or its copy of a base."""
    for place in storage.spellings(destination):
        while place != place.parent:
            run = RunFolder(place.parent)
            if place in (run.checkpoints, run.base) and as_run(run.path):
                raise InputError(
                    f"{destination} overlaps the files of the run {place.parent}. "
                    "Name another folder."
                )
            place = place.parent


def check_run(destination: Location, run: RunFolder) -> None:
    """Raise if `destination` overlaps a run's own files, or any input in its provenance."""
    for own in (run.checkpoints, run.base):
        check_source(destination, own, f"the run's {own.name}")
    segments = provenance.read(run.provenance)
    # Data may be thousands of files, so segments with the same settings are checked only once.
    distinct = {files.digest(each.get("config"), each.get("directory")): each for each in segments}
    for segment in distinct.values():
        directory = working_directory(run.path.absolute(), segment)
        check_inputs(destination, run, segment.get("config") or {}, directory)


def check_inputs(
    destination: Location, run: RunFolder, settings: Mapping[str, Any], directory: Path
) -> None:
    """Raise if `destination` overlaps what `settings` name, with paths relative to `directory`."""
    is_in_run = holds(run.path, destination)
    for what, name in _inputs(settings):
        with suppress(OSError):  # What this user can't reach, their export can't replace.
            for place in _places(name, directory, destination):
                # A run may live inside its data's folder, and can still export into itself.
                if not (is_in_run and holds(place, run.path)):
                    check_source(destination, place, what)


def _inputs(settings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each input's description, for a message, and its path, glob or URL."""
    data = settings.get("data", {})
    train = settings.get("train", {})
    model = "the adapter's base" if settings.get("lora") else "the run's starting model"
    named = {
        model: settings.get("model"),
        "the run's train.init_from": train.get("init_from"),
        "the run's data.tokenizer": data.get("tokenizer"),
        "the run's data.chat_template": data.get("chat_template"),
    }
    for what, name in named.items():
        if isinstance(name, str) and name != PASSTHROUGH and not is_template_text(name):
            yield what, name
    for sources in (data.get("train"), data.get("validation")):
        if isinstance(sources, list):
            for pattern in paths.patterns_in(sources):
                yield "the run's data", pattern


def _places(name: str, directory: Path, destination: Location) -> Iterator[Location]:
    """What a path, glob or URL names on the same storage as `destination`. Nothing is fetched."""
    if isinstance(destination, BucketPath):
        for url in filter(paths.is_bucket, patterns.expand_braces(name)):
            place = BucketPath.parse(url)
            if place.bucket == destination.bucket:
                yield from storage.matching(place) if patterns.is_glob(url) else [place]
    elif not paths.is_remote(name):
        yield directory / name
        if not (directory / name).exists():
            with suppress(InputError):  # The inputs of a finished run may be gone.
                yield from paths.expand([name if is_url(name) else str(directory / name)])
