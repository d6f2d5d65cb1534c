"""The one parser of package lists, whether pip, uv, Poetry, conda or JAX wrote them.

It records what a list says and judges nothing, since its callers differ in what they accept: a lock
must pin and hash everything, bisect must be able to install each line, and the doctor makes do with
whatever was pasted into a bug report.
"""

import json
import platform
import re
import sys
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import yaml
from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from jaxproof.io.errors import InputError, first_line
from jaxproof.matrix.cells import admits_python

STDIN = Path("-")

Markers = Mapping[str, str]
"""Values for environment markers, such as `python_version`. The rest are this interpreter's."""

_TOML = re.compile(r"^\[(\[packages?\]|project)\]\s*$", re.M)
_CONDA_YAML = re.compile(r"^dependencies\s*:", re.M)
_JSON = re.compile(r"\s*\[\s*[{\]]")

_COMMENT = re.compile(r"(^|\s)#.*")
_TRAILING_OPTIONS = re.compile(r"\s--(hash|config-settings|global-option)\b.*")
_OPTION = re.compile(r"(--[\w-]+|-\w)[\s=]*(.*)")
_LONG_OPTIONS = {
    "-c": "--constraint",
    "-e": "--editable",
    "-f": "--find-links",
    "-i": "--index-url",
    "-r": "--requirement",
}
_LOCATION = re.compile(r"[./]|[\w+]+://")
_WHEEL = re.compile(r"(?:^|/)([\w.]+)-(\d[\w.+!]*)-[^/]+\.whl")
_EGG = re.compile(r"[#&]egg=([\w.-]+)")
_TABLE_ROW = re.compile(r"(\w[\w.-]*)\s+(\d[\w.!+-]*)(?:\s+(\S+).*)?")
_EDITABLE_COLUMN = "Editable project location"
# `pip freeze` gives an editable's name and version only in a comment above it.
_EDITABLE_NOTE = re.compile(r"# Editable .*\(([\w.-]+)==([\w.+!]+)\)")
# As `uv pip install` and `jax.print_environment_info()` report a version.
_REPORTED = re.compile(r" [+~] ([\w.-]+)==([\w.+!]+).*|(\w+): +(\d+\.[\w.+]+).*")
_NOT_A_PACKAGE = re.compile(
    r"""
      \s*(Package|Name)\s+Version\b.* | \s*(-{3,}[-\s]*|─+\s*)          # A table's header.
    | (\[notice\]|WARNING:|Using\ Python)\ .*                           # pip and uv.
    | (Resolved|Prepared|Installed|Uninstalled)\ \d+\ packages?\ .* | \ -\ \S+==.*
    | List\ of\ packages.* | @EXPLICIT\s*                               # conda.
    | (device\ info|process_count|platform):\ .*                        # JAX.
    | \s*(```|~~~).*                                                    # A Markdown fence.
    """,
    re.VERBOSE,
)

_CONDA_SPEC = re.compile(
    r"(?:\S+::)?(?P<name>[\w.-]+)\s*"
    r"(?:(?P<operator>==?)\s*(?P<version>[\d*][\w.*+!]*)(?:=(?P<build>\S+))?|(?P<range>[<>!~].*))?"
)
_CONDA_FILE = re.compile(r"\S+/([\w.-]+)-([^-]+)-([^-]+)\.(?:conda|tar\.bz2)(?:#\S*)?")
_CONDA_NAMES = {"pytorch": "torch"}
# conda also installs compilers and C libraries. A Python package has a build such as py311_0,
# pyhd8ed1ab_0 or pypi_0. One with a wildcard could be either.
_PYTHON_BUILD = re.compile(r"py([\dh_]|pi)|\*")


@dataclass(frozen=True)
class ListedPackage:
    """One entry of a list. Each field is None where the list doesn't tell."""

    where: str  # Such as "freeze.txt, line 3".
    name: str | None  # Canonical.
    version: str | None  # One version, or a series such as 1.26.*.
    requirement: str | None  # The line that has pip or uv install it.
    location: str | None = None  # The path or URL, if it does not come from an index.
    extras: frozenset[str] = frozenset()
    conda_build: str = ""
    hashed: bool = False
    is_from_conda: bool = False  # And not a wheel that pip put in a conda environment.

    @property
    def pin(self) -> str | None:
        """The version, if it is exactly one release from an index."""
        if self.version is None or self.location or "*" in self.version:
            return None
        return self.version


class PipOption(NamedTuple):
    where: str
    name: str  # In its long form.
    value: str
    folder: Path  # What a path in `value` is relative to.


