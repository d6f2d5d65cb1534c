"""Which files of a data set on the hub belong to which config and split."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import yaml

from jaxproof.config.patterns import data_among, matching
from jaxproof.errors import InputError, first_line

Splits = dict[str, list[str]]

_FORMATS = ("parquet", "arrow", "jsonl", "ndjson", "json", "csv", "tsv", "txt", "npy")
_DATA_FILE = re.compile(rf".*\.({'|'.join(_FORMATS)})(\.(gz|zst|zstd))?", re.IGNORECASE)
_SHARD = re.compile(r"(?:.*/)?(\w+(?:\.\w+)*)-[0-9]{5}-of-[0-9]{5}[^/]*")
_WORDS = {
    "train": {"train", "training"},
    "validation": {"validation", "valid", "val", "dev"},
    "test": {"test", "testing", "eval", "evaluation"},
}
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(\n|$)", re.DOTALL)


def splits_of(repo: str, names: Sequence[str], card: str, config: str | None) -> Splits:
    """The files of each split of `config`, or of the default one. `card` is README.md's text."""
    if configs := _configs(repo, card):
        splits = _declared(_chosen(repo, configs, config), names)
    elif config in (None, "default"):
        splits = by_name(names)
    else:  # With nothing declared, a folder is a config.
        splits = by_name(names, config)
        folders = {name.partition("/")[0] for name in _readable(names) if "/" in name}
        if not splits and _readable(names):
            raise _unknown(repo, config, ["default", *sorted(folders - {"data", "default"})])
    if any(splits.values()):
        return splits
    if any(name.endswith(".py") and "/" not in name for name in names):
        raise InputError(
            f"{repo} is built by a script, which jaxproof doesn't run. Try the hub's own copy, "
            f"hf://datasets/{repo}@refs/convert/parquet, or save the rows to a file."
        )
    raise InputError(f"{repo} has no data files of a kind that is read: {', '.join(_FORMATS)}.")


def by_name(names: Sequence[str], folder: str = "") -> Splits:
    """By the usual naming. Where no name mentions a split, every file is for training."""
    prefix = f"{folder.strip('/')}/" if folder.strip("./") else ""
    inside = [name.removeprefix(prefix) for name in _readable(names) if name.startswith(prefix)]
    splits: Splits = {}
    for name in inside:
        if split := _split_in(name):
            splits.setdefault(split, []).append(name)
    if inside and not splits:
        splits = {"train": inside}
    return {split: [prefix + name for name in _one_format(each)] for split, each in splits.items()}


def usual_name(split: str) -> str:
    return next((name for name, words in _WORDS.items() if split.lower() in words), split)


def _split_in(name: str) -> str | None:
    shard = _SHARD.fullmatch(name)
    if shard and name.startswith(f"data/{shard[1]}"):
        return shard[1]
    for part in name.split("/"):
        for word in reversed(re.findall("[a-z]+", part.lower())):
            if usual_name(word) in _WORDS:
                return usual_name(word)
    return None


def _readable(names: Sequence[str]) -> list[str]:
    others = ("config.json", "requirements.txt")
    return [name for name in data_among(names) if _DATA_FILE.fullmatch(name) and name not in others]


def _one_format(names: list[str]) -> list[str]:
    """The same rows are often there as both CSV and JSON."""
    kinds = {name: _DATA_FILE.sub(r"\1", name).lower() for name in names}
    counts = Counter(kinds.values())
    best = max(_FORMATS, key=lambda kind: counts[kind])
    return [name for name in names if kinds[name] == best]


def _configs(repo: str, card: str) -> dict[str, dict[str, Any]]:
    front = _FRONT_MATTER.match(card)
    try:  # Every value is text, since `no` and `2019` are names of configs.
        header = yaml.load(front[1], yaml.BaseLoader) if front else None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(
            f"The card of {repo} is not valid YAML ({first_line(error)}). Name the files, as in "
            f"hf://datasets/{repo}/data/*.parquet."
        ) from None
    entries = _listed(header.get("configs")) if isinstance(header, dict) else []
    return {
        str(entry.get("config_name", "default")): entry
        for entry in entries
        if isinstance(entry, dict)  # Old cards list only names.
    }


def _chosen(repo: str, configs: dict[str, dict[str, Any]], name: str | None) -> dict[str, Any]:
    if name is None:
        marked = [key for key, each in configs.items() if each.get("default") in ("true", "True")]
        name = next(iter(marked or (configs if len(configs) == 1 else ["default"])))
        if name not in configs:
            raise InputError(
                f"{repo} has several configs. Add ?name= and one of: {_some(configs)}."
            )
    if name not in configs:
        raise _unknown(repo, name, list(configs))
    return configs[name]


def _declared(config: dict[str, Any], names: Sequence[str]) -> Splits:
    folder, entries = str(config.get("data_dir", "")), config.get("data_files")
    if not entries:
        return by_name(names, folder)
    if isinstance(entries, dict) and "path" not in entries:
        entries = [{"split": split, "path": path} for split, path in entries.items()]
    splits: Splits = {}
    candidates = data_among(names)
    for entry in _listed(entries):
        entry = entry if isinstance(entry, dict) else {"path": entry}
        for pattern in _listed(entry.get("path")):
            found = matching(candidates, f"{folder}/{pattern}")
            splits.setdefault(str(entry.get("split", "train")), []).extend(found)
    return {split: list(dict.fromkeys(found)) for split, found in splits.items() if found}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _some(names: Collection[str]) -> str:
    shown, rest = list(names)[:30], list(names)[30:]
    return ", ".join(shown) + (f" and {len(rest)} more" if rest else "")


def _unknown(repo: str, name: str, known: list[str]) -> InputError:
    return InputError(f"{repo} has no config {name}. It has: {_some(known)}.")
