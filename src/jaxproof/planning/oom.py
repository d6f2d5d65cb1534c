"""What to change when a job is out of memory (OOM). Every suggestion has been checked to fit."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from jaxproof.config.schema import LoraConfig, MeshConfig, OptimizerConfig
from jaxproof.io.errors import InputError, JaxproofError, first_line, listing
from jaxproof.planning.devices import DEVICES, MEMORY_FRACTION, Machine, by_kind
from jaxproof.planning.estimates import FormulaEstimator
from jaxproof.planning.topology import AbstractSharding
from jaxproof.planning.workload import MAX_MEMORY_FRACTION, REMATERIALIZATIONS, Workload

log = logging.getLogger(__name__)

_MAX_REMEDIES = 4
_LARGER_MEMORY_FRACTION = 0.9
_MIN_SEQ_LEN = 128
_OOM_SIGNS = ("RESOURCE_EXHAUSTED", "Out of memory", "out of memory")
_SEE_THE_PLAN = "`jaxproof plan CONFIG --device local` shows where the memory goes."

# Command-line words, each with the workload that they make. The mildest comes first.
_Candidates = Iterable[tuple[str, Workload]]


@dataclass(frozen=True)
class MemoryRemedy:
    """One change that makes a job fit."""

    change: str  # Words to add to the command line, or an environment variable.
    effect: str
    peak_bytes: int

    def __str__(self) -> str:
        return f"{self.change}: {self.effect} ({gibibytes(self.peak_bytes)})"


def remedies(
    workload: Workload, estimator: FormulaEstimator, *, lora: bool = True
) -> list[MemoryRemedy]:
    """A few changes that would each fit. Those that affect the result least come first."""
    kinds: dict[str, Callable[[Workload], _Candidates]] = {
        "the same batch, with more gradient accumulation or activation checkpointing": _accumulated,
        "JAX takes more of the GPU, which nothing else may then use": _larger_memory_fraction,
        "FSDP, so each device holds less of the state": _fully_sharded,
        "mixed precision": _mixed_precision,
        "more devices": _more_devices,
        "only LoRA adapters are trained": _lora if lora else lambda _: (),
        "QLoRA, so the frozen base takes 4 bits a weight": _qlora if lora else lambda _: (),
        "an optimizer with almost no state, which needs its own learning rate": _adafactor,
        "shorter sequences": _shorter_sequences,
        "a larger device": _larger_device,
    }
    found = []
    for effect, candidates in kinds.items():
        for change, changed in candidates(workload):
            if estimator.fits(changed):
                found.append(MemoryRemedy(change, effect, estimator.expected_peak(changed)))
                break
        if len(found) == _MAX_REMEDIES:  # Each further one may take a compilation.
            break
    return found


def warn_if_too_large(workload: Workload) -> None:
    """On a CPU there may be no error to explain, since the system just kills the process."""
    if workload.estimated_peak > workload.capacity:
        log.warning("%s", _advice(f"The job is not expected to fit. {_sizes(workload)}", workload))


@contextmanager
def explaining_oom(workload: Workload) -> Iterator[None]:
    """Replace an out-of-memory error within the block by one that says what to change."""
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:
        is_oom = isinstance(error, MemoryError) or any(sign in str(error) for sign in _OOM_SIGNS)
        if not is_oom:
            raise
        title = f"Memory ran out: {first_line(error)[:200].rstrip('.')}.\n{_sizes(workload)}"
        if workload.estimated_peak <= workload.capacity:
            title += " So the estimate is low, or another program holds memory."
            # Only what is clearly smaller than the job that has failed is worth trying.
            step = workload.step
            workload = workload.with_micro_batch(step.micro_batch_size, step.rematerialize)
            workload = replace(
                workload, capacity=int(MAX_MEMORY_FRACTION * workload.estimated_peak)
            )
        raise JaxproofError(_advice(title, workload)) from error


def gibibytes(size: int) -> str:
    return f"{size / 2**30:.1f} GiB"


def _sizes(workload: Workload) -> str:
    needed, available = gibibytes(workload.estimated_peak), gibibytes(workload.capacity)
    where = "the machine" if workload.sharding.device.platform == "cpu" else "each device"
    return f"It needs an estimated {needed}, and {where} has {available} for it."


def _advice(title: str, workload: Workload) -> str:
    # LoRA is of no use on random weights. A plan still offers it, since its sizes may stand for a
    # pretrained model.
    is_pretrained = isinstance(workload.config.model, str)
    found = remedies(workload, FormulaEstimator(), lora=is_pretrained)
    if found:
        advice = listing(f"{title} Try one of these:", [str(remedy) for remedy in found])
    else:
        advice = f"{title} No one setting saves enough: use more memory, or a smaller model."
    return f"{advice}\n{_SEE_THE_PLAN}"


def _accumulated(workload: Workload) -> _Candidates:
    step = workload.step
    for rematerialize in REMATERIALIZATIONS[REMATERIALIZATIONS.index(step.rematerialize) :]:
        for size in workload.micro_batch_sizes(step.micro_batch_size):
            if (size, rematerialize) != (step.micro_batch_size, step.rematerialize):
                yield _pinned(workload, size, rematerialize)


def _larger_memory_fraction(workload: Workload) -> _Candidates:
    sharding = workload.sharding
    is_absent = isinstance(sharding, AbstractSharding)
    device = sharding.device if is_absent else by_kind(sharding.device.device_kind)
    if device is None or device.capacity() != workload.capacity:  # Something else limits it.
        return
    capacity = device.capacity(_LARGER_MEMORY_FRACTION)
    if capacity > workload.capacity:
        change = f"{MEMORY_FRACTION}={_LARGER_MEMORY_FRACTION}"
        yield from _variants(workload, change, capacity=capacity)


def _fully_sharded(workload: Workload) -> _Candidates:
    if workload.config.mesh == MeshConfig():  # The default has as much FSDP as the model allows.
        return
    architecture, sharding = workload.step.architecture, workload.sharding
    if isinstance(sharding, AbstractSharding):
        sharding = AbstractSharding.of(sharding.machine, architecture, MeshConfig())
    else:
        sharding = sharding.fitted(architecture)
    if sharding != workload.sharding:
        yield from _variants(workload, "--mesh null", {"mesh": MeshConfig()}, sharding=sharding)


def _mixed_precision(workload: Workload) -> _Candidates:
    auto = workload.changed({"train.precision": "auto"}).step.precision
    if workload.step.precision == "float32" and auto != "float32":
        yield from _variants(workload, f"--train.precision {auto}", {"train.precision": auto})


def _lora(workload: Workload) -> _Candidates:
    config = workload.config
    if config.lora is None and not config.model_overrides and config.train.init_from is None:
        yield from _variants(workload, "--lora.rank 16", {"lora": LoraConfig(rank=16)})


def _qlora(workload: Workload) -> _Candidates:
    config = workload.config
    can_adapt = config.lora or not (config.model_overrides or config.train.init_from)
    if can_adapt and not workload.step.quantized:
        lora = (config.lora or LoraConfig()).model_copy(update={"quantize": "nf4"})
        yield from _variants(workload, "--lora.quantize nf4", {"lora": lora})


def _adafactor(workload: Workload) -> _Candidates:
    optimizer = workload.config.optimizer
    if optimizer.name != "adafactor" and workload.config.lora is None:
        change = "--optimizer.name adafactor"
        if "betas" in optimizer.model_fields_set:  # Adam's would give Adafactor momentum.
            change += " --optimizer.betas '[0,0.8]'"
        yield from _variants(workload, change, {"optimizer": OptimizerConfig(name="adafactor")})


def _shorter_sequences(workload: Workload) -> _Candidates:
    length = workload.seq_len // 2
    while length >= _MIN_SEQ_LEN:
        yield from _variants(workload, f"--data.seq_len {length}", {"data.seq_len": length})
        length //= 2


def _more_devices(workload: Workload) -> _Candidates:
    if isinstance(workload.sharding, AbstractSharding):
        device, number = workload.sharding.machine
        for factor in (2, 4, 8, 16, 32, 64):
            yield from _on_machine(workload, Machine(device, number * factor))


def _larger_device(workload: Workload) -> _Candidates:
    if isinstance(workload.sharding, AbstractSharding):
        device, number = workload.sharding.machine
        for other in DEVICES:
            if other.platform == device.platform and other.memory > device.memory:
                yield from _on_machine(workload, Machine(other, number))


def _on_machine(workload: Workload, machine: Machine) -> _Candidates:
    try:
        sharding = AbstractSharding.of(machine, workload.step.architecture, workload.config.mesh)
    except InputError:  # The config's mesh is not for that many devices.
        return
    capacity = machine.device.capacity()
    yield from _variants(workload, f"--device {machine}", sharding=sharding, capacity=capacity)


def _variants(
    workload: Workload, change: str, settings: dict[str, Any] | None = None, **fields: Any
) -> _Candidates:
    """The change alone, and then with the micro-batch that `auto` would choose after it."""
    changed = replace(workload.changed(settings or {}), **fields)
    yield change, changed
    auto = changed.with_micro_batch("auto", "auto").step
    if auto != changed.step:
        words, pinned = _pinned(changed, auto.micro_batch_size, auto.rematerialize)
        yield f"{change} {words}", pinned


def _pinned(workload: Workload, size: int, rematerialize: bool | str) -> tuple[str, Workload]:
    words = f"--train.micro_batch_size {size} --train.rematerialize {str(rematerialize).lower()}"
    return words, workload.with_micro_batch(size, rematerialize)
