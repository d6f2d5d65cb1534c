"""Asynchronous checkpointing: one save at a time, on a thread, while the steps go on."""

import logging
import threading
from collections.abc import Callable, Sequence
from typing import Self

from jaxproof.checkpoint.arrays import Shards
from jaxproof.distributed.hosts import Hosts
from jaxproof.io.errors import JaxproofError
from jaxproof.io.hardware import spare_memory

log = logging.getLogger(__name__)


class BackgroundSaver:
    """Leaving the `with` block waits for the save in flight. After Ctrl-C, it aborts that save."""

    def __init__(self, hosts: Hosts):
        self.hosts = hosts
        self._thread = threading.Thread()
        self._error: BaseException | None = None
        self._is_abandoned = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        # Our own errors reach every host. After any other, the rest may never write their shards.
        can_finish = error is None or isinstance(error, JaxproofError) or self.hosts.count == 1
        if isinstance(error, KeyboardInterrupt) or not can_finish:
            self._is_abandoned = True
        if self.is_busy and can_finish:
            self._thread.join()
        if self._error is not None and not self._is_abandoned:
            if error is None:
                raise self._error
            log.warning("%s", self._error)

    @property
    def is_busy(self) -> bool:
        return self._thread.is_alive()

    @property
    def has_failed(self) -> bool:
        return self._error is not None

    def start(self, writes: Sequence[Callable[[], None]], *, wait: bool = False) -> None:
        """Call each of `writes` in turn, after the save in flight."""
        self.wait()
        self._thread = threading.Thread(name="saver", target=self._attempt, args=[writes])
        self._thread.daemon = True
        self._thread.start()
        if wait:
            self.wait()

    def wait(self) -> None:
        """Until the save in flight has committed. Raises if it failed."""
        if self.is_busy:
            self._thread.join()
        error, self._error = self._error, None
        if error is not None:
            raise error

    def copy_to_host(self, shards: dict[str, Shards]) -> bool:
        """The next step reuses the state's buffers. Returns whether every host had room to copy."""
        lacks_memory = 2 * sum(each.nbytes for each in shards.values()) > spare_memory()
        if any(self.hosts.gather(lacks_memory)):
            log.info("There is no memory for a copy of the state, so steps wait for the save.")
            return False
        shards.update({name: each.detached() for name, each in shards.items()})
        return True

    def check_not_abandoned(self) -> None:
        """A write calls this before each file, so that it can be aborted."""
        if self._is_abandoned:
            raise JaxproofError("it was interrupted")

    def _attempt(self, writes: Sequence[Callable[[], None]]) -> None:
        try:
            for write in writes:
                write()
        except BaseException as error:
            self._error = error
