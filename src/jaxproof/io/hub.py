"""Finds a model's files in a folder or on the Hugging Face hub, and explains the hub's errors.

A reference is a folder, or a hub id with an optional revision: `owner/name@revision`. `locate`
fetches the config and tokenizer, and `weight_files` later fetches the weights of the same commit.
"""

import logging
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from jaxproof.io.errors import InputError, first_line
from jaxproof.io.files import read_json

log = logging.getLogger(__name__)

CONFIG = "config.json"
GENERATION_CONFIG = "generation_config.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
WEIGHTS = "model.safetensors"
WEIGHTS_INDEX = "model.safetensors.index.json"
TORCH_WEIGHTS = "pytorch_model.bin"
TORCH_WEIGHTS_INDEX = "pytorch_model.bin.index.json"
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_NOTES = "jaxproof_adapter.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
TORCH_ADAPTER_WEIGHTS = "adapter_model.bin"
VOCABULARY_FILES = (
    "tokenizer.json",
    "tokenizer.model",
    "vocab.json",
    "vocab.txt",
    "spiece.model",
    "sentencepiece.bpe.model",
)
TOKENIZER_FILES = (
    *VOCABULARY_FILES,
    "merges.txt",
    TOKENIZER_CONFIG,
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "tekken.json",
    "tiktoken.model",
)
# For a model's images, sound and video.
_PROCESSOR_FILES = (
    "preprocessor_config.json",
    "processor_config.json",
    "video_preprocessor_config.json",
)
COMPANION_FILES = (GENERATION_CONFIG, *_PROCESSOR_FILES, *TOKENIZER_FILES)
"""The files that are copied along with a model's weights."""

_TOKENIZER_PATTERNS = (*TOKENIZER_FILES, "tokenizer.model.v*", "additional_chat_templates/*.jinja")
_COMPANION_PATTERNS = (GENERATION_CONFIG, *_PROCESSOR_FILES, *_TOKENIZER_PATTERNS)
_WEIGHT_FORMS = (WEIGHTS, WEIGHTS_INDEX, TORCH_WEIGHTS, TORCH_WEIGHTS_INDEX)  # The best first.
_ADAPTER_FORMS = (ADAPTER_WEIGHTS, TORCH_ADAPTER_WEIGHTS)
_PARALLEL_DOWNLOADS = 8
_LFS_POINTER = b"version https://git-lfs"

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(@.+)?")
# An index is untrusted input, so the names in it must not lead out of the model's folder.
_SHARD_NAME = re.compile(r"(\w[\w .+=,-]{0,200}/){0,4}\w[\w .+=,-]{0,200}", re.ASCII)


def is_remote(reference: str) -> bool:
    """Whether `reference` can only be a hub id. A local path wins over a repo of the same name."""
    return not Path(reference).exists() and _HUB_ID.fullmatch(reference) is not None


def locate(reference: str) -> Path:
    """The folder of a model's config and tokenizer. No weights are downloaded."""
    if is_remote(reference):
        return _locate_on_hub(reference)
    folder = Path(reference)
    if not folder.is_dir():
        state = "is a file; name the model's folder" if folder.exists() else "does not exist"
        raise InputError(f"{reference} {state}.")
    for name in companions(folder):
        refuse_lfs_pointer(folder / name)
    return folder


def companions(folder: Path) -> list[str]:
    """The tokenizer, processor and generation files that `folder` has, by relative path."""
    paths = (path for pattern in _COMPANION_PATTERNS for path in sorted(folder.glob(pattern)))
    return [path.relative_to(folder).as_posix() for path in paths if path.is_file()]


def is_tokenizer_file(name: str) -> bool:
    """Whether one of the `companions` belongs to the tokenizer. Chat templates do."""
    return any(fnmatchcase(name, pattern) for pattern in _TOKENIZER_PATTERNS)


def cached_config(reference: str) -> Path | None:
    """A model's config.json, if it is available without the network."""
    if not is_remote(reference):
        path = Path(reference).expanduser() / CONFIG
        return path if path.is_file() else None
    return _cached(reference, CONFIG)


def cached_folder(reference: str, kind: str = "model") -> Path:
    """The hub cache's snapshot folder for `reference`, named by commit. It may not exist."""
    # `try_to_load_from_cache` would do for a model's file, but importing it loads an HTTP library.
    # That takes longer than checking a whole config, which is when this is called.
    from huggingface_hub.constants import HF_HUB_CACHE

    repo, _, revision = reference.partition("@")
    revision = revision or "main"
    root = Path(HF_HUB_CACHE, f"{kind}s--{repo.replace('/', '--')}")
    branch = root / "refs" / revision
    return root / "snapshots" / (branch.read_text().strip() if branch.is_file() else revision)


