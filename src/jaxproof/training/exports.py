"""`jaxproof export`: from any source to a folder and the hub, without loading the model."""

import logging
from pathlib import Path

from jaxproof.convert import exporting, pushing
from jaxproof.training.model_card import model_card
from jaxproof.training.sources import open_source

log = logging.getLogger(__name__)


def export_source(
    reference: str,
    destination: Path,
    *,
    dtype: str | None = None,
    max_shard_size: int | str = exporting.MAX_SHARD_SIZE,
    push: str | None = None,
    merge: bool = False,
    config: Path | None = None,
) -> dict[str, str]:
    """Returns the folder as `export`, and if it was pushed the repo's address as `pushed`."""
    exporting.check_destination(destination, dtype)
    shard_size = exporting.parse_size(max_shard_size)
    if push is not None:
        pushing.check_repo(push)
    source = open_source(reference, config)
    description, adapter = source.description, source.adapter
    if adapter is None and not merge:
        folder = exporting.export(
            description, dict(source.weights()), destination, dtype, shard_size
        )
    else:
        base = source.base_weights if merge else None
        folder = exporting.export_adapted(
            description, adapter, base, destination, dtype, shard_size
        )
    if push is None:
        return {"export": str(folder)}
    library = "transformers"
    if adapter is not None and not merge:
        library = "peft"
        if adapter.base.folder or adapter.base.sizes:
            log.warning("The base is %s, which is not on the hub. Consider --merge.", adapter.base)
    step = source.checkpoint.record["step"] if source.checkpoint else None
    card = model_card(reference, step, library)
    return {"export": str(folder), "pushed": pushing.push(folder, push, card)}
