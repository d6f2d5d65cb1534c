"""Datasets on the Hugging Face Hub: hf://datasets/OWNER/NAME, with their configs and splits.

This follows the Hub's conventions for cards and file names. It doesn't use `datasets`, which takes
seconds to import and brings pandas, since the host that launches a job runs this too.
"""

import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

import yaml

from jaxproof.data.patterns import any_case_extension, data_files_in, match_glob
from jaxproof.io import downloads, files, hub
from jaxproof.io.errors import InputError, first_line

log = logging.getLogger(__name__)

Splits = dict[str, list[str]]  # The files of each split.

_EXTENSIONS = ("parquet", "arrow", "jsonl", "ndjson", "json", "csv", "tsv", "txt", "npy")
_DATA_FILE = re.compile(rf".*\.({'|'.join(_EXTENSIONS)})(\.(gz|zst|zstd))?", re.IGNORECASE)
_SHARD = re.compile(r"(?:.*/)?(\w+(?:\.\w+)*)-[0-9]{5}-of-[0-9]{5}[^/]*")
_SPLIT_WORDS = {
    "train": {"train", "training"},
    "validation": {"validation", "valid", "val", "dev"},
    "test": {"test", "testing", "eval", "evaluation"},
}
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(\n|$)", re.DOTALL)

_LISTING_FORMAT = 1
_CARD = "README.md"
_URL = re.compile(
    r"hf://datasets/(?P<repo>\w[\w.-]*(/\w[\w.-]*)?)"
    r"(@(?P<revision>refs/(convert|pr)/[\w.-]+|[^/?]+))?"
    r"(/(?P<glob>.*?))?(\?(?P<query>\w+=.*))?"
)
_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class DatasetUrl:
    """hf://datasets/OWNER/NAME[@REVISION][/GLOB][?name=CONFIG&split=SPLIT&optional=true]"""

    repo: str
    revision: str | None = None
    glob: str | None = None
    name: str | None = None  # Of the config, as in `datasets.load_dataset`.
    split: str | None = None
    optional: bool = False  # A missing split then gives no files, rather than an error.

    @classmethod
    def parse(cls, url: str) -> Self:
        parts = _URL.fullmatch(url)
        if not parts:
            raise InputError(
                f"{url} should be like hf://datasets/OWNER/NAME?name=CONFIG&split=SPLIT."
            )
        options = {}
        for option in filter(None, (parts["query"] or "").split("&")):
            key, _, value = option.partition("=")
            if key not in ("name", "split", "optional") or key in options or not value:
                raise InputError(
                    f"{url} has {option}. It takes name=, split= and optional=, once each."
                )
            options[key] = unquote(value)
        optional = options.get("optional", "false").lower()
        if optional not in ("true", "false"):
            raise InputError(f"{url}: optional should be true or false.")
        if not re.fullmatch(r"[\w.-]+", options.get("split", "train")):
            raise InputError(f"{url}: split should be one split's name, with no slice or sum.")
        revision = parts["revision"] and unquote(parts["revision"])
        glob = parts["glob"] or None
        name, split = options.get("name"), options.get("split")
        return cls(parts["repo"], revision, glob, name, split, optional == "true")

    @property
    def reference(self) -> str:
        return f"{self.repo}@{self.revision}" if self.revision else self.repo


@dataclass(frozen=True)
class _Listing:
    """The files of a repository at one commit."""

    commit: str
    names: list[str]


def fetch(url: str) -> list[Path]:
    """Download the files that `url` selects, and no others, to the Hub's cache."""
    from filelock import FileLock

    request = DatasetUrl.parse(url)
    with hub.explaining_errors(
        request.reference, f"The data set {request.reference}", kind="dataset"
    ):
        known = _saved_listing(request)
        listing = _current_listing(request, known)
        with ThreadPoolExecutor(8) as pool:
            names = _choose_files(request, listing)
            paths = list(pool.map(lambda name: _download(request, listing, name), names))
    if listing != known and not hub.is_offline():
        note = _listing_path(request)
        with FileLock(f"{note}.lock"):
            files.write_json(note, {"format": _LISTING_FORMAT, **vars(listing)})
    return paths


