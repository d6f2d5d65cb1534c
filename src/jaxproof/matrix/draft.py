"""A copy of a project's cells, locks and evidence, in which an upgrade is tried."""

import json
import logging
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Self

import yaml

from jaxproof.io import files
from jaxproof.io.errors import InputError
from jaxproof.matrix import locking, report, series
from jaxproof.matrix.cells import Cell, Unsupported, series_of
from jaxproof.matrix.evidence import Evidence
from jaxproof.matrix.project import Project
from jaxproof.matrix.settings import PYPROJECT, parse_pyproject
from jaxproof.matrix.uv_tool import Release

log = logging.getLogger(__name__)

_CODE_BLOCK = re.compile(r"^ *```.*?^ *```", re.M | re.S)
_JAX_SETTING = re.compile(
    r"^[ \t]*\[tool\.jaxproof\].*?^[ \t]*jax[ \t]*=\s*(\[(?:#[^\n]*|[^\]#])*\]|\S+)", re.M | re.S
)
_COMMENT_OR_ENTRY = re.compile(r"#.*|[\"']([\d.]+)[\"']")


@dataclass(frozen=True)
class Draft:
    original: Project
    project: Project  # It shares the original's source.

    @classmethod
    def of(cls, original: Project, folder: Path) -> Self:
        """Make the copy in `folder`. Its locks may take anything that has been released by now."""
        shutil.copytree(original.records, folder, dirs_exist_ok=True)
        draft = cls(original, Project(original.root, draft=folder))
        _edit(draft.project, None, released_before=_timestamp(series.now()))
        return draft

    def relock(self, cell: Cell, upgrades: Sequence[str], *, everything: bool) -> Cell:
        """Lock a cell again, and return it as it now is. Its name follows its JAX."""
        project = self.project
        now = cell.released_before and project.catalog.released_before
        present = cell.model_copy(update={"released_before": now})
        locking.write_lock(project, present, upgrades, upgrade_all=everything)
        pins = project.lock(cell.name).pins()
        if pins == self.original.lock(cell.name).pins():
            return cell

        name = cell.name.replace(f"jax{cell.jax}", f"jax{pins['jax']}")
        if name != cell.name and name in {each.name for each in project.catalog.buildable}:
            raise InputError(f"{cell.name} would become {name}, which is a cell already.")
        upgraded = present.model_copy(update={"name": name, "jax": pins["jax"]})
        _edit(project, cell.name, **_entry(upgraded))
        project.lock(cell.name).path.rename(project.lock(name).path)
        # The old evidence no longer counts, but it has the last pass of any rung that can't be run.
        path = project.evidence / f"{cell.name}.json"
        if path.exists():
            evidence = Evidence.read(path)
            path.unlink()
            evidence.model_copy(update={"cell": name}).write(path.parent)
        return upgraded

    def add(self, release: Release) -> list[Cell | Unsupported]:
        """Give generated cells those of another series, with all else as it is today."""
        catalog = self.project.catalog
        now = catalog.released_before
        rows = series.lock_cells(self.project, [release._replace(date=now)], now)
        present: list[Cell | Unsupported] = [*catalog.cells, *catalog.unsupported]
        others = [row for row in present if row.jax != release.version]
        series.write_catalog(self.project, catalog, [*others, *rows])
        return rows

    def adopt(self, origins: Mapping[str, str | None]) -> None:
        """Copy cells to the project. `origins` gives the one that each replaces, if any does."""
        real, catalog = self.original, self.project.catalog
        moves = {old: new for new, old in origins.items() if old}
        if catalog.is_generated:
            was = {cell.name: cell.jax for cell in real.catalog.cells}
            releases = {catalog.named(new).jax: was.get(old or "") for new, old in origins.items()}
            _follow_in_settings(real, releases)
            catalog = catalog.model_copy(update={"generated_from": series.request(real)})
            series.write_catalog(real, catalog, [*catalog.cells, *catalog.unsupported])
        else:  # It is edited again and not copied, since the user may have changed it meanwhile.
            text = real.cells_file.read_text(encoding="utf-8")
            text = _edited(text, None, released_before=_timestamp(catalog.released_before))
            for old, new in moves.items():
                text = _edited(text, old, **_entry(catalog.named(new)))
            files.write_text(real.cells_file, text)

        real.evidence.mkdir(exist_ok=True)
        for new, replaced in origins.items():
            for pattern in ("locks/{}.txt", "evidence/{}.json"):
                content = (self.project.records / pattern.format(new)).read_text(encoding="utf-8")
                files.write_text(real.records / pattern.format(new), content)
                if replaced not in (None, new):
                    (real.records / pattern.format(replaced)).unlink(missing_ok=True)
        if moves:
            _rename_in_examples(real.root, moves)
        report.write_matrix(real)


