"""Calls uv, which resolves locks and installs from them."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from uv import find_uv_bin

from jaxproof.io import files
from jaxproof.io.errors import JaxproofError, UnavailableError
from jaxproof.matrix.cells import Cell
from jaxproof.matrix.locks import Lock

INSTALL_FROM_LOCK = ("pip", "install", "--require-hashes", "--no-deps", "--only-binary", ":all:")

LINUX = "manylinux_2_31"  # With an older glibc, jax[tpu] resolves to an old JAX and says nothing.

# uv exits with 1 for these too, though they are the machine's fault and not the packages'.
_MACHINE_FAULT = re.compile(r"401 Unauthorized|403 Forbidden|network was\s+disabled|No space left")

_HOST_SPECIFIC = re.compile(r"[^/]+\.dist-info/(direct_url|uv_cache|uv_build)\.json")
# uv writes the second form for a Python whose path is long, or has a space.
_SHEBANG = re.compile(rb"\A#!(.*python.*\n|/bin/sh\n'''exec' .*\n' '''\n)")

# Installed sizes, rounded up. Each distribution stands for all that comes with it.
_GIGABYTES = {
    "jax": 1.2,
    "libtpu": 0.8,
    "nvidia-cudnn-cu12": 5.5,
    "nvidia-cudnn-cu13": 3.5,
    "torch": 3,
}

# By version and PATH. Behind pyenv's shims, a search takes half a second.
_found_pythons: dict[tuple[str, str | None], Path | None] = {}


class PackageError(JaxproofError):
    """Packages can't be resolved, built or installed, and that is not this machine's fault."""

    @property
    def reason(self) -> str:
        """The innermost cause, on one line."""
        return " ".join(str(self).removeprefix("uv failed:").rpartition("cause:")[2].split())


class Release(NamedTuple):
    version: str
    date: datetime  # Of its first upload.


def uv(
    *arguments: str | Path, stdin: str = "", cwd: Path | None = None, timeout: float | None = None
) -> str:
    """Run uv and return its output. A failure is a `PackageError` or an `UnavailableError`."""
    command = [find_uv_bin(), "--color=never", "--no-progress", *map(str, arguments)]
    try:
        done = subprocess.run(
            command, input=stdin, cwd=cwd, capture_output=True, text=True, timeout=timeout
        )
    except subprocess.TimeoutExpired:
        raise UnavailableError(f"The index did not answer within {timeout:g} s.") from None
    if done.returncode == 0:
        return done.stdout
    # uv exits with 1 when the answer is no, and with 2 when it could not get an answer.
    is_answer = done.returncode == 1 and not _MACHINE_FAULT.search(done.stderr)
    kind = PackageError if is_answer else UnavailableError
    raise kind("\n".join(["uv failed:", *done.stderr.strip().splitlines()[-8:]]))


def pip_compile(
    wanted: Iterable[str],
    options: Sequence[str],
    *,
    preferred: Iterable[str] | None = None,
    constraints: Iterable[str] | None = None,
    overrides: Iterable[str] | None = None,
    excludes: Iterable[str] | None = None,
    python: str | Path = sys.executable,  # Otherwise uv would download the target's Python.
    cwd: Path | None = None,
    timeout: float | None = None,
) -> str:
    """Resolve `wanted`, and keep the pins in `preferred` wherever that can be done.

    Each list is the lines of a requirements file. `excludes` are names that are never looked up.
    """
    lists = {
        "output-file": preferred,  # uv keeps the pins that it finds there.
        "constraints": constraints,
        "overrides": overrides,
        "excludes": excludes,
    }
    command = ["pip", "compile", "-", "--no-header", "--no-annotate", f"--python={python}"]
    with tempfile.TemporaryDirectory() as folder:
        for name, lines in lists.items():
            if lines is not None:
                Path(folder, name).write_text("\n".join(lines), encoding="utf-8")
                command.append(f"--{name}={Path(folder, name)}")
        return uv(*command, *options, stdin="\n".join(wanted), cwd=cwd, timeout=timeout)


def newest_release(wanted: str, options: Sequence[str], cwd: Path | None = None) -> Release | None:
    """The newest that meets a requirement and was not yanked.

    uv has no command that lists releases, so callers ask again and again for an older one.
    """
    try:
        lock = pip_compile([wanted], ["--no-deps", "--format=pylock.toml", *options], cwd=cwd)
    except PackageError:
        return None
    (package,) = tomllib.loads(lock)["packages"]
    uploads = package.get("wheels") or [package["sdist"]]
    return Release(package["version"], min(each["upload-time"] for each in uploads))


def linux_target(python: str, machine: str = "x86_64") -> list[str]:
    """The arguments that pick wheels for a cell, whatever the host is."""
    return target(python, f"{machine}-{LINUX}")


def target(python: str, platform: str) -> list[str]:
    return ["--python-version", python, "--python-platform", platform, "--only-binary", ":all:"]


def find_python(version: str) -> Path | None:
    """An installed Python of this minor version."""
    key = version, os.environ.get("PATH")
    known = _found_pythons.get(key)
    if known is None or not known.exists():
        known = _found_pythons[key] = _search_for_python(version)
    return known


def _search_for_python(version: str) -> Path | None:
    try:
        return Path(uv("python", "find", "--system", "--no-project", version).strip())
    except JaxproofError:
        # uv sees only the versions that pyenv has switched on.
        pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
        return max(pyenv.glob(f"versions/{version}.*/bin/python{version}"), default=None)


def create_venv(folder: Path, python: str, remedy: str) -> None:
    """An empty venv of a Python such as 3.11, in place of any that is there."""
    try:  # Given only a version, uv downloads it.
        uv("venv", "--no-project", "--clear", "--python", find_python(python) or python, folder)
    except JaxproofError as error:
        raise UnavailableError(
            f"Python {python} is not installed, and uv could not download it. {remedy}"
        ) from error


def install(lock: Lock, where: Sequence[str | Path], last: Sequence[str] = ()) -> None:
    """Install a lock, at the place that uv's arguments `where` name.

    uv installs in any order, so those in `last` are installed again to win any shared paths.
    """
    uv(*INSTALL_FROM_LOCK, *where, "-r", lock.path)
    for name in last:
        uv(*INSTALL_FROM_LOCK, *where, "--reinstall", "-r", "-", stdin=lock.entry(name))


@contextmanager
def unpacked_wheels(
    lock: Lock, cell: Cell, machine: str, interpreter: str
) -> Iterator[dict[str, Path | bytes]]:
    """The `portable_files` of the lock's wheels."""
    files.cache_home().mkdir(parents=True, exist_ok=True)  # /tmp may be too small, or memory.
    with tempfile.TemporaryDirectory(prefix="wheels-", dir=files.cache_home()) as folder:
        where = ["--target", folder, "--python", sys.executable]
        install(lock, [*where, *linux_target(cell.python, machine)], cell.installed_last)
        yield portable_files(Path(folder), interpreter)


