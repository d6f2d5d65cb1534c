"""Shows loss, speed and time left: as a bar on a terminal, and as occasional lines elsewhere."""

import logging
import time
from collections import deque
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from rich import progress

from jaxproof.data.progress import Meter

log = logging.getLogger(__name__)

_STEPS_AVERAGED = 50


class Progress(Meter):
    def __init__(self, first_step: int, steps: int, *, is_shown: bool = True):
        columns = progress.MofNCompleteColumn(), progress.TextColumn("{task.description}")
        super().__init__(*columns, is_shown=is_shown)
        self._steps = steps
        # Ends of recent steps. The first step's start is left out, since that step compiles.
        self._times: deque[float] = deque(maxlen=_STEPS_AVERAGED)
        self._task = self._bar.add_task("compiling", total=steps, completed=first_step)

    def show(self, metrics: Mapping[str, Any]) -> None:
        step, now = metrics["step"], time.monotonic()
        self._times.append(now)
        loss = "skipped" if "skipped" in metrics else f"loss {metrics['loss']:.4f}"
        status = f"{loss}, {metrics['tokens_per_second']:,.0f} tokens/s"
        if "mfu" in metrics:
            status += f", {metrics['mfu']:.1%} MFU"
        if len(self._times) > 1:
            pace = (now - self._times[0]) / (len(self._times) - 1)
            status += f", {timedelta(seconds=round(pace * (self._steps - step)))} left"
        self._bar.update(self._task, completed=step, description=status)
        if self._takes_a_line(regardless=len(self._times) == 1 or step == self._steps):
            log.info("Step %d/%d: %s", step, self._steps, status)
