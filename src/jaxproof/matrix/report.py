"""The compatibility matrix: cells and their evidence, as data and as a table."""

from collections.abc import Iterable, Mapping
from typing import Any

import yaml
from rich.console import Console
from rich.table import Table
from rich.text import Text

from jaxproof import files
from jaxproof.cells.cell import Cell
from jaxproof.cells.evidence import RUNGS, Evidence
from jaxproof.cells.project import Project

Row = dict[str, Any]

_HEADER = "# Generated from envs/evidence by `jaxproof verify`. Do not edit.\n"
_STYLES = {"verified": "green", "passed": "green", "broken": "red", "failed": "red"}


def rows(project: Project) -> list[Row]:
    """A row for each cell, then one for each interpreter that was verified as it was."""
    evidence = Evidence.all_in(project.evidence) | Evidence.all_in(project.new_evidence)
    cells = [_cell_row(project, cell, evidence.get(cell.name)) for cell in project.catalog.cells]
    return cells + [row(each) for each in evidence.values() if each.lock_sha256 is None]


def row(evidence: Evidence) -> Row:
    facts = evidence.model_dump(
        include={"runner", "hardware", "date", "lock_sha256", "source_sha256", "image"}
    )
    return {
        "name": evidence.cell,
        "accelerator": evidence.accelerator,
        "jax": evidence.jax,
        "python": evidence.python,
        "status": evidence.status,
        "rungs": {name: rung.result for name, rung in evidence.rungs.items()},
        "reasons": {name: rung.reason for name, rung in evidence.rungs.items() if rung.reason},
        "evidence": facts,
    }


def as_yaml(project: Project) -> str:
    return _HEADER + yaml.safe_dump({"cells": rows(project)}, sort_keys=False, width=100)


def write_matrix(project: Project) -> None:
    files.write_text(project.root / "compat_matrix.yaml", as_yaml(project))


def print_table(matrix: Iterable[Row], source_digest: str) -> None:
    table, notes = Table("cell", "status", "rungs passed", "runner", box=None), []
    for each in matrix:
        evidence = each["evidence"] or {}
        climbed = [name for name, result in each["rungs"].items() if result == "passed"]
        status = Text(each["status"], _STYLES.get(each["status"], "yellow"))
        table.add_row(Text(each["name"]), status, " ".join(climbed), evidence.get("runner"))
        notes += [f"{each['name']}: {note}" for note in _notes(each, evidence, source_digest)]
    table.columns[0].no_wrap = table.columns[1].no_wrap = True
    Console().print(table)
    for note in notes:
        print(note)


def _cell_row(project: Project, cell: Cell, evidence: Evidence | None) -> Row:
    if evidence is not None and evidence.lock_sha256 == project.lock(cell.name).digest:
        return row(evidence)
    reason = "Its lock has changed since it was verified." if evidence else "It has no evidence."
    return cell.model_dump(include={"name", "accelerator", "jax", "python"}) | {
        "status": "unverified",
        "rungs": dict.fromkeys(RUNGS, "not_run"),
        "reasons": dict.fromkeys(RUNGS, reason),
        "evidence": None,
    }


def _notes(each: Row, evidence: Mapping[str, Any], source_digest: str) -> list[str]:
    if not evidence:
        return [each["reasons"]["locked"]]
    failures = [
        each["reasons"][name] for name, result in each["rungs"].items() if result == "failed"
    ]
    stale = evidence["source_sha256"] != source_digest
    return [*dict.fromkeys(failures), *(["Its evidence is from other source."] if stale else [])]
