"""YAML as people write it."""

import re
from pathlib import Path
from typing import Any

import yaml

from jaxproof.errors import InputError, first_line


class _Loader(yaml.SafeLoader):  # type: ignore[misc]
    """YAML that refuses a repeated key, and reads `3e-5` as the number that it looks like."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value)) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"{name} is repeated", problem_mark=key.start_mark
                )
            seen.add(name)
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789")
)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        document = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        raise InputError(f"{path}, line {error.problem_mark.line + 1}: {error.problem}.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path} is not YAML: {first_line(error)}.") from None
    if not isinstance(document, dict):
        raise InputError(f"{path} should hold a YAML mapping, with one `key: value` to a line.")
    return document


def parse_value(text: str) -> Any:
    """A value from the command line. What is not YAML, such as the glob *.txt, stays text."""
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError):
        return text
