"""Reads a config from YAML or a mapping, with overrides from the command line."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxproof import hub
from jaxproof.buckets import BucketPath, is_url
from jaxproof.config.paths import expand, will_resume
from jaxproof.config.schema import PASSTHROUGH, Config
from jaxproof.config.yaml_files import parse_value, read_yaml
from jaxproof.errors import InputError
from jaxproof.validation import validate

ConfigLike = Config | Mapping[str, Any] | str | os.PathLike[str]

_TEXT_SETTINGS = ("output", "train.init_from", "data.text_key")
_DATA = ("data.train", "data.validation")
_MODELS = ("model", "data.tokenizer", "train.init_from")


def load_config(
    source: ConfigLike,
    overrides: Sequence[str] = (),
    *,
    also: Callable[[Mapping[str, Any]], Iterable[str]] = lambda settings: (),
) -> Config:
    """Parse a config, or raise one error that lists all of its problems.

    `overrides` are command-line words: `--section.key VALUE` or `--section.key=VALUE`. `also` finds
    further problems in the settings as they were written.
    """
    if isinstance(source, Config):
        source = source.model_dump()
    if isinstance(source, Mapping):
        origin, settings = "The config", copy.deepcopy(dict(source))
    else:
        origin, settings = os.fspath(source), read_yaml(Path(source))
    apply_overrides(settings, overrides)
    # A section whose keys are all commented out is YAML's null.
    settings = {key: value for key, value in settings.items() if value is not None}
    return validate(Config, settings, origin, also=[*_path_problems(settings), *also(settings)])


def apply_overrides(settings: dict[str, Any], overrides: Sequence[str]) -> None:
    for field, value in _parse_overrides(overrides):
        _assign(settings, field, value)


def setting_at(settings: Any, field: str) -> Any:
    """The value of a dotted `field` in unvalidated settings, or None."""
    for key in field.split("."):
        settings = settings.get(key) if isinstance(settings, Mapping) else None
    return settings


def _parse_overrides(words: Sequence[str]) -> Iterator[tuple[str, Any]]:
    remaining = iter(words)
    for word in remaining:
        if not word.startswith("--"):
            raise InputError(f"Unexpected argument {word}. An override is --section.key VALUE.")
        field, equals, attached = word[2:].partition("=")
        text = attached if equals else next(remaining, None)
        if text is None or (not equals and text.startswith("--")):
            raise InputError(f"{word} needs a value.")
        value = parse_value(text)
        is_text = field in _TEXT_SETTINGS and value is not None  # A folder may be called 2026.
        yield field, text if is_text else value


def _assign(settings: dict[str, Any], field: str, value: Any) -> None:
    *sections, key = field.split(".")
    for section in sections:
        if settings.get(section) is None:
            settings[section] = {}
        settings = settings[section]
        if not isinstance(settings, dict):
            raise InputError(f"Can't set --{field}: {section} is a single value, not a section.")
    settings[key] = value


def _path_problems(settings: Mapping[str, Any]) -> Iterator[str]:
    """Look for the files in unvalidated settings, so that they are reported with the rest.

    Of a URL, only the spelling is checked here.
    """
    for field in (*_DATA, "output", *_MODELS):
        for path in _paths_at(settings, field):
            try:
                if is_url(path):
                    BucketPath.parse(path)
                elif field in _DATA:
                    expand([path])
            except InputError as error:
                yield f"{field}: {error}"
    for output in _paths_at(settings, "output"):
        if Path(output).is_file():
            yield f"output: {output} is a file, and should be a folder"
        elif is_url(output) or will_resume(output):
            return
    for field in _MODELS:
        for path in _paths_at(settings, field):
            elsewhere = field != "train.init_from" and (path == PASSTHROUGH or hub.is_remote(path))
            if not elsewhere and not is_url(path) and not Path(path).exists():
                yield f"{field}: {path} does not exist"


def _paths_at(settings: Mapping[str, Any], field: str) -> list[str]:
    setting = setting_at(settings, field)
    values = setting if isinstance(setting, list | tuple) else [setting]
    paths = [value for value in values if value and isinstance(value, str | Path)]
    return [os.path.expanduser(path) for path in paths]  # noqa: PTH111
