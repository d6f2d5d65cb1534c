"""The matrix as a table, for a terminal and in Markdown."""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import compress

from rich.console import Console
from rich.table import Table
from rich.text import Text

from jaxproof.matrix.evidence import (
    RUNGS,
)
from jaxproof.matrix.rows import MatrixRow

_STATUS_STYLES = {"verified": "green", "broken": "red", "unsupported": "dim"}
_MARKS = {
    "passed": ("+", "green"),
    "fell_back": ("~", "yellow"),
    "failed": ("x", "red"),
    "not_run": (".", "dim"),
}
_LEGEND = f"Rungs: {' '.join(RUNGS)} (+ passed, ~ with a fallback, x failed, . not run)"
_ABOUT_NATIVE = (
    "A `native` row is someone's own interpreter, as it was on that date. No lock or image holds "
    "it, and it is not run again when the source changes."
)


def print_table(rows: Sequence[MatrixRow], stale: Collection[str] = ()) -> None:
    """Print rows for a terminal. `stale` names those whose code has changed since they ran."""
    table = Table("cell", "status", "rungs", "ran on", box=None, pad_edge=False)
    if any(each.speeds for each in rows):
        table.add_column("speed")
    for each in rows:
        status = Text(each.status, _STATUS_STYLES.get(each.status, "yellow"))
        rungs = Text.assemble(*(_MARKS[result] for result in each.marks.values()))
        speeds = [Text("\n".join(map(_printable, each.speeds)))] if each.speeds else []
        table.add_row(Text(each.name), status, rungs, Text(_printable(each.ran_on)), *speeds)
    console = Console(highlight=False)
    console.width = max(console.width, 200)  # A terminal wraps a long line, and rich would cut it.
    console.print(table)
    console.print(_LEGEND, style="dim")

    for each in rows:
        note = _note(each)
        if note:
            print(f"{each.name}: " + "\n".join(map(_printable, note.splitlines())))
    names = [each.name for each in rows if each.name in stale]
    if names:
        which = " and ".join(names) if len(names) <= 2 else f"{len(names)} rows"
        print(f"The code has changed since {which} ran. In a checkout, `jaxproof gate` says more.")


def _note(row: MatrixRow) -> str | None:
    if row.surprise or row.gap:
        return row.surprise or row.gap
    if row.status == "unverified":
        return row.reasons.get("ran_on_device" if row.benchmark else "proved")
    return f"{row.reason} {row.remedy}" if row.reason else None


def _printable(text: str) -> str:
    """Evidence may come from anyone, and a terminal obeys control characters."""
    return "".join(filter(str.isprintable, text))


def markdown_table(headings: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    top, *rest = (f"| {' | '.join(line)} |" for line in (headings, *lines))
    return "\n".join([top, "|" + "---|" * len(headings), *rest])


def readme_tables(rows: Sequence[MatrixRow]) -> str:
    """What is meant to work, and then what is known not to."""
    headings = ["Cell", "cuDNN", "Status", "Ran on", "Compiled for", "Speed, as run"]
    working = [_working_line(each) for each in rows if each.is_meant_to_work]
    shown = [any(column) for column in zip(*working, strict=True)] or [True]
    failing = [_failing_line(each) for each in rows if not each.is_meant_to_work]
    top, *lines = (list(compress(line, shown)) for line in (headings, *working))
    parts = [markdown_table(top, lines)]
    parts += [f"`{each.name}`: {_escaped(each.gap)}" for each in rows if each.gap]
    if any(each.kind == "native" for each in rows):
        parts.append(_ABOUT_NATIVE)
    if failing:
        parts.append(markdown_table(["Combination", "Status", "Why", "Way out"], failing))
    return "\n\n".join(parts)


def _working_line(row: MatrixRow) -> list[str]:
    status = row.status.replace("_", " ")
    if row.kind == "native" and row.evidence:
        status += f" ({_escaped(row.evidence.date.partition('T')[0])})"
    if row.unavailable:
        status += f" (no {_escaped(row.unavailable)})"
    cudnn = ".".join((row.cudnn or "").split(".")[:2])
    ran_on = f"**{_escaped(row.device)}**" if row.device else row.ran_on
    targets = [
        each.device + " (without fused attention)" * each.fell_back
        for each in (row.evidence.compilations if row.evidence else ())
    ]
    compiled_for, speeds = _escaped(", ".join(targets)), "<br>".join(map(_escaped, row.speeds))
    return [f"`{row.name}`", _escaped(cudnn), status, ran_on, compiled_for, speeds]


def _failing_line(row: MatrixRow) -> list[str]:
    status = row.status.replace("_", " ")
    return [f"`{row.name}`", status, _escaped(row.reason), _escaped(row.remedy)]


def _escaped(text: str | None) -> str:
    """Evidence may come from anyone, so its text must stay text in Markdown."""
    return re.sub(r"([\\`*<>\[\]|&])", r"\\\1", _printable(" ".join((text or "").split())))
