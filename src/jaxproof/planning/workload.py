"""What a job's `auto` and unset settings resolve to, given its shapes and its devices' memory.

The choice follows from shapes and from the devices' size. So it compiles nothing, and is the same
in a plan, on every host and in every run.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from jaxproof import compat
from jaxproof.config.schema import Config
from jaxproof.convert.adapters import lora_from_config
from jaxproof.convert.families.base import Family
from jaxproof.convert.quantization import expected_in_nf4
from jaxproof.distributed.sharding import Sharding
from jaxproof.io.errors import InputError
from jaxproof.io.hardware import processor_features
from jaxproof.models.architecture import Architecture
from jaxproof.models.context import Precision, Rematerialization
from jaxproof.models.kernels.choice import AttentionSpec
from jaxproof.models.specs import Dropout
from jaxproof.planning import attention
from jaxproof.planning.ahead_of_time import BatchShape
from jaxproof.planning.attention import compute_capability
from jaxproof.planning.devices import by_kind
from jaxproof.planning.memory import Memory, estimate

if TYPE_CHECKING:
    from jaxproof.training.step import Step


MAX_MEMORY_FRACTION = 0.8  # The fraction of the memory that a choice may be estimated to take.
REMATERIALIZATIONS: tuple[Rematerialization, ...] = (False, "selective", True)  # Fastest first.

# Tokens on each replica in a micro-batch. Rather than go below the minimum, which would leave an
# accelerator idle, `auto` turns on activation checkpointing. A CPU is busy with one sequence.
_MIN_AND_MAX_TOKENS_ON_A_CPU = (1, 1024)
_MIN_AND_MAX_TOKENS_ON_AN_ACCELERATOR = (4096, 16384)

_KEPT_ON_RESUME = ("precision", "activations", "micro_batch_size", "rematerialize", "unroll")

_MAX_DEFAULT_SEQ_LEN = 1024
_SEQ_LEN_MULTIPLE = 128  # The attention kernels' block.
_ENOUGH_STEPS = 100  # For a small data set to teach a new style.
_MAX_EPOCHS = 3
_VALIDATIONS_PER_RUN = 5
_MAX_STEPS_BETWEEN_VALIDATIONS = 100
_MIN_WIDTH_FOR_CPU_BFLOAT16 = 512
_MIN_WIDTH_TO_UNROLL_ON_A_CPU = 512
_MAX_LAYERS_TO_UNROLL_ON_A_CPU = 32
_MICRO_BATCH_TOKENS = 2048  # On each replica, where no estimate of memory decides.


@dataclass(frozen=True, kw_only=True)
class Workload:
    """A config, a model and some devices. `step` resolves the config's `auto` settings on them."""

    config: Config
    hf_config: Family
    sharding: Sharding  # Fitted to the model.
    capacity: int  # Bytes, counted as in `Memory`.
    build_step: Callable[..., Step]  # As `Step.from_config`. The planner only picks its sizes.
    stored_base: Family | None = None  # LoRA's base as it is stored, which may be pre-quantized.
    packed: bool = False  # Whether a row holds several examples, which attention keeps apart.

    @property
    def seq_len(self) -> int:
        return self.config.data.seq_len or default_text_seq_len(self.hf_config.architecture())

    @property
    def batch(self) -> BatchShape:
        return BatchShape(self.config.train.batch_size, self.seq_len, self.packed)

    @property
    def attention_spec(self) -> AttentionSpec:
        """What the job asks of an attention kernel, with the config's dropout and precision."""
        train, architecture = self.config.train, self.hf_config.architecture()
        if (rate := train.dropout) is not None:
            dropout = Dropout(embedding=rate, attention=rate, residual=rate)
            architecture = replace(architecture, dropout=dropout)
        precision = train.precision
        if precision == "auto":
            precision = default_precision(self.sharding, architecture)
        device = self.sharding.device
        return attention.attention_spec(
            device, architecture, precision, self.seq_len, self.packed, train.deterministic
        )

    @cached_property
    def step(self) -> Step:
        """The fastest step that leaves the margin, or else the smallest."""
        config, spec = self.config, self.attention_spec
        train = config.train
        base = self.build_step(
            config,
            architecture=with_balancing(spec.architecture, config.objective.balancing),
            sharding=self.sharding,
            precision=spec.precision,
            activations=spec.precision if train.activations == "auto" else train.activations,
            micro_batch_size=1,
            rematerialize=True,
            lora=lora_from_config(config.lora, self.hf_config) if config.lora else None,
            quantized=self._quantized(),
            attention=attention.expected_kernel(train.attention, spec),
        )
        for size, rematerialize in self._candidates():
            step = replace(base, micro_batch_size=size, rematerialize=rematerialize)
            unroll = default_unroll(step) if train.unroll == "auto" else train.unroll
            step = replace(step, unroll=unroll)
            if estimate(step, self.batch).peak <= MAX_MEMORY_FRACTION * self.capacity:
                break
        return step

    @property
    def estimated_memory(self) -> Memory:
        return estimate(self.step, self.batch)

    @property
    def estimated_peak(self) -> int:
        return self.estimated_memory.peak

    def fits(self, seq_len: int) -> bool:
        """Whether packed rows of this length leave the margin, in the smallest step allowed."""
        longer = replace(self.changed({"data.seq_len": seq_len}), packed=True)
        return longer.estimated_peak <= MAX_MEMORY_FRACTION * self.capacity

    def micro_batch_sizes(self, limit: int | None = None) -> list[int]:
        """Those up to `limit` that split the batch evenly, the largest first."""
        largest = self._evened(limit or self.config.train.batch_size)
        return [size for size in range(largest, 0, -1) if self._evened(size) == size]

    def changed(self, settings: dict[str, Any]) -> Self:
        """With these settings, by dotted name."""
        return replace(self, config=self.config.changed(settings))

    def with_micro_batch(self, size: int | str, rematerialize: bool | str) -> Self:
        """The two are set together, since one that is `auto` would move with the other."""
        return self.changed({"train.micro_batch_size": size, "train.rematerialize": rematerialize})

    def _quantized(self) -> tuple[tuple[str, int], ...]:
        lora, base = self.config.lora, self.stored_base or self.hf_config
        is_quantized = lora is not None and (lora.quantize or base.quantization_config)
        return tuple(expected_in_nf4(base).items()) if is_quantized else ()

    def _candidates(self) -> list[tuple[int, Rematerialization]]:
        """Each micro-batch size and `rematerialize` that the config allows, the fastest first."""
        train = self.config.train
        is_cpu = self.sharding.device.platform == "cpu"
        limits = _MIN_AND_MAX_TOKENS_ON_A_CPU if is_cpu else _MIN_AND_MAX_TOKENS_ON_AN_ACCELERATOR
        fewest, most = (max(1, tokens // self.seq_len) for tokens in limits)
        if train.micro_batch_size == "auto":
            sizes = self.micro_batch_sizes(most)
        else:
            sizes = [self._evened(train.micro_batch_size)]
        if train.rematerialize != "auto":
            return [(size, train.rematerialize) for size in sizes]
        # Neither of the first two repeats a matmul, so either beats a larger micro-batch that does.
        busy = [size for size in sizes if size >= self._evened(min(sizes[0], fewest))]
        return [
            (size, rematerialize)
            for rematerialize in REMATERIALIZATIONS
            for size in (sizes if rematerialize is True else busy)
        ]

    def _evened(self, limit: int) -> int:
        batch_size = self.config.train.batch_size
        return even_micro_batch_size(batch_size, self.seq_len, self.sharding, limit)


def with_balancing(architecture: Architecture, weight: float | None) -> Architecture:
    """With `objective.balancing` in place of the model's own weight, if it is set."""
    if weight and architecture.experts is None:
        raise InputError("objective.balancing: this model has no experts to balance. Remove it.")
    return architecture if weight is None else replace(architecture, balancing=weight)


def with_earlier_choices(
    workload: Workload, earlier: Mapping[str, Any], ran_on: Mapping[str, Any]
) -> Workload:
    """Keep a resumed run's `auto` choices on the same devices, since each changes the rounding.

    `earlier` is the checkpoint's `train` section, and `ran_on` has the devices and the mesh that
    saved it. What it doesn't record is taken to be the same.
    """
    sharding, train = workload.sharding, workload.config.train
    # What a run did before each of these settings existed.
    before: dict[str, Any] = {"rematerialize": True, "activations": "float32", "unroll": False}
    before |= {name: earlier[name] for name in _KEPT_ON_RESUME if name in earlier}

    def keeping(*names: str) -> Workload:
        auto = [name for name in names if name in before and getattr(train, name) == "auto"]
        return workload.changed({f"train.{name}": before[name] for name in auto})

    kinds = [_table_name(sharding.device.device_kind)] * sharding.size
    is_same_machine = [_table_name(kind) for kind in ran_on.get("devices") or kinds] == kinds
    if is_same_machine:
        same, mesh = keeping(*before), sharding.config.model_dump()
        has_new_mesh = (ran_on.get("mesh") or mesh) != mesh
        has_new_setting = any(getattr(same.step, name) != value for name, value in before.items())
        # Every CPU is of one kind, whatever its memory.
        is_too_large = sharding.device.platform == "cpu" and same.estimated_peak > same.capacity
        if not (has_new_mesh or has_new_setting or is_too_large):
            return same
    # The activations' type goes with the precision, on any devices.
    dtypes = ["precision"] if is_same_machine else []
    if keeping(*dtypes).attention_spec.precision == before.get("precision"):
        dtypes.append("activations")
    return keeping(*dtypes)


def _table_name(device_kind: str) -> str:
    """A plan knows a device by our name for it, and a run by JAX's."""
    device = by_kind(device_kind)
    return device.name if device else device_kind


def default_text_seq_len(architecture: Architecture) -> int:
    return min(architecture.max_positions, _MAX_DEFAULT_SEQ_LEN)


def seq_len_for(architecture: Architecture, wanted: int, fits: Callable[[int], bool]) -> int:
    """A sequence length of at least `wanted`, as far as the model and the memory allow."""
    next_power_of_two = 1 << (wanted - 1).bit_length()
    multiple = min(_SEQ_LEN_MULTIPLE, next_power_of_two)
    wanted = min(multiple * math.ceil(wanted / multiple), architecture.max_positions)
    usual = default_text_seq_len(architecture)
    if wanted <= usual or fits(wanted):
        return wanted
    shorter = range(usual, wanted, _SEQ_LEN_MULTIPLE)
    first_too_long = bisect.bisect_left(shorter, True, key=lambda length: not fits(length))
    return shorter[max(0, first_too_long - 1)]


def shortest_seq_len(architecture: Architecture, tokens: int, batch_size: int) -> int:
    """Shorter rows for little data. At the usual length, it might pack into two or three steps."""
    return min(default_text_seq_len(architecture), tokens // (batch_size * _ENOUGH_STEPS))


def default_epochs(rows: int, batch_size: int) -> int:
    """For conversations and preference pairs. A small data set gets more than one."""
    return min(math.ceil(_ENOUGH_STEPS * batch_size / rows), _MAX_EPOCHS)


def default_validate_every(steps: int) -> int:
    return min(math.ceil(steps / _VALIDATIONS_PER_RUN), _MAX_STEPS_BETWEEN_VALIDATIONS)


def default_precision(sharding: Sharding, architecture: Architecture | None = None) -> Precision:
    """Mixed precision where the hardware has bfloat16. On a CPU, only a wide model gains by it."""
    is_wide = architecture is not None and architecture.embed_size >= _MIN_WIDTH_FOR_CPU_BFLOAT16
    is_faster = is_wide or sharding.device.platform != "cpu"
    return "bfloat16" if is_faster and has_bfloat16_units(sharding.device) else "float32"


def default_unroll(step: Step) -> bool:
    """Unrolled layers spare the copies that a scan makes, and take longer to compile."""
    architecture, platform = step.architecture, step.sharding.device.platform
    # Under full checkpointing a scan copies little. What a TPU would gain is not known.
    if step.rematerialize is True or platform == "tpu":
        return False
    # XLA would keep a second copy of each layer's experts, or of its 4-bit codes. Older XLA on a
    # CPU would keep the dequantized matrices too.
    if architecture.experts is not None or step.quantized:
        return False
    if platform == "cpu":
        is_wide = architecture.embed_size >= _MIN_WIDTH_TO_UNROLL_ON_A_CPU
        return is_wide and architecture.layers <= _MAX_LAYERS_TO_UNROLL_ON_A_CPU
    if architecture.delta_net is not None:  # XLA would allocate all its layers' buffers at once.
        return False
    is_cast = step.precision == step.activations == "bfloat16" and step.lora is None
    return is_cast or compat.slices_weights_in_place()


def has_bfloat16_units(device: Any) -> bool:
    """Every TPU has them, and NVIDIA's GPUs since Ampere."""
    if device.platform == "cpu":
        return compat.uses_cpu_bfloat16() and "avx512_bf16" in processor_features()
    return device.platform == "tpu" or (compute_capability(device) or (0, 0)) >= (8, 0)


def even_micro_batch_size(
    sequences: int, seq_len: int, sharding: Sharding, limit: int | None
) -> int:
    """The sequences on each replica in a micro-batch, at most `limit`.

    It takes the fewest gradient accumulation steps, and then the least padding: 10 sequences with
    a limit of 8 make two micro-batches of 5.
    """
    per_replica = math.ceil(sequences / sharding.replicas)
    limit = limit or max(1, _MICRO_BATCH_TOKENS // seq_len)
    accumulation_steps = math.ceil(per_replica / limit)
    return math.ceil(per_replica / accumulation_steps)
