"""The rows of the compatibility matrix, from a project's cells and their evidence.

No row depends on today's source, so that an edit to it leaves the generated files valid.
"""

from typing import Annotated, Any, Literal

from pydantic import Field

from jaxproof.io import hardware
from jaxproof.io.validation import Record
from jaxproof.matrix.cells import (
    PLUGINS,
    TRAINING_SESSIONS,
    Accelerator,
    Cell,
    KnownBroken,
    Unsupported,
)
from jaxproof.matrix.evidence import (
    RUNGS,
    Benchmark,
    Compilation,
    Evidence,
    Image,
    Libraries,
    Proofs,
    Published,
    RungName,
    RungOrigin,
    RungResult,
    RunnerName,
    Status,
)
from jaxproof.matrix.locks import Pins, cudnn_in
from jaxproof.matrix.project import Project

_HEADLINE_PINS = (
    *("jax", "jaxlib", *PLUGINS.values(), "nvidia-cudnn-cu12", "nvidia-cudnn-cu13"),
    *("haliax", "marin-haliax", "transformers", "torch"),
)

_GENERATIONS = {"5.2": "Maxwell", "7.5": "Turing"}


class EvidenceSummary(Record):
    """What the matrix repeats from a cell's evidence."""

    runner: RunnerName
    image: Image | None
    hardware: str
    date: str
    seconds: float
    lock_sha256: str | None
    source_sha256: str
    also_resolves: Annotated[
        tuple[str, ...], Field(description="Platforms that have its wheels. Nothing ran there.")
    ]
    libraries: Libraries | None
    compilations: tuple[Compilation, ...]
    proofs: Proofs | None
    device_proofs: Proofs | None
    benchmark: Benchmark | None = None
    rung_dates: dict[RungName, str] = Field(
        default_factory=dict, description="When each rung ran. Some may be older than `date`."
    )


class MatrixRow(Record):
    """One combination, and how far it has been verified."""

    name: str
    kind: Annotated[
        Literal["cell", "native", "known_broken", "unsupported"],
        Field(description="`native` is someone's own interpreter, which no lock describes."),
    ]
    accelerator: Accelerator
    jax: str
    python: str | None = None
    cudnn: str | None = None
    lowest_driver: Annotated[str | None, Field(description="NVIDIA's, on Linux.")] = None
    lowest_capability: Annotated[
        str | None, Field(description="The compute capability that its CUDA and cuDNN need.")
    ] = None
    status: Status
    device: Annotated[
        str | None, Field(description="The cell's own kind of device, if the tests passed on one.")
    ] = None
    rungs: dict[RungName, RungResult]
    reasons: Annotated[
        dict[RungName, str], Field(description="Why a rung did not pass, or a limit of its pass.")
    ]
    unavailable: Annotated[
        str | None, Field(description="A package that the index lacked, so rungs were not run.")
    ] = None
    last_passed: dict[RungName, RungOrigin] = Field(
        default_factory=dict, description="For a rung that was not run, its last pass."
    )
    reason: Annotated[str | None, Field(description="Why it is broken or unsupported.")] = None
    remedy: str | None = None
    surprise: Annotated[
        str | None, Field(description="How the evidence differs from what is expected.")
    ] = None
    pins: Annotated[dict[str, str], Field(description="The versions that people ask about.")]
    command: Annotated[str | None, Field(description="Trains in it, or reproduces it.")] = None
    published: Annotated[tuple[str, ...], Field(description="Its image, by digest.")] = ()
    evidence: EvidenceSummary | None = None

    @property
    def is_meant_to_work(self) -> bool:
        return self.kind in ("cell", "native")

    @property
    def device_kind(self) -> str:
        return _device_kind(self.accelerator)

    @property
    def ran_on(self) -> str:
        """The device that the tests passed on, or the kind that they have never run on."""
        if self.device or not self.is_meant_to_work:
            return self.device or ""
        if self.rungs["ran_on_device"] == "failed":
            return f"failed on a {self.device_kind}"
        return "nothing" if self.accelerator == "cpu" else f"no {self.device_kind}"

    @property
    def marks(self) -> dict[RungName, RungResult | Literal["fell_back"]]:
        """`rungs`, with a pass that took a fallback told apart from a whole one."""
        compilations = self.evidence.compilations if self.evidence else ()
        if self.rungs["compiled"] == "passed" and any(each.fell_back for each in compilations):
            return {**self.rungs, "compiled": "fell_back"}
        return {**self.rungs}

    @property
    def lowest_gpu(self) -> str | None:
        generation = _GENERATIONS.get(self.lowest_capability or "")
        return generation and f"{generation} ({self.lowest_capability})"

    @property
    def benchmark(self) -> Benchmark | None:
        return self.evidence.benchmark if self.evidence else None

    @property
    def speeds(self) -> list[str]:
        """Our own speed on each job that was timed. That takes one GPU, of however many it has."""
        return [
            f"{speed.job}: {speed.summary}"
            + ("" if speed.devices in (None, self.device) else f", on {speed.devices}")
            for speed in (self.benchmark.speeds if self.benchmark else ())
            if (speed.trainer, speed.outcome) == ("jaxproof", "measured")
        ]

    @property
    def gap(self) -> str | None:
        """Which package kept rungs from running, and when they last passed."""
        if self.unavailable is None:
            return None
        sentences = [f"The package index did not serve {self.unavailable}, so it is untested."]
        by_pass: dict[str, list[str]] = {}
        for rung in self.last_passed:
            by_pass.setdefault(self.describe_last_pass(rung), []).append(rung)
        sentences += [f"Last pass of {', '.join(rungs)}: {at}." for at, rungs in by_pass.items()]
        return " ".join(sentences if by_pass else [*sentences, "No earlier pass is on record."])

    def describe_last_pass(self, rung: RungName) -> str:
        origin = self.last_passed[rung]
        text = f"{origin.date.partition('T')[0]}, with source {origin.source_sha256[:12]}"
        if self.evidence and origin.lock_sha256 != self.evidence.lock_sha256:
            text += " and an earlier lock"
        return text