def weight_files(reference: str, folder: Path) -> list[Path]:
    """The weight files of the model that `locate` found in `folder`, downloaded if need be."""
    return _fetch_weights(reference, folder, _WEIGHT_FORMS, "weights")


def adapter_file(reference: str, folder: Path) -> Path:
    """The weights of the PEFT adapter that `locate` found in `folder`, downloaded if need be."""
    return _fetch_weights(reference, folder, _ADAPTER_FORMS, "adapter weights")[0]


def refuse_lfs_pointer(path: Path) -> None:
    """Raise if `path` is what a clone without Git LFS holds in place of a large file."""
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise InputError(f"{path} is a Git LFS pointer, not the file. Run `git lfs pull`.")


def _fetch_weights(reference: str, folder: Path, forms: Sequence[str], what: str) -> list[Path]:
    """The files of the first of `forms` that the model has."""
    # Pinned to the commit that the config came from, in case the branch has moved since.
    pinned = f"{reference.partition('@')[0]}@{folder.name}" if is_remote(reference) else None

    def has(name: str) -> bool:
        return (folder / name).is_file() or (pinned is not None and _download(pinned, name))

    if pinned:  # Any form that is fully cached saves a download, and works offline.
        for cached in forms:
            paths = [folder / name for name in _shard_names(folder, cached)]
            if all(path.is_file() for path in paths):
                return paths
    form = next(filter(has, forms), None)
    if form is None:
        raise InputError(f"{reference} has no {what}: none of {', '.join(forms)}.")
    names = _shard_names(folder, form)
    # Each is requested by name, since a mirror may serve files but no listing of them.
    with ThreadPoolExecutor(_PARALLEL_DOWNLOADS) as pool:
        found = dict(zip(names, pool.map(has, names), strict=True))
    missing = [name for name in names if not found[name]]
    if missing:
        others = f" or {len(missing) - 1} more shards" if missing[1:] else ""
        raise InputError(
            f"{reference} has no {missing[0]}{others}, though {form} lists {len(names)}. "
            "Fetch or upload the whole model."
        )
    return [folder / name for name in names]


def _shard_names(folder: Path, form: str) -> list[str]:
    """The shards that `form` lists, if it is an index file in `folder`, and otherwise `form`."""
    index = folder / form
    if not (form.endswith(".index.json") and index.is_file()):
        return [form]
    refuse_lfs_pointer(index)
    shards = read_json(index).get("weight_map")
    if not isinstance(shards, dict) or not shards:
        raise InputError(f"{index} has no weight_map, so it names no weight files.")
    for name in shards.values():
        if not (isinstance(name, str) and _SHARD_NAME.fullmatch(name)):
            raise InputError(f"{index} lists {name!a}, which is no file inside the model's folder.")
    return sorted(set(shards.values()))


def _locate_on_hub(reference: str) -> Path:
    from huggingface_hub import errors

    # Look before downloading, so that a download that fails midway doesn't count as cached.
    config = _cached(reference, CONFIG) or _cached(reference, ADAPTER_CONFIG)
    with explaining_errors(reference, f"{reference} is not a folder here,"):
        try:
            return _snapshot(reference)
        except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
            raise
        except Exception as error:  # Some versions of the client let their HTTP library's through.
            if _is_bare_404(error) and (folder := _fetch_by_name(reference)):
                return folder
            if config is None:
                raise
            allow_partial_cache(reference, error)
            return config.parent


def _fetch_by_name(reference: str) -> Path | None:
    """Fetch each file by name, as transformers does, from a mirror that can't list a repo."""
    first = next((name for name in (CONFIG, ADAPTER_CONFIG) if _download(reference, name)), None)
    config = _cached(reference, first) if first else None
    if config is None:
        return None
    for name in (ADAPTER_CONFIG, ADAPTER_NOTES, *COMPANION_FILES):
        _download(f"{reference.partition('@')[0]}@{config.parent.name}", name)
    return config.parent


def _cached(reference: str, name: str) -> Path | None:
    with suppress(OSError):
        path = cached_folder(reference) / name
        if path.is_file():
            return path
    return None


def _snapshot(reference: str) -> Path:
    """Download everything that describes a model, and none of its weights."""
    from huggingface_hub import snapshot_download

    repo, _, revision = reference.partition("@")
    patterns = [CONFIG, ADAPTER_CONFIG, ADAPTER_NOTES, *_COMPANION_PATTERNS]
    return Path(snapshot_download(repo, revision=revision or None, allow_patterns=patterns))


