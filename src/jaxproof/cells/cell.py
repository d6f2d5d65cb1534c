"""The content of envs/cells.yaml."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import AwareDatetime, Field, field_validator

from jaxproof.errors import InputError
from jaxproof.validation import Record, suggestion

Accelerator = Literal["cpu", "cuda11", "cuda12", "cuda13", "tpu"]

PLUGINS: dict[Accelerator, str] = {
    "cuda11": "jax-cuda11-plugin",
    "cuda12": "jax-cuda12-plugin",
    "cuda13": "jax-cuda13-plugin",
    "tpu": "libtpu",
}
"""The distribution without which JAX would quietly use the CPU."""

DEBIAN = {"3.11": "bookworm", "3.13": "trixie"}
"""The release whose own Python is this one."""


class Cell(Record):
    """One pinned combination."""

    name: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9.-]{0,99}$")]  # It names files and tags.
    accelerator: Accelerator
    python: Literal["3.11", "3.13"]
    jax: Annotated[str, Field(pattern=r"^[0-9]+(\.[0-9]+)+$")]
    pins: tuple[Annotated[str, Field(pattern=r"^[A-Za-z0-9][^\n@]*$")], ...] = ()

    @property
    def requirements(self) -> list[str]:
        """What the cell asks for, beyond jaxproof's own dependencies."""
        extra = "" if self.accelerator == "cpu" else f"[{self.accelerator}]"
        return [f"jax{extra}=={self.jax}", *self.pins]


class Catalog(Record):
    released_before: Annotated[datetime, AwareDatetime]
    cells: tuple[Cell, ...]

    @field_validator("cells")
    @classmethod
    def _names_differ(cls, cells: tuple[Cell, ...]) -> tuple[Cell, ...]:
        names = [cell.name for cell in cells]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"more than one is named {', '.join(repeated)}")
        return cells

    def select(self, names: list[str]) -> list[Cell]:
        """The cells in `names`, or all of them if it is empty."""
        return [self.named(name) for name in names] or list(self.cells)

    def named(self, name: str) -> Cell:
        by_name = {cell.name: cell for cell in self.cells}
        if name not in by_name:
            hint = suggestion(name, by_name) or "."
            raise InputError(f"There is no cell {name}{hint} `jaxproof matrix` lists them.")
        return by_name[name]