class SkippedLine(NamedTuple):
    where: str
    text: str
    reason: str


class LogicalLine(NamedTuple):
    number: int  # Of its first physical line.
    text: str  # With continuations joined, and no comment.
    raw: str  # Its last physical line, as it is in the file.


@dataclass
class PinList:
    """What a list holds, with the files that it includes. Get one from `read_pin_list`.

    An `-r` that would include a file in itself is not followed, and stays among the options.
    """

    markers: Markers | None = None  # None keeps every entry, whatever its marker.
    packages: list[ListedPackage] = field(default_factory=list)
    options: list[PipOption] = field(default_factory=list)
    skipped: list[SkippedLine] = field(default_factory=list)
    requires_python: SpecifierSet = field(default_factory=SpecifierSet)  # A project's or a lock's.

    def admits_python(self, series: str) -> bool:
        return admits_python(self.requires_python, series)

    def add_file(self, path: Path, parents: tuple[Path, ...] = ()) -> None:
        """Lists are piped and pasted under any name, so the content decides the format."""
        text = read_text(path)
        origin = display_name(path)
        parents = (*parents, path.resolve())
        try:
            if _TOML.search(text):
                self._add_toml(tomllib.loads(text), origin)
            elif _CONDA_YAML.search(text):
                self._add_conda_yaml(yaml.safe_load(text), origin, path.parent, parents)
            elif _JSON.match(text):
                self._add_json(json.loads(text), origin)
            else:
                self.add_lines(text, origin, path.parent, parents)
        # A document of the wrong shape can fail in any of these ways.
        except (
            ValueError,
            KeyError,
            TypeError,
            AttributeError,
            RecursionError,
            yaml.YAMLError,
        ) as error:
            raise InputError(f"{origin} is not a list of packages: {first_line(error)}.") from None

    def add_lines(
        self, text: str, origin: str, folder: Path = Path(), parents: tuple[Path, ...] = ()
    ) -> None:
        """Read a requirements file, a table, or anything else with one package to a line."""
        pip_header = ""
        editable_note = None
        for number, line, raw in logical_lines(text):
            where = f"{origin}, line {number}"
            editable_note = _EDITABLE_NOTE.match(raw) or editable_note
            if not line or _NOT_A_PACKAGE.fullmatch(raw):
                pip_header = raw if line.startswith("Package") else pip_header
            elif reported := _REPORTED.fullmatch(raw):
                self.packages.append(_pinned(where, *filter(None, reported.groups())))
            elif row := _TABLE_ROW.fullmatch(line):
                self.packages.append(_table_row(where, row, raw, pip_header))
            elif option := _OPTION.fullmatch(line):
                name = _LONG_OPTIONS.get(option[1], option[1])
                if name == "--editable" and editable_note:
                    package, version = editable_note.groups()
                    self.packages.append(_editable(where, package, version, option[2]))
                    editable_note = None
                else:
                    self._add_option(PipOption(where, name, option[2], folder), parents)
            else:
                self._add_line(line, where)

    def _add_option(self, option: PipOption, parents: tuple[Path, ...]) -> None:
        included = option.folder / option.value
        if option.name == "--editable":
            self.packages.append(_located(option.where, f"-e {option.value}", option.value))
        elif option.name != "--requirement" or included.resolve() in parents:
            self.options.append(option)
        elif included.is_file():
            self.add_file(included, parents)
        else:
            reason = f"there is no file {included}."
            self.skipped.append(SkippedLine(option.where, f"-r {option.value}", reason))

    def _add_line(self, whole: str, where: str) -> None:
        line = _TRAILING_OPTIONS.sub("", whole).strip()
        hashed = "--hash" in whole
        if conda_file := _CONDA_FILE.fullmatch(line):
            self.packages.append(_pinned(where, *conda_file.groups()))
        elif requirement := next(valid_requirements([line]), None):
            if self._applies(requirement.marker):
                self.packages.append(replace(_required(where, requirement), hashed=hashed))
        elif _LOCATION.match(line) or _WHEEL.search(unquote(line)) or _EGG.search(line):
            self.packages.append(_located(where, line, line))
        elif not hashed and (spec := _CONDA_SPEC.fullmatch(line)):
            self.packages.append(_conda_spec(where, spec))
        else:
            self._skip(where, line)

    def _add_json(self, rows: list[dict[str, str]], origin: str) -> None:
        for row in rows:
            name, version = row["name"], row["version"]
            where = f"{origin}, {name}"
            if folder := row.get("editable_project_location"):
                self.packages.append(_editable(where, name, version, folder))
            else:
                self.packages.append(_pinned(where, name, version, row.get("build_string", "")))

    def _add_toml(self, document: dict[str, Any], origin: str) -> None:
        """Read uv.lock, pylock.toml, poetry.lock or pyproject.toml."""
        self.requires_python &= document.get("project", document).get("requires-python", "")
        for package in document.get("package") or document.get("packages") or ():
            # A lock for many platforms may hold several versions, each under its own markers.
            forks = package.get("resolution-markers") or [package.get("marker")]
            if any(map(self._applies, forks)):
                self.packages.append(_locked(f"{origin}, {package['name']}", package))
        for line in document.get("project", {}).get("dependencies", ()):
            self._add_line(line, f"{origin}, {line}")

    def _add_conda_yaml(
        self, document: dict[str, Any], origin: str, folder: Path, parents: tuple[Path, ...]
    ) -> None:
        by_pip = PinList(self.markers, options=self.options, skipped=self.skipped)
        for item in document["dependencies"] or ():
            if isinstance(item, dict):
                lines = "\n".join(map(str, item.get("pip") or ()))
                by_pip.add_lines(lines, f"{origin}, under pip", folder, parents)
            # conda takes "numpy 1.26" for "numpy=1.26".
            elif spec := _CONDA_SPEC.fullmatch(re.sub(r"(?<=\w) +(?=\w)", "=", str(item))):
                self.packages.append(_conda_spec(f"{origin}, {item}", spec))
            else:
                self._skip(f"{origin}, {item}", str(item))
        # pip runs last, so its versions replace conda's.
        replaced = {package.name for package in by_pip.packages if package.version}
        kept = [package for package in self.packages if package.name not in replaced]
        self.packages = kept + by_pip.packages

    def _applies(self, marker: Marker | str | None) -> bool:
        if marker is None or self.markers is None:
            return True
        try:
            return Marker(str(marker)).evaluate(dict(self.markers))
        except (ValueError, KeyError):  # Better one package too many than one lost unseen.
            return True

    def _skip(self, where: str, line: str) -> None:
        reason = f"{line[:80]!r} is not a pin. Write name==version."
        self.skipped.append(SkippedLine(where, line, reason))


