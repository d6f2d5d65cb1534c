"""Tries an upgrade in a copy of the checkout: lock, verify, and on failure bisect the pins."""

import logging
import re
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxproof.io.errors import InputError, JaxproofError
from jaxproof.io.validation import suggestion
from jaxproof.matrix import bounds, locking, regressions, series
from jaxproof.matrix.bisect import bisect
from jaxproof.matrix.campaign import VerifyResult, verify_cells
from jaxproof.matrix.cells import Cell, KnownBroken, Unsupported, index_requirement, series_of
from jaxproof.matrix.draft import Draft
from jaxproof.matrix.evidence import Evidence, RunnerName
from jaxproof.matrix.locks import changed_pins
from jaxproof.matrix.project import Project
from jaxproof.matrix.regressions import Drift, StepChange
from jaxproof.matrix.tables import markdown_table
from jaxproof.matrix.uv_tool import PackageError, Release

log = logging.getLogger(__name__)

_LATEST = "latest"


@dataclass(kw_only=True)
class CellUpgrade:
    """One cell's upgrade."""

    cell: str
    becomes: str  # Its name afterwards, which follows its JAX.
    changes: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)
    is_added: bool = False  # It is new, and `cell`, which it is compared with, stays.
    result: str = "unchanged"  # Or a status, or "not locked", "not run" or "slower".
    error: str | None = None
    lost_device: bool = False  # The old pins had passed on a GPU or TPU, and these have not.
    culprits: list[str] = field(default_factory=list)  # The packages that break it.
    first_bad: dict[str, str] = field(default_factory=dict)  # The release of each that does.
    bisection: str | None = None  # The report of the search for them.
    unavailable: str | None = None  # A package that the index lacked, so that it was not tested.
    steps: list[StepChange] = field(default_factory=list)  # As the `compiled` rung found them.
    drift: Drift = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        if self.unavailable:  # As at the gate, this holds back no other cell.
            return self.error is None or self.result == "not locked"
        return self.result == "unchanged" or self.result.startswith("verified")


@dataclass(frozen=True)
class UpgradeResult:
    """What `try_upgrade` found. The fields are the keys of `jaxproof gate --upgrade --json`."""

    asked: list[str]
    attempts: list[CellUpgrade]
    applied: bool
    jax_beyond_range: str | None = None  # The newest release, if pyproject.toml excludes it.
    project: str = ""  # Its name.
    suggested_range: str | None = None  # A requirement that leaves out a JAX that breaks it.

    @property
    def passed(self) -> bool:
        return all(attempt.passed for attempt in self.attempts)

    def markdown(self) -> str:
        """The report that the command prints, fit for a pull request."""
        results = [
            [f"`{each.becomes}`", str(len(each.changes)), each.result.replace("_", " ")]
            for each in self.attempts
        ]
        parts = [
            f"## Upgrade of {self.project}: `{' '.join(self.asked)}`",
            self._verdict(),
            markdown_table(["Cell", "Changed pins", "Result"], results),
        ]
        if self.suggested_range:
            parts.append(f"Until that is fixed, depend on `{self.suggested_range}`.")
        if self.jax_beyond_range:
            parts.append(
                f"JAX {self.jax_beyond_range} is out, beyond the range in `pyproject.toml`. "
                "Widen the range to try it."
            )
        return "\n\n".join(parts + [part for each in self.attempts for part in _details(each)])

    def _verdict(self) -> str:
        if not self.passed:
            return "**It failed.** The locks are as they were."
        if all(each.result in ("unchanged", "not locked") for each in self.attempts):
            return "No pin changes, so there was nothing to verify."
        verdict = "**It passed.**"
        if any(attempt.unavailable for attempt in self.attempts):
            verdict = "**No cell failed, but not all were tested.**"
        if self.applied:
            return f"{verdict} The locks, the evidence and the matrix have been updated."
        return f"{verdict} The locks are as they were; `--apply` changes them."


