"""Adds `[tool.jaxproof]` to a project, with what can be told from its other files."""

import json
from collections.abc import Collection
from pathlib import Path

from jaxproof.io.errors import InputError
from jaxproof.io.validation import validate
from jaxproof.matrix.distributions import LocalDistribution
from jaxproof.matrix.project import Project
from jaxproof.matrix.requirements import dependency_groups
from jaxproof.matrix.settings import (
    PYPROJECT,
    Settings,
    parse_pyproject,
    read_pyproject,
    tool_table,
)

_FOR_TESTS = ("test", "tests", "testing", "dev")
_FILES_FOR_TESTS = (
    *("requirements-{}.txt", "requirements_{}.txt", "{}-requirements.txt"),
    *("requirements/{}.txt", "{}/requirements.txt"),
)

_ABOUT_THE_CELLS = [
    'accelerators = ["cpu"]  # Also cuda12, cuda13 and tpu.',
    '# jax = ["0.6.2", "0.9"]  # By default, the newest of each series that your range admits.',
]


def init(folder: Path | str = ".", *, test: str | None = None) -> Project:
    """Make the project in `folder` one that the harness can verify: `jaxproof init`.

    This only appends to its pyproject.toml, and does nothing if that has the table already.

    Args:
        test: The shell command that tests it. By default, `python -m pytest`.
    """
    root = Path(folder).resolve()
    path = root / PYPROJECT
    if tool_table(root, "jaxproof") is not None:
        if test is not None:
            raise InputError(f"{path} has [tool.jaxproof] already. Change `test` there.")
        return Project(root)
    if not any((root / name).exists() for name in (PYPROJECT, "setup.py", "requirements.txt")):
        raise InputError(f"{root} has no pyproject.toml, setup.py or requirements.txt.")

    values = {"test": Settings().test if test is None else test, **_needs_of_the_tests(root)}
    validate(Settings, values, "The new [tool.jaxproof]")
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in values.items()]
    before = path.read_bytes() if path.exists() else b""
    gap = [""] if before else []  # A blank line, after a last line that may lack its end.
    if before and not before.endswith(b"\n"):
        gap.append("")
    newline = "\r\n" if b"\r\n" in before else "\n"
    added = newline.join([*gap, "[tool.jaxproof]", *lines, *_ABOUT_THE_CELLS, ""]).encode()
    parse_pyproject(before + added, path)  # It can't be added if `tool` is an inline table.
    with path.open("ab") as file:
        file.write(added)
    return Project(root)


def _needs_of_the_tests(root: Path) -> dict[str, list[str]]:
    """One group, extra or file, by the names that are usual for them."""
    distribution = LocalDistribution(root, (root / Settings().folder,))
    groups, extras = dependency_groups(root), distribution.declared().extras
    is_declared = distribution.is_package or "project" in read_pyproject(root)
    own = _existing(root, [] if is_declared else ["requirements.txt"])
    poetry_groups = (tool_table(root, "poetry") or {}).get("group", {})
    for name in _FOR_TESTS:
        if name in groups or name in extras:
            key = "groups" if name in groups else "extras"
            return {key: [name]} | ({"requirements": own} if own else {})
        if name in poetry_groups:  # By name alone, since Poetry spells ranges in its own way.
            return {"requirements": list(poetry_groups[name].get("dependencies", {}))}
        if listed := _existing(root, [pattern.format(name) for pattern in _FILES_FOR_TESTS]):
            return {"requirements": [*own, listed[0]]}
    return {"requirements": own} if own else {}


def _existing(root: Path, names: Collection[str]) -> list[str]:
    return [f"-r {name}" for name in names if (root / name).is_file()]