def read_pin_list(path: Path, markers: Markers | None = None) -> PinList:
    """Read the list at `path`, or on the standard input if that is `-`.

    Entries whose marker does not hold under `markers` are left out. A list doesn't say where it was
    installed, so by default that is taken to be Linux on x86-64 with this Python.
    """
    pin_list = PinList(linux_markers(platform.python_version()) if markers is None else markers)
    pin_list.add_file(path)
    return pin_list


def read_text(path: Path) -> str:
    """What a shell's `>` wrote, PowerShell's UTF-16 included. `-` is the standard input."""
    try:
        content = sys.stdin.buffer.read() if path == STDIN else path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    # Despite its module, this only picks among UTF-8, 16 and 32, by the byte-order mark.
    return content.decode(json.detect_encoding(content), errors="replace")


def display_name(path: Path) -> str:
    """What a message calls the file that `read_text` reads."""
    return "the standard input" if path == STDIN else str(path)


def abridged(names: Sequence[str], limit: int = 6) -> str:
    """The first few of `names`, for a sentence."""
    more = f" and {len(names) - limit} more" if names[limit:] else ""
    return ", ".join(names[:limit]) + more


def logical_lines(text: str) -> Iterator[LogicalLine]:
    """Split a requirements file as pip does, where a backslash continues a line."""
    parts: list[str] = []
    for number, raw in enumerate([*text.splitlines(), ""], 1):
        part = (_COMMENT.sub("", raw) if "#" in raw else raw).strip()
        parts.append(part.removesuffix("\\").rstrip())
        if not part.endswith("\\"):
            yield LogicalLine(number + 1 - len(parts), " ".join(parts).strip(), raw)
            parts = []


def valid_requirements(lines: Iterable[str]) -> Iterator[Requirement]:
    """Those of `lines` that parse. Old wheels declare some that don't, and still install."""
    for line in lines:
        with suppress(InvalidRequirement):
            yield Requirement(line)


def requirements_that_apply(lines: Iterable[str], markers: Markers) -> list[Requirement]:
    """What a distribution that declares `lines` needs, under these markers."""
    needs = valid_requirements(lines)
    return [need for need in needs if need.marker is None or need.marker.evaluate(dict(markers))]


