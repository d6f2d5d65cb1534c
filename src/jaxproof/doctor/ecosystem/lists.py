"""Resolves a list of packages as an installer would, and says why if that can't be done."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from jaxproof.doctor.ecosystem.index import Index, Query, Unresolvable
from jaxproof.doctor.findings import Problem, Remedy, Severity, same_jax, unbounded
from jaxproof.doctor.logs import one_line
from jaxproof.doctor.old_pythons import on_a_newer_python
from jaxproof.doctor.versions import FOUNDATIONS, LIBRARIES, STEPS, Versions
from jaxproof.matrix.locks import Pins
from jaxproof.matrix.pin_lists import ListedPackage, PinList

_WELL_KNOWN = re.compile("|".join([*LIBRARIES, r"jax-.*", r"nvidia-.*"]))
_JAX_ECOSYSTEM = re.compile("|".join([r"jax(lib|-cuda.*)?", *(STEPS.keys() - set(FOUNDATIONS))]))
# Each release of these has wheels for only a few Pythons, which tells a list's own.
_COMPILED = ("jaxlib", "numpy", "scipy", "pandas", "torch", "tensorflow")

Wanted = Mapping[str, Sequence[str]]
"""The list's requirements, by package."""


@dataclass
class Resolution:
    """What a fresh install of a list would hold."""

    python: str
    pins: Pins = field(default_factory=dict)  # With the conflicting requirements set aside.
    conflicts: dict[Unresolvable, tuple[str, ...]] = field(default_factory=dict)  # And whose.
    not_looked_up: set[str] = field(default_factory=set)
    without_wheels: dict[str, Unresolvable] = field(default_factory=dict)

    def installed(self, listed: Versions) -> Versions:
        """The list's own versions, and today's for what it leaves open."""
        if listed.exact("jax") not in (None, self.pins.get("jax", listed.exact("jax"))):
            return listed  # These pins go with another JAX.
        return listed | {name: pin for name, pin in self.pins.items() if not listed.exact(name)}

    def problems(self, versions: Versions) -> Iterator[Problem]:
        for reason, names in self.conflicts.items():
            blamed = tuple(name for name in names if name != "jax") or names
            # Among other packages, many an environment works in spite of a declared bound.
            severity: Severity = "error" if any(map(_JAX_ECOSYSTEM.fullmatch, names)) else "warning"
            text = f"The list can't be installed. {one_line(reason.premises)}"
            remedy = self._remedy(reason, names, versions)
            involved = (*names, *(name for name in FOUNDATIONS if name in str(reason)))
            yield Problem("requirement-conflict", severity, blamed, text, remedy, involved)
        for name, reason in self.without_wheels.items():
            is_release = versions.exact(name) and "dev" not in (versions.exact(name) or "")
            if (
                is_release
                and _JAX_ECOSYSTEM.fullmatch(name)
                and "there is no version" in str(reason)
            ):
                text = f"The index has no such {name}, so the list can't be installed from there."
                # A plugin must be of JAX's own release, so it can't be upgraded alone.
                plugin = re.fullmatch(r"jax-(cuda\d+)-(plugin|pjrt)", name)
                remedy = (
                    Remedy(install=(same_jax(plugin[1]),)) if plugin else Remedy(upgrade=(name,))
                )
                yield Problem("no-matching-wheel", "warning", (name,), text, remedy)

    def _remedy(self, reason: Unresolvable, names: Sequence[str], versions: Versions) -> Remedy:
        if _rules_out_python(reason):
            return on_a_newer_python(versions.pin("jax") or "jax")
        moved = [name for name in names if self.pins.get(name) not in (None, versions.exact(name))]
        if not moved:
            return Remedy(upgrade=tuple(names))
        held = [same_jax()] if "jax" in names and "jax" not in moved else []
        return Remedy(install=(*(f"{name}=={self.pins[name]}" for name in moved), *held))


def resolve_list(listed: PinList, versions: Versions, index: Index) -> Resolution:
    """A list that doesn't state its Python has a conflict only if no suitable Python avoids it.

    Raises:
        UnavailableError: The index did not answer.
    """
    # Its other names may be private to its own index, and are then no business of ours.
    has_own_index = any("index-url" in option.name for option in listed.options)
    wanted: dict[str, list[str]] = {}
    skipped = set()
    for package in listed.packages:
        if package.name and package.name != "python":
            is_public = not has_own_index or _WELL_KNOWN.fullmatch(package.name)
            if package.requirement and is_public and _is_from_an_index(package):
                wanted.setdefault(package.name, []).append(package.requirement)
            else:
                skipped.add(package.name)
    wanted = {name: lines for name, lines in wanted.items() if name not in skipped}

    def resolves(names: Sequence[str], python: str, *options: str) -> bool:
        lines = [line for name in names for line in wanted.get(name, ())]
        try:
            return not lines or bool(index.resolve(Query(lines, python, options=options)))
        except Unresolvable:
            return False

    pythons = versions.pythons_for(versions.exact("jax"))
    pythons = [each for each in pythons if listed.admits_python(each)] or pythons
    suited = (each for each in pythons if resolves(_COMPILED, each, "--no-deps"))
    found = _resolve(
        wanted, Resolution(next(suited, pythons[0]), not_looked_up=skipped), versions, index
    )
    in_conflict = [name for names in found.conflicts.values() for name in names]
    if in_conflict and (other := next((p for p in suited if resolves(in_conflict, p)), None)):
        return _resolve(wanted, Resolution(other, not_looked_up=skipped), versions, index)
    return found


def _is_from_an_index(package: ListedPackage) -> bool:
    """A local label, such as +cpu, marks another build, and `===` a version that is not valid."""
    is_unpublished = "+" in (package.version or "") or "===" in (package.requirement or "")
    return package.location is None and not is_unpublished


def _rules_out_python(reason: Unresolvable) -> bool:
    return reason.is_about_python and reason.lacking in ("jax", "jaxlib")


def _resolve(wanted: Wanted, found: Resolution, versions: Versions, index: Index) -> Resolution:
    """Each failure lifts a bound or leaves out a package, and the rest is tried again."""
    wanted = dict(wanted)
    while lines := [line for name in wanted for line in wanted[name]]:
        left_out = [*found.not_looked_up, *found.without_wheels]
        try:
            query = Query(lines, found.python, preferred=versions.pins(), left_out=left_out)
            return replace(found, pins=index.resolve_strictly(query))
        except Unresolvable as error:
            is_wrong_python = versions.python is not None and _rules_out_python(error)
            if error.lacking and error.lacking not in left_out and not is_wrong_python:
                found.without_wheels[error.lacking] = error
                wanted.pop(error.lacking, None)
                continue
            names = found.conflicts[error] = tuple(filter(error.requires, wanted))
            bounded = [
                name for name in names if any(unbounded(each) != each for each in wanted[name])
            ]
            if is_wrong_python or not names:
                break
            for name in [each for each in bounded if each != "jax"] or bounded:
                wanted[name] = [unbounded(each) for each in wanted[name]]
            if not bounded:
                wanted = {name: lines for name, lines in wanted.items() if name not in names}
    return found