def splits_of(repo: str, names: Sequence[str], card: str, config: str | None) -> Splits:
    """The files of each split of `config`, or of the default config.

    `names` are the repository's files, and `card` is the text of its README.md.
    """
    configs = _card_configs(repo, card)
    if configs:
        splits = _declared_splits(_choose_config(repo, configs, config), names)
    elif config in (None, "default"):
        splits = _splits_by_name(names)
    else:  # With nothing declared, a folder is a config.
        splits = _splits_by_name(names, config)
        folders = {name.partition("/")[0] for name in _readable_files(names) if "/" in name}
        if not splits and _readable_files(names):
            raise _unknown_config(repo, config, ["default", *sorted(folders - {"data", "default"})])
    if any(splits.values()):
        return splits
    if any(name.endswith(".py") and "/" not in name for name in names):
        raise InputError(
            f"{repo} is built by a script, which jaxproof doesn't run. Try the hub's own copy, "
            f"hf://datasets/{repo}@refs/convert/parquet, or save the rows to a file."
        )
    raise InputError(f"{repo} has no data files of a kind that is read: {', '.join(_EXTENSIONS)}.")


def _splits_by_name(names: Sequence[str], folder: str = "") -> Splits:
    """Splits by the Hub's naming rules. If no name mentions one, all files are `train`."""
    prefix = f"{folder.strip('/')}/" if folder.strip("./") else ""
    inside = [
        name.removeprefix(prefix) for name in _readable_files(names) if name.startswith(prefix)
    ]
    splits: Splits = {}
    for name in inside:
        if split := _split_in(name):
            splits.setdefault(split, []).append(name)
    if inside and not splits:
        splits = {"train": inside}
    return {split: [prefix + name for name in _one_format(each)] for split, each in splits.items()}


def _standard_split(split: str) -> str:
    """`validation` for `dev`, and the like."""
    return next((name for name, words in _SPLIT_WORDS.items() if split.lower() in words), split)


def _split_in(name: str) -> str | None:
    shard = _SHARD.fullmatch(name)
    # `push_to_hub` writes data/SPLIT-00000-of-00001.parquet, for a split of any name.
    if shard and name.startswith(f"data/{shard[1]}"):
        return shard[1]
    for part in name.split("/"):
        for word in reversed(re.findall("[a-z]+", part.lower())):
            if _standard_split(word) in _SPLIT_WORDS:
                return _standard_split(word)
    return None


def _readable_files(names: Sequence[str]) -> list[str]:
    others = ("config.json", "requirements.txt")
    return [
        name for name in data_files_in(names) if _DATA_FILE.fullmatch(name) and name not in others
    ]


def _one_format(names: list[str]) -> list[str]:
    """Keep the commonest format, since the same rows are often there as both CSV and JSON."""
    kinds = {name: _DATA_FILE.sub(r"\1", name).lower() for name in names}
    counts = Counter(kinds.values())
    best = max(_EXTENSIONS, key=lambda kind: counts[kind])
    return [name for name in names if kinds[name] == best]


def _card_configs(repo: str, card: str) -> dict[str, dict[str, Any]]:
    """The `configs` in a dataset card's YAML header, by name."""
    front = _FRONT_MATTER.match(card)
    try:  # Every value is text, since `no` and `2019` are names of configs.
        header = yaml.load(front[1], yaml.BaseLoader) if front else None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(
            f"The card of {repo} is not valid YAML ({first_line(error)}). Name the files, as in "
            f"hf://datasets/{repo}/data/*.parquet."
        ) from None
    entries = _as_list(header.get("configs")) if isinstance(header, dict) else []
    return {
        str(entry.get("config_name", "default")): entry
        for entry in entries
        if isinstance(entry, dict)  # Old cards list only names.
    }


def _choose_config(
    repo: str, configs: dict[str, dict[str, Any]], name: str | None
) -> dict[str, Any]:
    if name is None:
        marked = [key for key, each in configs.items() if each.get("default") in ("true", "True")]
        name = next(iter(marked or (configs if len(configs) == 1 else ["default"])))
        if name not in configs:
            raise InputError(
                f"{repo} has several configs. Add ?name= and one of: {_abridged(configs)}."
            )
    if name not in configs:
        raise _unknown_config(repo, name, list(configs))
    return configs[name]


