"""Where the cells, locks, evidence and source are: in a checkout, or in the installed package."""

import importlib.metadata
import tomllib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from jaxproof import files
from jaxproof.cells.cell import Catalog
from jaxproof.cells.lock import Lock
from jaxproof.config.yaml_files import read_yaml
from jaxproof.errors import InputError
from jaxproof.validation import validate

_PACKAGED = "_project"


@dataclass(frozen=True)
class Project:
    root: Path  # Holds envs/ and containers/.
    package: Path

    @classmethod
    def find(cls) -> Self:
        package = Path(__file__).resolve().parents[1]
        for root in (package / _PACKAGED, package.parents[1]):
            if (root / "envs" / "cells.yaml").exists():
                return cls(root, package)
        raise InputError(
            "This copy of jaxproof has no envs/ folder, as is the case inside a cell. "
            "To run the proofs here, use `python -m jaxproof.proofs`."
        )

    @property
    def is_checkout(self) -> bool:
        return (self.root / "pyproject.toml").exists()

    @cached_property
    def catalog(self) -> Catalog:
        path = self.root / "envs" / "cells.yaml"
        return validate(Catalog, read_yaml(path), path)

    @property
    def evidence(self) -> Path:
        return self.root / "envs" / "evidence"

    @property
    def new_evidence(self) -> Path:
        """Where `verify` writes. An installed package's own folder is not ours to change."""
        return self.evidence if self.is_checkout else files.cache_home() / "evidence"

    @property
    def dockerfile(self) -> Path:
        return self.root / "containers" / "Dockerfile"

    def lock(self, name: str) -> Lock:
        """The lock of a cell, or of a tool's environment."""
        return Lock(self.root / "envs" / "locks" / f"{name}.txt")

    def dependencies(self) -> list[str]:
        if not self.is_checkout:
            return importlib.metadata.requires("jaxproof") or []
        with (self.root / "pyproject.toml").open("rb") as file:
            return tomllib.load(file)["project"]["dependencies"]

    def source_files(self) -> dict[str, Path]:
        """The package's own files, by their path from the folder that holds it."""
        paths = {path.relative_to(self.package.parent): path for path in self.package.rglob("*")}
        return {
            name.as_posix(): path
            for name, path in sorted(paths.items())
            if path.is_file()
            and not any(part in ("__pycache__", _PACKAGED) or part[0] == "." for part in name.parts)
        }

    def source_digest(self) -> str:
        """Covers the package and the Dockerfile. It is the same in a checkout and in its wheel."""
        sources = self.source_files() | {"Dockerfile": self.dockerfile}
        return files.digest({name: files.file_digest(path) for name, path in sources.items()})
