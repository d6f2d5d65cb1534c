"""`jaxproof.export`: checks the destination, writes the model, and pushes it to the hub."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from jaxproof.convert.export import destinations, ownership, pushing, writing
from jaxproof.convert.loading import ModelSource
from jaxproof.convert.model import Model
from jaxproof.io import hub
from jaxproof.io.errors import InputError
from jaxproof.io.storage import Location

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExportResult:
    """Where an export went. On a disk, `path` is a `pathlib.Path`."""

    path: Location
    pushed: str | None = None  # The repo's URL on the hub.


def export(
    open_model: Callable[[], Model | ModelSource],
    destination: Location,
    *,
    dtype: str | None = None,
    max_shard_size: int | str = destinations.MAX_SHARD_BYTES,
    push: str | None = None,
    merge: bool = False,
    overwrite: bool = False,
) -> ExportResult:
    """Export the model that `open_model` returns. `jaxproof.export` describes the options."""
    writing.check_dtype(dtype)
    destinations.check_destination(destination)
    shard_size = destinations.shard_size(destination, max_shard_size)
    if push is not None:
        pushing.check_repo(push)

    model = open_model()  # After the cheap checks, since it may download gigabytes.
    origin = model.origin
    run = ownership.run_behind(origin)
    if origin.folder is not None:
        ownership.check_source(destination, origin.folder)
    if model.adapter is not None:
        ownership.check_base(destination, model.adapter.base)
    if run is not None:
        ownership.check_run(destination, run)
    ownership.check_outside_runs(destination)

    def check_owner() -> None:
        if not overwrite and not ownership.may_replace(destination, run, origin.run):
            raise InputError(
                f"{destination} is taken by an export that is not from the same run. Name another "
                "folder, or replace it with --overwrite (in Python, overwrite=True)."
            )

    repo_url = None
    push_error = None
    with destinations.delivering(destination, check_owner) as folder:
        writing.export_model(model, folder, dtype, shard_size, merge=merge, run=origin.run)
        if push is not None:
            try:
                repo_url = pushing.push(folder, push, _card(model, merge))
            except pushing.PushError as error:  # Raising now would skip the upload to a bucket.
                push_error = error
    if push_error is not None:
        again = "" if origin.run else " To push it, run this again with --overwrite."
        raise pushing.PushError(
            f"{push_error}\nThe export in {destination} is complete.{again}"
        ) from push_error
    return ExportResult(destination.resolve(), repo_url)


def _card(model: Model | ModelSource, merge: bool) -> str:
    library = "transformers"
    adapter = model.adapter
    if adapter is not None and not merge:
        library = "peft"
        if not hub.is_remote(adapter.base.name or "."):
            log.warning("The base is %s, which is not on the hub. Consider --merge.", adapter.base)
    return pushing.model_card(model.origin, library)
