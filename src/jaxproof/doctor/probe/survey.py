"""What is installed. It reads the installers' records, and imports none of the packages."""

from __future__ import annotations

import base64
import csv
import hashlib
import importlib.metadata
import os
import platform
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_CODE = re.compile(r"\.(py|so[.\d]*|pyd|dylib)$")


def take() -> dict[str, Any]:
    versions: dict[str, str] = {}
    requirements: dict[str, list[str]] = {}
    files: dict[str, list[str]] = {}
    claims: defaultdict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    roots: dict[str, str] = {}
    stale: dict[str, list[str]] = {}
    for distribution in _distributions():
        metadata = _metadata(distribution)
        name = re.sub(r"[-_.]+", "-", metadata.get("Name") or "").lower()
        root, version = str(distribution.locate_file("")), metadata.get("Version") or ""
        if roots.get(name) == root and version != versions[name]:
            stale.setdefault(name, []).append(str(_folder(distribution)))
        if not name or name in versions:
            continue
        versions[name], roots[name] = version, root
        requirements[name] = metadata.get_all("Requires-Dist") or []
        code = dict(_code(distribution))
        files[name] = [f"{root}/{path}" for path in code if ".so" in path]
        for path, digest in code.items():
            claims[root, path][name] = digest

    return {
        "executable": sys.executable,
        "python": platform.python_version(),
        "versions": versions,
        "requirements": requirements,
        "shared_libraries": {name: paths for name, paths in files.items() if paths},
        "modules": _modules(claims),
        "clashes": [
            {"path": path, "owners": owners, "found": _digest(Path(root, path))}
            for (root, path), owners in sorted(claims.items())
            if len(set(owners.values())) > 1
        ],
        "stale": stale,
        "library_path": os.environ.get("LD_LIBRARY_PATH", ""),
    }


def _distributions() -> Iterator[importlib.metadata.Distribution]:
    """Of two with one name, the one that is imported comes first: by path, and then the newer."""
    for entry in sys.path:
        found = importlib.metadata.distributions(path=[entry])
        yield from sorted(found, key=_installed_at, reverse=True)


def _folder(distribution: importlib.metadata.Distribution) -> Path:
    return Path(str(getattr(distribution, "_path", "")))


def _installed_at(distribution: importlib.metadata.Distribution) -> float:
    folder = _folder(distribution)
    return folder.stat().st_mtime if folder.exists() else 0


def _metadata(distribution: importlib.metadata.Distribution) -> Any:
    try:
        return distribution.metadata or {}
    except (OSError, TypeError, ValueError):  # What an interrupted install leaves.
        return {}


def _code(distribution: importlib.metadata.Distribution) -> Iterator[tuple[str, str]]:
    """Paths and digests. `distribution.files` is many times slower."""
    for row in csv.reader((distribution.read_text("RECORD") or "").splitlines()):
        if len(row) > 1 and row[1].startswith("sha256=") and _CODE.search(row[0]):
            yield row[0], row[1].removeprefix("sha256=")


def _modules(claims: dict[tuple[str, str], dict[str, str]]) -> dict[str, list[str]]:
    """The owners of each module, down to the second level, since namespaces are shared."""
    modules: defaultdict[str, set[str]] = defaultdict(set)
    for (_, path), owners in claims.items():
        parts = path.partition(".")[0].split("/")
        for depth in (1, 2):
            modules[".".join(parts[:depth])].update(owners)
    return {module: sorted(owners) for module, owners in modules.items()}


def _digest(path: Path) -> str | None:
    digest = hashlib.sha256()
    try:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    except OSError:
        return None
    return base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
