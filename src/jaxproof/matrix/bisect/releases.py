"""Finds the first bad release of each culprit, by binary search between its two versions."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxproof.io.errors import UnavailableError
from jaxproof.matrix.bisect.ends import Change, ResolvedEnds, compile_pins
from jaxproof.matrix.bisect.search import JAX_FAMILY, Installed, TrialOutcome
from jaxproof.matrix.bisect.trials import CommandResult, TrialRunner
from jaxproof.matrix.locks import Pins, as_lines
from jaxproof.matrix.uv_tool import PackageError

log = logging.getLogger(__name__)

_MOST_INCONCLUSIVE = 8  # Each costs an installation and a run of the test, and tells nothing.


@dataclass(frozen=True)
class Culprit(Change):
    """A change that the failure needs."""

    # Going from GOOD to BAD, the first release that was seen to fail. None if its releases were not
    # searched: BAD removes it, or it only has to move along with another culprit.
    first_bad: str | None = None

    def __str__(self) -> str:
        was_searched = self.good is not None and self.first_bad is not None
        return super().__str__() + (f", first bad: {self.first_bad}" if was_searched else "")


def first_bad_releases(
    changes: Sequence[Change],
    followers: Mapping[str, Collection[str]],
    ends: ResolvedEnds,
    runner: TrialRunner,
    failure: CommandResult,
) -> tuple[list[Culprit], list[str]]:
    """The culprits, and the releases just before a first bad one that could not be judged.

    Each key of `followers` is searched in turn, while the other culprits stay as they are in BAD.
    """
    by_name = {change.package: change for change in changes}
    failing = ends.mix(frozenset(by_name))
    first_bad = {change.package: change.bad for change in changes if change.good is None}
    unjudged = []
    for name, others in followers.items():
        leader = by_name[name]
        search = _Search(leader, [by_name[each] for each in others], failing, ends, runner)
        try:
            pins, skipped = search.run(failure)
        except UnavailableError as error:  # The culprits stand without it.
            log.warning("The releases of %s could not be searched. %s", name, error)
            continue
        searched = [
            each for each in (name, *others) if _are_released_together(leader, by_name[each])
        ]
        first_bad |= {each: pins.get(each) for each in searched if each in failing}
        unjudged += [f"{name}=={release}" for release in skipped]
    culprits = [Culprit(c.package, c.good, c.bad, first_bad.get(c.package)) for c in changes]
    return culprits, unjudged


def followers_by_leader(
    culprits: Collection[str], needs: Mapping[str, Collection[str]], installed: Installed
) -> dict[str, list[str]]:
    """The culprits whose releases are searched, each with those that only move along with it."""

    def dependents(name: str) -> int:
        requirements = (installed[each].requires for each in culprits if each in installed)
        return sum(canonicalize_name(need.name) == name for each in requirements for need in each)

    leaders: dict[str, list[str]] = {}
    for name in sorted(culprits, key=lambda name: (dependents(name), name)):
        family = ([leader, *others] for leader, others in leaders.items())
        leader = next((each[0] for each in family if any(name in needs[o] for o in each)), name)
        leaders.setdefault(leader, []).extend([name] if leader != name else [])
    return leaders


def first_failing(
    releases: Sequence[str], test: Callable[[str], TrialOutcome]
) -> tuple[str, list[str]]:
    """The last of `releases` is known to fail. Also returns the unjudged ones just before."""
    candidates = list(releases)
    passed_up_to = inconclusive = 0
    while len(candidates) > 1 and inconclusive < _MOST_INCONCLUSIVE:
        middle = (len(candidates) - 1) // 2
        match test(candidates[middle]):
            case "passed":
                passed_up_to = releases.index(candidates[middle]) + 1
                del candidates[: middle + 1]
            case "failed":
                del candidates[middle + 1 :]
            case _:
                del candidates[middle]
                inconclusive += 1
    return candidates[-1], list(releases[passed_up_to : releases.index(candidates[-1])])


def _are_released_together(one: Change, other: Change) -> bool:
    """Whether they share their version numbers, as jax does with jaxlib and its plugins."""
    names = (one.package, other.package)
    are_jax = all(JAX_FAMILY.fullmatch(name) and "libtpu" not in name for name in names)
    return are_jax or (one.good, one.bad) == (other.good, other.bad)


@dataclass(frozen=True)
class _Search:
    leader: Change
    followers: Sequence[Change]
    failing: Pins
    ends: ResolvedEnds
    runner: TrialRunner

    def run(self, failure: CommandResult) -> tuple[Pins, list[str]]:
        """The pins of the first trial that fails, and the inconclusive releases before it."""
        name, good, bad = self.leader.package, self.leader.good, self.leader.bad
        if good is None or bad is None:
            return self.failing, []
        tried = {bad: self.failing}

        def test(release: str) -> TrialOutcome:
            def requirements() -> list[str]:
                tried[release] = self._pins_with(release)
                return [*self.ends.shared_lines, *as_lines(tried[release])]

            return self.runner.run(frozenset([name]), requirements, failure, release)

        release, skipped = first_failing([*self._releases_between(good, bad), bad], test)
        return tried[release], skipped

    def _releases_between(self, good: str, bad: str) -> list[str]:
        """In order from GOOD to BAD, without those that were yanked or are for another Python."""
        name = self.leader.package
        low, high = sorted([Version(good), Version(bad)])
        found: list[str] = []
        # Not by `newest_release`, which needs upload times that a folder of wheels lacks.
        with suppress(PackageError):  # There are no more.
            while True:
                wanted = f"{name}>{low.public},<{high.public}"
                found.append(self._resolve([wanted], {}, "--no-deps")[name])
                high = Version(found[-1])
        return found[::-1] if Version(good) == low else found

    def _pins_with(self, release: str) -> Pins:
        """The failing mix with this release, and with whatever has to move along with it."""
        leader = self.leader
        extras = set(self.ends.extras.get(leader.package, ()))
        if leader.package == "jax" and "libtpu" in self.failing:  # Only this extra ties the two.
            extras.add("tpu")
        wanted = [f"{leader.package}[{','.join(sorted(extras))}]=={release}"]
        for each in self.followers:
            if each.bad and _are_released_together(leader, each):
                wanted.append(f"{each.package}<={Version(release).public}")
            elif each.good and each.bad:
                wanted.append(f"{each.package}<={max(map(Version, (each.good, each.bad))).public}")
        moving = {leader.package, *(each.package for each in self.followers)}
        kept = {name: pin for name, pin in self.failing.items() if name not in moving}
        return {**kept, **self._resolve(wanted, kept)}

    def _resolve(self, wanted: Sequence[str], preferred: Pins, *options: str) -> Pins:
        lines = [*self.ends.options, *wanted]
        return compile_pins(lines, preferred, self.runner.venv, *options)[0]
