"""Which attention kernel suits a job. Nothing here needs the device, so `plan` can ask too."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Final, Literal, Self

from jax.sharding import NamedSharding

from jaxproof.models.architecture import Architecture
from jaxproof.models.kernels.cudnn_calls import has_soft_caps, score_bytes
from jaxproof.models.specs import Axes

KernelName = Literal["cudnn", "splash", "blocked", "plain"]

PORTABLE_KERNEL: Final = "blocked"
"""Our own flash attention, which supports every model on every device."""

_FUSED: dict[str, KernelName] = {"gpu": "cudnn", "cuda": "cudnn", "tpu": "splash"}
_HOPPER, _BLACKWELL = 9, 10  # Major capabilities. GeForce Blackwells, 12, have Ampere's kernels.
_MAX_SCORE_GIB = 8


@dataclass(frozen=True)
class AttentionKernel:
    """An attention kernel, and what it has to know about the devices."""

    name: KernelName = PORTABLE_KERNEL
    platform: str = "cpu"
    # On several devices, the sharding of an activation that has the given axes.
    layout: Callable[[Axes], NamedSharding] | None = None
    capability: tuple[int, int] | None = None  # An NVIDIA GPU's compute capability.
    deterministic: bool = True  # Whether it is compiled with XLA's deterministic operations.

    def for_heads_of(self, size: int) -> Self:
        """This kernel, unless these heads are too large for it, as Gemma 4's global ones are."""
        fits = size <= _largest_head(self.name, self.capability)
        return self if fits else replace(self, name=PORTABLE_KERNEL)

    @property
    def packs_by_offsets(self) -> bool:
        """Whether cuDNN keeps packed examples apart by their offsets, rather than by a mask.

        Hopper and the data-center Blackwells have kernels for that. But Hopper's deterministic one
        takes a whole row's scores as workspace for every segment: for Llama 3.2 1B at 8 x 2048,
        with 16 segments a row, that is 35 GB.
        """
        major, _ = self.capability or (0, 0)
        return self.name == "cudnn" and (
            major == _BLACKWELL or (major == _HOPPER and not self.deterministic)
        )


@dataclass(frozen=True, kw_only=True)
class AttentionSpec:
    """What a job needs of an attention kernel. The mesh is left out: every kernel takes any."""

    architecture: Architecture  # With the dropout rates that the job uses.
    platform: str  # As JAX names it: cpu, gpu or tpu.
    capability: tuple[int, int] | None = None  # An NVIDIA GPU's compute capability.
    precision: Literal["float32", "bfloat16"]
    seq_len: int
    packed: bool = False
    deterministic: bool = True


def choose_kernel(spec: AttentionSpec) -> KernelName:
    """The kernel that `train.attention: auto` takes, provided that it then passes its trial."""
    return next(
        name for name in candidate_kernels(spec.platform) if why_unsupported(name, spec) is None
    )


def candidate_kernels(platform: str) -> tuple[KernelName, ...]:
    """The kernels for a platform, in order of preference."""
    if platform in _FUSED:
        return _FUSED[platform], PORTABLE_KERNEL, "plain"
    return PORTABLE_KERNEL, "plain"


def why_unsupported(name: KernelName, spec: AttentionSpec) -> str | None:
    """Why a kernel does not support the job, or None if it does."""
    if name in (PORTABLE_KERNEL, "plain"):
        return None
    reason = _why_not_cudnn(spec) if name == "cudnn" else _why_not_splash(spec)
    if reason is not None:
        return reason
    size, largest = spec.architecture.head_size, _largest_head(name, spec.capability)
    if size > largest:
        return f"it needs a head size of at most {largest}, not {size}"
    if spec.architecture.attention_sinks:
        return "it does not support attention sinks"
    if spec.precision != "bfloat16":
        return f"it needs bfloat16, and train.precision is {spec.precision}"
    return None


def _largest_head(name: KernelName, capability: tuple[int, int] | None) -> float:
    if name == "cudnn":
        return 256 if capability and capability[0] in (_HOPPER, _BLACKWELL) else 128
    return 256 if name == "splash" else math.inf


def _why_not_cudnn(spec: AttentionSpec) -> str | None:
    if _FUSED.get(spec.platform) != "cudnn" or spec.capability is None:
        return "it needs an NVIDIA GPU"
    major, minor = spec.capability
    if major < 8:
        return f"it needs compute capability 8.0, and this GPU has {major}.{minor}"
    architecture = spec.architecture
    has_cap = architecture.attention_cap is not None
    if has_cap and not (major in (_HOPPER, _BLACKWELL) and has_soft_caps()):
        return "this model's soft cap needs compute capability 9 or 10, JAX 0.12.1 and cuDNN 9.13"
    if has_cap and architecture.dropout.attention:
        return "it does not support a soft cap on attention scores together with their dropout"

    # The least that one call holds: the scores of a KV head's queries, or else one mask.
    has_scores = spec.deterministic or architecture.dropout.attention > 0
    heads = architecture.heads // architecture.kv_heads if has_scores else spec.packed or has_cap
    gibibytes = score_bytes(heads, spec.seq_len) / 2**30
    if gibibytes > _MAX_SCORE_GIB:
        return f"it would hold {gibibytes:.0f} GiB of scores for a row of {spec.seq_len} tokens"
    return None


def _why_not_splash(spec: AttentionSpec) -> str | None:
    if spec.platform != "tpu":
        return "it needs a TPU"
    if spec.seq_len < 128:
        return f"its smallest block is 128 tokens, and data.seq_len is {spec.seq_len}"
    if spec.architecture.dropout.attention:
        return "it does not support attention dropout (train.dropout: 0 turns that off)"
    return None
