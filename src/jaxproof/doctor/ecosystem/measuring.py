"""Fills in the ecosystem's table: installs a pair of releases, and takes one small step with them.

Outcomes change at few releases, so both axes are bisected. What to run next follows from the table
alone, which is saved after each release. So a search can be stopped, and a later one adds only what
is new.
"""

import datetime
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from copy import deepcopy
from functools import partial
from itertools import pairwise
from pathlib import Path
from queue import SimpleQueue
from typing import Protocol

from packaging.version import Version

from jaxproof.doctor.ecosystem import index
from jaxproof.doctor.ecosystem.trials import Trials
from jaxproof.doctor.versions import FOUNDATIONS, STEPS
from jaxproof.io.errors import InputError
from jaxproof.io.validation import suggestion
from jaxproof.matrix.cells import PYTHONS
from jaxproof.matrix.ecosystem import FILE, JaxRelease, Row, Table

log = logging.getLogger(__name__)

JAX_SINCE = datetime.date(2023, 11, 1)  # The index has no jaxlib for most older releases.
LIBRARIES_SINCE = datetime.date(2022, 7, 1)  # Old pins beside a new JAX are the commonest fault.

_ONLY_PRERELEASES = ("haliax", "marin-haliax")
_MOST_RELEASES_TO_RUN_ALL = 70
_WORKERS = 2


class Runner(Protocol):
    def describe(self, name: str, version: str, row: Row) -> None: ...

    def run(self, table: Table, name: str, version: str, jax: str) -> list[str]: ...


def measure(names: Sequence[str] = (), path: Path = FILE) -> None:
    """Bring the table up to date with the index, for these libraries or for all."""
    for name in names:
        if name not in STEPS:
            raise InputError(f"The table has no library {name}{suggestion(name, STEPS)}")
    names = [name for name in STEPS if name in names or not names]  # Dependencies come first.
    table = Table.read(path) if path.exists() else Table()
    _list_releases(table, names)
    table.write(path)
    with ExitStack() as stack:
        runners = [stack.enter_context(Trials.open()) for _ in range(_WORKERS)]
        for name in names:
            search(table, name, runners, path)
        # One bad release between two good ones shows only if it is run.
        for name in names:
            if name not in FOUNDATIONS and len(table.libraries[name]) <= _MOST_RELEASES_TO_RUN_ALL:
                search(table, name, runners, path, every_release=True)


def search(
    table: Table, name: str, runners: Sequence[Runner], path: Path, every_release: bool = False
) -> None:
    """Measure a library's releases, until those that are left lie between two that agree."""
    idle: SimpleQueue[Runner] = SimpleQueue()
    for runner in runners:
        idle.put(runner)

    def measure_row(known: Table, version: str) -> Row:
        runner = idle.get()
        try:
            return _measure_row(known, name, version, runner)
        finally:
            idle.put(runner)

    pool = ThreadPoolExecutor(len(runners))
    try:
        while versions := next_releases(table, name, every_release):
            rows = pool.map(partial(measure_row, deepcopy(table)), versions)
            for version, row in zip(versions, rows, strict=True):
                table.libraries[name][version] = row
                table.write(path)
    finally:
        pool.shutdown(cancel_futures=True)


def _list_releases(table: Table, names: Sequence[str]) -> None:
    for version, date in index.releases("jax", JAX_SINCE).items():
        if version not in table.jax:
            table.jax[version] = _jax_release(version, date)
    table.jax = dict(sorted(table.jax.items(), key=lambda item: Version(item[0])))
    for name in names:
        log.info("Listing the releases of %s.", name)
        rows = table.libraries.get(name, {})
        listed = index.releases(name, LIBRARIES_SINCE, prereleases=name in _ONLY_PRERELEASES)
        table.libraries[name] = {
            version: rows.get(version) or Row(date) for version, date in listed.items()
        }


def _jax_release(version: str, date: str) -> JaxRelease:
    jaxlibs = {}
    for python in PYTHONS:
        with suppress(index.Unresolvable):
            pins = index.Query([f"jax=={version}", f"jaxlib<={version}"], python).pins()
            jaxlibs[python] = pins["jaxlib"]
    return JaxRelease(date, max(jaxlibs.values(), key=Version), list(jaxlibs))


def next_releases(table: Table, name: str, every_release: bool = False) -> list[str]:
    """The first and the last, those with runs to make, or one in each gap whose ends differ."""
    rows = table.libraries[name]
    listed, measured = list(rows), table.measured(name)
    ends = [
        version for version in dict.fromkeys([listed[0], listed[-1]]) if version not in measured
    ]
    unfinished = [version for version in measured if _next_jax(table, name, version, rows[version])]
    middles = [
        between[len(between) // 2]
        for older, newer in pairwise(measured)
        if (between := listed[listed.index(older) + 1 : listed.index(newer)])
        and (every_release or not _are_alike(table, name, older, newer))
    ]
    return [*ends, *unfinished] or middles


def _are_alike(table: Table, name: str, older: str, newer: str) -> bool:
    """Two releases that work with no JAX may each have a reason of their own."""
    is_same = table.spans(name, older) == table.spans(name, newer)
    return is_same and (name in FOUNDATIONS or table.works_with(name, older) != "")


def _measure_row(table: Table, name: str, version: str, runner: Runner) -> Row:
    row = deepcopy(table.libraries[name][version])
    if not row.runs:
        runner.describe(name, version, row)
    while jax := _next_jax(table, name, version, row):
        row.runs[jax] = runner.run(table, name, version, jax)
        log.info("%s %s with JAX %s: %s", name, version, jax, ", ".join(row.runs[jax]))
    row.runs = {jax: row.runs[jax] for jax in table.jax if jax in row.runs}
    return row


def _next_jax(table: Table, name: str, version: str, row: Row) -> str | None:
    """The two ends, then the JAX of its day if neither works, and then each change of outcome."""
    # If it admits none that is listed, one attempt records as much.
    admitted = [jax for jax in table.jax if row.admits(jax)] or [next(iter(table.jax))]
    wanted = [admitted[0], admitted[-1]]
    if all(run[0] != "works" for run in row.runs.values()):
        wanted += [jax for jax in admitted if table.jax[jax].date <= row.date][-1:]
    if pending := [jax for jax in wanted if jax not in row.runs]:
        return pending[0]
    for older, newer in pairwise(jax for jax in admitted if jax in row.runs):
        between = admitted[admitted.index(older) + 1 : admitted.index(newer)]
        if between and row.runs[older][0] != row.runs[newer][0]:
            hints = _boundaries_nearby(table, name, version)
            likely = [jax for jax in between if jax in hints] or between
            return likely[len(likely) // 2]
    return None


def _boundaries_nearby(table: Table, name: str, version: str) -> set[str]:
    """Where the outcome changes for the releases on either side, as it likely does for this one."""
    measured = table.measured(name)
    older = [each for each in measured if Version(each) < Version(version)]
    newer = [each for each in measured if Version(each) > Version(version)]
    spans = [span for each in (*older[-1:], *newer[:1]) for span in table.spans(name, each)]
    return {jax for span in spans for jax in (span.releases[0], span.releases[-1])}