def try_upgrade(
    project: Project,
    requirements: Sequence[str],
    *,
    cells: Sequence[str] = (),
    runner: RunnerName | None = None,
    oracle: bool = True,
    apply: bool = False,
) -> UpgradeResult:
    """Lock the affected cells with newer releases and verify them: `jaxproof gate --upgrade`.

    Args:
        requirements: Each is a requirement such as "jax==0.12.2", a package's name, or "latest".
        cells: The cells to upgrade. By default, a new JAX goes to the cells in its series or in
            the newest, and any other package to every cell that has it.
        runner: "docker" or "venv", as for `verify_cells`.
        oracle: As for `verify_cells`.
        apply: If every cell passes, update the checkout's locks, evidence and matrix.
    """
    project.require_checkout()
    if project.catalog.is_generated and project.catalog.generated_from != series.request(project):
        raise InputError("The cells are not yet those of pyproject.toml. Run `jaxproof verify`.")
    request = UpgradeRequest.parse(requirements)
    new_series = None if cells else _new_series(project, request)
    if new_series and request.packages.get("jax"):  # No present cell can take that JAX.
        request = replace(
            request, packages={n: s for n, s in request.packages.items() if n != "jax"}
        )
    affected = request.affected(project, cells)
    if not affected and not new_series:
        raise InputError("Every cell that holds it pins another version. Edit cells.yaml.")
    with tempfile.TemporaryDirectory(prefix="jaxproof-upgrade-") as folder:
        draft = Draft.of(project, Path(folder))
        attempts = [_relock(draft, cell, part) for cell, part in affected.items()]
        attempts += _add_series(draft, new_series) if new_series else ()
        asks_for_jax = any("jax" in part.packages for part in affected.values())
        beyond = _jax_beyond_range(draft.project) if asks_for_jax else None
        changed = {attempt.becomes: attempt for attempt in attempts if attempt.result == "not run"}
        if changed:
            names = list(changed)
            results = verify_cells(draft.project, names, runner=runner, oracle=oracle, prune=True)
            _record_results(draft, changed, results)
        suggested = _suggested_range(draft, attempts)
        applied = apply and bool(changed) and all(attempt.passed for attempt in attempts)
        if applied:
            draft.adopt(
                {new: None if each.is_added else each.cell for new, each in changed.items()}
            )
    return UpgradeResult(list(requirements), attempts, applied, beyond, project.name, suggested)


def _suggested_range(draft: Draft, attempts: Sequence[CellUpgrade]) -> str | None:
    """A requirement that leaves out each release of JAX that was found to be at fault."""
    project = draft.original
    blamed = {Version(each.first_bad["jax"]) for each in attempts if "jax" in each.first_bad}
    passing = {Version(e.jax) for e in project.all_evidence().values() if not e.failures} - blamed
    if not passing or not any(version in project.jax_range() for version in blamed):
        return None
    return f"jax{bounds.narrowed(project.jax_range(), passing, blamed)}"


@dataclass(frozen=True)
class UpgradeRequest:
    """The packages to upgrade."""

    packages: dict[str, SpecifierSet]  # Each moves to its newest release within the specifier.
    everything: bool  # Whether all the others move too.

    @classmethod
    def parse(cls, words: Sequence[str]) -> Self:
        """Each word is `latest`, a name, `name==latest` or a requirement."""
        packages: dict[str, SpecifierSet] = {}
        for word in (word for word in words if word != _LATEST):
            need = index_requirement(word.removesuffix(f"=={_LATEST}"))
            if need is None or need.marker or need.extras:
                raise InputError(
                    f"--upgrade {word} is not understood. Give a requirement such as jax==0.12.2, "
                    "a package's name, or latest."
                )
            name = canonicalize_name(need.name)
            packages[name] = packages.get(name, SpecifierSet()) & need.specifier
        return cls(packages, _LATEST in words)

    def affected(self, project: Project, names: Sequence[str]) -> dict[Cell, "UpgradeRequest"]:
        """Each cell that the request applies to, with the part of it that applies.

        A cell on an older JAX exists to test that series, so its JAX stays unless it is named.
        """
        within_range = [cell for cell in project.catalog.cells if not project.excludes(cell)]
        cells = project.catalog.select(names) if names else within_range
        if not cells:
            raise InputError(f"{project.name} has no cell within its range of JAX.")
        for cell in cells:
            if isinstance(cell, KnownBroken):
                raise InputError(f"{cell.name} is known to be broken, and is kept as it is.")
        locks = {cell: project.lock(cell.name).pins() for cell in cells}
        known = {name for pins in locks.values() for name in pins}
        for name in self.packages:
            if name not in known:
                raise InputError(f"No cell's lock holds {name}{suggestion(name, known) or '.'}")

        moving = self._moving_series({series_of(cell.jax) for cell in cells})
        parts = {}
        for cell, pins in locks.items():
            may_move_jax = bool(names) or series_of(cell.jax) == moving
            held = set() if may_move_jax else {"jax", "jaxlib"}
            packages = {
                name: specifier
                for name, specifier in self.packages.items()
                if name in pins
                and name not in held
                and (names or not _is_pinned(cell, name, specifier))
            }
            everything = self.everything and may_move_jax
            if everything:
                packages.setdefault("jax", SpecifierSet())
            if packages or everything:
                parts[cell] = UpgradeRequest(packages, everything)
        return parts

    def _moving_series(self, tested: set[str]) -> str:
        """The series of the JAX that is asked for if a cell is in it, or else the newest."""
        exact = [each for each in self.packages.get("jax", ()) if each.operator in ("==", "~=")]
        asked = {series_of(each.version.removesuffix(".*")) for each in exact}
        return max(asked & tested or tested, key=Version)


