"""Ctrl-C and SIGTERM, for code that has children or half-made things to tidy away."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

_ECHO = 1.0  # Seconds. A terminal's Ctrl-C may reach us twice: directly, and through our parent.


@contextmanager
def exiting_on_sigterm() -> Iterator[None]:
    """So that gigabytes of half-built things are tidied away, as they are after Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, handler)


@contextmanager
def deferred() -> Iterator[list[int]]:
    """Yield a list, which Ctrl-C and SIGTERM are added to in place of ending the program.

    A second Ctrl-C interrupts as usual.
    """
    received: list[int] = []
    times: list[float] = []

    def note(number: int, _: object) -> None:
        received.append(number)
        times.append(time.monotonic())
        if number == signal.SIGINT and times[-1] - times[0] > _ECHO:
            raise KeyboardInterrupt

    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    handlers = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def obey(number: int) -> NoReturn:
    """End as a signal that was deferred would have ended us."""
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def wait_forwarding_signals(wait: Callable[[], int], send: Callable[[int], None]) -> int:
    """Wait for a child, and pass Ctrl-C and SIGTERM on to it.

    If one came, we exit once the child has, so an interruption is never taken for a result.
    """
    if threading.current_thread() is not threading.main_thread():
        return wait()
    received: list[int] = []

    def forward(number: int, _: object) -> None:
        received.append(number)
        send(number)

    handlers = {each: signal.signal(each, forward) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        code = wait()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if received:
        raise SystemExit(code or 128 + received[0])
    return code
