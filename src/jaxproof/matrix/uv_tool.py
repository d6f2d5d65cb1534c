"""Calls uv, which resolves locks, installs from them and finds Pythons."""

import os
import subprocess
from pathlib import Path

from uv import find_uv_bin

from jaxproof.errors import JaxproofError, UnavailableError

INSTALL_FROM_LOCK = ("pip", "install", "--require-hashes", "--no-deps", "--only-binary", ":all:")


def uv(*arguments: str | Path, stdin: str = "", cwd: Path | None = None) -> str:
    command = [find_uv_bin(), "--color=never", "--no-progress", *map(str, arguments)]
    done = subprocess.run(command, input=stdin, cwd=cwd, capture_output=True, text=True)
    if done.returncode == 0:
        return done.stdout
    # uv exits with 1 when the answer is no, and with 2 when it could not get an answer.
    kind = JaxproofError if done.returncode == 1 else UnavailableError
    raise kind("\n".join(["uv failed:", *done.stderr.strip().splitlines()[-8:]]))


def linux_target(python: str, machine: str = "x86_64") -> list[str]:
    """The arguments that pick wheels for a cell, whatever the host is."""
    # With an older glibc than 2.31, jax[tpu] resolves to an old JAX and says nothing.
    return ["--python-version", python, "--python-platform", f"{machine}-manylinux_2_31"]


def find_python(version: str) -> Path | None:
    """An installed Python of this minor version."""
    try:
        return Path(uv("python", "find", "--system", "--no-project", version).strip())
    except JaxproofError:
        # uv sees only the versions that pyenv has switched on.
        pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
        return max(pyenv.glob(f"versions/{version}.*/bin/python{version}"), default=None)