def _download(reference: str, name: str) -> bool:
    """Bring one file into the cache. False if the repo has none of that name."""
    from huggingface_hub import errors, hf_hub_download

    repo, _, revision = reference.partition("@")
    with explaining_errors(reference, f"{name} of {repo}"):
        try:
            hf_hub_download(repo, name, revision=revision or None)
        except errors.LocalEntryNotFoundError as error:
            if _is_bare_404(error):
                return False
            raise
        except errors.EntryNotFoundError:
            return False
    return True


# Explaining the hub client's errors. Its HTTP library, and so their class, varies by version, but
# each has a `response`.

_LONGEST_QUOTE = 300
_READ_REMEDIES = {
    400: "Check the name and the revision, and HF_ENDPOINT if you set it.",
    401: "Set HF_TOKEN to a valid token. A public repo needs none, so unsetting it may do.",
    403: "Set HF_TOKEN to a token that may read there. "
    "A fine-grained one needs its own permission for gated repos.",
    429: "Wait a few minutes, and try again. The limit is higher with HF_TOKEN set.",
}
_WRITE_REMEDIES = {
    400: "Fix what it names, in the repo's name or in a README.md of yours.",
    401: "Set HF_TOKEN to a valid token that may write there.",
    403: "Set HF_TOKEN to a token that may write there, and check the repo's owner and storage.",
    429: "Wait, and try again.",
}
_STATUS_NAMES = {
    400: "bad request",
    401: "not logged in",
    403: "forbidden",
    429: "too many requests",
}


def explain_error(error: BaseException, *, writing: bool = False) -> str:
    """What went wrong, and on a second line the remedy."""
    status = _status(error)
    if status not in _STATUS_NAMES:
        return f"{first_line(error.__cause__ or error)}\nCheck the network, and try again."
    remedy = (_WRITE_REMEDIES if writing else _READ_REMEDIES)[status]
    return f"the hub answered {status} ({_STATUS_NAMES[status]}).{_server_message(error)}\n{remedy}"


def _is_bare_404(error: Exception) -> bool:
    """A 404 without the hub's error code, as mirrors send. The client reports it as an outage."""
    return error.__cause__ is not None and _status(error.__cause__) == 404


def is_offline() -> bool:
    from huggingface_hub import constants

    return constants.HF_HUB_OFFLINE


def allow_partial_cache(reference: str, error: Exception) -> None:
    """Warn that the cache may lack files if HF_HUB_OFFLINE is set, and otherwise raise.

    A failed download may have left out a shard or the chat template, and so may a program that
    needed fewer files. Training without them must be the user's explicit choice.
    """
    if not is_offline():
        raise InputError(
            f"The cache may hold only part of {reference}, and the rest could not be downloaded: "
            f"{explain_error(error)}\nTo use what the cache has, set HF_HUB_OFFLINE=1."
        ) from error
    log.warning("Using what the cache has of %s, which may be only part.", reference)


@contextmanager
def explaining_errors(reference: str, subject: str, kind: str = "model") -> Iterator[None]:
    """Turn any failure of the hub client into an `InputError` with its cause and a remedy."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(_explanation(error, reference, subject, kind)) from error


def _explanation(error: Exception, reference: str, subject: str, kind: str) -> str:
    from huggingface_hub import errors

    repo, _, revision = reference.partition("@")
    if isinstance(error, errors.GatedRepoError):
        remedy = "Accept its terms on huggingface.co, then set HF_TOKEN."
        return f"{repo} is gated. {remedy}{_server_message(error)}"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{repo} has no revision {revision}."
    is_unknown = isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError)
    if is_unknown and not _is_refused_token(error):
        if kind == "dataset":
            return f"{repo} is not a data set on the hub. For a private one, set HF_TOKEN."
        return (
            f"{reference} is neither a folder here nor a model on the hub. "
            "For a private model, set HF_TOKEN."
        )
    offline = "the hub client is offline. Unset HF_HUB_OFFLINE."
    why = offline if is_offline() else explain_error(error)
    return f"{subject} is not in the hub cache, and could not be downloaded: {why}"


def _is_refused_token(error: Exception) -> bool:
    """The client reports almost any 401 as a missing repo, even that of an expired token."""
    if _status(error) != 401:
        return False
    response = _with_response(error).response
    return "Authorization" in response.request.headers and "X-Error-Code" not in response.headers


def _with_response(error: BaseException | None) -> Any:
    """The first error in the chain of causes that has the server's response, or None."""
    while error is not None and getattr(error, "response", None) is None:
        error = error.__cause__
    return error


def _status(error: BaseException) -> int:
    answered = _with_response(error)
    return answered.response.status_code if answered else 0


def _server_message(error: BaseException) -> str:
    said = " ".join((getattr(_with_response(error), "server_message", None) or "").split())
    return f' The hub says: "{said[:_LONGEST_QUOTE]}"' if said else ""
