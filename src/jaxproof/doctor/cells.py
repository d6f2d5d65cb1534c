"""What jaxproof's own matrix says of an environment: its broken rows, and the nearest cell."""

from collections.abc import Mapping
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.version import Version

from jaxproof.doctor.findings import Problem, Remedy
from jaxproof.doctor.report import NearestCell
from jaxproof.doctor.versions import Versions
from jaxproof.io.errors import InputError
from jaxproof.matrix.cells import Accelerator, Cell, KnownBroken
from jaxproof.matrix.evidence import Evidence, Status
from jaxproof.matrix.project import Project


def judged_by_matrix(
    problems: list[Problem], versions: Versions, accelerator: Accelerator
) -> tuple[list[Problem], NearestCell | None]:
    """The problems with what the matrix adds to them, and the cell to offer."""
    try:
        project = Project.jaxproof()
    except InputError:  # Inside a cell, which does not hold the matrix.
        return problems, None
    for row in project.catalog.known_broken:
        if all(_meets(versions, Requirement(each)) for each in row.requirements):
            problems = _with_broken_row(problems, row)
    supported = ",".join(sorted(map(str, project.jax_range()), reverse=True))
    if versions.meets("jax", supported) is False:
        text = f"jaxproof trains on jax{supported}. Other programs may work well here."
        remedy = Remedy(install=(f"jax{supported}",))
        problems = [*problems, Problem("unsupported-jax", "info", ("jax",), text, remedy)]
    nearest = _nearest_cell(project, versions, accelerator)
    if nearest and nearest.status.startswith("verified") and not nearest.differences:
        problems = [_unless_proved(each, project.lock(nearest.name).pins()) for each in problems]
    return problems, nearest


def is_whole_cell(nearest: NearestCell, versions: Versions) -> bool:
    """Whether these are the pins of a cell that has passed, with nothing that might need Flax."""
    pins = Project.jaxproof().lock(nearest.name).pins()
    has_passed = nearest.status.startswith("verified")
    listed = {name.partition("[")[0] for name in versions.known} - {"python", "pip", "jaxproof"}
    return has_passed and not nearest.differences and listed == pins.keys()


def _meets(versions: Versions, need: Requirement) -> bool:
    """Only a list has extras. A local label, as in torch 2.13.0+cpu, marks another build."""
    has_extras = all(f"{need.name}[{extra}]" in versions for extra in need.extras)
    is_plain = "+" not in (versions.known.get(need.name) or "")
    return has_extras and is_plain and versions.meets(need.name, str(need.specifier)) is True


def _with_broken_row(problems: list[Problem], row: KnownBroken) -> list[Problem]:
    """A rule that has found the same fault keeps its command, and gains the row as evidence."""
    names = [name for each in row.pins if (name := Requirement(each).name) != "jax"]
    shown = f"The matrix's row {row.name} has these pins, and fails with: {row.signature}."
    for problem in problems:
        if problem.severity == "error" and problem.names.intersection(names):
            cited = replace(problem, text=f"{problem.text} {shown}")
            return [cited if each is problem else each for each in problems]
    remedy = Remedy(run=f"jaxproof solve {' '.join(names)} --accelerator {row.accelerator}")
    text = f"{row.reason} {shown} {row.remedy}"
    return [*problems, Problem("broken-row", "error", tuple(names), text, remedy, ("jax",))]


def _unless_proved(problem: Problem, pins: Mapping[str, str]) -> Problem:
    """A line that would fail is only a note in a package that the proofs passed with."""
    is_proved = problem.id == "uses-missing-name" and problem.packages[0] in pins
    return replace(problem, severity="info") if is_proved else problem


def _nearest_cell(
    project: Project, versions: Versions, accelerator: Accelerator
) -> NearestCell | None:
    """Of the accelerator's working cells: the closest JAX, and then the most pins in common."""
    all_evidence = project.all_evidence()
    candidates = []
    for cell in project.catalog.on("cuda12" if accelerator == "cuda11" else accelerator):
        evidence = all_evidence.get(cell.name)
        if evidence and _is_worth_offering(evidence) and not project.change_since(cell, evidence):
            candidates.append((_jax_distance(versions, cell), cell, evidence.status))
    closest = min((distance for distance, _, _ in candidates), default=None)
    compared = [
        _compare(project, versions, cell, status)
        for distance, cell, status in reversed(candidates)  # The last listed wins a tie.
        if distance == closest
    ]
    return max(compared, key=lambda each: (each.same, -len(each.differences)), default=None)


def _is_worth_offering(evidence: Evidence) -> bool:
    if evidence.status.startswith("verified"):
        return True
    # Our index may have lacked libtpu, which the user's has. The report shows it as unverified.
    if evidence.status != "unverified" or evidence.unavailable is None:
        return False
    return "proved" in evidence.rungs and evidence.rungs["proved"].last_pass is not None


def _jax_distance(versions: Versions, cell: Cell) -> list[int]:
    pairs = zip(versions.release("jax"), Version(cell.jax).release, strict=False)
    return [abs(ours - theirs) for ours, theirs in pairs]


def _compare(project: Project, versions: Versions, cell: Cell, status: Status) -> NearestCell:
    """Only what both have is compared, since a list may be partial or hold much else."""
    pins = {"python": f"{cell.python}.*", **project.lock(cell.name).pins()}
    shared = {name: found for name in pins if (found := versions.known.get(name))}
    differences = {
        name: {"found": found, "cell": pins[name]}
        for name, found in shared.items()
        if not versions.meets(name, f"=={pins[name]}")
    }
    same = len(shared) - len(differences)
    return NearestCell(cell.name, status, cell.training_command, same, differences)
