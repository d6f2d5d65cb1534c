"""Verifies one cell after another. Each one's evidence is written as soon as it is known."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from jaxproof.cells.cell import Cell, KnownBroken
from jaxproof.cells.evidence import Evidence, RunnerName
from jaxproof.cells.project import Project
from jaxproof.errors import InputError, JaxproofError, UnavailableError
from jaxproof.matrix import report, runners
from jaxproof.matrix.verification import verify, verify_this_interpreter
from jaxproof.signals import exiting_on_sigterm

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Campaign:
    project: Project
    folder: Path  # For the evidence.
    runner: RunnerName | None
    use_oracle: bool
    resume: bool  # Skip a cell whose evidence is current.
    prune: bool  # Remove what this run builds, cell by cell.

    def run(self, cells: Sequence[Cell]) -> Iterator[tuple[Cell, Evidence | None]]:
        """Each cell with its evidence, or with None if this machine could not run it."""
        earlier = Evidence.all_in(self.folder) if self.resume else {}
        alone = len(cells) == 1
        due: dict[Cell, RunnerName] = {}
        for cell in cells:
            if cell.name in earlier and self._is_current(cell, earlier[cell.name]):
                log.info("%s is current, from %s.", cell.name, earlier[cell.name].date)
                yield cell, earlier[cell.name]
            elif not alone and not runners.suits_processor(cell):
                log.info("%s is not for this kind of machine, and is left as it is.", cell.name)
            else:
                with _passing_over(cell, alone):
                    runner = self.runner or runners.default_runner(self.project, cell)
                    runners.require_room(self.project, cell, runner)
                    due[cell] = runner
                if cell not in due:
                    yield cell, None
        for number, (cell, runner) in enumerate(due.items(), 1):
            log.info("Verifying %s (%d of %d).", cell.name, number, len(due))
            yield cell, self._verify(cell, runner, alone)

    def run_this_interpreter(self) -> Evidence:
        return self._record(verify_this_interpreter(self.project, use_oracle=self.use_oracle))

    def _verify(self, cell: Cell, runner: RunnerName, alone: bool) -> Evidence | None:
        tidy = runners.pruned(self.project, cell, runner) if self.prune else nullcontext()
        with _passing_over(cell, alone), exiting_on_sigterm(), runners.engine_errors(), tidy:
            return self._record(verify(self.project, cell, runner, use_oracle=self.use_oracle))
        return None

    def _record(self, evidence: Evidence) -> Evidence:
        evidence.write(self.folder)
        log.info("Wrote the evidence for %s to %s.", evidence.cell, self.folder)
        if self.project.is_checkout and self.folder == self.project.evidence:
            report.write_matrix(self.project)
        return evidence

    def _is_current(self, cell: Cell, evidence: Evidence) -> bool:
        """Whether running the cell again here could show nothing more."""
        if not self.project.is_current(cell, evidence) or evidence.surprise(cell):
            return False
        if self.runner not in (None, evidence.runner):
            return False
        if isinstance(cell, KnownBroken):
            return True
        if self.use_oracle and not (evidence.proofs and evidence.proofs.corpus.origin == "oracle"):
            return False
        if evidence.status == "verified":
            return True
        try:
            return bool(runners.device_obstacle(cell.accelerator, self.runner or evidence.runner))
        except UnavailableError:
            return True


@contextmanager
def _passing_over(cell: Cell, alone: bool) -> Iterator[None]:
    """What goes wrong with one cell stops no other."""
    try:
        yield
    except (JaxproofError, OSError) as error:
        if alone and isinstance(error, InputError):
            raise
        log.warning("%s was not run, and its evidence stays as it was. %s", cell.name, error)
