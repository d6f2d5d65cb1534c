"""Shows progress: as a bar on a terminal or in a notebook, and as occasional lines elsewhere."""

import logging
import sys
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from rich import progress
from rich.console import Console

from jaxproof.io.logs import in_notebook

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 10

_SECONDS_BETWEEN_REDRAWS = 0.1
_STEPS_AVERAGED = 50


class Meter:
    """A bar up to `total` with `columns` beside it, for the length of a `with` block."""

    def __init__(
        self, total: int, *columns: progress.ProgressColumn, transient: bool, is_shown: bool = True
    ):
        has_widgets = in_notebook() and find_spec("ipywidgets") is not None  # rich draws in one.
        self._bar = progress.Progress(
            progress.BarColumn(),
            *columns,
            console=Console(stderr=True, force_jupyter=has_widgets),
            transient=transient,
            # While rich's thread redraws a widget, whatever we print goes into it and is erased.
            auto_refresh=not has_widgets,
            disable=not (is_shown and (has_widgets or sys.stderr.isatty())),
            redirect_stdout=not has_widgets,
            redirect_stderr=not has_widgets,
        )
        self._task = self._bar.add_task("", total=total)
        self._total = total
        self._is_shown = is_shown
        self._last_line = self._last_redraw = time.monotonic()

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def _update(self, **fields: Any) -> None:
        self._bar.update(self._task, **fields)
        now = time.monotonic()
        if not self._bar.live.auto_refresh and now - self._last_redraw >= _SECONDS_BETWEEN_REDRAWS:
            self._last_redraw = now
            self._bar.refresh()

    def _is_line_due(self, *, regardless: bool = False) -> bool:
        """Whether to log now, in place of the bar. `regardless` of how recent the last line is."""
        now = time.monotonic()
        if is_due := regardless or now - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = now
        return is_due and self._is_shown and self._bar.disable


class ReadingProgress(Meter):
    def __init__(self, paths: Sequence[Path]):
        self._paths, self._sizes = paths, [path.stat().st_size for path in paths]
        columns = progress.DownloadColumn(), progress.TimeRemainingColumn()
        super().__init__(max(sum(self._sizes), 1), *columns, transient=True)
        self._before = 0

    def each(self) -> Iterator[Path]:
        for path, size in zip(self._paths, self._sizes, strict=True):
            yield path
            self._before += size

    def show(self, done: int) -> None:
        """`done` counts the bytes of the file that `each` gave last."""
        done += self._before
        self._update(completed=done)
        if self._is_line_due():
            megabytes = f"{self._total / 1e6:,.0f}"
            log.info("Tokenized %d%% of %s MB.", 100 * done / self._total, megabytes)


class CountingProgress(Meter):
    """For a pass over `total` batches. `line` is logged with how many are done, and the total."""

    def __init__(self, line: str, total: int, *, is_shown: bool = True):
        columns = progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
        super().__init__(total, *columns, transient=True, is_shown=is_shown)
        self._line = line

    def show(self, done: int) -> None:
        self._update(completed=done)
        if self._is_line_due():
            log.info(self._line, done, self._total)


class Progress(Meter):
    def __init__(self, first_step: int, steps: int, *, is_shown: bool = True):
        columns = progress.MofNCompleteColumn(), progress.TextColumn("{task.description}")
        super().__init__(steps, *columns, transient=False, is_shown=is_shown)
        # Ends of recent steps. The first step's start is left out, since that step compiles.
        self._times: deque[float] = deque(maxlen=_STEPS_AVERAGED)
        self._bar.update(self._task, description="compiling", completed=first_step)

    def show(self, metrics: Mapping[str, Any]) -> None:
        step, now = metrics["step"], time.monotonic()
        self._times.append(now)
        loss = "skipped" if "skipped" in metrics else f"loss {metrics['loss']:.4f}"
        status = f"{loss}, {metrics['tokens_per_second']:,.0f} tokens/s"
        if metrics.get("accuracy") is not None:
            status += f", accuracy {metrics['accuracy']:.2f}"
        if "mfu" in metrics:
            status += f", {metrics['mfu']:.1%} MFU"
        if len(self._times) > 1:
            pace = (now - self._times[0]) / (len(self._times) - 1)
            status += f", {timedelta(seconds=round(pace * (self._total - step)))} left"
        self._update(completed=step, description=status)
        if self._is_line_due(regardless=len(self._times) == 1 or step == self._total):
            log.info("Step %d/%d: %s", step, self._total, status)
