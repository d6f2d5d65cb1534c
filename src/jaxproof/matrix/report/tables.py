"""The matrix as a table, for a terminal and for Markdown."""

import re
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from jaxproof.cells.evidence import RUNGS
from jaxproof.matrix.report.assembly import Row

_STATUS_STYLES = {"verified": "green", "broken": "red", "unsupported": "dim"}
_MARKS = {"passed": ("+", "green"), "failed": ("x", "red"), "not_run": (".", "dim")}
_LEGEND = f"Rungs: {' '.join(RUNGS)} (+ passed, x failed, . not run)"
_ABOUT_NATIVE = (
    "A `native` row is someone's own interpreter, as it was on that date. No lock or image holds "
    "it, and it is not run again when the source changes."
)


def print_table(matrix: Iterable[Row], source_digest: str) -> None:
    matrix, console = list(matrix), Console(highlight=False)
    table = Table("cell", "status", "rungs", "ran on", box=None, pad_edge=False)
    for each in matrix:
        status = Text(each["status"], _STATUS_STYLES.get(each["status"], "yellow"))
        rungs = Text.assemble(*(_MARKS[result] for result in each["rungs"].values()))
        table.add_row(Text(each["name"]), status, rungs, Text(ran_on(each)))
    console.width = max(console.width, 160)  # A terminal wraps a long line, and rich would cut it.
    console.print(table)
    console.print(_LEGEND, style="dim")
    for each in matrix:
        if note := _note(each):
            print(f"{each['name']}: {note}")
    for line in _about_other_source(matrix, source_digest):
        print(line)


def markdown(matrix: Sequence[Row]) -> str:
    """What is meant to work, and then what is known not to."""
    working = [_working_line(each) for each in matrix if is_meant_to_work(each)]
    failing = [_failing_line(each) for each in matrix if not is_meant_to_work(each)]
    parts = [markdown_table(["Cell", "cuDNN", "Status", "Ran on", "Compiled for"], working)]
    if any(each["kind"] == "native" for each in matrix):
        parts.append(_ABOUT_NATIVE)
    parts.append(markdown_table(["Combination", "Status", "Why", "Way out"], failing))
    return "\n\n".join(parts)


def markdown_table(headings: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    top, *rest = (f"| {' | '.join(line)} |" for line in (headings, *lines))
    return "\n".join([top, "|" + "---|" * len(headings), *rest])


def ran_on(row: Row) -> str:
    """The device that the proofs passed on, or the kind that they have never met."""
    if row["device"] or not is_meant_to_work(row):
        return row["device"] or ""
    if row["rungs"]["ran_on_device"] == "failed":
        return f"failed on a {kind_of_device(row)}"
    return "nothing" if row["accelerator"] == "cpu" else f"no {kind_of_device(row)}"


def kind_of_device(row: Row) -> str:
    return {"cpu": "CPU", "tpu": "TPU"}.get(row["accelerator"], "GPU")


def is_meant_to_work(row: Row) -> bool:
    return row["kind"] in ("cell", "native")


def is_from_other_source(row: Row, source_digest: str) -> bool:
    return row["evidence"] is not None and row["evidence"]["source_sha256"] != source_digest


def _note(row: Row) -> str | None:
    if row["surprise"]:
        return row["surprise"]
    if row["status"] == "unverified":
        return row["reasons"].get("proved")
    return row["reason"] and f"{row['reason']} {row['remedy']}"


def _about_other_source(matrix: Sequence[Row], source_digest: str) -> list[str]:
    older = [each["name"] for each in matrix if is_from_other_source(each, source_digest)]
    if len(older) <= 2:
        return [f"{name}: Its evidence is from other source." for name in older]
    is_all = len(older) == sum(each["evidence"] is not None for each in matrix)
    how_much = "All the" if is_all else "Some"
    return [f"{how_much} evidence is from other source. In a checkout, `jaxproof gate` lists it."]


def _working_line(row: Row) -> list[str]:
    facts, status = row["evidence"] or {}, row["status"].replace("_", " ")
    if row["kind"] == "native":
        status += f" ({_plain(facts['date'].partition('T')[0])})"
    cudnn = ".".join((row["cudnn"] or "").split(".")[:2])
    where = f"**{_plain(row['device'])}**" if row["device"] else ran_on(row)
    compiled = ", ".join(target["device"] for target in facts.get("compilations", ()))
    return [f"`{row['name']}`", _plain(cudnn), status, where, _plain(compiled)]


def _failing_line(row: Row) -> list[str]:
    status = row["status"].replace("_", " ")
    return [f"`{row['name']}`", status, _plain(row["reason"]), _plain(row["remedy"])]


def _plain(text: str | None) -> str:
    """Text that stays text in a Markdown table."""
    return re.sub(r"([\\`*<>\[\]|&])", r"\\\1", " ".join((text or "").split()))
