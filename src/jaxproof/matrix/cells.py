"""The catalog of cells, which is the content of a project's cells.yaml."""

import re
import sys
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Literal, Self

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from pydantic import AfterValidator, AwareDatetime, Field, model_validator

from jaxproof.io import files
from jaxproof.io.errors import InputError
from jaxproof.io.validation import Record, suggestion

Accelerator = Literal["cpu", "cuda11", "cuda12", "cuda13", "tpu"]

PLUGINS: dict[Accelerator, str] = {
    "cuda11": "jax-cuda11-plugin",
    "cuda12": "jax-cuda12-plugin",
    "cuda13": "jax-cuda13-plugin",
    "tpu": "libtpu",
}
"""The distribution without which JAX would quietly use the CPU."""

TRAINING_SESSIONS = {
    "cpu": "train_cpu",
    "cuda12": "train_gpu_cuda12",
    "cuda13": "train_gpu_cuda13",
    "tpu": "train_tpu",
}

PYTHONS = ("3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.15")
"""Those among which a cell's Python is chosen, where a project names none."""

HOST_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"

DEBIAN = {"3.11": "bookworm", "3.13": "trixie"}
"""The Debian release that ships each Python, as the base of an image."""


def index_requirement(text: str) -> Requirement | None:
    """None unless `text` is one requirement, with no URL or option that would bypass the index."""
    try:
        need = Requirement(text)
    except InvalidRequirement:
        return None
    return None if need.url or "\n" in text else need


def _valid_pin(text: str) -> str:
    if index_requirement(text) is None:
        raise ValueError(f"should be a requirement such as transformers<5, got {text!r}")
    return text


Slug = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9.-]{0,99}$")]  # It names files and tags.
Release = Annotated[str, Field(pattern=r"^[0-9]+(\.[0-9]+)+$")]
Python = Annotated[str, Field(pattern=r"^3\.[0-9]{1,2}$")]
Moment = Annotated[datetime, AwareDatetime]
Pin = Annotated[str, AfterValidator(_valid_pin)]


def series_of(version: str) -> str:
    """A release without its patch number, such as 0.12."""
    return ".".join(version.split(".")[:2])


def admits_python(requires_python: SpecifierSet, series: str) -> bool:
    """Whether a series such as 3.11 will do, at its first release or at a late one."""
    return series in requires_python or f"{series}.99" in requires_python


def slug(text: str) -> str:
    """`text` as a valid name for a cell."""
    return re.sub(r"[^a-z0-9.]+", "-", text.lower()).strip("-")[:100]


class Cell(Record):
    """One pinned combination of Python, JAX and an accelerator, which is meant to work."""

    name: Slug
    accelerator: Accelerator
    python: Python
    jax: Release
    pins: tuple[Pin, ...] = ()
    installed_last: tuple[Slug, ...] = ()  # Where two wheels hold one path, these win.
    released_before: Moment | None = None  # In place of the catalog's.
    # `Project.excludes`, as of the last `verify`. The matrix goes by this, so that it stays valid
    # when the range is edited.
    is_excluded: bool = False

    @property
    def requirements(self) -> list[str]:
        """What the cell asks for, beyond the project's dependencies. JAX comes first."""
        extra = "" if self.accelerator == "cpu" else f"[{self.accelerator}]"
        return [f"jax{extra}=={self.jax}", *self.pins]

    @property
    def suits_any_processor(self) -> bool:
        """The others need Linux on x86-64."""
        return self.accelerator == "cpu" and not isinstance(self, KnownBroken)

    @property
    def training_command(self) -> str:
        return f"./nox -s {TRAINING_SESSIONS[self.accelerator]} -- CONFIG --cell {self.name}"

    @property
    def procedure_digest(self) -> str | None:
        """A digest of what affects the cell's result and is not in its lock, if anything does."""
        steps = self.model_dump(include={"installed_last", "script"}, exclude_defaults=True)
        return files.digest(steps) if steps else None


class KnownBroken(Cell):
    """A combination that people end up with, and the way in which it fails."""

    script: str | None = None  # Without one, the `libraries` check shows the failure.
    signature: Annotated[str, Field(min_length=1)]  # Text that its error must contain.
    reason: str
    remedy: str

    @property
    def requirements(self) -> list[str]:
        """All that the cell asks for. No extra of JAX's is implied: its pins name any."""
        return [f"jax=={self.jax}", *self.pins]


class Unsupported(Record):
    """A row of the matrix with nothing to build."""

    name: Slug
    accelerator: Accelerator
    jax: Release
    reason: str
    remedy: str


class Catalog(Record):
    """Every row of the matrix that a project declares."""

    released_before: Moment  # Locks take no newer release.
    generated_from: dict[str, str] | None = None  # See `series`. None if it is written by hand.
    cells: tuple[Cell, ...] = ()
    known_broken: tuple[KnownBroken, ...] = ()
    unsupported: tuple[Unsupported, ...] = ()

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        names = [cell.name for cell in self.buildable] + [row.name for row in self.unsupported]
        repeated = sorted({name for name in names if names.count(name) > 1})
        if repeated:
            raise ValueError(f"more than one is named {', '.join(repeated)}")
        return self

    @property
    def is_generated(self) -> bool:
        return self.generated_from is not None

    @property
    def buildable(self) -> list[Cell]:
        return [*self.cells, *self.known_broken]

    def on(self, accelerator: Accelerator) -> list[Cell]:
        """The working cells of one accelerator, oldest first."""
        return [cell for cell in self.cells if cell.accelerator == accelerator]

    def select(self, names: Sequence[str]) -> list[Cell]:
        """The cells in `names`, or all that can be built if it is empty."""
        return [self.named(name) for name in dict.fromkeys(names)] or self.buildable

    def named(self, name: str) -> Cell:
        """The cell of this name, or an error that says why there is none to build."""
        for row in self.unsupported:
            if row.name == name:
                raise InputError(f"{name} is unsupported. {row.reason} {row.remedy}")
        by_name = {cell.name: cell for cell in self.buildable}
        if name not in by_name and name.startswith("native-"):
            raise InputError(f"{name} has no lock. On its machine: jaxproof verify --runner native")
        if name not in by_name:
            hint = suggestion(name, by_name) or "."
            raise InputError(f"There is no cell {name}{hint} `jaxproof matrix` lists them.")
        return by_name[name]
