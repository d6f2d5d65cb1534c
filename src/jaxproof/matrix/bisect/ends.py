"""GOOD and BAD, the two ends of a bisection, resolved so that every trial is exact."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlsplit

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from jaxproof.io.errors import InputError, JaxproofError
from jaxproof.matrix.bisect.search import Changes
from jaxproof.matrix.locks import Pins, as_lines, changed_pins
from jaxproof.matrix.pin_lists import (
    ListedPackage,
    Markers,
    PinList,
    PipOption,
    abridged,
    read_pin_list,
)
from jaxproof.matrix.scratch_venv import Venv
from jaxproof.matrix.uv_tool import PackageError, pip_compile

log = logging.getLogger(__name__)

_FOR_UV = {"--index-url", "--extra-index-url", "--no-index", "--no-binary", "--only-binary"}
_IGNORED = {"--pre", "--prefer-binary", "--require-hashes", "--trusted-host", "--use-feature"}


@dataclass(frozen=True)
class Change:
    """A package whose version differs between the two ends."""

    package: str
    good: str | None  # None if BAD adds the package.
    bad: str | None  # None if BAD removes it.

    def __str__(self) -> str:
        return f"{self.package} {self.good or '(absent)'} -> {self.bad or '(absent)'}"


@dataclass
class End:
    """One of the two lists, as uv is to install it."""

    label: str
    pins: dict[str, str] = field(default_factory=dict)
    extras: dict[str, set[str]] = field(default_factory=dict)
    unpinned: dict[str, str] = field(default_factory=dict)  # Ranges and locations, and their place.
    options: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, source: Pins | str | os.PathLike[str], side: str, markers: Markers) -> Self:
        """`side` is GOOD or BAD, and `markers` are those of the trials' Python."""
        if isinstance(source, Mapping):
            return cls(side, {canonicalize_name(name): pin for name, pin in source.items()})
        listed = read_pin_list(Path(source), markers)
        if listed.skipped:  # The line that is left out could be the culprit.
            raise InputError(f"{listed.skipped[0].where}: {listed.skipped[0].reason}")
        end = cls(f"{side} ({source})")
        for option in listed.options:
            end._add_option(option)
        for package in listed.packages:
            end._add_package(package)
        if not end.pins and not end.unpinned:
            raise InputError(f"{source} pins nothing. Write `pip freeze`'s output to it.")
        if left_out := [each.name or "" for each in listed.packages if each.requirement is None]:
            message = "The trials leave out what %s lists and no Python index provides: %s."
            log.warning(message, end.label, abridged(left_out))
        return end

    def pinned_lines(self) -> list[str]:
        extras = {name: f"[{','.join(sorted(each))}]" for name, each in self.extras.items() if each}
        return [f"{name}{extras.get(name, '')}=={pin}" for name, pin in self.pins.items()]

    def _add_option(self, option: PipOption) -> None:
        where, name, value, folder = option
        if name == "--requirement":  # The parser has followed every other.
            raise InputError(f"{where}: this file includes itself.")
        if name == "--constraint" and not (folder / value).is_file():
            raise InputError(f"{where}: there is no file {folder / value}.")
        if name in ("--constraint", "--find-links"):
            # uv reads the trial's list from stdin, where a relative path would lose its folder.
            local = (folder / value).resolve()
            self.options.append(f"{name} {local.as_uri() if local.exists() else value}")
        elif name in _FOR_UV:
            self.options.append(f"{name} {value}".strip())
        elif name not in _IGNORED:
            raise InputError(f"{where}: {name} is not an option of requirements files.")

    def _add_package(self, package: ListedPackage) -> None:
        if package.requirement is None:
            return
        if package.location:
            _require_present(package.location, package.where)
        if package.name:
            self.extras.setdefault(package.name, set()).update(package.extras)
        if not package.name or not package.pin:
            self.unpinned[package.requirement] = package.where
            return
        first = self.pins.setdefault(package.name, package.pin)
        if not SpecifierSet(f"=={package.pin}").contains(first, prereleases=True):
            raise InputError(
                f"{package.where}: {package.name} is already pinned to {first}. Keep one."
            )


