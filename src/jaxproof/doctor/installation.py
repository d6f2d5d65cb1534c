"""What an interpreter has installed, and what is wrong with the files.

It imports only the standard library, for the reason that `libraries.py` gives.
"""

import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from jaxproof.doctor import probe
from jaxproof.doctor.findings import Problem, Remedy
from jaxproof.doctor.installers import Installer
from jaxproof.doctor.probing import Prober
from jaxproof.io.errors import InputError

_ACCELERATOR_FILE = re.compile(r"(nvidia|libtpu|jax).*\.so")
# Careless wheels put these at the top of site-packages, and nothing imports them from there.
_STRAY = re.compile(r"(tests?|docs?|examples?|scripts?|benchmarks?|build|\.\.)/|[^/]+/__init__\.py")


@dataclass(frozen=True)
class Installation:
    """What `probe.survey` returns."""

    executable: str
    prefix: str
    python: str
    installed_by: str  # The tool that installed JAX, as its record says.
    versions: Mapping[str, str]
    requirements: Mapping[str, Sequence[str]]  # What each distribution declares.
    requested: Sequence[str]  # Those that pip was asked for by name.
    shared_libraries: Mapping[str, Sequence[str]]  # By distribution.
    modules: Mapping[str, Sequence[str]]  # And the distributions that own each.
    packages: Mapping[str, Mapping[str, str]]  # By distribution, the path of each by its name.
    clashes: Sequence[Mapping[str, Any]]  # Files whose owners recorded different digests.
    stale: Mapping[str, Sequence[str]]  # Records that an earlier version left behind.

    @classmethod
    def here(cls) -> Self:
        """This interpreter's. The records are read again only if a package has come or gone."""
        return cls(**_cached_survey(tuple(_records_on_path())))

    @classmethod
    def of(cls, prober: Prober) -> Self:
        """Another interpreter's, as a child process finds it."""
        (result,) = prober.run(["survey"])
        if result.failure:
            said = (result.output + "\n" + result.error).strip().splitlines()
            cause = said[-1] if result.failure == "raised" else ", ".join(filter(None, said[-3:]))
            raise InputError(
                f"{prober.python} could not list its packages. It should be a Python of 3.9 or "
                f"later. It ended with: {cause[-300:]}"
            )
        return cls(**result.value)

    @property
    def installer(self) -> Installer:
        if self.installed_by == "conda":
            return Installer("conda", self.executable, self.prefix)
        uses_uv = self.installed_by == "uv" or "pip" not in self.versions
        return Installer("uv" if uses_uv else "pip", self.executable)

    def owners(self, file: str) -> tuple[str, ...]:
        """The distributions that have a shared library of this file's name."""
        name = Path(file).name
        libraries = self.shared_libraries.items()
        return tuple(owner for owner, paths in libraries if name in (Path(p).name for p in paths))

    def overwritten_files(self) -> Iterator[Problem]:
        """Code that two distributions both install, with different content."""
        reported = set()
        # One finding for each set of owners, and an accelerator's library is the worst of them.
        for clash in sorted(self.clashes, key=lambda c: not _ACCELERATOR_FILE.match(c["path"])):
            owners = clash["owners"]
            if _STRAY.match(clash["path"]) or frozenset(owners) in reported:
                continue
            reported.add(frozenset(owners))
            winner = next((name for name in owners if owners[name] == clash["found"]), None)
            losers = sorted(name for name in owners if owners[name] != clash["found"])
            # Uninstalling either takes the files of both, so the other is reinstalled.
            kept = winner or losers[0]
            dropped = tuple(name for name in losers if name != kept)
            text = f"{winner or 'Something'} has overwritten files of {' and '.join(losers)}."
            yield Problem(
                "overwritten-files",
                "error" if _ACCELERATOR_FILE.match(clash["path"]) else "warning",
                tuple(sorted(owners)),
                text,
                Remedy(uninstall=dropped, reinstall=(kept,)),
                seen=f"{clash['path']} belongs to each.",
            )

    def stale_records(self) -> Iterator[Problem]:
        for name, folders in self.stale.items():
            text = f"An earlier {name} has left its record behind, which misleads installers."
            remedy = Remedy(run=shlex.join(["rm", "-r", *folders]))
            yield Problem("stale-record", "warning", (name,), text, remedy)

    def shadowed_libraries(self, loaded: Sequence[str] | None = None) -> Iterator[Problem]:
        """NVIDIA's libraries that LD_LIBRARY_PATH offers ahead of the wheels' own.

        If it is known which files were `loaded`, only those count.
        """
        wheels = {
            Path(path).name: Path(path)
            for owner, paths in self.shared_libraries.items()
            for path in paths
            if owner.startswith("nvidia-")
        }
        folders = [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
        shadows = [
            shadow
            for own in wheels.values()
            if (shadow := _shadowing_file(folders, own))
            and (loaded is None or str(shadow.resolve()) in loaded)
        ]
        if not shadows:
            return
        kept = ":".join(
            folder
            for folder in folders
            if not any(_shadowing_file([folder], wheels[shadow.name]) for shadow in shadows)
        )
        run = f"export LD_LIBRARY_PATH={shlex.quote(kept)}" if kept else "unset LD_LIBRARY_PATH"
        owners = dict.fromkeys(owner for shadow in shadows for owner in self.owners(shadow.name))
        more = f" and {len(shadows) - 1} more" if shadows[1:] else ""
        text = f"LD_LIBRARY_PATH puts {shadows[0]}{more} ahead of what the wheels installed."
        yield Problem("shadowed-library", "warning", tuple(owners), text, Remedy(run=run))


def _records_on_path() -> Iterator[tuple[str, int]]:
    """Each installer's record, and when it was written. Listing is far quicker than reading."""
    for entry in sys.path:
        with suppress(OSError):
            for record in Path(entry).glob("*-info"):
                yield str(record.absolute()), record.stat().st_mtime_ns


@lru_cache(maxsize=1)
def _cached_survey(_records: object) -> dict[str, Any]:
    return probe.survey()


def _shadowing_file(folders: Sequence[str], own: Path) -> Path | None:
    """The first file of this name in `folders`, if that is another file."""
    paths = (Path(folder, own.name) for folder in folders)
    first = next((path for path in paths if os.access(path, os.R_OK)), own)
    return None if first.resolve() == own.resolve() else first
