"""Finds the smallest set of changes between two pin lists that breaks a test.

`ends.py` resolves the two lists, `search.py` chooses which mix of them to try next, and `trials.py`
installs a mix and runs the test in it. `releases.py` then searches each culprit's releases.
"""

import logging
import os
import shlex
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from jaxproof.io.errors import InputError, JaxproofError, listing
from jaxproof.matrix import contents
from jaxproof.matrix.bisect import releases, search
from jaxproof.matrix.bisect.ends import Change, End, ResolvedEnds
from jaxproof.matrix.bisect.releases import Culprit
from jaxproof.matrix.bisect.trials import Trial, TrialRunner
from jaxproof.matrix.cells import HOST_PYTHON
from jaxproof.matrix.locks import Pins
from jaxproof.matrix.pin_lists import abridged
from jaxproof.matrix.project import Project
from jaxproof.matrix.scratch_venv import Venv, temporary_venv

__all__ = ["Bisection", "Change", "Culprit", "Trial", "bisect"]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Bisection:
    """What `bisect` found. `jaxproof bisect` prints it, and `--json` prints these fields."""

    culprits: list[Culprit]
    conclusive: bool  # False if inconclusive trials may have left innocent changes among them.
    error: str  # How BAD fails, and the culprits too.
    changes: list[Change]  # Every difference between the two ends.
    trials: list[Trial]  # The first two are GOOD and BAD.
    unjudged: list[str]  # Releases just before a `first_bad` that were not seen to pass.

    def __str__(self) -> str:
        title = (
            f"The test breaks with {len(self.culprits)} of the {len(self.changes)} changes "
            f"({len(self.trials)} trials):"
        )
        named = [str(each) for each in self.culprits if each.good]
        added = [each for each in self.culprits if not each.good]
        if named and len(added) > 1:  # A release may bring dozens of dependencies with it.
            named.append(f"new with that: {abridged([each.package for each in added])}")
        else:
            named = list(map(str, self.culprits))
        lines = [listing(title, named), f"It ends in: {self.error}"]
        if not self.conclusive:
            culprits = {each.package for each in self.culprits}
            unclear = [
                f"{', '.join(trial.applied)}: {trial.error}"
                for trial in self.trials
                if trial.outcome != "passed" and set(trial.applied) < culprits and not trial.release
            ]
            title = "Fewer may be enough, because these smaller sets were inconclusive:"
            lines.append(listing(title, unclear, limit=5))
        if self.unjudged:
            title = "It may have begun earlier, because these releases could not be judged:"
            lines.append(listing(title, self.unjudged, limit=5))
        return "\n".join(lines)


def bisect(
    good: Pins | str | os.PathLike[str],
    bad: Pins | str | os.PathLike[str],
    command: str | None = None,
    *,
    python: str | None = None,
    timeout: float | None = None,
    source: Project | None = None,
) -> Bisection:
    """Find which of the version changes from `good` to `bad` break a test.

        found = bisect("monday.txt", "today.txt", "python -m pytest -x", python="3.11")
        for change in found.culprits:
            print(change.package, change.first_bad)

    Each trial installs a mix of the two lists into a fresh venv, so no environment of yours is
    changed. The test's output goes to stderr.

    Args:
        good: The path of a list with which the test passes, in any format that the doctor reads,
            or a mapping from names to versions.
        bad: Likewise, one with which it fails.
        command: A shell command, run with the trial's `python` first on the path. By default,
            the test of the project that you are in, or else jaxproof's proofs.
        python: The trials' Python, such as "3.11". By default, this interpreter's version.
        timeout: Seconds after which a test is stopped, and counts as failed.
        source: A project to install in each trial, by default the one that you are in. The
            command runs in a copy of its test files.

    Raises:
        InputError: A list can't be read, or the two install the same versions.
        JaxproofError: An end can't be installed, `good` fails or `bad` passes.
    """
    if command is not None and not command.strip():
        raise InputError("--test is empty. Give a command, or leave it out for the default.")
    if timeout is not None and not timeout > 0:
        raise InputError(f"--timeout must be more than 0 seconds, not {timeout:g}.")
    hint = ""
    project = source or Project.find(needs_cells=False)
    if command is None or not project.is_jaxproof:
        source = project
    if command is None:
        hint = f"\nThat was {project.name}'s own test. Give yours with --test."
        options = ["-x"] if project.settings.runs_the_proofs else []
        command = shlex.join(project.settings.test_command(*options))

    with temporary_venv(python or HOST_PYTHON) as venv:
        good_end = End.read(good, "GOOD", venv.markers)
        bad_end = End.read(bad, "BAD", venv.markers)
        ends = ResolvedEnds.resolve(good_end, bad_end, venv)
        changes = ends.changes()
        changed = frozenset(change.package for change in changes)
        log.info("Packages that differ: %d.", len(changed))
        variables, folder = _with_project(venv, source) if source else (venv.variables(), None)
        runner = TrialRunner(venv, command, variables, timeout, folder)

        baseline, before = runner.run_end(good_end, frozenset(), ends.requirements(frozenset()))
        if not baseline.passed:
            raise JaxproofError(
                f"{good_end.label} should pass the test, but it ends in {baseline.error}\n"
                f"The end of its output:\n{baseline.tail()}{hint}"
            )
        failure, after = runner.run_end(bad_end, changed, ends.requirements(changed))
        if failure.passed:
            raise JaxproofError(
                f"{bad_end.label} should fail the test, but it passes. Does the test run the "
                f"`python` on the path?\nThe end of its output:\n{failure.tail()}"
            )

        needs = search.coupled_changes(changed, before, after)
        minimum = search.minimize(
            needs,
            lambda applied: runner.run(applied, partial(ends.requirements, applied), failure),
            suspects=search.named_in(failure.error, changed, before, after),
        )
        culprits, unjudged = releases.first_bad_releases(
            [change for change in changes if change.package in minimum.changes],
            releases.followers_by_leader(minimum.changes, needs, after),
            ends,
            runner,
            failure,
        )
    return Bisection(culprits, minimum.conclusive, failure.error, changes, runner.trials, unjudged)


def _with_project(venv: Venv, project: Project) -> tuple[dict[str, str], Path | None]:
    """The test's variables and working directory.

    They lead to snapshots, so that an edit during the search can't be blamed on a package.
    """
    python = venv.markers["python_version"]
    source, tests = venv.scratch / "source", venv.scratch / "tests"
    contents.write_installed(source, contents.installed_files(project, python))
    variables = venv.variables() | {"PYTHONPATH": str(source)}
    variables["PATH"] = os.pathsep.join([str(source / "bin"), variables["PATH"]])
    if contents.copy_for_tests(project, tests, python):
        return variables, tests
    return variables | {"PYTHONSAFEPATH": "1"}, None
