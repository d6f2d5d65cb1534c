"""A loaded model on its way back to files: exported, or named so that a run can record it."""

import logging
from dataclasses import replace
from pathlib import Path

from jaxproof.convert import loading
from jaxproof.convert.adapters import weights_digest
from jaxproof.convert.export import writing
from jaxproof.convert.export.destinations import is_export
from jaxproof.convert.model import Model, ModelOrigin
from jaxproof.io import files
from jaxproof.io.errors import InputError, JaxproofError
from jaxproof.io.storage import Location

log = logging.getLogger(__name__)


def as_it_is_now(model: Model) -> Model:
    """A model that the caller has changed is no longer its run's, and can't replace its exports."""
    if not model.is_changed:
        return model
    if model.adapter is not None:
        raise InputError(
            "This model was changed after loading, so its LoRA adapter no longer describes it. "
            "Export it with merge=True first, then load and change that."
        )
    return replace(model, origin=ModelOrigin(model.origin.folder))


def reference_to(model: Model) -> str:
    """A MODEL that holds exactly this one: where it came from, or else a copy in the cache."""
    model = as_it_is_now(model)
    digest = _digest(model)
    if (reference := model.origin.reference) and _digest_at(reference) == digest:
        return reference
    folder = _cache() / digest[:24]
    if not is_export(folder):
        log.info("No files hold this model as it is now, so it is saved to %s.", folder)
        writing.export_to(model, folder)
    return str(folder)


def is_stored(place: Location) -> bool:
    """Whether `place` is one of the cache's copies."""
    return place.parent == _cache()


def _cache() -> Path:
    return (files.cache_home() / "models").resolve()


def _digest_at(reference: str) -> str | None:
    try:
        return _digest(loading.open_source(reference))
    except JaxproofError:  # It is gone, or was never in a format of ours.
        return None


def _digest(model: Model | loading.ModelSource) -> str:
    if model.adapter is not None:
        weights = model.adapter.digest() + (model.adapter.lora.quantize or "")
    elif isinstance(model, Model):
        arrays = ((name, weight.array) for name, weight in model.weights.items())
        weights = weights_digest(arrays)
    else:
        weights = weights_digest(model.weights())
    assets = {name: content.hex() for name, content in model.assets.files("float32").items()}
    others = [weights_digest(iter([(t.name, t.read().ravel())])) for t in model.other_tensors()]
    return files.digest(weights, assets, *sorted(others))