def portable_files(target: Path, interpreter: str) -> dict[str, Path | bytes]:
    """What uv has installed in `target`, by path, with nothing in it that tells of this host.

    The scripts, which are in `bin/`, are made to start `interpreter`.
    """
    found: dict[str, Path | bytes] = {}
    for path in sorted(target.rglob("*")):
        name = path.relative_to(target).as_posix()
        if not path.is_file() or name.startswith(".") or _HOST_SPECIFIC.fullmatch(name):
            continue
        if name.startswith("bin/"):
            found[name] = _SHEBANG.sub(f"#!{interpreter}\n".encode(), path.read_bytes())
        elif name.endswith(".dist-info/RECORD"):
            lines = path.read_text(encoding="utf-8").splitlines(keepends=True)
            kept = [line for line in lines if not _is_host_specific(line.partition(",")[0])]
            found[name] = "".join(kept).encode()
        else:
            found[name] = path
    return found


def _is_host_specific(name: str) -> bool:
    return name.startswith("bin/") or _HOST_SPECIFIC.fullmatch(name) is not None


def require_disk_space(name: str, lock: Lock, engine_folder: str | None = None) -> None:
    """Raise unless there is room for a lock: once in our cache, and twice in a Docker engine."""
    pins = lock.pins()
    size = sum(gigabytes for marker, gigabytes in _GIGABYTES.items() if marker in pins)
    places = [(files.cache_home(), size)]
    if engine_folder is not None:
        places.append((Path(engine_folder), 2 * size))
    needed: Counter[int] = Counter()  # By disk, since the two places may be on the same one.
    for place, gigabytes in places:
        # The engine's folder is usually root's, and `Path.exists` would raise there.
        folder = next(each for each in (place, *place.parents) if os.access(each, os.F_OK))
        disk = folder.stat().st_dev
        needed[disk] += round(gigabytes * 1e9)
        free = shutil.disk_usage(folder).free
        if free < needed[disk]:
            raise UnavailableError(
                f"Building {name} needs about {needed[disk] / 1e9:.0f} GB, and the disk of {place} "
                f"has {free / 1e9:.1f} GB free. `uv cache clean` and `docker image ls` may help."
            )