class Matrix(Record):
    """A project's compatibility matrix."""

    format: Literal[1] = 1  # Every field that has been added since has a default.
    cells: tuple[MatrixRow, ...]


def read_matrix(project: Project) -> list[MatrixRow]:
    """Every row, as `jaxproof matrix` shows them.

    The working cells come first, then the native rows, then what is known not to work.
    """
    catalog, evidence = project.catalog, project.all_evidence()
    return [
        *(cell_row(project, cell, evidence.get(cell.name)) for cell in catalog.cells),
        *(evidence_row(each) for each in evidence.values() if each.lock_sha256 is None),
        *(cell_row(project, cell, evidence.get(cell.name)) for cell in catalog.known_broken),
        *map(_unsupported_row, catalog.unsupported),
    ]


def evidence_row(evidence: Evidence) -> MatrixRow:
    """The row of evidence that is taken by itself, with no catalog or lock."""
    return MatrixRow(
        kind="native" if evidence.lock_sha256 is None else "cell",
        surprise=evidence.surprise(None),
        **_pin_fields(evidence.packages or {}, evidence.accelerator),
        **_evidence_fields(evidence),
    )


def cell_row(project: Project, cell: Cell, evidence: Evidence | None) -> MatrixRow:
    """A cell's row. Evidence counts only while it is for the cell's present lock and recipe."""
    lock = project.lock(cell.name)
    fields = cell.model_dump(include={"name", "accelerator", "jax", "python", "reason", "remedy"})
    fields |= _pin_fields(lock.pins() if lock.path.exists() else {}, cell.accelerator)
    change = project.change_since(cell, evidence) if evidence else None
    if evidence is None or change:
        why = f"{change} since it was verified." if change else "It has no evidence."
        fields |= {"status": "unverified", **_nothing_ran(why)}
    else:
        fields |= _evidence_fields(evidence) | {"surprise": evidence.surprise(cell)}
        if evidence.image is not None:
            fields["published"] = Published.read(project.published).references(evidence.image.tag)

    works = not isinstance(cell, KnownBroken) and cell.accelerator in TRAINING_SESSIONS
    if cell.is_excluded and (failure := fields.pop("surprise", None)):
        works = False
        fields |= {
            "reason": f"{failure.rstrip('.')}.",
            "remedy": "Use a JAX within the declared range.",
        }
    if project.is_jaxproof:  # From its wheel too, these name the sessions of its checkout.
        fields["command"] = cell.training_command if works else f"./nox -s verify -- {cell.name}"
    else:
        fields["command"] = project.command("verify", cell.name)
    return MatrixRow(kind="cell" if works else "known_broken", **fields)


def _unsupported_row(entry: Unsupported) -> MatrixRow:
    fields = entry.model_dump() | _nothing_ran("It is unsupported.")
    return MatrixRow(kind="unsupported", status="unsupported", pins={}, **fields)


def _evidence_fields(evidence: Evidence) -> dict[str, Any]:
    rungs, on_device = evidence.rungs, evidence.device_proofs
    device = on_device.devices if on_device else _device_kind(evidence.accelerator)
    summary = evidence.model_dump(include=set(EvidenceSummary.model_fields))
    summary["rung_dates"] = {name: rung.origin.date for name, rung in rungs.items() if rung.origin}
    return {
        "name": evidence.cell,
        **evidence.model_dump(include={"accelerator", "jax", "python"}),
        "status": evidence.status,
        "device": device if rungs["ran_on_device"].result == "passed" else None,
        "rungs": {name: rung.result for name, rung in rungs.items()},
        "reasons": {name: rung.reason for name, rung in rungs.items() if rung.reason},
        "unavailable": evidence.unavailable,
        "last_passed": {name: rung.last_pass for name, rung in rungs.items() if rung.last_pass},
        "evidence": summary,
    }


def _pin_fields(pins: Pins, accelerator: str) -> dict[str, Any]:
    headline = {name: pins[name] for name in _HEADLINE_PINS if name in pins}
    fields: dict[str, Any] = {"pins": headline, "cudnn": cudnn_in(pins, accelerator)}
    if accelerator.startswith("cuda"):
        fields["lowest_driver"] = hardware.lowest_driver(accelerator)
        fields["lowest_capability"] = hardware.lowest_capability(accelerator, fields["cudnn"])
    return fields


def _nothing_ran(reason: str) -> dict[str, Any]:
    return {"rungs": dict.fromkeys(RUNGS, "not_run"), "reasons": dict.fromkeys(RUNGS, reason)}


def _device_kind(accelerator: Accelerator) -> str:
    return {"cpu": "CPU", "tpu": "TPU"}.get(accelerator, "GPU")
