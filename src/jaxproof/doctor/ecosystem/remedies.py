"""Turns a remedy's ranges into pins that the table says work together, and that resolve.

A rule knows only its own fault, so its remedy may move JAX from under another library. So:

1. `_ranges` gives the ranges of JAX and the libraries that would fix the problem.
2. `PinChooser` finds pins within each of those, the smallest change first.
3. `_resolved` tries them at the package index, and the first that resolves is the remedy.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from jaxproof.doctor.ecosystem.choosing import PinChooser
from jaxproof.doctor.ecosystem.index import Index, Query, Unresolvable
from jaxproof.doctor.findings import Problem, Remedy, requested
from jaxproof.doctor.logs import one_line
from jaxproof.doctor.versions import FOUNDATIONS, Versions
from jaxproof.io.errors import UnavailableError
from jaxproof.matrix.ecosystem import shipped_table
from jaxproof.matrix.locks import as_lines

DOES_NOT_RESOLVE = "No fix that the doctor knows resolves on this index."

_MOST_ATTEMPTS = 5  # To resolve one remedy.


def with_pinned_remedies(
    problems: Sequence[Problem],
    versions: Versions,
    index: Index | None = None,
    python: str | None = None,
) -> list[Problem]:
    """With an `index`, each remedy is also resolved there, and one that can't be is passed over.

    `python` is the likeliest, where `versions` doesn't tell.
    """
    return [_pinned(problem, versions, index, python) for problem in problems]


def _pinned(
    problem: Problem, versions: Versions, index: Index | None, python: str | None
) -> Problem:
    if not (problem.remedy.install or problem.remedy.upgrade):
        return problem
    versions = versions.without(problem.remedy.uninstall)
    remedies = _candidates(problem, versions)
    first = next(remedies)
    if index is None or problem.severity == "info":
        return replace(problem, remedy=first)
    reasons = []
    for remedy in islice(chain([first], remedies), _MOST_ATTEMPTS):
        try:
            return replace(problem, remedy=_resolved(remedy, versions, index, python))
        except UnavailableError:
            return replace(problem, remedy=remedy)
        except Unresolvable as error:
            reasons.append(one_line(error.premises))
    return replace(problem, text=f"{problem.text} {DOES_NOT_RESOLVE} {reasons[0]}", remedy=first)


class _Request:
    """What a rule's remedy asks an installer for."""

    def __init__(self, remedy: Remedy, versions: Versions) -> None:
        self._remedy = remedy
        self._versions = versions
        self._needs = [Requirement(each) for each in requested(remedy, versions)]
        self._extras = [each for need in self._needs if need.name == "jax" for each in need.extras]
        self.ranges = {need.name: need.specifier for need in self._needs}
        self.upgraded = [Requirement(each).name for each in remedy.upgrade]

    def pinned(self, ranges: Mapping[str, SpecifierSet]) -> Iterator[Remedy]:
        """The remedy, with each choice of pins within `ranges` in place of its own requirements."""
        accelerator = self._extras[0] if self._extras else self._versions.accelerator
        names = {"jax": f"jax[{','.join(self._extras)}]"} if self._extras else {}
        for pins in PinChooser(self._versions, ranges, self.upgraded, accelerator).choices():
            lines = as_lines({names.get(name, name): pin for name, pin in pins.items()})
            rest = [str(need) for need in self._needs if need.name not in (*pins, "jaxlib")]
            upgrade = tuple(each for each in self._remedy.upgrade if each in rest)
            install = (*lines, *(each for each in rest if each not in upgrade))
            yield replace(self._remedy, install=install, upgrade=upgrade)

    def unpinned(self) -> Remedy:
        """The remedy as it is, except that an upgrade of another package may not move JAX."""
        jax = self._versions.exact("jax")
        if self.upgraded and "jax" not in self.ranges and jax in shipped_table().jax:
            return replace(self._remedy, install=(*self._remedy.install, f"jax=={jax}"))
        return self._remedy


