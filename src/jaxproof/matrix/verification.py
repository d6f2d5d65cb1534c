"""Takes a cell up the rungs, and returns the evidence."""

import logging
import sys
import time
from contextlib import redirect_stdout
from datetime import UTC, datetime
from typing import Any

from jaxproof.cells.cell import Accelerator, Cell
from jaxproof.cells.evidence import RUNGS, Evidence, RungName, RunnerName, failed, not_run, passed
from jaxproof.cells.project import Project
from jaxproof.errors import InputError, JaxproofError, UnavailableError, listing
from jaxproof.matrix import runners
from jaxproof.matrix.inventory import Inventory, hardware, take_inventory
from jaxproof.matrix.locking import check_lock
from jaxproof.matrix.oracle import Oracle
from jaxproof.matrix.proving import prove, prove_on_device
from jaxproof.matrix.runners.environment import Environment
from jaxproof.matrix.runners.interpreter import native

log = logging.getLogger(__name__)


class _Findings:
    """Evidence as it is gathered. A rung that is never reached stays `not_run`."""

    def __init__(self, project: Project, **facts: Any):
        self._project, self._started = project, time.monotonic()
        self.rungs = dict.fromkeys(RUNGS, not_run("An earlier rung failed."))
        self.facts: dict[str, Any] = facts | {"source_sha256": project.source_digest()}

    def prove(self, environment: Environment, accelerator: Accelerator, use_oracle: bool) -> None:
        log.info("Running the proofs in %s.", self.facts["cell"])
        project, rungs = self._project, self.rungs
        with redirect_stdout(sys.stderr):
            oracle = Oracle.build(project) if use_oracle else None
            rungs["proved"], self.facts["proofs"] = prove(project, environment, oracle)
            if accelerator == "cpu":
                rungs["ran_on_device"] = rungs["proved"]
                unchecked = "A CPU cell has no accelerator."
            else:
                on_device = prove_on_device(project, environment, oracle)
                rungs["ran_on_device"], self.facts["device_proofs"] = on_device
                unchecked = "This version of jaxproof has no such check."
        self.skip(unchecked, "libraries", "compiled")

    def skip(self, reason: str, *names: RungName) -> None:
        self.rungs.update(dict.fromkeys(names, not_run(reason)))

    def evidence(self) -> Evidence:
        return Evidence(
            **self.facts,
            rungs=self.rungs,
            hardware=hardware(),
            date=datetime.now(UTC).isoformat(timespec="seconds"),
            seconds=round(time.monotonic() - self._started, 1),
        )


def verify(project: Project, cell: Cell, runner: RunnerName, *, use_oracle: bool) -> Evidence:
    """Raises `UnavailableError`, and so gives no evidence, if the fault is this machine's."""
    lock = project.lock(cell.name)
    if runner == "native" and (
        departures := take_inventory(native()).departures(cell, lock.pins())
    ):
        title = f"This interpreter is not {cell.name}. To verify it as it is, name no cell."
        raise InputError(listing(title, departures, limit=5))

    found = _Findings(
        project,
        cell=cell.name,
        accelerator=cell.accelerator,
        jax=cell.jax,
        python=cell.python,
        runner=runner,
        lock_sha256=lock.digest,
    )
    found.rungs["locked"] = check_lock(project, cell)
    if found.rungs["locked"].result == "failed":
        return found.evidence()

    try:
        environment = runners.build(project, cell, runner)
        inventory = take_inventory(environment)
        found.facts.update(image=environment.image, python=inventory.python)
        if departures := inventory.departures(cell, lock.pins()):
            raise JaxproofError(listing("What was built is not the lock:", departures, limit=5))
    except UnavailableError:
        raise
    except JaxproofError as error:
        found.rungs["built"] = failed(str(error))
        return found.evidence()
    found.rungs["built"] = passed()
    found.prove(environment, cell.accelerator, use_oracle)
    return found.evidence()


def verify_this_interpreter(project: Project, *, use_oracle: bool) -> Evidence:
    """Evidence for a row of its own, under the versions that are really installed."""
    inventory = take_inventory(native())
    found = _Findings(
        project,
        cell=_row_name(inventory),
        accelerator=inventory.accelerator,
        jax=inventory.packages["jax"],
        python=inventory.python,
        runner="native",
        lock_sha256=None,
        packages=inventory.packages,
    )
    found.skip("No lock describes this interpreter.", "locked", "built")
    found.prove(native(), inventory.accelerator, use_oracle)
    return found.evidence()


def _row_name(inventory: Inventory) -> str:
    if "jax" not in inventory.packages:
        raise InputError(f"The native runner needs JAX, and {sys.executable} has none.")
    return (
        f"native-{inventory.accelerator}-jax{inventory.packages['jax']}-py{inventory.minor_python}"
    )
