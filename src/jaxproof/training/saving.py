"""Saves a run's checkpoints in the background, one at a time."""

import logging
import math
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Self

from jaxproof.checkpoint import retention
from jaxproof.checkpoint.shards import Shards
from jaxproof.checkpoint.writing import write_checkpoint
from jaxproof.errors import JaxproofError
from jaxproof.hosts import Hosts
from jaxproof.training import persistence, provenance, room
from jaxproof.training.divergence import DivergedError
from jaxproof.training.job import Job
from jaxproof.training.run_folder import RunFolder
from jaxproof.training.state import TrainState, largest_value, to_arrays

log = logging.getLogger(__name__)

_OVERFLOWS = 2.0**64  # Its square is beyond float32.


class Saver:
    """Leaving the block waits for the save in flight, unless the user won't wait."""

    def __init__(self, run: RunFolder, job: Job, hosts: Hosts, state: TrainState):
        self._run, self._job, self._hosts = run, job, hosts
        self._thread = threading.Thread()
        self._error: BaseException | None = None
        self._is_abandoned = False
        self._began = time.monotonic()
        self._limit = max(_OVERFLOWS, 2 * float(largest_value(state)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        # After a surprise on one of many hosts, the others may never do their part.
        is_shared = error is None or isinstance(error, JaxproofError)
        if isinstance(error, KeyboardInterrupt) or not (is_shared or self._hosts.count == 1):
            self._is_abandoned = True
        if self._thread.is_alive() and (is_shared or self._hosts.count == 1):
            self._thread.join()
        if self._error is not None and not self._is_abandoned:
            if error is None:
                raise self._error
            log.warning("%s", self._error)

    @property
    def has_failed(self) -> bool:
        return self._error is not None

    def is_due(self, step: int) -> bool:
        """The clock waits for the save in flight, so that slow storage never holds steps up."""
        since = 0 if self._thread.is_alive() else time.monotonic() - self._began
        return self._job.config.checkpoint.is_due(step, timedelta(seconds=since))

    def wait(self) -> None:
        """Until the save in flight has committed. Raises if it failed."""
        if self._thread.is_alive():
            self._thread.join()
        if (error := self._error) is not None:
            self._error = None
            raise error

    def save(self, state: TrainState, *, wait: bool = False) -> None:
        self.wait()
        step, largest = int(state.step), float(largest_value(state))
        if not math.isfinite(largest) or largest > self._limit:  # Its loss came before its update.
            raise DivergedError(step, "its update made the weights overflow", self._job.config)
        shards = {name: Shards.of(array) for name, array in to_arrays(state).items()}
        if not wait:
            is_tight = 2 * sum(each.nbytes for each in shards.values()) > room.spare_memory()
            if wait := any(self._hosts.gather(is_tight)):
                log.info("There is no memory for a copy of the state, so steps wait for the save.")
        if not wait:
            shards = {name: each.detached() for name, each in shards.items()}
        self._began = time.monotonic()
        work = partial(self._write, step, shards)
        self._thread = threading.Thread(target=self._attempt, args=[work], daemon=True)
        self._thread.start()
        if wait:
            self.wait()

    def _attempt(self, work: Callable[[], None]) -> None:
        try:
            work()
        except BaseException as error:
            self._error = error

    def _write(self, step: int, shards: dict[str, Shards]) -> None:
        run, hosts = self._run, self._hosts.on("saves")
        folder = retention.step_folder(run.checkpoints, step)
        digest = write_checkpoint(
            folder,
            shards,
            *persistence.beside_the_arrays(self._job, step),
            hosts=hosts,
            first=run.flush,  # So that a checkpoint is never ahead of the logs.
            check=self._check,
        )
        shards.clear()
        hosts.lead(partial(self._tidy, step, digest))

    def _tidy(self, step: int, digest: str) -> None:
        provenance.record_state(self._run.provenance, step, digest)
        retention.prune(self._run.checkpoints, self._job.config.checkpoint.keep)

    def _check(self) -> None:
        if self._is_abandoned:
            raise JaxproofError("it was interrupted")
        self._run.check_claim()