def _candidates(problem: Problem, versions: Versions) -> Iterator[Remedy]:
    """The smallest change first. If the table offers none, there is the rule's own."""
    request, jax = _Request(problem.remedy, versions), versions.exact("jax")
    pinned = chain.from_iterable(map(request.pinned, _ranges(problem, request, versions)))
    yield next(pinned, None) or request.unpinned()
    yield from pinned
    if request.ranges.get("jax") == f"=={jax}":  # The index may lack this JAX, or its plugin.
        for side in "><":
            yield from request.pinned({**request.ranges, "jax": SpecifierSet(f"{side}{jax}")})


def _ranges(
    problem: Problem, request: _Request, versions: Versions
) -> Iterator[dict[str, SpecifierSet]]:
    """The ways to fix a problem, each as ranges. There is none if the table has no say in it."""
    table, wanted, jax = shipped_table(), request.ranges, versions.exact("jax")
    libraries = wanted.keys() & table.libraries.keys()

    lacks_name = problem.id == "missing-name" and "jax" in wanted
    if lacks_name and (user := next(iter(problem.packages), "")) in table.libraries:
        # Another release of the library is a smaller change than another JAX.
        was_removed = not any(each.operator.startswith(">") for each in wanted["jax"])
        version = versions.exact(user)
        other = f"{'>' if was_removed else '<'}{version}" if version else ""
        yield {"jax": SpecifierSet(f"=={jax}" if jax else ""), user: SpecifierSet(other)}
        wanted = {user: SpecifierSet(), **wanted}

    # A pin could move a JAX that is fine, so only a fault that involves JAX gets one.
    if jax is None:
        if lacks_name or libraries - set(FOUNDATIONS):
            yield wanted
        return

    moves_jax = "jax" in request.upgraded or ("jax" in wanted and jax not in wanted["jax"])
    if libraries or moves_jax:
        yield wanted
    if libraries and problem.remedy.holds_jax:  # If no release suits this JAX, it has to move.
        yield {name: wanted[name] for name in libraries}


def _resolved(remedy: Remedy, versions: Versions, index: Index, python: str | None) -> Remedy:
    """The same remedy, with a pin for each library that it would break or get wrong."""
    table, installed = shipped_table(), versions.pins()
    needs = {Requirement(each).name: each for each in requested(remedy, versions)}
    jax = needs.get("jax", "").partition("==")[2]
    kept = {name: pin for name, pin in installed.items() if name not in remedy.upgrade}
    pythons = versions.pythons_for(jax or versions.exact("jax"))
    query = Query([*needs.values()], python if python in pythons else pythons[0], preferred=kept)
    if not jax:
        index.resolve(query)
        return remedy

    # An installer keeps to the bounds of only those packages that the command names.
    bounding = [
        name
        for name, pin in installed.items()
        if name == "tensorflow" or (name in table.libraries and table.works(name, pin, jax))
    ]
    others = [name for name in bounding if name not in (*needs, *FOUNDATIONS)]
    nightly = ["jax", "jaxlib"] if Version(jax).is_devrelease else []
    query = replace(query, wanted=[*query.wanted, *others], left_out=nightly)
    pins = index.resolve(query)

    def has_moved(name: str) -> bool:
        return name in pins and name not in needs and pins[name] != installed.get(name)

    # The resolver takes the newest of what has to move, which may not work with this JAX.
    verdicts = {
        name: table.verdict(name, pins[name], jax) for name in table.libraries if has_moved(name)
    }
    broken = [name for name, each in verdicts.items() if each and each.outcome == "fails"]
    if broken:
        pins = index.resolve(replace(query, constraints=[table.constraint(n, jax) for n in broken]))
    moved = [
        name for name in dict.fromkeys([*others, *broken]) if name in broken or has_moved(name)
    ]
    more = as_lines({name: pins[name] for name in moved if name in pins})
    return replace(remedy, install=(*remedy.install, *more))
