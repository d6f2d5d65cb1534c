"""Finds the checkpoint to resume from, when the newest may be damaged."""

from jaxproof.checkpoint import retention
from jaxproof.checkpoint.manifest import DamagedError
from jaxproof.checkpoint.store import Checkpoint
from jaxproof.errors import JaxproofError, listing
from jaxproof.hosts import ALONE, Hosts
from jaxproof.storage import Location


def examine(folder: Location, hosts: Hosts = ALONE) -> tuple[Checkpoint | None, list[str]]:
    """One of a run's checkpoints if it is sound, and otherwise all that is wrong with it."""
    try:
        checkpoint = Checkpoint(folder)
    except DamagedError as error:
        return None, [error.problem]
    if (step := checkpoint.record.get("step")) != retention.step_of(folder):
        return None, [f"it holds step {step}"]
    problems = checkpoint.damage(hosts)
    return None if problems else checkpoint, problems


def newest_sound(
    parent: Location, hosts: Hosts = ALONE
) -> tuple[Checkpoint | None, dict[Location, str]]:
    """The checkpoint, and the first fault of each newer one. Nothing is changed.

    It is None only if `parent` has no checkpoint at all.
    """
    damaged: dict[Location, str] = {}
    for name in reversed(hosts.lead(lambda: [each.name for each in retention.committed(parent)])):
        checkpoint, problems = examine(parent / name, hosts)
        if checkpoint is not None:
            return checkpoint, damaged
        damaged[parent / name] = problems[0]
    if damaged:
        faults = [f"{folder.name}: {problem}" for folder, problem in damaged.items()]
        raise JaxproofError(
            listing(f"Every checkpoint in {parent} is damaged:", faults, limit=5)
            + "\nRestore one from a copy, or choose another output to start again."
        )
    return None, damaged
