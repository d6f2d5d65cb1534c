"""Only the leader builds a token cache. A host that doesn't share its disk is sent a copy."""

import base64
import logging
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock

from jaxproof import files
from jaxproof.data import cache
from jaxproof.hosts import Hosts

log = logging.getLogger(__name__)

_PIECE = 8 << 20  # bytes


def built_once(build: Callable[[], Path], hosts: Hosts) -> Path:
    """This host's folder of the cache that `build` makes on the leader."""
    folder = cache.home() / hosts.lead(lambda: build().name)
    # Hosts that share a disk take turns, so only the first of them is sent anything.
    while not all(hosts.gather(cache.is_whole(folder))):
        with ExitStack() as stack:
            stage, lock = None, FileLock(folder.with_suffix(".lock"), timeout=0)
            if _acquired(lock, stack) and not cache.is_whole(folder):
                log.info("Receiving the token cache from host 0.")
                stage = stack.enter_context(files.staged(folder))
            _send(folder, stage, hosts)
        hosts.gather(None)  # Every copy has its name by now.
    return folder


def _acquired(lock: FileLock, stack: ExitStack) -> bool:
    try:
        stack.enter_context(lock)
    except TimeoutError:
        return False
    return True


def _send(folder: Path, stage: Path | None, hosts: Hosts) -> None:
    sizes = hosts.lead(lambda: {path.name: path.stat().st_size for path in folder.iterdir()})
    for name, size in sizes.items():
        for start in range(0, size, _PIECE):
            piece = hosts.gather(_piece(folder / name, start) if hosts.is_leader else "")[0]
            if stage is not None:
                with (stage / name).open("ab") as file:
                    file.write(base64.b64decode(piece))


def _piece(path: Path, start: int) -> str:
    with path.open("rb") as file:
        file.seek(start)
        return base64.b64encode(file.read(_PIECE)).decode()