@dataclass(frozen=True)
class ResolvedEnds:
    """Both ends with all their dependencies, so that no trial needs the resolver."""

    good: Pins
    bad: Pins
    options: list[str]
    locations: list[str]  # Editables and URLs.
    extras: Mapping[str, set[str]]  # Those that BAD asks for.

    @classmethod
    def resolve(cls, good: End, bad: End, venv: Venv) -> Self:
        """Add the dependencies that the lists leave out, at one version where both allow it."""
        _require_comparable(good, bad)
        options = _merged_options(good.options, bad.options)
        good_pins, locations = _resolve(good, options, {}, venv)
        unlisted = good_pins.keys() - good.pins.keys() - bad.pins.keys()
        bad_pins, _ = _resolve(bad, options, {name: good_pins[name] for name in unlisted}, venv)
        if good_pins == bad_pins:
            raise InputError(
                f"{good.label} and {bad.label} install the same versions once their dependencies "
                "are added, so there is nothing to bisect. List those too, as `pip freeze` does."
            )
        return cls(good_pins, bad_pins, options, locations, bad.extras)

    def changes(self) -> list[Change]:
        return [Change(name, *pins) for name, pins in changed_pins(self.good, self.bad).items()]

    @property
    def shared_lines(self) -> list[str]:
        """What every trial has."""
        return [*self.options, *self.locations]

    def mix(self, applied: Changes) -> Pins:
        """GOOD, with the packages in `applied` as they are in BAD."""
        pins = {name: pin for name, pin in self.good.items() if name not in applied}
        return pins | {name: pin for name, pin in self.bad.items() if name in applied}

    def requirements(self, applied: Changes) -> list[str]:
        return [*self.shared_lines, *as_lines(self.mix(applied))]


def _require_present(location: str, where: str) -> None:
    """In a conda environment, `pip freeze` prints paths of the machine that built each package."""
    url = urlsplit(location)
    path = Path(unquote(url.path).partition("[")[0])
    if url.scheme in ("", "file") and not path.exists():
        raise InputError(
            f"{where}: {path} does not exist. Pin a version instead, as "
            "`pip list --format=freeze` does."
        )


def _require_comparable(good: End, bad: End) -> None:
    for one, other in ((good, bad), (bad, good)):
        for line, where in one.unpinned.items():
            if line not in other.unpinned:
                raise InputError(
                    f"{where}: {line} is not an exact pin, so it can't be bisected. "
                    "Write name==version, or put the same line in both lists."
                )
    if sorted(good.pinned_lines()) == sorted(bad.pinned_lines()):
        raise InputError(
            f"{good.label} and {bad.label} pin the same versions, so there is nothing to bisect."
        )


def _merged_options(good: list[str], bad: list[str]) -> list[str]:
    """A mixed trial needs the sources of both ends, and only one can be the main index."""
    options = list(dict.fromkeys([*good, *bad]))
    surplus = [each for each in options if each.startswith("--index-url")][1:]
    return [f"--extra-{each[2:]}" if each in surplus else each for each in options]


def _resolve(end: End, options: list[str], preferred: Pins, venv: Venv) -> tuple[Pins, list[str]]:
    """Every pin that `end` needs, and the lines that name a location instead of a version."""
    wanted = [*options, *end.unpinned, *end.pinned_lines()]
    try:
        pins, locations = compile_pins(wanted, preferred, venv)
    except PackageError as conflict:
        # A real environment often goes against what its packages declare, and yet works.
        try:
            pins, locations = compile_pins(wanted, preferred, venv, overrides=end.pinned_lines())
        except PackageError as error:
            raise JaxproofError(f"{end.label} could not be installed. {error}") from None
        log.warning("The pins of %s conflict, and are used as listed. %s", end.label, conflict)
    if added := len(pins.keys() - end.pins.keys()):
        log.info("Packages that %s needs and doesn't pin: %d.", end.label, added)
    return pins, locations


def compile_pins(
    wanted: list[str],
    preferred: Pins,
    venv: Venv,
    *options: str,
    overrides: list[str] | None = None,
) -> tuple[Pins, list[str]]:
    """Resolve `wanted` to pins, and the lines that name a location instead of a version."""
    text = pip_compile(
        wanted, options, preferred=as_lines(preferred), overrides=overrides, python=venv.python
    )
    resolved = PinList()
    resolved.add_lines(text, "uv's answer")
    pins = {each.name: each.pin for each in resolved.packages if each.name and each.pin}
    pinned = as_lines(pins)
    return pins, [line for line in text.splitlines() if line and line not in pinned]
