"""A lock: a requirements file in which every entry is one exact version with its hashes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from jaxproof.io import files
from jaxproof.io.errors import InputError
from jaxproof.matrix.pin_lists import PinList, logical_lines

Pins = Mapping[str, str]
"""Versions by canonical distribution name."""


@dataclass(frozen=True)
class Lock:
    """The lock at `path`. It is read on each use, since locking rewrites it."""

    path: Path

    @property
    def digest(self) -> str:
        return files.file_digest(self._existing())

    def pins(self) -> Pins:
        return dict(_parse_once(self._existing().read_text(encoding="utf-8"), self.path))

    def cudnn(self, accelerator: str) -> str | None:
        return cudnn_in(self.pins(), accelerator)

    def entry(self, name: str) -> str:
        """One distribution's line, with its hashes."""
        for line in self.entries():
            if line.startswith(f"{name}=="):
                return line
        raise InputError(f"{self.path} has no {name}.")

    def entries(self, without: Collection[str] = ()) -> list[str]:
        """The line of each distribution that is not in `without`, with its hashes."""
        text = self._existing().read_text(encoding="utf-8")
        lines = [line.text for line in logical_lines(text) if line.text]
        return [line for line in lines if parse_pins(line, self.path).keys() - set(without)]

    def _existing(self) -> Path:
        if not self.path.exists():
            raise InputError(f"{self.path} does not exist. Run `jaxproof lock`.")
        return self.path


def parse_pins(text: str, origin: object) -> Pins:
    """Read a lock's text, and refuse any line that could install something else tomorrow.

    Markers are not evaluated, since the lock may be for another platform than this one.
    """
    listed = PinList()
    listed.add_lines(text, str(origin))
    others = [f"{option.name} {option.value}".strip() for option in listed.options]
    others += [line.text for line in listed.skipped]
    if others:
        raise InputError(f"{origin}: {others[0]} is not a requirement.")
    pins = {}
    for package in listed.packages:
        if not (package.name and package.pin and package.hashed):
            name = package.name or package.requirement
            raise InputError(f"{origin}: {name} needs an exact version and a hash.")
        pins[package.name] = package.pin
    return pins


_parse_once = lru_cache(maxsize=64)(parse_pins)  # The gate reads each lock several times.


def as_lines(pins: Pins) -> list[str]:
    return [f"{name}=={pin}" for name, pin in pins.items()]


def cudnn_in(pins: Pins, accelerator: str) -> str | None:
    """The version of the cuDNN that is meant for `accelerator`."""
    return pins.get(f"nvidia-cudnn-cu{accelerator.removeprefix('cuda')}")


def changed_pins(old: Pins, new: Pins) -> dict[str, tuple[str | None, str | None]]:
    """Both versions of each package that differs, with None where it is absent."""
    names = sorted(name for name in {*old, *new} if old.get(name) != new.get(name))
    return {name: (old.get(name), new.get(name)) for name in names}


def pin_differences(locked: Pins, found: Pins) -> list[str]:
    """One line for each package that is missing, extra or at another version."""
    return [
        f"{name}: the lock has {old or 'none'}, found {new or 'none'}"
        for name, (old, new) in changed_pins(locked, found).items()
    ]
