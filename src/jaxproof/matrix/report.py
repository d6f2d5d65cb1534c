"""Writes the matrix to a project's files: as YAML, as a badge, and as its README's table."""

import logging
import re
from pathlib import Path

import yaml
from pydantic.json_schema import GenerateJsonSchema

from jaxproof.io import files
from jaxproof.io.errors import InputError
from jaxproof.matrix import badge
from jaxproof.matrix.evidence import (
    Evidence,
)
from jaxproof.matrix.project import Project
from jaxproof.matrix.rows import Matrix, read_matrix
from jaxproof.matrix.tables import readme_tables

log = logging.getLogger(__name__)

_YAML_HEADER = """\
# yaml-language-server: $schema={schema}
# Generated from {folder}/ by `jaxproof matrix --write`. Do not edit.
"""
_README_TABLE = re.compile(r"(<!-- matrix -->\r?\n).*?(<!-- /matrix -->)", re.S)


def write_matrix(project: Project) -> None:
    """Generate compat_matrix.yaml, its schema, its badge and the README's table, if it has one.

    This is `jaxproof matrix --write`.
    """
    project.require_checkout()
    schema_file = project.matrix_files[1]
    schema_file.parent.mkdir(parents=True, exist_ok=True)
    for path, text in outdated_files(project).items():
        files.write_text(path.resolve(), text)  # A README may be a link.
    schema = {"$schema": GenerateJsonSchema.schema_dialect, **Matrix.model_json_schema()}
    files.write_json(schema_file, schema)


def add_evidence(project: Project, path: Path | str) -> Evidence:
    """Take in a file that `verify` wrote on another machine: `jaxproof matrix --add`.

    It must be a native row, or be for the lock that its cell has here.
    """
    evidence = Evidence.read(Path(path))
    if evidence.lock_sha256 is not None:
        cell = project.catalog.named(evidence.cell)
        if evidence.lock_sha256 != project.lock(cell.name).digest:
            raise InputError(f"{path} is for another lock than {evidence.cell} has here.")
    elif not evidence.cell.startswith("native-"):
        raise InputError(f"{path} has no lock, so its name should start with native-.")
    old = project.all_evidence().get(evidence.cell)
    if old:
        was = f"{old.status} in the {old.runner} runner, on {old.date}"
        log.warning("This replaces the evidence that %s was %s.", old.cell, was)
    evidence.write(project.new_evidence)
    if project.is_checkout:
        write_matrix(project)
    return evidence


def outdated_files(project: Project) -> dict[Path, str]:
    """Each generated file that disagrees with the evidence, with the text that it should have."""
    rows = read_matrix(project)
    document = Matrix(cells=tuple(rows)).model_dump(mode="json")
    matrix_file, schema_file, badge_file = project.matrix_files
    header = _YAML_HEADER.format(schema=schema_file.name, folder=project.settings.folder)
    wanted = {
        matrix_file: header + yaml.safe_dump(document, sort_keys=False, width=100),
        badge_file: badge.as_svg(rows),
    }
    readme = project.root / "README.md"
    if readme.is_file() and b"<!-- matrix -->" in readme.read_bytes():
        text, table = readme.read_bytes().decode(), readme_tables(rows) + "\n"
        table = table.replace("\n", "\r\n") if "\r\n" in text else table
        wanted[readme] = _README_TABLE.sub(lambda at: f"{at[1]}{table}{at[2]}", text)
    # Git may have checked them out with other line endings.
    return {path: text for path, text in wanted.items() if _lines(path) != text.splitlines()}


def _lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").splitlines() if path.exists() else []
