"""Turns the problems that the rules yield into findings: each cause once, with a command for it.

It imports only the standard library, for the reason that `libraries.py` gives.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, Literal, get_args

from jaxproof.doctor.installers import Installer

if TYPE_CHECKING:
    from jaxproof.doctor.versions import Versions

Severity = Literal["error", "warning", "info"]

_BARE_JAX = re.compile(r"^jax(?=$|[<>=!~])")


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong, as the user reads it."""

    id: str  # A hazard's id, or the kind of check that failed.
    severity: Severity
    packages: tuple[str, ...]  # Those at fault. None are, if it is the machine.
    message: str
    remedy: str  # A line for the shell.
    source: str | None = None  # A public report of it.

    def __str__(self) -> str:
        blamed = f" ({', '.join(self.packages)})" if self.packages else ""
        lines = [f"{self.severity}: {self.id}{blamed}", self.message]
        labeled = {"Fix": self.remedy, "Source": self.source}
        lines += [f"{label}: {text}" for label, text in labeled.items() if text]
        return "\n  ".join(lines)


@dataclass(frozen=True)
class Remedy:
    """Done in this order. `{name}` in a requirement stands for that package's version."""

    uninstall: tuple[str, ...] = ()
    install: tuple[str, ...] = ()
    upgrade: tuple[str, ...] = ()
    reinstall: tuple[str, ...] = ()  # At the installed version, and without dependencies.
    run: str | None = None  # A line for the shell.

    @classmethod
    def newer(cls, package: str) -> "Remedy":
        """Upgrade a package, and hold JAX where it is."""
        return cls(install=(same_jax(),), upgrade=(package,))

    @property
    def holds_jax(self) -> bool:
        return same_jax() in self.install


def same_jax(extra: str | None = None) -> str:
    """A remedy's requirement for the JAX that is installed, with an extra such as cuda12."""
    return f"jax[{extra}]=={{jax}}" if extra else "jax=={jax}"


@dataclass(frozen=True)
class Problem:
    """What one rule found. Several rules often find the same cause."""

    id: str
    severity: Severity
    packages: tuple[str, ...]  # Those at fault.
    text: str
    remedy: Remedy
    involved: tuple[str, ...] = ()  # Other packages whose versions matter.
    seen: str | None = None  # The error that showed it.
    source: str | None = None
    covers: tuple[str, ...] = ()  # Ids of problems that say the same less exactly.

    @classmethod
    def damaged(cls, kind: str, package: str, text: str, seen: str | None = None) -> "Problem":
        """For a failure with no better lead than the package's own files."""
        suspects = ("jax", "jaxlib") if package == "jax" else (package,)  # jaxlib has JAX's C++.
        return cls(kind, "error", (package,), text, Remedy(reinstall=suspects), seen=seen)

    @property
    def names(self) -> set[str]:
        """Every package that it concerns."""
        return {*self.packages, *self.involved}

    def subsumes(self, other: "Problem") -> bool:
        """Whether `other` adds nothing to this."""
        if other.id in self.covers:
            return not other.packages or not self.names.isdisjoint(other.packages)
        return self.id == other.id and set(other.packages) <= self.names


def to_findings(
    problems: Iterable[Problem], versions: "Versions", installer: Installer
) -> list[Finding]:
    """The most severe first, with commands of which none undoes another."""
    return [
        Finding(
            problem.id,
            problem.severity,
            problem.packages,
            _message(problem, versions),
            " && ".join(_commands(problem.remedy, versions, installer)),
            problem.source,
        )
        for problem in _reconcile_remedies(deduplicated(problems), versions)
    ]


def deduplicated(problems: Iterable[Problem]) -> list[Problem]:
    kept: list[Problem] = []
    for problem in problems:
        for index, earlier in enumerate(kept):
            if earlier.subsumes(problem):
                kept[index] = _merged(earlier, problem)
                break
        else:
            subsumed = [each for each in kept if problem.subsumes(each)]
            kept = [each for each in kept if each not in subsumed]
            kept.append(reduce(_merged, subsumed, problem))
    return kept


def _merged(kept: Problem, dropped: Problem) -> Problem:
    # A hazard that is only a warning on paper is an error once it has been seen to fail.
    is_worse = dropped.seen and _rank(dropped) < _rank(kept)
    return replace(
        kept,
        seen=kept.seen or dropped.seen,
        severity=dropped.severity if is_worse else kept.severity,
        covers=(*kept.covers, *dropped.covers),
    )


