"""What an upgrade does to the compiled step and to the loss, from a cell's evidence."""

from dataclasses import dataclass
from typing import Self

from jaxproof.matrix.evidence import Compilation, Evidence
from jaxproof.matrix.tables import markdown_table

# The count is exact, so this allows for no noise: only for XLA fusing a little differently. Those
# bytes take about a fifth of a step's time, so a tenth more of them costs about 2%.
MAX_TRAFFIC_GROWTH = 0.1


@dataclass(frozen=True)
class StepChange:
    """One compilation. Each pair is before and after, with None for what is not on record."""

    target: str
    bytes_moved: tuple[int | None, int | None]
    kernel_launches: tuple[int | None, int | None]
    attention: tuple[str | None, str]

    @classmethod
    def of(cls, old: Compilation | None, new: Compilation) -> Self:
        return cls(
            target=f"{new.devices} x {new.device}",
            bytes_moved=(old.bytes_moved if old else None, new.bytes_moved),
            kernel_launches=(old.kernel_launches if old else None, new.kernel_launches),
            attention=(old.attention if old else None, new.attention),
        )

    @property
    def regression(self) -> str | None:
        old, new = self.bytes_moved
        if old and new and new > old * (1 + MAX_TRAFFIC_GROWTH):
            return (
                f"The step for {self.target} moves {new / old - 1:.0%} more bytes outside its "
                f"matmuls and attention. The limit is {MAX_TRAFFIC_GROWTH:.0%}."
            )
        before, after = self.attention
        if before in ("cudnn", "splash") and after != before:
            return f"The step for {self.target} had {before} attention, and now has {after}."
        return None


Drift = dict[str, tuple[float | None, float]]
"""The largest relative change in loss from each recorded run, before and after."""


def step_changes(before: Evidence | None, after: Evidence) -> list[StepChange]:
    """Only compilations of the same model for the same devices are compared."""
    earlier = {_job(each): each for each in (before.compilations if before else ())}
    return [StepChange.of(earlier.get(_job(each)), each) for each in after.compilations]


def drift_changes(before: Evidence | None, after: Evidence) -> Drift:
    earlier = _drift(before) if before else {}
    return {name: (earlier.get(name), drift) for name, drift in _drift(after).items()}


def step_table(changes: list[StepChange]) -> str:
    rows = [
        [
            each.target,
            _from_to(*(size and f"{size / 1e9:.1f}" for size in each.bytes_moved)),
            _from_to(*(count and f"{count:,}" for count in each.kernel_launches)),
            _from_to(*each.attention),
        ]
        for each in changes
    ]
    titles = ["Compiled for", "GB moved outside matmuls", "Kernel launches", "Attention"]
    return markdown_table(titles, rows)


def drift_table(drift: Drift) -> str:
    rows = [[name, _from_to(*pair)] for name, pair in drift.items()]
    return markdown_table(["Run against", "Largest relative change in loss"], rows)


def _job(compilation: Compilation) -> tuple[str, int, str]:
    return compilation.device, compilation.devices, compilation.model


def _drift(evidence: Evidence) -> dict[str, float]:
    on_the_cpu = evidence.proofs.drift if evidence.proofs else {}
    on_device = evidence.device_proofs.drift if evidence.device_proofs else {}
    return on_the_cpu | {f"{name}, on the device": each for name, each in on_device.items()}


def _from_to(old: object, new: object) -> str:
    if new is None:
        return "not counted"
    return f"{'no record' if old is None else old} → {new}"
