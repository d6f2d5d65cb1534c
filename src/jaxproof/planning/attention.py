"""Chooses the attention kernel for a job, and tries it on a device before the run relies on it."""

import logging
from dataclasses import replace
from typing import Any, Literal

import jax
import numpy as np

from jaxproof.distributed.hosts import ALONE, Hosts
from jaxproof.distributed.sharding import Sharding
from jaxproof.io.errors import InputError, UnavailableError, first_line
from jaxproof.models.architecture import Architecture
from jaxproof.models.context import Precision
from jaxproof.models.kernels import dispatch, flash_attention
from jaxproof.models.kernels.choice import (
    AttentionKernel,
    AttentionSpec,
    KernelName,
    candidate_kernels,
    choose_kernel,
    why_unsupported,
)
from jaxproof.models.kernels.trial import KernelTrial
from jaxproof.models.specs import Axes
from jaxproof.planning.devices import DEVICES

log = logging.getLogger(__name__)

KernelSetting = KernelName | Literal["auto"]

_TRIAL_SOFT_CAP = 2.0  # A model's own is too high to change a trial's small scores.
_TRIAL_DROPOUT = 0.5  # So that some query loses all its keys, as one will in every step.
_TRIAL_BLOCKS = 3
_REMEDY = "Set train.attention to auto."


def select_kernel(
    setting: KernelSetting, spec: AttentionSpec, device: Any, hosts: Hosts = ALONE
) -> KernelName:
    """The best kernel that supports the job and passes its trial on every host's `device`.

    A fused kernel can be missing, or silently wrong, with some drivers and libraries. `auto` then
    falls back to the next. A kernel that the config names is never replaced.
    """
    check_supported(setting, spec)
    for name in candidate_kernels(spec.platform) if setting == "auto" else (setting,):
        if reason := why_unsupported(name, spec):
            log.info("Attention can't be %s: %s.", name, reason)
            continue
        failures = hosts.gather(_trial_failure(name, spec, device))
        failure = next(filter(None, failures), None)
        if failure is None:
            return name
        if setting == "auto":
            log.warning("Attention can't be %s, which failed its trial: %s.", name, failure)
    raise UnavailableError(
        f"train.attention is {setting}, which failed its trial: {failure}. {_REMEDY}"
    )


def expected_kernel(setting: KernelSetting, spec: AttentionSpec) -> KernelName:
    """The choice without a trial. It refuses nothing, so that a run replays on other devices."""
    return choose_kernel(spec) if setting == "auto" or why_unsupported(setting, spec) else setting


def check_supported(setting: KernelSetting, spec: AttentionSpec) -> None:
    """Raise if the config names a kernel that can't take the job."""
    if setting != "auto" and (reason := why_unsupported(setting, spec)):
        raise InputError(f"train.attention is {setting}, but {reason}. {_REMEDY}")


def attention_spec(
    device: Any,
    architecture: Architecture,
    precision: Precision,
    seq_len: int,
    packed: bool,
    deterministic: bool = True,
) -> AttentionSpec:
    """What a job on `device` asks of an attention kernel."""
    return AttentionSpec(
        architecture=architecture,
        platform=device.platform,
        capability=compute_capability(device),
        precision=precision,
        seq_len=seq_len,
        packed=packed,
        deterministic=deterministic,
    )


def kernel_on_mesh(
    name: KernelName, sharding: Sharding, *, deterministic: bool = True
) -> AttentionKernel:
    """The kernel with its inputs' shardings. XLA can't partition a custom kernel by itself."""

    def layout(axes: Axes) -> jax.sharding.NamedSharding:
        return sharding.batch_template(axes, np.float32).array.sharding

    device = sharding.device
    on_mesh = layout if sharding.size > 1 else None
    return AttentionKernel(
        name, device.platform, on_mesh, compute_capability(device), deterministic
    )


def compute_capability(device: Any) -> tuple[int, int] | None:
    """An NVIDIA GPU's. None for any other device: AMD's is a name, such as gfx90a."""
    capability = getattr(device, "compute_capability", None)
    if capability is None:  # JAX 0.6 gives a compile-only GPU just the name that it has from us.
        named = (each.compute_capability for each in DEVICES if each.name == device.device_kind)
        capability = next(named, "")
    major, _, minor = str(capability).partition(".")
    return (int(major), int(minor)) if major.isdigit() and minor.isdigit() else None


def trial_of(name: KernelName, spec: AttentionSpec) -> KernelTrial:
    """A small test with the job's head size, GQA groups and masks, over a few blocks."""
    architecture, window = spec.architecture, spec.architecture.window
    length = min(spec.seq_len, _TRIAL_BLOCKS * flash_attention.block_size(spec.platform))
    trial = KernelTrial(
        backend=AttentionKernel(name, spec.platform, None, spec.capability, spec.deterministic),
        precision=spec.precision,
        length=length,
        head_size=architecture.head_size,
        group=architecture.heads // architecture.kv_heads,
        packed=spec.packed,
        cap=architecture.attention_cap and _TRIAL_SOFT_CAP,
        dropout=architecture.dropout.attention and _TRIAL_DROPOUT,
    )
    if window is None or window.size >= spec.seq_len:
        return trial
    # The sliding window shrinks with the trial, or it would mask nothing.
    in_some_layers = len(window.layers) < architecture.layers
    return replace(trial, window=min(window.size, length // 2), in_some_layers=in_some_layers)


def _trial_failure(name: KernelName, spec: AttentionSpec, device: Any) -> str | None:
    trial = trial_of(name, spec)
    if dispatch.is_plain(trial.backend, trial.length):  # It would be compared with itself.
        return None
    try:
        with jax.default_device(device):
            return trial.fault()
    except Exception as error:  # Kernels fail in their own ways, and any is a reason to fall back.
        return first_line(error).rstrip(".")
