"""A run's best step by validation loss, and early stopping.

Both are computed from validation.jsonl alone, so a resumed run decides as an uninterrupted one.
"""

import math

from jaxproof.checkpoint import retention
from jaxproof.io.errors import InputError
from jaxproof.io.storage import Location
from jaxproof.models.context import Precision
from jaxproof.runs.folder import RunFolder


class Losses(dict[int, float]):
    """The validation loss at each step, all on the same data."""

    @property
    def best_step(self) -> int | None:
        """The step with the lowest loss. Ties go to the earliest."""
        return min(sorted(self), key=self.__getitem__, default=None)

    def has_stalled(self, patience: int | None) -> bool:
        """Early stopping: whether `patience` validations in a row have not beaten the best."""
        best = self.best_step
        if patience is None or best is None:
            return False
        return sum(step > best for step in self) >= patience


def validation_history(run: RunFolder, until: int) -> dict[str, Losses]:
    """Losses up to step `until`, by the digest of their validation data, the most recent last."""
    found: dict[str, Losses] = {}
    for line in run.validation:
        if line["step"] <= until:
            losses = found.pop(line["data"], Losses())  # Putting it back moves it to the end.
            losses[line["step"]] = line["loss"]
            found[line["data"]] = losses
    return found


def validation_precision(
    run: RunFolder, data: str | None = None, until: float = math.inf
) -> Precision | None:
    """That of the latest validation up to step `until`, on any data or that with this digest."""
    lines = [x for x in run.validation if data in (None, x["data"]) and x["step"] <= until]
    # A run validated in float32 before its lines said so.
    return lines[-1].get("precision", "float32") if lines else None


def steps_to_keep(run: RunFolder, until: int) -> list[int]:
    """The best step on each validation set, so that changing that data deletes no checkpoint."""
    bests = (losses.best_step for losses in validation_history(run, until).values())
    return [step for step in bests if step is not None]


def best_checkpoint(run: RunFolder) -> Location:
    """The checkpoint with the lowest loss on the validation data that the run used last."""
    saved = retention.by_step(run.checkpoints)
    if not saved:
        raise InputError(f"{run.path} is not a run that has checkpoints, so it has no best one.")
    # Steps after the newest checkpoint are still under way, or will be taken again.
    by_data = validation_history(run, until=max(saved))
    losses = next(reversed(by_data.values()), Losses())
    step = losses.best_step
    if step is None:
        raise InputError(
            f"{run.path} has no validation loss to choose a best checkpoint by. "
            "Train with data.validation."
        )
    if step in saved:
        return saved[step]
    if _is_the_start(run, step):
        raise InputError(
            f"No step of {run.path} improved on the model that it started from, whose validation "
            f"loss is {losses[step]:.4f}. Use that model, or name a checkpoint."
        )
    raise InputError(
        f"The best step of {run.path} is {step}, which has no checkpoint. "
        f"Name one of those in {run.checkpoints}."
    )


def _is_the_start(run: RunFolder, step: int) -> bool:
    """Whether the run had trained nothing by `step`. With `init_from`, that need not be 0."""
    return step < next((line["step"] for line in run.metrics), 1)
