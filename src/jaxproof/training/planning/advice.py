"""What a run says when memory is short: before its first step, and after it has run out."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from jaxproof.errors import JaxproofError, first_line, listing
from jaxproof.training.planning.gauges import Estimator
from jaxproof.training.planning.remedies import gibibytes, remedies
from jaxproof.training.planning.workload import MARGIN, Workload

log = logging.getLogger(__name__)

_PLAN = "`jaxproof plan CONFIG --device local` shows where the memory goes."
_SIGNS = ("RESOURCE_EXHAUSTED", "Out of memory", "out of memory")


def warn_if_too_large(workload: Workload) -> None:
    """On a CPU there may be no error to explain, since the system just kills the process."""
    if not Estimator().fits(workload):
        log.warning("%s", _advice(f"The job is not expected to fit. {_sizes(workload)}", workload))


@contextmanager
def explaining_shortage(workload: Workload) -> Iterator[None]:
    """Raise what to change, in place of an error that says that memory ran out."""
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:
        if not isinstance(error, MemoryError) and not any(sign in str(error) for sign in _SIGNS):
            raise
        title = f"Memory ran out: {first_line(error)[:200].rstrip('.')}.\n{_sizes(workload)}"
        if Estimator().fits(workload):
            title += " So the estimate is low, or another program holds memory."
            # Only what is clearly smaller than the job that has failed is worth trying.
            step, need = workload.step, Estimator().expected(workload)
            passes = {"train.micro_batch_size": step.micro_batch_size}
            workload = workload.changed(passes | {"train.rematerialize": step.rematerialize})
            workload = replace(workload, capacity=int(MARGIN * need))
        raise JaxproofError(_advice(title, workload)) from error


def _sizes(workload: Workload) -> str:
    need, have = gibibytes(Estimator().expected(workload)), gibibytes(workload.capacity)
    where = "the machine" if workload.sharding.device.platform == "cpu" else "each device"
    return f"It needs an estimated {need}, and {where} has {have} for it."


def _advice(title: str, workload: Workload) -> str:
    if found := remedies(workload, Estimator(), adapters=isinstance(workload.config.model, str)):
        return f"{listing(f'{title} Try one of these:', [str(each) for each in found])}\n{_PLAN}"
    return f"{title} No one setting saves enough: use more memory, or a smaller model.\n{_PLAN}"