def _jax_beyond_range(project: Project) -> str | None:
    newest = series.newest_jax(project, SpecifierSet(), series.now())
    return newest.version if newest and newest.version not in project.jax_range() else None


def _new_series(project: Project, request: UpgradeRequest) -> Release | None:
    """The JAX that is asked for, if the cells are generated and none of them can move to it."""
    catalog, asked = project.catalog, request.packages.get("jax")
    if not catalog.is_generated or (asked is None and not request.everything):
        return None
    within = asked or project.jax_range()
    release = series.newest_jax(project, within, series.now())
    if release is None:
        raise InputError(f"The index has no release that meets jax{within}.")
    tested = {series_of(cell.jax) for cell in catalog.cells if not project.excludes(cell)}
    can_move = series_of(release.version) in tested and release.version in project.jax_range()
    return None if can_move else release


def _add_series(draft: Draft, release: Release) -> Iterator[CellUpgrade]:
    """New cells, each of which is compared with its accelerator's nearest older one."""
    original = draft.original
    for row in draft.add(release):
        cells = original.catalog.on(row.accelerator) or list(original.catalog.cells)
        older = [cell for cell in cells if Version(cell.jax) < Version(row.jax)]
        nearest = older[-1] if older else cells[0]
        if isinstance(row, Unsupported):
            yield CellUpgrade(
                cell=row.name, becomes=row.name, result="not locked", error=row.reason
            )
        else:
            yield replace(_locked(draft, nearest, row), is_added=True, result="not run")


def _relock(draft: Draft, cell: Cell, request: UpgradeRequest) -> CellUpgrade:
    log.info("Locking %s in a copy of the checkout.", cell.name)
    try:
        upgrades = [f"{name}{specifier}" for name, specifier in request.packages.items()]
        upgraded = draft.relock(cell, upgrades, everything=request.everything)
    except (PackageError, InputError) as error:
        return CellUpgrade(
            cell=cell.name,
            becomes=cell.name,
            result="not locked",
            error=str(error),
            unavailable=locking.LIBTPU if isinstance(error, locking.LibtpuPinError) else None,
        )
    return _locked(draft, cell, upgraded)


def _locked(draft: Draft, cell: Cell, upgraded: Cell) -> CellUpgrade:
    changes = changed_pins(
        draft.original.lock(cell.name).pins(), draft.project.lock(upgraded.name).pins()
    )
    result = "not run" if changes else "unchanged"
    return CellUpgrade(cell=cell.name, becomes=upgraded.name, changes=changes, result=result)


def _record_results(draft: Draft, attempts: dict[str, CellUpgrade], results: VerifyResult) -> None:
    """Fill in each cell's result. Cells that fail with the same error share one bisection."""
    for name in results.could_not_run:
        attempts[name].error = "This machine could not run it."
    before = draft.original.all_evidence()
    bisected: dict[str, CellUpgrade] = {}
    for name, evidence in results.evidence.items():
        cell = draft.project.catalog.named(name)
        attempt = attempts[name]
        attempt.result = evidence.status
        attempt.error = evidence.surprise(cell)
        attempt.unavailable = evidence.unavailable
        old = before.get(attempt.cell)
        attempt.steps = regressions.step_changes(old, evidence)
        attempt.drift = regressions.drift_changes(old, evidence)
        if attempt.error is None:
            was_verified = old is not None and old.status == "verified"
            attempt.lost_device = was_verified and evidence.status != "verified"
            if slower := [each.regression for each in attempt.steps if each.regression]:
                attempt.result, attempt.error = "slower", "\n".join(slower)
        elif attempt.error in bisected:
            first = bisected[attempt.error].becomes
            attempt.bisection = f"It fails as {first} does, which was bisected."
        else:
            bisected[attempt.error] = attempt
            _bisect(draft, attempt, cell, evidence)