def _entry(cell: Cell) -> dict[str, str]:
    """The part of a cell's entry in cells.yaml that an upgrade changes."""
    date = {"released_before": _timestamp(cell.released_before)} if cell.released_before else {}
    return {"name": cell.name, "jax": cell.jax, **date}


def _follow_in_settings(project: Project, releases: Mapping[str, str | None]) -> None:
    """Have `jax` in `[tool.jaxproof]` name each release, in place of the one that it replaces."""
    listed = list(project.settings.jax)
    for new, old in releases.items():
        if old in listed:
            listed[listed.index(old)] = new
        elif listed and not {new, series_of(new)} & set(listed):
            listed.append(new)
    if listed == list(project.settings.jax):
        return
    path = project.root / PYPROJECT
    content = _with_jax(path.read_bytes().decode(), listed).encode()
    with suppress(InputError):
        if parse_pyproject(content, path)["tool"]["jaxproof"]["jax"] == listed:
            path.write_bytes(content)
            return
    log.warning("Set jax = %s in [tool.jaxproof], or the next `verify` undoes this.", listed)


def _with_jax(text: str, listed: Sequence[str]) -> str:
    """A pyproject.toml with the entries of `jax` replaced in turn. Its comments are kept."""
    setting = _JAX_SETTING.search(text)
    if setting is None:
        return text
    value = setting[1] if setting[1].startswith("[") else f"[{setting[1]}]"
    entries = [each for each in _COMMENT_OR_ENTRY.finditer(value) if each[1]]
    for index, entry in reversed(list(enumerate(entries))):
        names = listed[index:] if entry is entries[-1] else listed[index : index + 1]
        value = value[: entry.start()] + ", ".join(map(json.dumps, names)) + value[entry.end() :]
    return text[: setting.start(1)] + value + text[setting.end(1) :]


def _edit(project: Project, cell: str | None, **values: str) -> None:
    text = project.cells_file.read_text(encoding="utf-8")
    files.write_text(project.cells_file, _edited(text, cell, **values))


def _edited(text: str, cell: str | None, **values: str) -> str:
    """cells.yaml with new values for a cell, or for the file itself. Its comments are kept."""
    entries = _entries(yaml.compose(text))
    if cell is not None:
        cells = {each["name"].value: each for each in map(_entries, entries["cells"].value)}
        if cell not in cells:
            raise InputError(f"cells.yaml no longer has {cell}, so nothing was changed.")
        entries = cells[cell]
    # From the end of the file, so that one edit doesn't move the positions of the next.
    for key in sorted(values, key=lambda key: -entries[key].start_mark.index):
        start, end = entries[key].start_mark.index, entries[key].end_mark.index
        text = text[:start] + values[key] + text[end:]
    return text


def _rename_in_examples(root: Path, moves: dict[str, str]) -> None:
    """In the docs' code blocks. Their prose may say which cell a figure was measured in."""
    name = re.compile(rf"(?<![\w.-])({'|'.join(map(re.escape, moves))})(?![\w-]|\.\d)")

    def renamed(block: re.Match[str]) -> str:
        return name.sub(lambda old: moves[old[0]], block[0])

    for page in (*root.glob("*.md"), *root.glob("docs/**/*.md")):
        before = page.read_bytes().decode(errors="surrogateescape")
        after = _CODE_BLOCK.sub(renamed, before)
        if after != before:
            page.write_bytes(after.encode(errors="surrogateescape"))


def _timestamp(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def _entries(mapping: yaml.Node) -> dict[str, yaml.Node]:
    return {key.value: value for key, value in mapping.value}
