"""Verifies many cells in one run, and saves the evidence of each as it finishes."""

import logging
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from jaxproof.io import storage
from jaxproof.io.errors import InputError, JaxproofError
from jaxproof.io.signals import exiting_on_sigterm
from jaxproof.matrix import bounds, contents, report, runners, series
from jaxproof.matrix.benchmark import DEFAULT_MINUTES, BenchmarkOptions
from jaxproof.matrix.cells import Cell
from jaxproof.matrix.evidence import Evidence, RunnerName
from jaxproof.matrix.inputs import RungInputs
from jaxproof.matrix.project import Project
from jaxproof.matrix.rows import MatrixRow, cell_row, evidence_row
from jaxproof.matrix.verification import is_complete, verify_cell, verify_this_interpreter

log = logging.getLogger(__name__)

_MOST_MINUTES = 24 * 60


@dataclass(frozen=True)
class VerifyResult:
    """What `verify_cells` found."""

    evidence: dict[str, Evidence]  # By cell, whether it is new or was current already.
    rows: list[MatrixRow]  # The same, as the matrix shows it.
    could_not_run: list[str]  # Cells for which this machine lacked an engine, disk, index or time.
    advice: str | None = None  # The range of JAX to declare, if the tests fail on a part of it.

    @property
    def passed(self) -> bool:
        """Whether every cell could be tried, and did what is expected of it."""
        return not self.could_not_run and not any(row.surprise for row in self.rows)


def verify_cells(
    project: Project,
    cells: Sequence[str] = (),
    *,
    runner: RunnerName | None = None,
    oracle: bool | None = None,
    evidence: Path | str | None = None,
    resume: bool | None = None,
    prune: bool | None = None,
    benchmark: bool | None = None,
    minutes: float | None = None,
    torch: Path | str | None = None,
) -> VerifyResult:
    """Build cells, run the project's checks in them, and record the evidence: `jaxproof verify`.

    A cell that fails is a result and not an exception, and it stops no other cell.

    Args:
        cells: Their names. By default all, or with the native runner, this interpreter as it is.
        runner: "docker", "venv" or "native". By default docker, or venv if no engine answers.
        oracle: Install torch, to make the proofs' reference cases and load their exports.
            On by default in a checkout of jaxproof, unless the runner is native.
        evidence: The folder for the evidence. By default it is the project's own, and the matrix
            is written again after each cell.
        resume: Run only the rungs whose inputs have changed. On by default if no cell is named.
        prune: Remove each image or venv that this builds. On by default if no cell is named.
        benchmark: For this interpreter, also kill and resume a run of a real size, and measure the
            speed beside torch. On by default if JAX has a GPU or TPU, or one of the next is given.
        minutes: The time limit of a run with the benchmark, by default 10.
        torch: The interpreter in which the benchmark runs torch, by default this one.
    """
    is_this_interpreter = runner == "native" and not cells
    if minutes is not None or torch is not None:
        if benchmark is False:
            raise InputError("--minutes and --torch go with the benchmark, which is turned off.")
        benchmark = True
    if benchmark and not is_this_interpreter:
        raise InputError("The benchmark goes with --runner native, and no cell.")
    if minutes is not None and not 0 < minutes <= _MOST_MINUTES:
        raise InputError(f"--minutes should be above 0 and at most {_MOST_MINUTES}, got {minutes}.")
    if oracle is None:
        oracle = project.is_checkout and runner != "native"
    if not is_this_interpreter and not project.draft and series.update_cells(project):
        report.write_matrix(project)
    contents.wheels(project)  # First, since a build may write a file such as _version.py.
    campaign = _Campaign(
        project=project,
        folder=Path(evidence or project.new_evidence).resolve(),
        runner=runner,
        use_oracle=oracle and project.settings.runs_the_proofs,
        resume=not cells if resume is None else resume,
        prune=not cells if prune is None else prune,
    )
    if is_this_interpreter:
        storage.check_can_create(campaign.folder / "evidence.json")  # Now, and not in ten minutes.
        # Not resolved, since a venv's Python is a link to one that lacks its packages.
        python = Path(shutil.which(torch or sys.executable) or torch or sys.executable).absolute()
        options = BenchmarkOptions(minutes or DEFAULT_MINUTES, python)
        with exiting_on_sigterm():
            found = verify_this_interpreter(project, campaign.use_oracle, benchmark, options)
        campaign.save(found)
        was_cut_off = [found.cell] if found.status == "unverified" else []
        return VerifyResult({found.cell: found}, [evidence_row(found)], was_cut_off)

    results = dict(campaign.run(project.catalog.select(cells)))
    tried = {cell.name: each for cell, each in results.items() if each}
    not_tried = [cell.name for cell in results if cell.name not in tried]
    if not cells and not project.draft:
        not_tried += series.missing_cells(project)
    failed = any(each.failures for each in tried.values()) and not project.draft
    return VerifyResult(
        evidence=tried,
        rows=[cell_row(project, cell, each) for cell, each in results.items() if each],
        could_not_run=not_tried,
        advice=bounds.advice(project, campaign.earlier() | tried) if failed else None,
    )