def _bisect(draft: Draft, attempt: CellUpgrade, cell: Cell, evidence: Evidence) -> None:
    test = _failing_command(draft.project, cell, evidence)
    if test is None:
        return
    log.info("Bisecting %s with `%s`.", cell.name, test)
    good = draft.original.lock(attempt.cell).pins()
    bad = draft.project.lock(cell.name).pins()
    try:
        found = bisect(good, bad, test, python=cell.python, source=draft.project)
    except JaxproofError as error:
        attempt.bisection = f"It could not be bisected. {error}"
    else:
        attempt.culprits = [change.package for change in found.culprits]
        attempt.first_bad = {c.package: c.first_bad for c in found.culprits if c.first_bad}
        attempt.bisection = str(found)


def _failing_command(project: Project, cell: Cell, evidence: Evidence) -> str | None:
    """The shell command of the first rung that failed, as that rung runs it, if it has one."""
    settings = project.settings
    rung, failure = next(each for each in evidence.rungs.items() if each[1].result == "failed")
    if rung in ("locked", "built"):
        return None
    if rung in ("libraries", "compiled"):
        check = settings.libraries if rung == "libraries" else settings.compile
        report_path = project.records / "report.json"  # In the draft, which is thrown away.
        return shlex.join(["python", *(check or ()), cell.accelerator, str(report_path)])
    if not settings.runs_the_proofs:
        on_the_cpu = ["env", "JAX_PLATFORMS=cpu"] if rung == "proved" else []
        return shlex.join([*on_the_cpu, *settings.test_command()])
    proofs = f"{settings.test} -x"
    if rung == "ran_on_device":
        return f"{proofs} --on-device"
    # Every trial runs this, and one test is much quicker than all of them.
    test = re.search(r"- (test_\w+\.py)(?:::(\w+))?", failure.reason or "")
    return f"{proofs} -k {test[2] or test[1]}" if test else proofs


def _details(attempt: CellUpgrade) -> Iterator[str]:
    if attempt.result == "unchanged":
        return
    relation = "new, beside" if attempt.is_added else "from"
    renamed = f", {relation} `{attempt.cell}`" if attempt.becomes != attempt.cell else ""
    yield f"### `{attempt.becomes}`{renamed}"
    if attempt.lost_device:
        yield "**Its old pins had run on a device, and these have not.**"
    if attempt.unavailable:
        fate = (
            "keeps its old pins" if attempt.result == "not locked" else "was locked but not tested"
        )
        yield f"**It {fate}: the index does not serve {attempt.unavailable}.**"
    if attempt.error:
        yield _code_block(attempt.error)
    if attempt.bisection:
        yield _code_block(attempt.bisection)
    if attempt.steps:
        yield regressions.step_table(attempt.steps)
    if attempt.drift:
        yield regressions.drift_table(attempt.drift)
    if attempt.changes:
        lines = [
            [f"**{name}**" if name in attempt.culprits else name, old or "none", new or "none"]
            for name, (old, new) in attempt.changes.items()
        ]
        yield markdown_table(["Package", "From", "To"], lines)


def _code_block(text: str) -> str:
    """Indented rather than fenced, so that nothing in the text can end the block."""
    return "\n".join(f"    {line}" for line in text.splitlines())


def _is_pinned(cell: Cell, name: str, wanted: SpecifierSet) -> bool:
    """Whether the cell exists to test other versions of `name` than those asked for."""
    own = [pin for pin in map(Requirement, cell.pins) if canonicalize_name(pin.name) == name]
    floors = [
        each.version.removesuffix(".*")
        for each in wanted
        if each.operator in ("==", ">=", "~=", ">")
    ]
    return any(floor not in pin.specifier for pin in own for floor in floors)
