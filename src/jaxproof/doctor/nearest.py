"""Finds the verified cell that an environment is closest to."""

from collections.abc import Mapping
from dataclasses import dataclass

from packaging.version import Version

from jaxproof.cells.cell import Accelerator, Cell
from jaxproof.cells.evidence import Status
from jaxproof.cells.project import Project
from jaxproof.doctor.versions import Versions


@dataclass(frozen=True)
class Nearest:
    name: str
    status: Status
    command: str
    same: int  # How many pins agree.
    differences: Mapping[str, Mapping[str, str]]  # By package: `found`, and `cell`.


def nearest_cell(project: Project, versions: Versions, accelerator: Accelerator) -> Nearest | None:
    """Of the accelerator's cells: the closest JAX, and then the most pins in common."""
    evidence, candidates = project.all_evidence(), []
    for cell in project.catalog.on("cuda12" if accelerator == "cuda11" else accelerator):
        found = evidence.get(cell.name)
        if found and found.status.startswith("verified") and not project.change_since(cell, found):
            candidates.append((_distance(versions, cell), cell, found.status))
    closest = min((distance for distance, _, _ in candidates), default=None)
    compared = [
        _compare(project, versions, cell, status)
        for distance, cell, status in reversed(candidates)  # The last listed wins a tie.
        if distance == closest
    ]
    return max(compared, key=lambda each: (each.same, -len(each.differences)), default=None)


def _distance(versions: Versions, cell: Cell) -> list[int]:
    ours = versions.release("jax")
    return [abs(a - b) for a, b in zip(ours, Version(cell.jax).release, strict=False)]


def _compare(project: Project, versions: Versions, cell: Cell, status: Status) -> Nearest:
    """Only what both have is compared, since a list may be partial or hold much else."""
    pins = {"python": f"{cell.python}.*", **project.lock(cell.name).pins()}
    shared = {name: found for name in pins if (found := versions.known.get(name))}
    differences = {
        name: {"found": found, "cell": pins[name]}
        for name, found in shared.items()
        if not versions.meets(name, f"=={pins[name]}")
    }
    same = len(shared) - len(differences)
    return Nearest(cell.name, status, cell.training_command, same, differences)
