"""Locks a folder against other writers: with a file lock on a disk, and a lease in a bucket."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from jaxproof.io import files
from jaxproof.io.buckets import BucketError, BucketPath
from jaxproof.io.errors import InputError, JaxproofError
from jaxproof.io.files import LOCK_NAME

log = logging.getLogger(__name__)

_RENEWAL_SECONDS = 3.0  # Google Cloud Storage allows one write a second to an object.
_RENEWALS_TO_EXPIRE = 4


@contextmanager
def lock(folder: Path | BucketPath, holder: str) -> Iterator[Callable[[], None]]:
    """Lock a folder to write inside it, or raise that another `holder` is writing there.

    The lock ends when its process dies. In a bucket it can also be lost to a network outage, so
    call the function that this yields before each write: it raises if that has happened.
    """
    if isinstance(folder, BucketPath):
        with _Lease(folder, holder).held() as check:
            yield check
        return
    lock_file = folder / LOCK_NAME
    is_new = not folder.exists()
    try:
        held = _acquire(lock_file, folder, holder)
    except OSError as error:
        raise InputError(f"output: can't write to {folder}: {error.strerror}.") from None
    with held:
        try:
            yield lambda: None  # The operating system never takes a file lock away.
        finally:
            # Work that was refused before it wrote anything leaves no folder behind.
            if is_new and set(folder.iterdir()) <= {lock_file}:
                lock_file.unlink(missing_ok=True)
                folder.rmdir()


@contextmanager
def lock_to_replace(folder: Path | BucketPath, holder: str) -> Iterator[Callable[[], None]]:
    """Like `lock`, for a folder that will be replaced as a whole."""
    if isinstance(folder, BucketPath):  # Objects are replaced one by one, so the lease survives.
        with lock(folder, holder) as check:
            yield check
        return
    # The lock file is beside the folder, since one inside would be replaced with it.
    lock_file = files.hidden(folder, "lock")
    with _acquire(lock_file, folder, holder):
        try:
            files.recover(folder)
            yield lambda: None
        finally:
            lock_file.unlink(missing_ok=True)


def _acquire(lock_file: Path, folder: Path, holder: str) -> AbstractContextManager[object]:
    from filelock import FileLock, Timeout  # It imports asyncio, which slows every command.

    try:
        return FileLock(lock_file, timeout=0).acquire()
    except Timeout:
        raise _locked_error(folder, holder) from None


def _locked_error(folder: Path | BucketPath, holder: str) -> InputError:
    return InputError(f"Another {holder} is writing to {folder}.")


class _Lease:
    """A lock object that its holder keeps rewriting. If it stops changing, the holder has died.

    A newcomer watches the object rather than reading a time from it, so clocks need not agree.
    """

    def __init__(self, folder: BucketPath, holder: str):
        self._folder = folder
        self._holder = holder
        self._path = folder / LOCK_NAME
        self._token = os.urandom(8).hex().encode()
        self._renewed_at = 0.0
        self._renewing = threading.Lock()
        self._released = threading.Event()

    @contextmanager
    def held(self) -> Iterator[Callable[[], None]]:
        if not self._write(self._wait_for_expiry()):
            if self._path.is_file():
                raise _locked_error(self._folder, self._holder)
            # tensorstore reports a missing bucket as a conditional write that failed.
            raise InputError(f"Can't write to {self._folder}. Check that the bucket exists.")
        threading.Thread(target=self._keep_renewing, daemon=True).start()
        try:
            yield self._check
        finally:
            self._released.set()
            if self._is_fresh():  # If not, the server is down or the lease is someone else's.
                with suppress(BucketError), self._renewing:
                    self._path.unlink()

    def _wait_for_expiry(self) -> bytes | None:
        """The version of a lease that has expired, or None if there is no lease."""
        version = self._path.version()
        if version is None:
            return None
        log.info(
            "Waiting to see whether the %s that locked %s is alive.", self._holder, self._folder
        )
        for _ in range(2 * _RENEWALS_TO_EXPIRE):
            time.sleep(_RENEWAL_SECONDS / 2)
            current = self._path.version()
            if current is None:
                return None
            if current != version:
                raise _locked_error(self._folder, self._holder)
        return version

    def _keep_renewing(self) -> None:
        while not self._released.wait(_RENEWAL_SECONDS):
            with suppress(JaxproofError):  # The next check reports it.
                self._renew()

    def _check(self) -> None:
        if not self._is_fresh():
            self._renew()

    def _is_fresh(self) -> bool:
        """Whether it is too soon for anyone to have taken over, with half the time to spare."""
        return time.monotonic() - self._renewed_at < _RENEWAL_SECONDS * _RENEWALS_TO_EXPIRE / 2

    def _renew(self) -> None:
        # If the reply to a write is lost, the client's retry fails its condition though the write
        # happened. So a failed write proves nothing, and the token decides whose lease it is.
        while (version := self._path.version()) and self._is_ours():
            with self._renewing:
                if self._released.is_set() or self._write(version):
                    return
        raise JaxproofError(f"Another {self._holder} has taken over {self._folder}.")

    def _is_ours(self) -> bool:
        with suppress(FileNotFoundError):
            return self._path.read_bytes().startswith(self._token)
        return False

    def _write(self, version: bytes | None) -> bool:
        # S3's version is a hash of the content, so the time is there to make each write differ.
        now = time.monotonic()
        is_written = self._path.replace_version(version, b"%s %f\n" % (self._token, now))
        if is_written:
            self._renewed_at = now
        return is_written
