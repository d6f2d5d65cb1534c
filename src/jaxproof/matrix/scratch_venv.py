"""A throwaway venv, in which bisect and the doctor try out a set of pins."""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import Distribution
from pathlib import Path

from jaxproof.io import files
from jaxproof.io.errors import InputError
from jaxproof.io.signals import exiting_on_sigterm
from jaxproof.matrix.pin_lists import python_markers
from jaxproof.matrix.uv_tool import create_venv, uv

_PRINT_VERSION_AND_SITE = (
    "import json, platform, sysconfig;"
    "print(json.dumps([platform.python_version(), sysconfig.get_path('purelib')]))"
)


class Venv:
    """A venv that is emptied for each trial. Get one from `temporary_venv`."""

    def __init__(self, scratch: Path, version: str) -> None:
        self.scratch = scratch
        self._folder = scratch / "venv"
        self.python = self._folder / "bin" / "python"
        self._version = version
        self._empty()
        answer = subprocess.check_output([self.python, "-Ic", _PRINT_VERSION_AND_SITE])
        full_version, self._site_packages = json.loads(answer)
        self.markers = python_markers(full_version)

    def install(self, lines: Sequence[str]) -> None:
        """Hold these packages and nothing else."""
        # An uninstall can take another package's files, and a test can leave its own.
        self._empty()
        self.pip("sync", "-", "--allow-empty-requirements", lines=lines)

    def pip(self, *arguments: str, lines: Sequence[str]) -> str:
        """Run `uv pip` on this venv, with `lines` as its standard input."""
        return uv("pip", *arguments, "--python", self.python, stdin="\n".join(lines))

    def distributions(self) -> list[Distribution]:
        # Not importlib's own search, which caches a folder's listing by its modification time.
        return [Distribution.at(path) for path in Path(self._site_packages).glob("*.dist-info")]

    def variables(self) -> dict[str, str]:
        """The caller's environment variables, with this venv activated."""
        path = os.pathsep.join([str(self.python.parent), *os.get_exec_path()])
        inherited = {key: value for key, value in os.environ.items() if key != "PYTHONHOME"}
        return inherited | {"PATH": path, "VIRTUAL_ENV": str(self._folder)}

    def _empty(self) -> None:
        create_venv(self._folder, self._version, "Install it, or choose another with --python.")


@contextmanager
def temporary_venv(version: str) -> Iterator[Venv]:
    """An empty venv of a Python such as 3.11, which is deleted even after Ctrl-C or SIGTERM."""
    if not re.fullmatch(r"3\.\d+(\.\d+)?", version):
        raise InputError(f"--python takes a version such as 3.11, not {version!r}.")
    # Here, rather than in /tmp, uv can usually link files from its cache instead of copying them.
    home = files.cache_home() / "bisect"
    home.mkdir(parents=True, exist_ok=True)
    with exiting_on_sigterm(), tempfile.TemporaryDirectory(dir=home) as scratch:
        yield Venv(Path(scratch), version)
