"""Checks that a checkout's locks, ranges, Dockerfile and matrix agree with its evidence.

It builds no cell, and needs no network unless only a wheel can tell the project's dependencies.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxproof.io.errors import InputError
from jaxproof.matrix import bounds, locking, report, series
from jaxproof.matrix.cells import PLUGINS, Cell, KnownBroken, series_of
from jaxproof.matrix.evidence import Evidence, RungName
from jaxproof.matrix.locks import Pins
from jaxproof.matrix.pin_lists import linux_markers
from jaxproof.matrix.project import Project
from jaxproof.matrix.rows import cell_row


@dataclass(frozen=True)
class GateResult:
    """What `check_gate` found. The fields are the keys of `jaxproof gate --json`."""

    project: str  # Its name,
    root: str  # and its folder.
    problems: list[str]  # Each one closes the gate.
    older_source: list[str]  # Rows that have a stale rung.
    cells: int  # How many were checked.
    older_native: list[str]  # Those of `older_source` that are native rows.
    stale_rungs: dict[str, list[RungName]]  # The stale rungs of each of `older_source`.
    unavailable: dict[str, str]  # Cells that the index lacked a package for, with their last pass.
    notes: list[str]  # What the cells leave untested, and which of them the range excludes.
    suggested_range: str | None  # A requirement that leaves out each JAX on which the tests fail.
    advice: str | None  # The same in words, with how to find the first bad release.

    @property
    def passed(self) -> bool:
        return not self.problems


def check_gate(project: Project, *, release: bool = False) -> GateResult:
    """Check a checkout against its evidence: `jaxproof gate`.

    A changed lock, recipe or range closes the gate. Changed source only makes rungs stale, which
    closes it for a `release`. Rungs that were not run for lack of libtpu close neither.
    """
    project.require_checkout()
    evidence, cells = project.all_evidence(), project.catalog.buildable
    problems = [
        f"{cell.name}: {problem}"
        for cell in cells
        if not project.excludes(cell)
        for problem in _cell_problems(project, cell, evidence.get(cell.name))
    ]
    problems += _catalog_problems(project)
    problems += _add_on_problems(project)
    problems += _stray_files(project, evidence)
    notes = list(_rows_left_out(project, evidence))
    (problems if project.settings.strict_ranges else notes).extend(_untested_ranges(project))

    unavailable = {}
    try:
        for path in report.outdated_files(project) if cells else ():
            problems.append(f"{path.name} is out of date. Run `jaxproof matrix --write`.")
        untested = [c for c in cells if c.name in evidence and evidence[c.name].unavailable]
        rows = [cell_row(project, cell, evidence[cell.name]) for cell in untested]
        unavailable = {row.name: row.gap for row in rows if row.gap}
    except InputError as error:
        problems.append(f"The matrix can't be checked. {error}")

    stale = project.stale_rungs()
    native = [name for name in stale if evidence[name].lock_sha256 is None]
    if release:  # Only cells, since a native row can't be run again without its machine.
        problems += [
            f"{name}: The code has changed since it was verified. Stale rungs: {', '.join(rungs)}."
            for name, rungs in stale.items()
            if name not in native
        ]
    return GateResult(
        project=project.name,
        root=str(project.root),
        problems=problems,
        older_source=list(stale),
        cells=len(cells),
        older_native=native,
        stale_rungs=stale,
        unavailable=unavailable,
        notes=notes,
        suggested_range=bounds.suggested_range(project, evidence),
        advice=bounds.advice(project, evidence),
    )


def _catalog_problems(project: Project) -> Iterator[str]:
    """The project must have cells, and those that `[tool.jaxproof]` names."""
    catalog, verify = project.catalog, f"Run `{project.command('verify')}`."
    if all(map(project.excludes, catalog.cells)):
        yield f"It has no cell within its range of JAX. {verify}"
    elif catalog.generated_from and series.axes(project).items() - catalog.generated_from.items():
        yield f"[tool.jaxproof] asks for other cells than it did. {verify}"
    elif missing := series.missing_cells(project):
        yield f"No cell has {' or '.join(missing)}. `jaxproof matrix` says why."


def _rows_left_out(project: Project, evidence: dict[str, Evidence]) -> Iterator[str]:
    for row in project.catalog.unsupported if project.catalog.is_generated else ():
        yield f"{row.name} is untested. {row.reason}"
    for cell in filter(project.excludes, project.catalog.cells):
        found = evidence.get(cell.name)
        fate = f"It is {found.status.replace('_', ' ')}." if found else "It has no evidence."
        yield f"{cell.name} is beyond jax{project.jax_range(cell.python)}. {fate}"


def _cell_problems(project: Project, cell: Cell, evidence: Evidence | None) -> Iterator[str]:
    try:
        yield from _unmet_requirements(project, cell)
    except InputError as error:  # There is no lock to compare the evidence with.
        yield str(error)
        return

    verify = f"Run `{project.command('verify', cell.name)}`."
    if evidence is None:
        yield f"It has no evidence. {verify}"
        return
    change = project.change_since(cell, evidence)
    surprise = evidence.surprise(cell)
    missing = _missing_rungs(project, cell, evidence)
    if change:
        yield f"{change} since it was verified. {verify}"
    elif _identity(evidence) != _identity(cell):
        tested = _identity(evidence)
        yield f"Its evidence is for {tested}, and the cell is {_identity(cell)}. {verify}"
    elif surprise:
        yield surprise
    elif missing:
        yield f"It has not passed {' or '.join(missing)}. {verify}"


def _missing_rungs(project: Project, cell: Cell, evidence: Evidence) -> list[RungName]:
    if isinstance(cell, KnownBroken):
        return []
    required = project.required_rungs(cell)
    # The one excuse. Without it, a mirror that lacks libtpu would hold back every other cell.
    if cell.accelerator == "tpu" and evidence.unavailable == locking.LIBTPU:
        required = [n for n in required if n == "locked" or not evidence.rungs[n].unavailable]
    return [name for name in required if evidence.rungs[name].result != "passed"]


def _unmet_requirements(project: Project, cell: Cell) -> Iterator[str]:
    pins = project.lock(cell.name).pins()
    plugin = [PLUGINS[cell.accelerator]] if cell.accelerator in PLUGINS else []
    for text in dict.fromkeys([*project.requirements(cell), *plugin]):
        need = Requirement(text)
        applies = need.marker is None or need.marker.evaluate(linux_markers(f"{cell.python}.0"))
        unmet = _unmet(need, pins)
        if applies and unmet and need.name != "pip":  # An image has its own.
            origin = "cells.yaml" if text in (*cell.requirements, *plugin) else "pyproject.toml"
            yield f"{origin} {unmet}"


def _add_on_problems(project: Project) -> Iterator[str]:
    for lock, name in locking.add_on_locks(project).items():
        try:
            pins = project.lock(lock).pins()
        except InputError as error:
            yield f"{lock}: {error}"
            continue
        for need in map(Requirement, project.add_on_requirements(name)):
            unmet = _unmet(need, pins)
            if unmet:
                yield f"{lock}: pyproject.toml {unmet} Run `{project.command('lock', lock)}`."


def _unmet(need: Requirement, pins: Pins) -> str | None:
    """The end of a sentence, if `pins` fall short."""
    pinned = pins.get(canonicalize_name(need.name))
    if pinned and need.specifier.contains(pinned, prereleases=True):
        return None
    return f"asks for {need.name}{need.specifier}, and its lock has {pinned or 'none'}."


def _identity(cell: Cell | Evidence) -> str:
    return f"JAX {cell.jax} on {cell.accelerator} and Python {series_of(cell.python)}"


def _untested_ranges(project: Project) -> Iterator[str]:
    """Where pyproject.toml admits a JAX or a Python outside the range that the cells test."""
    cells = project.catalog.cells
    if not cells:
        return
    admitted, versions = project.jax_range(), [Version(cell.jax) for cell in cells]
    oldest, newest = min(versions), max(versions)
    claim = f"pyproject.toml asks for jax{admitted}, which admits"
    # A generated cell stands for its whole series.
    first = Version(series_of(str(oldest))) if project.catalog.is_generated else oldest
    if _just_before(first) in admitted:
        yield f"{claim} releases older than the oldest cell's, {oldest}."
    has_the_newest = project.catalog.is_generated and not project.settings.jax
    is_lax = has_the_newest and not project.settings.strict_ranges
    if f"{newest.major}.{newest.minor + 1}.0" in admitted and not is_lax:
        yield f"{claim} a later series than the newest cell's, {newest}."

    pythons = SpecifierSet(project.distribution.declared().requires_python)
    tested = sorted({Version(cell.python) for cell in cells})
    is_beyond = _just_before(tested[0]) in pythons or not all(each in pythons for each in tested)
    if is_beyond and project.settings.strict_ranges:
        names = " and ".join(map(str, tested))
        yield f"pyproject.toml has requires-python {str(pythons)!r}, and the cells have {names}."


def _just_before(version: Version) -> str:
    """A version that is older than `version`, and newer than any real release before it."""
    *leading, last = version.release
    while last == 0 and leading:
        last = leading.pop()
    return ".".join(map(str, [*leading, max(last - 1, 0), 999]))


def _stray_files(project: Project, evidence: dict[str, Evidence]) -> Iterator[str]:
    names = {cell.name for cell in project.catalog.buildable}
    for path in sorted(project.locks.glob("*.txt")):
        if path.stem not in {*names, *project.settings.tools, *locking.add_on_locks(project)}:
            yield f"The lock {path.name} belongs to no cell. Delete it."
    for name, each in evidence.items():
        if name not in names and each.lock_sha256 is not None:
            yield f"The evidence for {name} belongs to no cell. Delete it."
