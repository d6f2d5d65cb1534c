"""The matrix as one self-contained HTML page, and as a badge."""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, get_args

import jinja2

from jaxproof.io import files
from jaxproof.matrix import badge
from jaxproof.matrix.cells import Accelerator
from jaxproof.matrix.ecosystem import Verdict, from_to, shipped_table
from jaxproof.matrix.evidence import RUNGS, Status
from jaxproof.matrix.locks import as_lines
from jaxproof.matrix.project import Project
from jaxproof.matrix.rows import MatrixRow, read_matrix

_TEMPLATES = Path(__file__).with_name("templates")


class _Group(NamedTuple):
    """Consecutive releases of a library that work with the same releases of JAX."""

    releases: str
    works_with: str
    verdicts: dict[str, Verdict | None]  # By JAX. It was run if it was for any of the releases.


def write_page(project: Project, path: Path | str) -> None:
    """Write the matrix as a page that loads nothing else: `jaxproof matrix --html`."""
    _write(Path(path), as_html(project))


def write_badge(project: Project, path: Path | str) -> None:
    """Write the matrix's verdict as an SVG badge: `jaxproof matrix --badge`."""
    _write(Path(path), badge.as_svg(read_matrix(project)))


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    files.write_text(path, text)


def as_html(project: Project) -> str:
    """The same project always gives the same page."""
    rows = read_matrix(project)
    accelerators = {row.accelerator for row in rows}
    statuses = {row.status for row in rows}
    style = (_TEMPLATES / "page.css").read_text(encoding="utf-8")
    script = (_TEMPLATES / "page.js").read_text(encoding="utf-8")
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return templates.get_template("page.html.jinja").render(
        project=project.name,
        trains=project.is_jaxproof,
        matrix=rows,
        pins=_all_pins(project, rows),
        stale=project.stale_rungs(),
        tallies={kind: _tally(rows, kind) for kind in ("GPU", "TPU", "CPU")},
        accelerators=[each for each in get_args(Accelerator) if each in accelerators],
        statuses=[each for each in get_args(Status) if each in statuses],
        rungs=RUNGS,
        ecosystem=_ecosystem() if project.is_jaxproof else {},
        source=project.source_digest(),
        style=style,
        script=script,
        # Evidence may come from anyone, so the browser is told to run nothing but our own code.
        policy=f"default-src 'none'; img-src data:; style-src {_hash_source(style)}; "
        f"script-src {_hash_source(script)}; base-uri 'none'; form-action 'none'",
    )


def _all_pins(project: Project, rows: Sequence[MatrixRow]) -> dict[str, list[str]]:
    """Every `name==version` of each row, where the matrix itself has only a few."""
    evidence, found = project.all_evidence(), {}
    for row in rows:
        lock = project.lock(row.name)
        pins = lock.pins() if lock.path.exists() else {}
        if row.kind == "native":
            pins = evidence[row.name].packages or {}
        found[row.name] = as_lines(dict(sorted(pins.items())))
    return found


@cache
def _ecosystem() -> dict[str, list[_Group]]:
    table = shipped_table()

    def group(name: str, releases: list[str]) -> _Group:
        rows = [row for each in releases if (row := table.libraries[name][each]).runs]
        verdicts = {}
        for jax in table.jax:
            was_run = [row.verdict(jax) for row in rows if jax in row.runs]
            verdicts[jax] = was_run[0] if was_run else table.verdict(name, releases[0], jax)
        return _Group(from_to(releases), table.works_with(name, releases[0]), verdicts)

    return {
        name: [group(name, list(same)) for _, same in groupby(rows, partial(table.spans, name))]
        for name, rows in table.libraries.items()
    }


def _tally(rows: Sequence[MatrixRow], device_kind: str) -> dict[str, Any]:
    """Of the rows that are meant to work on a kind of device, how many passed, and on what."""
    meant = [row for row in rows if row.device_kind == device_kind and row.is_meant_to_work]
    devices = [row.device for row in meant if row.device and row.status == "verified"]
    return {"rows": len(meant), "ran": len(devices), "devices": sorted(set(devices))}


def _hash_source(inline: str) -> str:
    """The Content-Security-Policy source that admits exactly this text."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"