def python_markers(version: str) -> dict[str, str]:
    """The markers of a CPython such as 3.11.9, with no extra selected."""
    return {
        "python_version": ".".join(version.split(".")[:2]),
        "python_full_version": version,
        "implementation_version": version,
        "extra": "",
    }


def linux_markers(version: str) -> dict[str, str]:
    """As `python_markers`, on Linux on x86-64."""
    linux = {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": "x86_64"}
    return python_markers(version) | linux


def _pinned(where: str, name: str, version: str | None, conda_build: str = "") -> ListedPackage:
    """A name and a version, from any format that is not a requirements file."""
    name = canonicalize_name(_CONDA_NAMES.get(name, name))
    version = _if_valid(version)
    requirement: str | None = f"{name}=={version}" if version else name
    if name == "python" or (conda_build and not _PYTHON_BUILD.search(conda_build)):
        requirement = None
    listed = ListedPackage(where, name, version, requirement, conda_build=conda_build)
    return replace(listed, is_from_conda=bool(conda_build) and "pypi" not in conda_build)


def _editable(where: str, name: str, version: str | None, folder: str) -> ListedPackage:
    return replace(_pinned(where, name, version), requirement=f"-e {folder}", location=folder)


def _required(where: str, requirement: Requirement) -> ListedPackage:
    name = canonicalize_name(requirement.name)
    requirement.name = name
    requirement.marker = None  # It has been evaluated.
    if wheel := _WHEEL.search(unquote(requirement.url or "")):
        version = _if_valid(wheel[2])
    else:
        # An exact version comes before a series, if the line has both.
        version = min(_versions_in(requirement), key=lambda each: "*" in each, default=None)
    extras = frozenset(map(canonicalize_name, requirement.extras))
    return ListedPackage(where, name, version, str(requirement), requirement.url, extras)


def _versions_in(requirement: Requirement) -> Iterator[str]:
    for specifier in requirement.specifier:
        if specifier.operator in ("==", "===") and _if_valid(specifier.version):
            yield specifier.version
        elif specifier.operator == "~=":
            yield specifier.version.rpartition(".")[0] + ".*"


def _located(where: str, line: str, location: str) -> ListedPackage:
    """A bare path or URL, which has a name only if it is a wheel or ends in `#egg=`."""
    if wheel := _WHEEL.search(unquote(location)):
        return ListedPackage(
            where, canonicalize_name(wheel[1]), _if_valid(wheel[2]), line, location
        )
    egg = _EGG.search(location)
    return ListedPackage(where, canonicalize_name(egg[1]) if egg else None, None, line, location)


def _table_row(where: str, row: re.Match[str], raw: str, pip_header: str) -> ListedPackage:
    name, version, third_column = row.groups("")
    # A path can hold spaces, so it is found by its column and not by splitting the row.
    column = pip_header.find(_EDITABLE_COLUMN)
    if column > 0 and (folder := raw[column:].partition("  ")[0].strip()):
        return _editable(where, name, version, folder)
    is_conda = not pip_header and re.fullmatch(r"[\w.]+", third_column)
    return _pinned(where, name, version, third_column if is_conda else "")


def _locked(where: str, package: Mapping[str, Any]) -> ListedPackage:
    """A table of uv.lock, pylock.toml or poetry.lock."""
    source = package.get("source", {})
    if "editable" in source:
        return _editable(where, package["name"], package.get("version"), source["editable"])
    listed = _pinned(where, package["name"], package.get("version"))
    # An index may hold another project of the same name as one that came from Git or a folder.
    is_indexed = not source or "registry" in source or source.get("type") == "legacy"
    if not is_indexed or package.keys() & {"vcs", "directory", "archive"}:
        return replace(listed, requirement=None)
    return listed


def _conda_spec(where: str, spec: re.Match[str]) -> ListedPackage:
    version, build = spec["version"], spec["build"] or ""
    # numpy=1.26 means any 1.26, unless a build follows.
    if spec["operator"] == "=" and not build and version.count(".") < 2:
        version = f"{version.rstrip('.*')}.*"
    listed = replace(
        _pinned(where, spec["name"], version, build), is_from_conda="pypi" not in build
    )
    if listed.requirement and spec["range"]:
        return replace(listed, requirement=listed.requirement + spec["range"])
    return listed


def _if_valid(version: str | None) -> str | None:
    """conda has many versions that are not Python's, such as OpenSSL's 1.1.1w."""
    try:
        Version((version or "").removesuffix(".*"))
    except InvalidVersion:
        return None
    return version
