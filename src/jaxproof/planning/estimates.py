"""A step's memory by the compiler or by formula, its FLOPs, and the memory that a device has."""

from __future__ import annotations

import logging
import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from jaxproof.io.errors import first_line
from jaxproof.io.hardware import host_memory
from jaxproof.models.architecture import Architecture, is_matrix
from jaxproof.models.lora import Lora
from jaxproof.models.specs import DeltaNetSpec, HeadsSpec
from jaxproof.planning import ahead_of_time, devices, topology
from jaxproof.planning.ahead_of_time import BatchShape, CompiledStep
from jaxproof.planning.memory import Memory, cudnn_workspace, estimate, with_scratch
from jaxproof.planning.topology import AbstractSharding

if TYPE_CHECKING:
    from jaxproof.planning.workload import Workload
    from jaxproof.training.step import Step


log = logging.getLogger(__name__)

_ASSUMED_CAPACITY = 16 * 2**30  # Of an accelerator that is not in the table and doesn't say.
_CLEARLY_FITS = 0.5  # Below this fraction of the memory, an estimate is not worth compiling.
_TPU_OOM = re.compile(r"Used ([\d.]+)([MGT]) of [\d.]+[MGT] hbm")
_UNITS = {"M": 2**20, "G": 2**30, "T": 2**40}


def capacity_of(device: Any) -> int:
    """The bytes that a local `jax.Device` can use. A process's CPU devices all share this much."""
    if device.platform == "cpu":
        return host_memory()
    limit = (device.memory_stats() or {}).get("bytes_limit")
    listed = devices.by_kind(device.device_kind)
    if listed is None:
        return int(limit or _ASSUMED_CAPACITY)
    # The table's figure unless it is far too high, so that a run chooses what its plan showed.
    return int(limit) if limit and limit < 0.95 * listed.capacity() else listed.capacity()


class FormulaEstimator:
    """Tells a workload's memory at no cost."""

    def memory(self, workload: Workload) -> Memory:
        return workload.estimated_memory

    def expected_peak(self, workload: Workload) -> int:
        """The best figure that needs no further compilation."""
        return workload.estimated_peak

    def fits(self, workload: Workload) -> bool:
        return self.expected_peak(workload) <= workload.capacity

    def why_estimated(self, workload: Workload) -> str | None:
        """None if `memory` gives the compiler's figure for `workload`."""
        return "compiling was not asked for"

    def compiled(self, workload: Workload) -> CompiledStep | None:
        return None


class CompilingEstimator(FormulaEstimator):
    """Asks XLA. Where it can't compile, it falls back to the formula and keeps the reason."""

    def __init__(self) -> None:
        self._results: dict[tuple[Step, BatchShape], CompiledStep | str] = {}

    def memory(self, workload: Workload) -> Memory:
        compiled = self.compiled(workload)
        if compiled is None:
            return super().memory(workload)
        return _memory_of(compiled, workload.step, workload.batch)

    def expected_peak(self, workload: Workload) -> int:
        """The formula, corrected by its error on the nearest micro-batch that has been compiled."""
        step, batch = workload.step, workload.batch
        size = step.micro_batch_size
        compiled = {
            other.micro_batch_size: _memory_of(result, other, batch)
            for (other, shape), result in self._results.items()
            if shape == batch and isinstance(result, CompiledStep)
            if replace(other, micro_batch_size=size) == step
        }
        own = workload.estimated_memory
        if not compiled:
            return own.peak
        nearest = min(compiled, key=lambda other: abs(other - size))
        theirs = estimate(replace(step, micro_batch_size=nearest), batch)
        error = compiled[nearest].peak - theirs.peak
        # Both scalings lean towards a fit, since `fits` goes on to compile whatever seems to.
        if error > 0:
            scale = min(1.0, size / nearest)
        else:
            scale = (own.peak - own.state) / (theirs.peak - theirs.state)
        return own.peak + round(scale * error)

    def fits(self, workload: Workload) -> bool:
        fraction = self.expected_peak(workload) / workload.capacity
        if fraction <= _CLEARLY_FITS:
            return True
        return fraction <= 1 and self.memory(workload).peak <= workload.capacity

    def why_estimated(self, workload: Workload) -> str | None:
        result = self._result(workload)
        return result if isinstance(result, str) else None

    def compiled(self, workload: Workload) -> CompiledStep | None:
        result = self._result(workload)
        return None if isinstance(result, str) else result

    def _result(self, workload: Workload) -> CompiledStep | str:
        key = (workload.step, workload.batch)
        if key not in self._results:
            self._results[key] = _compile(workload)
        return self._results[key]


