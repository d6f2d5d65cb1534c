"""When a trainer has taken enough steps, and what they show."""

from itertools import pairwise

from jaxproof.matrix.watching import Line, Watched
from speed.results import Saving, TimedStep, Training

_FEWEST, _MOST, _SECONDS = 2, 50, 8  # Of the steps after the first.
_LONG_STEP = 15  # Seconds. One such step evens out as much noise as many short ones.
_SAVES = 2


def has_started(lines: list[Line]) -> bool:
    return bool(lines)


def is_timed(lines: list[Line], at_least: float = _SECONDS) -> bool:
    seconds = lines[-1]["at"] - lines[0]["at"] if lines else 0
    return len(lines) > _MOST or seconds >= (at_least if len(lines) > _FEWEST else _LONG_STEP)


def is_briefly_timed(lines: list[Line]) -> bool:
    return is_timed(lines, _SECONDS / 2)


def has_saved(lines: list[Line]) -> bool:
    """The first save's clock runs while the step compiles, so it may come early."""
    if not lines or lines[-1]["saves"] < _SAVES:
        return False
    return lines[-1]["at"] - lines[0]["at"] >= 60 * _SAVES


def time_to_beat(rival: Training) -> float | None:
    """A precision that takes longer than this is the slower one, perhaps many times over."""
    if rival.outcome != "measured":
        return None
    timed = max(sum(rival.step_seconds), _SECONDS) + max(rival.step_seconds)
    return 1.5 * rival.first_step_seconds + timed


def training(watched: Watched, precision: str | None) -> Training:
    lines = watched.lines
    on_device = lines[-1].get("device_bytes") if lines else None
    losses = [line["loss"] for line in lines]
    has_diverged = watched.outcome == "measured" and None in losses
    return Training(
        outcome="failed" if has_diverged else watched.outcome,
        reason="A loss was not finite." if has_diverged else watched.reason,
        precision=precision,
        first_step_seconds=round(lines[0]["at"], 3) if lines else None,
        step_seconds=[round(end["at"] - start["at"], 6) for start, end in pairwise(lines)],
        losses=[loss and round(loss, 5) for loss in losses],
        peak_bytes=on_device or watched.resident_bytes,
        resident_bytes=watched.resident_bytes,
    )


def saving(watched: Watched) -> Saving:
    steps = [
        TimedStep(
            seconds=round(end["clock"] - start["clock"], 6),
            compiled_seconds=round(end["compiled_seconds"], 6),
            is_saving=end["is_saving"],
        )
        for start, end in pairwise(watched.lines)
    ]
    if watched.outcome == "measured" and all(step.is_saving for step in steps):
        return Saving(outcome="failed", reason="No step was taken without a save in flight.")
    saves = watched.lines[-1]["saves"] if steps else 0
    return Saving(outcome=watched.outcome, reason=watched.reason, saves=saves, steps=steps)
