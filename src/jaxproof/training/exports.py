"""`jaxproof export`: from any source to a folder and the hub, without loading the model."""

import logging
from pathlib import Path

from jaxproof import hub
from jaxproof.convert import exporting, pushing
from jaxproof.storage import Location
from jaxproof.training import destinations
from jaxproof.training.model_card import model_card
from jaxproof.training.sources import Source, open_source

log = logging.getLogger(__name__)


def export_source(
    reference: str,
    destination: Location,
    *,
    dtype: str | None = None,
    max_shard_size: int | str = exporting.MAX_SHARD_SIZE,
    push: str | None = None,
    merge: bool = False,
    config: Path | None = None,
) -> dict[str, str]:
    """Returns the folder as `export`, and if it was pushed the repo's address as `pushed`."""
    destinations.check(destination, dtype)
    shard_size = destinations.shard_size(destination, max_shard_size)
    if push is not None:
        pushing.check_repo(push)
    source = open_source(reference, config)
    description, adapter = source.description, source.adapter
    if adapter is not None:  # For a bucket, `export_adapted` sees only a scratch folder.
        adapter.base.protect_from(destination)
    result = {"export": str(destination.resolve())}
    with destinations.delivering(destination) as folder:
        if adapter is None and not merge:
            exporting.export(description, dict(source.weights()), folder, dtype, shard_size)
        else:
            base = source.base_weights if merge else None
            exporting.export_adapted(description, adapter, base, folder, dtype, shard_size)
        if push is not None:
            result["pushed"] = pushing.push(folder.resolve(), push, _card(reference, source, merge))
    return result


def _card(reference: str, source: Source, merge: bool) -> str:
    library = "transformers"
    if (adapter := source.adapter) is not None and not merge:
        library = "peft"
        if not hub.is_remote(adapter.base.name or "."):
            log.warning("The base is %s, which is not on the hub. Consider --merge.", adapter.base)
    step = source.checkpoint.record["step"] if source.checkpoint else None
    return model_card(reference, step, library)
