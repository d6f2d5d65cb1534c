"""Reads pin lists as people have them: requirements files, `pip freeze` and `pip list`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from jaxproof import pin_files
from jaxproof.cells.lock import Pins
from jaxproof.errors import InputError

_SHORT_OPTIONS = {
    "-c": "--constraint",
    "-e": "--editable",
    "-f": "--find-links",
    "-i": "--index-url",
    "-r": "--requirement",
}
_FOR_UV = {"--index-url", "--extra-index-url", "--no-index", "--no-binary", "--only-binary"}
_IGNORED = {"--pre", "--prefer-binary", "--require-hashes", "--trusted-host", "--use-feature"}

_OPTION = re.compile(r"(--[\w-]+|-\w)[\s=]*(.*)")
_LOCATION = re.compile(r"[./]|[\w+]+://")


@dataclass
class PinList:
    label: str
    pins: dict[str, str] = field(default_factory=dict)
    extras: dict[str, set[str]] = field(default_factory=dict)
    loose: dict[str, str] = field(default_factory=dict)  # Lines that pin nothing, and their place.
    options: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, source: Pins | Path, side: str, markers: Mapping[str, str]) -> Self:
        """Entries whose marker doesn't hold in the environment `markers` are left out."""
        if not isinstance(source, Path):
            return cls(side, {canonicalize_name(name): pin for name, pin in source.items()})
        found = cls(f"{side} ({source})")
        found._read(source, markers, ())
        if not found.pins and not found.loose:
            raise InputError(f"{source} pins nothing. Write `pip freeze`'s output to it.")
        return found

    def pinned_lines(self) -> list[str]:
        extras = {name: f"[{','.join(sorted(each))}]" for name, each in self.extras.items() if each}
        return [f"{name}{extras.get(name, '')}=={pin}" for name, pin in self.pins.items()]

    def _read(self, path: Path, markers: Mapping[str, str], parents: tuple[Path, ...]) -> None:
        for entry in pin_files.entries(pin_files.read_text(path), path):
            where, line = entry.where, entry.text
            if not (match := _OPTION.fullmatch(line)):
                self._add_requirement(line, where, markers)
                continue
            option, value = _SHORT_OPTIONS.get(match[1], match[1]), match[2]
            if option in ("--requirement", "--constraint") and not (path.parent / value).is_file():
                raise InputError(f"{where}: there is no file {path.parent / value}.")
            if option != "--requirement":
                self._add_option(option, value, path.parent, where)
            elif path.resolve() in parents:
                raise InputError(f"{where}: this file includes itself.")
            else:
                self._read(path.parent / value, markers, (*parents, path.resolve()))

    def _add_option(self, option: str, value: str, folder: Path, where: str) -> None:
        if option == "--editable":
            self._add_location(f"-e {value}", value, where)
        elif option in ("--constraint", "--find-links"):
            local = (folder / value).resolve()
            self.options.append(f"{option} {local.as_uri() if local.exists() else value}")
        elif option in _FOR_UV:
            self.options.append(f"{option} {value}".strip())
        elif option not in _IGNORED:
            raise InputError(f"{where}: {option} is not an option of requirements files.")

    def _add_requirement(self, line: str, where: str, markers: Mapping[str, str]) -> None:
        if _LOCATION.match(line):
            self._add_location(line, line, where)
            return
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            raise InputError(f"{where}: {line[:80]!r} is not a pin. Write name==version.") from None
        if requirement.marker and not requirement.marker.evaluate(dict(markers)):
            return
        name, requirement.marker = canonicalize_name(requirement.name), None
        self.extras.setdefault(name, set()).update(requirement.extras)
        exact = [
            each.version
            for each in requirement.specifier
            if each.operator in ("==", "===") and "*" not in each.version
        ]
        if requirement.url:
            self._add_location(str(requirement), requirement.url, where)
        elif not exact:
            requirement.name = name
            self.loose[str(requirement)] = where
        elif not requirement.specifier.contains(self.pins.setdefault(name, exact[0]), True):
            raise InputError(f"{where}: {name} is already pinned to {self.pins[name]}. Keep one.")

    def _add_location(self, line: str, location: str, where: str) -> None:
        url = urlsplit(location)
        path = Path(unquote(url.path).partition("[")[0])
        if url.scheme in ("", "file") and not path.exists():
            raise InputError(
                f"{where}: {path} does not exist. Pin a version instead, as "
                "`pip list --format=freeze` does."
            )
        self.loose[line] = where
