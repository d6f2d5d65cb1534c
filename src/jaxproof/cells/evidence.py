"""What one verification of a cell showed. docs/environments.md explains the rungs."""

from pathlib import Path
from typing import Final, Literal, Self, get_args

from pydantic import field_validator

from jaxproof import files
from jaxproof.cells.cell import Accelerator
from jaxproof.validation import Record, validate

FORMAT: Final = 1

RungName = Literal["locked", "built", "proved", "libraries", "compiled", "ran_on_device"]
Result = Literal["passed", "failed", "not_run"]
Status = Literal["verified", "verified_without_device", "broken", "unverified"]
RunnerName = Literal["docker", "venv", "native"]

RUNGS: tuple[RungName, ...] = get_args(RungName)


class Rung(Record):
    result: Result
    reason: str | None = None


def passed() -> Rung:
    return Rung(result="passed")


def failed(reason: str) -> Rung:
    return Rung(result="failed", reason=reason)


def not_run(reason: str) -> Rung:
    return Rung(result="not_run", reason=reason)


class Image(Record):
    tag: str
    id: str
    base: str  # A registry digest, or the id of a bootstrapped image.


class Corpus(Record):
    origin: Literal["oracle", "shipped"]
    sha256: str
    cases: int


class Proofs(Record):
    """One run of the property suite."""

    devices: str
    attention: str
    passed: int
    failed: int
    skipped: int
    seconds: float
    corpus: Corpus
    exports_loaded_by_oracle: int


class Evidence(Record):
    format: Literal[1] = FORMAT
    cell: str
    accelerator: Accelerator
    jax: str
    python: str
    rungs: dict[RungName, Rung]
    runner: RunnerName
    image: Image | None = None
    hardware: str
    date: str
    seconds: float
    lock_sha256: str | None  # None for an environment that no lock describes,
    packages: dict[str, str] | None = None  # which lists its versions here instead.
    source_sha256: str
    proofs: Proofs | None = None
    device_proofs: Proofs | None = None

    @field_validator("rungs")
    @classmethod
    def _has_every_rung(cls, rungs: dict[RungName, Rung]) -> dict[RungName, Rung]:
        if missing := [name for name in RUNGS if name not in rungs]:
            raise ValueError(f"lacks {', '.join(missing)}")
        return {name: rungs[name] for name in RUNGS}

    @property
    def status(self) -> Status:
        if any(rung.result == "failed" for rung in self.rungs.values()):
            return "broken"
        if self.rungs["ran_on_device"].result == "passed":
            return "verified"
        return (
            "verified_without_device" if self.rungs["proved"].result == "passed" else "unverified"
        )

    @classmethod
    def all_in(cls, folder: Path) -> dict[str, Self]:
        paths = sorted(folder.glob("*.json"))
        found = [validate(cls, files.read_versioned(path, FORMAT), path) for path in paths]
        return {evidence.cell: evidence for evidence in found}

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        files.write_json(folder / f"{self.cell}.json", self.model_dump(mode="json"))