def _rank(problem: Problem) -> int:
    return get_args(Severity).index(problem.severity)


def _reconcile_remedies(problems: Sequence[Problem], versions: "Versions") -> list[Problem]:
    """Sort the problems, and give one remedy to those whose remedies would fight.

    A remedy suits the versions as they are now. If an earlier one changes those versions, it
    stands in for the later. Within a severity, remedies that change JAX come first, since the
    most depends on it.
    """
    changes = {problem: _changed_packages(problem, versions) for problem in problems}
    leaders: list[Problem] = []
    reconciled = []
    for problem in sorted(problems, key=lambda each: (_rank(each), "jax" not in changes[each])):
        relies_on = problem.names | set(map(_package_name, problem.remedy.install))
        leader = next((each for each in leaders if changes[each] & relies_on), None)
        if leader is None or not changes[problem]:
            leaders.append(problem)
            reconciled.append(problem)
        elif _includes(problem.remedy, leader.remedy):
            reconciled.append(problem)
        else:
            text = f"{problem.text} The fix for {leader.id} comes first, so check again after it."
            reconciled.append(replace(problem, text=text, remedy=leader.remedy))
    return reconciled


def _includes(larger: Remedy, smaller: Remedy) -> bool:
    is_alike = replace(larger, install=()) == replace(smaller, install=())
    return is_alike and set(smaller.install) <= set(larger.install)


def _changed_packages(problem: Problem, versions: "Versions") -> set[str]:
    remedy = problem.remedy
    current = {versions.pin(_package_name(each)) for each in remedy.install} - {None}
    changed = {_package_name(each) for each in remedy.install if versions.fill(each) not in current}
    if remedy.install and not changed:  # It asks for what is there, to bring what that needs.
        changed = set(problem.packages)
    changed |= {*remedy.upgrade, *remedy.uninstall}
    return changed | {"jaxlib"} if "jax" in changed else changed


def _package_name(requirement: str) -> str:
    """Not by `packaging`, which would refuse a template such as `jax=={jaxlib}`."""
    return re.split(r"[\[<>=!~]", requirement)[0]


def _message(problem: Problem, versions: "Versions") -> str:
    names = dict.fromkeys([*problem.packages, *problem.involved])
    found = [f"{name} {versions.known[name]}" for name in names if versions.known.get(name)]
    parts = [problem.text]
    if found:
        parts.append(f"Found: {', '.join(found)}.")
    if problem.seen and problem.seen not in problem.text:
        parts.append(f"Seen: {problem.seen}")
    return " ".join(parts)


def _commands(remedy: Remedy, versions: "Versions", installer: Installer) -> Iterator[str]:
    if remedy.uninstall:
        yield installer.command("uninstall", _those_present(remedy.uninstall, versions))
        versions = versions.without(remedy.uninstall)
    if remedy.install or remedy.upgrade:
        is_upgrade = remedy.upgrade or any(
            _asks_for_newer(each, versions) for each in remedy.install
        )
        yield installer.command("upgrade" if is_upgrade else "install", requested(remedy, versions))
    if remedy.reinstall:
        pins = [versions.pin(name) or name for name in _those_present(remedy.reinstall, versions)]
        yield installer.command("reinstall", pins)
    if remedy.run:
        yield remedy.run


def requested(remedy: Remedy, versions: "Versions") -> list[str]:
    """The requirements that a remedy installs. A bound on an unknown version is left off."""
    wanted = [versions.fill(each) or unbounded(each) for each in remedy.install]
    if remedy.upgrade and remedy.holds_jax and "jax" in wanted:
        wanted.remove("jax")  # It was there to hold JAX, which the upgrade would now move.
    wanted += remedy.upgrade
    if versions.accelerator in ("cpu", "cuda11"):
        return wanted
    # Any other JAX than the installed one has to bring its own plugin.
    with_plugin, current = f"jax[{versions.accelerator}]", versions.pin("jax")
    return [each if each == current else _BARE_JAX.sub(with_plugin, each) for each in wanted]


def unbounded(requirement: str) -> str:
    """Its name and extras, without its specifier."""
    return re.split("[<>=!~]", requirement)[0]


def _asks_for_newer(template: str, versions: "Versions") -> bool:
    """Than a version that is not known, for which the newest will do."""
    return ">" in template and versions.fill(template) is None


def _those_present(names: Sequence[str], versions: "Versions") -> list[str]:
    """Or all of them, since a log or a partial list may show none."""
    return [name for name in names if name in versions] or list(names)
