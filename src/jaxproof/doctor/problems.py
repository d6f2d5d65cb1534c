"""What every rule yields: something that is wrong, and what would repair it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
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
    """Each cause once, the gravest first. What a dropped problem saw passes to the one kept."""
    kept: list[Problem] = []
    for problem in sorted(problems, key=lambda each: not each.covers):
        same = next((i for i, each in enumerate(kept) if each.says_the_same_as(problem)), None)
        if same is None:
            for covered in [each for each in kept if problem.says_the_same_as(each)]:
                kept.remove(covered)
                problem = _merged(problem, covered)
            kept.append(problem)
        else:
            kept[same] = _merged(kept[same], problem)
    return sorted(kept, key=_rank)


def _merged(kept: Problem, dropped: Problem) -> Problem:
    return replace(
        kept,
        seen=kept.seen or dropped.seen,
        severity=(min(kept, dropped, key=_rank) if dropped.seen else kept).severity,
        covers=(*kept.covers, *dropped.covers),
    )


def _rank(problem: Problem) -> int:
    return get_args(Severity).index(problem.severity)
