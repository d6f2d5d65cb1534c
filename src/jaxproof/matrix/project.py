"""A project is what the harness works on: a package, its requirements, its tests and its cells.

It is any folder whose pyproject.toml has `[tool.jaxproof]`. jaxproof's own is one of them.
"""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, Self

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from jaxproof.io import files, installed
from jaxproof.io.errors import InputError
from jaxproof.io.validation import validate
from jaxproof.io.yaml_files import read_yaml
from jaxproof.matrix import worktree
from jaxproof.matrix.cells import HOST_PYTHON, PYTHONS, Catalog, Cell, KnownBroken
from jaxproof.matrix.distributions import LocalDistribution
from jaxproof.matrix.evidence import Evidence, RungName
from jaxproof.matrix.inputs import RungInputs
from jaxproof.matrix.locks import Lock
from jaxproof.matrix.pin_lists import linux_markers, requirements_that_apply
from jaxproof.matrix.requirements import Requirements, dependency_group
from jaxproof.matrix.settings import PYPROJECT, Settings, read_pyproject, read_settings, tool_table

ADD_ONS = ("tensorboard", "wandb")
"""The extras of jaxproof's that a job may ask for."""


@dataclass(frozen=True)
class Project:
    """A package, and the cells that it is tested in. Its files are read on each use.

    `Project(folder)` is the one in that folder, and `Project.find()` the one that you are in.
    """

    root: Path
    """Holds pyproject.toml."""
    draft: Path | None = None
    """A folder with other cells, locks and evidence than its own, while an upgrade is tried."""

    def __post_init__(self) -> None:
        # uv and the tests run in other working directories, where a relative path is another.
        object.__setattr__(self, "root", Path(self.root).resolve())

    @classmethod
    def find(cls, *, needs_cells: bool = True) -> Self:
        """The nearest project with `[tool.jaxproof]` from the working directory up, or jaxproof."""
        for folder in (Path.cwd(), *Path.cwd().parents):
            if tool_table(folder, "jaxproof") is not None:
                return cls(folder)
        return cls.jaxproof(needs_cells=needs_cells)

    @classmethod
    def jaxproof(cls, *, needs_cells: bool = True) -> Self:
        """The jaxproof that is running: its checkout, or the records that its wheel ships.

        A cell has only the settings. That is an error if it `needs_cells`.
        """
        project = cls(installed.project_root())
        if needs_cells and not (project.root / "envs" / "cells.yaml").exists():
            raise InputError(
                "This copy of jaxproof has no envs/ folder, as is the case inside a cell. "
                "To check it as it is, use `jaxproof verify --runner native`."
            )
        return project

    @property
    def is_checkout(self) -> bool:
        return self.root.name != installed.PROJECT_FILES

    def require_checkout(self) -> None:
        if not self.is_checkout:
            raise InputError(
                "This needs a project with [tool.jaxproof], which `jaxproof init` adds to yours, "
                "or a checkout of jaxproof."
            )

    @property
    def is_jaxproof(self) -> bool:
        return self.pyproject().get("project", {}).get("name") == "jaxproof"

    def command(self, name: str, *arguments: str) -> str:
        """How its maintainer runs one of the harness's commands."""
        if self.is_jaxproof and self.is_checkout:
            return " ".join(["./nox -s", name, *(["--", *arguments] if arguments else [])])
        return " ".join(["jaxproof", name, *arguments])

    # What it asks for

    def pyproject(self) -> dict[str, Any]:
        return read_pyproject(self.root)

    @property
    def settings(self) -> Settings:
        return read_settings(self.root)

    @property
    def name(self) -> str:
        return self.pyproject().get("project", {}).get("name") or self.distribution.declared().name

    @property
    def distribution(self) -> LocalDistribution:
        generated = (self.root / self.settings.folder, *self.matrix_files)
        return LocalDistribution(self.root, generated)

    @property
    def catalog(self) -> Catalog:
        """Its cells. There are none until they are listed by hand, or first locked."""
        if not self.cells_file.exists():
            return Catalog(released_before=datetime.fromtimestamp(0, UTC), generated_from={})
        return _read_catalog(self.cells_file, self.cells_file.read_bytes())

    def needs(self) -> Requirements:
        return Requirements.of(self.distribution, self.settings)

    def requirements(self, cell: Cell) -> list[str]:
        """All that a cell's lock is resolved from. A known-broken cell has only its own pins."""
        if isinstance(cell, KnownBroken):
            return cell.requirements
        needs = self.needs()
        wanted = [*needs.dependencies, *needs.indirect]
        if self.excludes(cell):  # It is there to show what happens beyond the range.
            wanted = [text for text in wanted if not _is_for(text, "jax", "jaxlib")]
        return [*wanted, *cell.requirements]

    def add_on_requirements(self, name: str) -> list[str]:
        extras = self.distribution.declared().extras
        return list(extras[name] if name in extras else dependency_group(self.root, name))

    def jax_range(self, python: str = PYTHONS[-1]) -> SpecifierSet:
        """The releases of JAX that it declares that it works with, on Linux and that Python."""
        declared = self.needs()
        texts = [text for text in declared.dependencies if _is_for(text, "jax")]
        texts = texts or [text for text in declared.indirect if _is_for(text, "jax")]  # An extra.
        applying = requirements_that_apply(texts, linux_markers(f"{python}.0"))
        return SpecifierSet(",".join(str(need.specifier) for need in applying))

    def excludes(self, cell: Cell) -> bool:
        """Whether the cell's JAX is beyond its range. A cell that is listed by hand may not be."""
        return self.catalog.is_generated and cell.jax not in self.jax_range(cell.python)

    def required_rungs(self, cell: Cell) -> list[RungName]:
        """The rungs that apply to `cell` and that need no GPU or TPU."""
        rungs: list[RungName] = ["locked", "built"]
        if isinstance(cell, KnownBroken):
            rungs.append("libraries" if cell.script is None else "proved")
        elif cell.accelerator == "cpu":
            rungs += ["proved", "ran_on_device"]
        else:
            rungs.append("proved")
            if self.settings.libraries:
                rungs.append("libraries")
            if self.settings.compile:
                rungs.append("compiled")
        return rungs

    # What the harness writes

    @property
    def records(self) -> Path:
        """The folder of its cells, locks and evidence."""
        return self.draft or self.root / self.settings.folder

    @property
    def cells_file(self) -> Path:
        return self.records / "cells.yaml"

    @property
    def locks(self) -> Path:
        return self.records / "locks"

    def lock(self, name: str) -> Lock:
        """The lock of a cell, or of a tool's environment."""
        return Lock(self.locks / f"{name}.txt")

    def add_on_lock(self, name: str) -> Lock:
        return self.lock(f"add-on-{name}")

    @property
    def published(self) -> Path:
        return self.records / "published.json"

    @property
    def reproductions(self) -> Path:
        return self.records / "reproductions.json"

    @property
    def matrix_files(self) -> tuple[Path, Path, Path]:
        """The matrix as YAML, its schema and its badge."""
        settings = self.settings
        path = self.root / (settings.matrix or f"{settings.folder}/compat_matrix.yaml")
        return path, path.with_suffix(".schema.json"), path.with_suffix(".svg")

    # What goes into a cell

    @property
    def containers(self) -> Path:
        """The folder of the images' recipe, which is jaxproof's for every project."""
        return (self if self.is_jaxproof else self.jaxproof(needs_cells=False)).root / "containers"

    def containers_digest(self) -> str:
        return worktree.digest(dict(installed.files_below(self.containers, "")))

    @property
    def is_copied(self) -> bool:
        """Whether cells get a copy of `package`, in place of a wheel."""
        return bool(self.settings.package) or (
            not self.distribution.is_package and self.package.is_dir()
        )

    @property
    def package(self) -> Path:
        """The folder that the setting names, or else the one that has the project's name."""
        if not self.is_checkout:
            return self.root.parent
        named = self.settings.package
        if named and not (self.root / named).is_dir():
            raise InputError(f"`package` in {self.root / PYPROJECT} should name a folder.")
        return self.root / (named or self.name.replace("-", "_"))

    def source_files(self) -> dict[str, Path]:
        """What the installed code is made from, with that of its local packages."""
        local = self.needs().local
        found = {}
        if self.is_copied:
            found = installed.source_files(self.package)
            del local[canonicalize_name(self.name)]
        for name, distribution in local.items():
            inputs = worktree.inputs_among(distribution.files())
            found |= {f"{name}/{file}": path for file, path in inputs.items()}
        return found

    def source_digest(self) -> str:
        return worktree.digest(self.source_files())

    def test_files(self) -> dict[str, Path]:
        """The files that its tests see, by their path from the root."""
        if self.settings.test_files is None:
            return self.distribution.files()
        found: dict[str, Path] = {}
        for name in self.settings.test_files:
            path = self.root / name
            if not path.exists():
                raise InputError(f"The tests of {self.name} need {path}, which is missing.")
            found.update(installed.files_below(path, name) if path.is_dir() else [(name, path)])
        return found

    # Its evidence

    @property
    def evidence(self) -> Path:
        return self.records / "evidence"

    @property
    def new_evidence(self) -> Path:
        """Where `verify` writes. An installed package's own folder is not ours to change."""
        return self.evidence if self.is_checkout else files.cache_home() / "evidence"

    def all_evidence(self) -> dict[str, Evidence]:
        """By cell. An installed package adds what was found on this machine for its own locks."""
        found = Evidence.all_in(self.evidence)
        if not self.is_checkout:
            locks = {None, *(self.lock(cell.name).digest for cell in self.catalog.buildable)}
            local = Evidence.all_in(self.new_evidence)
            found |= {name: each for name, each in local.items() if each.lock_sha256 in locks}
        return found

    def change_since(self, cell: Cell, evidence: Evidence) -> str | None:
        """Why `evidence` is for another environment than `cell` now is, or None.

        Such evidence no longer counts at all. An edit to the source only makes rungs stale.
        """
        lock = self.lock(cell.name)
        if not lock.path.exists() or evidence.lock_sha256 != lock.digest:
            return "Its lock has changed"
        if evidence.procedure_sha256 != cell.procedure_digest:
            return "Its script or order of installation has changed"
        if evidence.runner == "docker" and evidence.containers_sha256 != self.containers_digest():
            return "The Dockerfile or the base's recipe has changed"
        return None

    def is_current(self, cell: Cell, evidence: Evidence) -> bool:
        """Whether every rung in `evidence` that ran had the inputs that it has now."""
        return not self.change_since(cell, evidence) and not RungInputs(self).stale(cell, evidence)

    def stale_rungs(self) -> dict[str, list[RungName]]:
        """For each row whose evidence counts, any rungs whose inputs have changed since."""
        inputs = RungInputs(self)
        cells = {cell.name: cell for cell in self.catalog.buildable}
        stale = {}
        for name, evidence in self.all_evidence().items():
            if evidence.lock_sha256 is None:
                stale[name] = inputs.stale(None, evidence)
            elif name in cells and not self.change_since(cells[name], evidence):
                stale[name] = inputs.stale(cells[name], evidence)
        return {name: rungs for name, rungs in stale.items() if rungs}


@cache
def _read_catalog(path: Path, _content: bytes) -> Catalog:
    return validate(Catalog, read_yaml(path), path)


def _is_for(requirement: str, *names: str) -> bool:
    return canonicalize_name(Requirement(requirement).name) in names


@cache
def installed_cell() -> str | None:
    """The cell whose every pin this interpreter has. Of several, the one that pins the most."""
    try:
        project = Project.jaxproof()
    except InputError:  # An image has no locks.
        return None
    present = {str(canonicalize_name(n)): version for n, version in installed.packages().items()}
    cells = [
        c for c in project.catalog.cells if (c.python, c.jax) == (HOST_PYTHON, present.get("jax"))
    ]
    pins = {cell.name: project.lock(cell.name).pins() for cell in cells}
    matching = [name for name in pins if pins[name].items() <= present.items()]
    return max(matching, key=lambda name: len(pins[name]), default=None)