@dataclass(frozen=True, kw_only=True)
class _Campaign:
    """One call of `verify_cells`, with its defaults filled in."""

    project: Project
    folder: Path
    runner: RunnerName | None
    use_oracle: bool
    resume: bool
    prune: bool

    def run(self, cells: Sequence[Cell]) -> Iterator[tuple[Cell, Evidence | None]]:
        """Each cell with its evidence, or with None if this machine could not run it."""
        alone = len(cells) == 1
        saved = self._read_earlier(self.folder)
        inputs = RungInputs(self.project)

        # All are looked at first, so that a lack of disk is reported now and not in an hour.
        due: dict[Cell, RunnerName] = {}
        for cell in cells:
            result = None
            with _isolating(cell, alone):
                if self._has_nothing_to_run(inputs, cell, saved.get(cell.name)):
                    result = saved[cell.name]
                    log.info("%s is current, from %s.", cell.name, result.date)
                elif not alone and not runners.suits_processor(cell):
                    log.info("%s is not for this kind of machine, and is left as it is.", cell.name)
                    continue
                else:
                    runner = self.runner or runners.default_runner(self.project, cell)
                    runners.require_disk_space(self.project, cell, runner)
                    due[cell] = runner
                    continue
            yield cell, result

        earlier = self.earlier()
        for number, (cell, runner) in enumerate(due.items(), 1):
            log.info("Verifying %s (%d of %d).", cell.name, number, len(due))
            result = None
            pruning = runners.pruned(self.project, cell, runner) if self.prune else nullcontext()
            with _isolating(cell, alone), exiting_on_sigterm(), runners.engine_errors(), pruning:
                found = verify_cell(
                    self.project,
                    cell,
                    runner,
                    use_oracle=self.use_oracle,
                    earlier=earlier.get(cell.name),
                    resume=self.resume and cell.name in saved,
                )
                result = self.save(found)
            yield cell, result

    def earlier(self) -> dict[str, Evidence]:
        """The project's own evidence gives last passes for a folder that has none."""
        return self._read_earlier(self.project.evidence) | self._read_earlier(self.folder)

    def save(self, evidence: Evidence) -> Evidence:
        evidence.write(self.folder)
        log.info("Wrote the evidence to %s.", self.folder / f"{evidence.cell}.json")
        project = self.project
        if project.is_checkout and not project.draft and self.folder == project.evidence.resolve():
            report.write_matrix(project)
        return evidence

    def _read_earlier(self, folder: Path) -> dict[str, Evidence]:
        """Without `resume`, a file that can't be read is no obstacle: it may be replaced."""
        found = {}
        for path in sorted(folder.glob("*.json")):
            try:
                evidence = Evidence.read(path)
                found[evidence.cell] = evidence
            except InputError:
                if self.resume:
                    raise
        return found

    def _has_nothing_to_run(self, inputs: RungInputs, cell: Cell, earlier: Evidence | None) -> bool:
        if not self.resume or earlier is None:
            return False
        runner = self.runner or earlier.runner
        return is_complete(self.project, inputs, cell, earlier, runner, self.use_oracle)


@contextmanager
def _isolating(cell: Cell, alone: bool) -> Iterator[None]:
    """What goes wrong with one cell stops no other."""
    try:
        yield
    except (JaxproofError, OSError) as error:
        if alone and isinstance(error, InputError):
            raise
        log.warning("%s was not run, and its evidence stays as it was. %s", cell.name, error)