def _declared_splits(config: dict[str, Any], names: Sequence[str]) -> Splits:
    """The splits in a config's `data_files`, which may be a glob, a list or a mapping."""
    folder, entries = str(config.get("data_dir", "")), config.get("data_files")
    if not entries:
        return _splits_by_name(names, folder)
    if isinstance(entries, dict) and "path" not in entries:
        entries = [{"split": split, "path": path} for split, path in entries.items()]
    splits: Splits = {}
    candidates = data_files_in(names)
    for entry in _as_list(entries):
        entry = entry if isinstance(entry, dict) else {"path": entry}
        for pattern in _as_list(entry.get("path")):
            found = match_glob(candidates, f"{folder}/{pattern}")
            splits.setdefault(str(entry.get("split", "train")), []).extend(found)
    return {split: list(dict.fromkeys(found)) for split, found in splits.items() if found}


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _abridged(names: Collection[str]) -> str:
    shown, rest = list(names)[:30], list(names)[30:]
    return ", ".join(shown) + (f" and {len(rest)} more" if rest else "")


def _unknown_config(repo: str, name: str, known: list[str]) -> InputError:
    return InputError(f"{repo} has no config {name}. It has: {_abridged(known)}.")


def _choose_files(request: DatasetUrl, listing: _Listing) -> list[str]:
    names = listing.names
    if request.glob:
        names = (
            # As on a disk: a literal name, a glob, a folder, and last an extension in another case.
            [name for name in names if name == request.glob]
            or match_glob(data_files_in(names), request.glob)
            or match_glob(data_files_in(names), f"{request.glob}/**")
            or match_glob(data_files_in(names), any_case_extension(request.glob))
        )
        if not names and not request.optional:
            raise InputError(f"No file of {request.reference} matches {request.glob}.")
        if not names or not (request.name or request.split):
            return names
    card = ""
    if _CARD in listing.names and (request.name or not request.glob):
        card = _download(request, listing, _CARD).read_text("utf-8-sig", errors="replace")
    splits = splits_of(request.repo, names, card, request.name)
    wanted = request.split or "train"
    usual = {_standard_split(split): found for split, found in splits.items()}
    found = splits.get(wanted) or usual.get(_standard_split(wanted), [])
    if not found and not request.optional:
        raise InputError(
            f"{request.repo} has no split {wanted}. Set split= to one of: {', '.join(splits)}."
        )
    return found


def _current_listing(request: DatasetUrl, known: _Listing | None) -> _Listing:
    """The Hub's listing, or the `known` one if that is current or the Hub is out of reach.

    We keep listings because the Hub's cache can't tell an absent split from one not downloaded.
    """
    from huggingface_hub import HfApi, errors

    try:
        if hub.is_offline():
            raise ConnectionError
        api, repo = HfApi(), request.repo
        info = api.dataset_info(repo, revision=request.revision, timeout=_TIMEOUT_SECONDS)
        if known and known.commit == info.sha:
            return known
        names = api.list_repo_files(repo, repo_type="dataset", revision=info.sha)
        return _Listing(str(info.sha), sorted(names))
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
        raise
    except Exception as error:  # The client's HTTP library, and so its errors, vary by version.
        if known is None and (found := _listing_of_hub_cache(request)):
            hub.allow_partial_cache(request.repo, error)
            return found
        if known is None:
            raise
        if not hub.is_offline():
            why = hub.explain_error(error)
            log.warning("Using the cache's copy of %s, which may be old: %s", request.repo, why)
        return known


def _listing_of_hub_cache(request: DatasetUrl) -> _Listing | None:
    """What another program has downloaded, which may be only some of the files."""
    folder = hub.cached_folder(request.reference, "dataset")
    names = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
    return _Listing(folder.name, sorted(names)) if data_files_in(names) else None


def _download(request: DatasetUrl, listing: _Listing, name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repo, commit = request.repo, listing.commit
    cached = try_to_load_from_cache(repo, name, revision=commit, repo_type="dataset")
    if isinstance(cached, str):  # Without a lock, since a container's cache is read-only.
        return Path(cached)
    return Path(hf_hub_download(repo, name, revision=commit, repo_type="dataset"))


def _saved_listing(request: DatasetUrl) -> _Listing | None:
    with suppress(InputError):
        note = files.read_versioned(_listing_path(request), _LISTING_FORMAT)
        return _Listing(note["commit"], note["names"])
    return None


def _listing_path(request: DatasetUrl) -> Path:
    return downloads.folder() / "hub" / f"{files.digest(request.reference)[:24]}.json"
