"""Finds a Hugging Face model's files, in a local folder or on the hub."""

import re
from collections.abc import Sequence
from pathlib import Path

from jaxproof.errors import InputError, first_line
from jaxproof.files import read_json

CONFIG = "config.json"
GENERATION_CONFIG = "generation_config.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
WEIGHTS = "model.safetensors"
WEIGHTS_INDEX = "model.safetensors.index.json"
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
TORCH_ADAPTER_WEIGHTS = "adapter_model.bin"
VOCABULARY_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json")
TOKENIZER_FILES = (
    *VOCABULARY_FILES,
    "merges.txt",
    TOKENIZER_CONFIG,
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
)
COMPANION_FILES = (GENERATION_CONFIG, *TOKENIZER_FILES)

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(@.+)?")


def is_remote(reference: str) -> bool:
    """Whether `reference` can only be a hub id. A local path wins over a repo of the same name."""
    return not Path(reference).exists() and _HUB_ID.fullmatch(reference) is not None


def locate(reference: str) -> Path:
    """The folder of a model's config and tokenizer. No weights are downloaded."""
    if is_remote(reference):
        return _download(reference, [CONFIG, ADAPTER_CONFIG, *COMPANION_FILES, WEIGHTS_INDEX])
    folder = Path(reference)
    if not folder.is_dir():
        state = "is a file; name the model's folder" if folder.exists() else "does not exist"
        raise InputError(f"{reference} {state}.")
    return folder


def config_at_hand(reference: str) -> Path | None:
    """A model's config.json, if it can be had without the network."""
    if not is_remote(reference):
        path = Path(reference).expanduser() / CONFIG
        return path if path.is_file() else None
    from huggingface_hub import errors, try_to_load_from_cache

    repo, _, revision = reference.partition("@")
    try:
        cached = try_to_load_from_cache(repo, CONFIG, revision=revision or None)
    except errors.HFValidationError:
        return None
    return Path(cached) if isinstance(cached, str) else None


def weight_files(reference: str, folder: Path) -> list[Path]:
    """The safetensors files of the model that `locate` found in `folder`, downloaded if need be."""
    sharded = (folder / WEIGHTS_INDEX).exists() and not (folder / WEIGHTS).exists()
    names = _shard_names(folder / WEIGHTS_INDEX) if sharded else [WEIGHTS]
    if is_remote(reference) and not all((folder / name).exists() for name in names):
        _download(f"{reference.partition('@')[0]}@{folder.name}", names)
    for name in names:
        if not (folder / name).exists():
            why = f"{WEIGHTS_INDEX} lists it" if sharded else "Only safetensors weights are read"
            raise InputError(f"{reference} has no {name}. {why}.")
    return [folder / name for name in names]


def adapter_file(reference: str, folder: Path) -> Path:
    """The weights of the PEFT adapter that `locate` found in `folder`, downloaded if need be."""
    names = (ADAPTER_WEIGHTS, TORCH_ADAPTER_WEIGHTS)
    for name in names:
        if is_remote(reference) and not any((folder / each).exists() for each in names):
            _download(f"{reference.partition('@')[0]}@{folder.name}", [name])
        if (folder / name).exists():
            return folder / name
    raise InputError(f"{reference} has no adapter weights: none of {', '.join(names)}.")


def _shard_names(index: Path) -> list[str]:
    shards = read_json(index).get("weight_map")
    if not isinstance(shards, dict) or not shards:
        raise InputError(f"{index} has no weight_map, so it names no weight files.")
    return sorted({str(name) for name in shards.values()})


def _download(reference: str, names: Sequence[str]) -> Path:
    from huggingface_hub import errors, snapshot_download

    repo, _, revision = reference.partition("@")
    try:
        return Path(snapshot_download(repo, revision=revision or None, allow_patterns=list(names)))
    except errors.GatedRepoError as error:
        raise InputError(
            f"{repo} is gated. Accept its terms on huggingface.co, then set HF_TOKEN."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise InputError(f"{repo} has no revision {revision}.") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise InputError(
            f"{reference} is neither a folder here nor a model on the hub. "
            "For a private model, set HF_TOKEN."
        ) from error
    except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError) as error:
        raise InputError(
            f"{reference} is not a folder here, is not in the hub cache, and could not be "
            f"downloaded: {first_line(error.__cause__ or error)}"
        ) from error
