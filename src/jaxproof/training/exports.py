"""`jaxproof export`: from any source to a folder and the hub, without loading the model."""

from pathlib import Path

from jaxproof.convert import exporting, pushing
from jaxproof.training.model_card import model_card
from jaxproof.training.sources import open_source


def export_source(
    reference: str,
    destination: Path,
    *,
    dtype: str | None = None,
    max_shard_size: int | str = exporting.MAX_SHARD_SIZE,
    push: str | None = None,
) -> dict[str, str]:
    """Returns the folder as `export`, and if it was pushed the repo's address as `pushed`."""
    exporting.check_destination(destination, dtype)
    shard_size = exporting.parse_size(max_shard_size)
    if push is not None:
        pushing.check_repo(push)
    source = open_source(reference)
    weights = dict(source.weights())
    folder = exporting.export(source.description, weights, destination, dtype, shard_size)
    if push is None:
        return {"export": str(folder)}
    card = model_card(reference, source.checkpoint.record["step"] if source.checkpoint else None)
    return {"export": str(folder), "pushed": pushing.push(folder, push, card)}
