"""What every rule yields: something that is wrong, and what would repair it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal, get_args

Severity = Literal["error", "warning", "info"]


@dataclass(frozen=True)
class Remedy:
    """Done in this order. `{name}` in a requirement stands for that package's version."""

    uninstall: tuple[str, ...] = ()
    install: tuple[str, ...] = ()
    upgrade: tuple[str, ...] = ()
    reinstall: tuple[str, ...] = ()  # At the installed version, and without dependencies.
    run: str | None = None  # A line for the shell.


@dataclass(frozen=True)
class Problem:
    id: str
    severity: Severity
    packages: tuple[str, ...]  # Those at fault.
    text: str
    remedy: Remedy
    involved: tuple[str, ...] = ()  # Other packages whose versions matter.
    seen: str | None = None  # The error that showed it.
    source: str | None = None
    covers: tuple[str, ...] = ()  # Ids of problems that say the same less exactly.

    def says_the_same_as(self, other: "Problem") -> bool:
        ours = {*self.packages, *self.involved}
        if other.id in self.covers:
            return not other.packages or not ours.isdisjoint(other.packages)
        return self.id == other.id and set(other.packages) <= ours


def distinct(problems: Iterable[Problem]) -> list[Problem]:
    """Each cause once. What a dropped problem saw passes to the one that is kept."""
    kept: list[Problem] = []
    for problem in problems:
        for place, earlier in enumerate(kept):
            if earlier.says_the_same_as(problem):
                kept[place] = _merged(earlier, problem)
                break
        else:
            covered = [each for each in kept if problem.says_the_same_as(each)]
            kept = [each for each in kept if each not in covered]
            kept.append(reduce(_merged, covered, problem))
    return kept


def _merged(kept: Problem, dropped: Problem) -> Problem:
    return replace(
        kept,
        seen=kept.seen or dropped.seen,
        severity=(min(kept, dropped, key=rank) if dropped.seen else kept).severity,
        covers=(*kept.covers, *dropped.covers),
    )


def rank(problem: Problem) -> int:
    return get_args(Severity).index(problem.severity)