def _compile(workload: Workload) -> CompiledStep | str:
    """The compiled step, or why there is none."""
    step, seq_len = workload.step, workload.seq_len
    state = workload.estimated_memory.state
    if state > workload.capacity:
        return "the state alone is too large, so there is nothing to compile"
    sharding = step.sharding
    if isinstance(sharding, AbstractSharding) and (
        reason := topology.why_not_compilable(sharding.machine)
    ):
        return reason

    log.info("Compiling for a micro-batch of %d x %d.", step.micro_batch_size, seq_len)
    try:
        return ahead_of_time.compile_step(workload)
    except (RuntimeError, ValueError) as error:
        # A TPU's compiler refuses a program that is too large, but it does say how large.
        used = _TPU_OOM.search(str(error))
        if used is None:
            return f"the compiler failed with {first_line(error)[:200]}"
        peak = int(float(used[1]) * _UNITS[used[2]])
        scratch = max(peak, workload.capacity + 1) - state  # Its figure is rounded.
        return CompiledStep(scratch, None, step.attention)


def _memory_of(compiled: CompiledStep, step: Step, batch: BatchShape) -> Memory:
    # Only with the GPU can cuDNN tell the compiler what it needs.
    is_absent = isinstance(step.sharding, AbstractSharding)
    workspace = cudnn_workspace(step, batch) if is_absent else 0
    return with_scratch(step, compiled.scratch, workspace)


def flops_per_token(architecture: Architecture, seq_len: int, lora: Lora | None = None) -> float:
    """Of the matmuls in a forward and a backward pass.

    Each weight takes 2 in the forward pass, 2 for its input's gradient, and 2 for its own gradient
    unless it is frozen. Scores outside the causal mask or the window count nothing, nor does
    activation checkpointing. A packed row counts as one sequence. Of experts, only a token's own
    count.
    """
    projections = sum(
        architecture.active_size(axes)
        for name, axes in architecture.weight_axes().items()
        if is_matrix(name) and not name.endswith("embedding.weight")
    )
    matrices = projections + architecture.vocab_size * architecture.embed_size
    attention = 6 * sum(
        _attention_products(architecture.heads, group.attention, layer, seq_len)
        for layer, group in enumerate(architecture.group_of_each_layer())
    )
    if lora is None:
        return 6 * matrices + attention
    adapters = sum(map(architecture.active_size, lora.weight_axes(architecture).values()))
    return 4 * matrices + 6 * adapters + attention


def peak_tokens_per_second(step: Step, seq_len: int) -> float | None:
    """The speed at which MFU would be 1, or None on a device that is not in the table."""
    device = devices.by_kind(step.sharding.device.device_kind)
    if device is None:
        return None
    flops_per_second = device.teraflops * 1e12 * step.sharding.size
    return flops_per_second / flops_per_token(step.architecture, seq_len, step.lora)


def _attention_products(
    heads: int, spec: HeadsSpec | DeltaNetSpec, layer: int, seq_len: int
) -> float:
    """A token's multiplications in one layer's forward pass, beside those of the projections."""
    if isinstance(spec, DeltaNetSpec):
        # The key reads the state and writes it, and the query reads it.
        return 3 * spec.value_heads * spec.size * spec.value_size
    window = spec.window
    reach = min(seq_len, window.size) if window and layer in window.layers else seq_len
    attended = reach - reach * (reach - 1) / (2 * seq_len)  # The mean, under a causal mask.
    return 2 * heads * spec.size * attended  # For the scores, and for the values.
