"""The one table of GPUs and TPUs, and the names that `--device` takes.

The host reads this before it builds an image, so nothing here imports JAX. The manual gives the
sources of the figures.
"""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

from jaxproof.io.errors import InputError
from jaxproof.io.validation import suggestion

THIS_MACHINE = ("cpu", "local")
MEMORY_FRACTION = "XLA_PYTHON_CLIENT_MEM_FRACTION"

# For a process that compiles for devices and never uses one. JAX reads these as it is imported.
WITHOUT_A_DEVICE = {
    "JAX_PLATFORMS": "cpu",
    "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1",  # That check needs a driver.
    "JAX_ENABLE_COMPILATION_CACHE": "false",
}

_MIB = 2**20
_GIB = 2**30
_DEFAULT_MEMORY_FRACTION = 0.75  # What JAX preallocates of a GPU.
_MAX_DEVICES = 4096
_DEFAULT_TPU_SLICE = 8


class GpuSpec(NamedTuple):
    """What XLA would ask the driver. Given these, it compiles for a GPU that is not here."""

    capability: tuple[int, int]
    cores: int  # Streaming multiprocessors.
    threads_per_core: int
    shared_memory_kib: int  # Of one core.
    l2_cache_mib: int
    clock_ghz: float
    gigabytes_per_second: int


@dataclass(frozen=True)
class Device:
    """One device as JAX counts them: on a TPU v3 or v7x that is a core, and on the others a chip.

    It has the attributes that we read from a `jax.Device`, so it can stand in for one.
    """

    name: str
    kinds: str  # A regular expression for JAX's `device_kind`.
    memory: int  # Of a TPU, less what its runtime reserves.
    teraflops: float  # Of dense 16-bit matmuls that accumulate in float32.
    gpu: GpuSpec | None = None
    topologies: tuple[tuple[int, str], ...] = ()  # libtpu's names of slices, by number of devices.
    slice_units: int = 1  # A v4-8 is named for its 8 cores, which JAX shows as 4 devices.

    @property
    def platform(self) -> Literal["gpu", "tpu"]:
        return "gpu" if self.gpu else "tpu"

    @property
    def device_kind(self) -> str:
        return self.name

    @property
    def compute_capability(self) -> str:
        return ".".join(map(str, self.gpu.capability)) if self.gpu else ""

    def capacity(self, fraction: float | None = None) -> int:
        """The bytes that JAX can use: all of a TPU's memory, and a fixed fraction of a GPU's."""
        if self.platform == "tpu":
            return self.memory
        return int(self.memory * (fraction or _memory_fraction()))


# fmt: off
DEVICES = (
    Device("T4", "(Tesla|NVIDIA) T4", 15360 * _MIB, 65,
           GpuSpec((7, 5), 40, 1024, 64, 4, 1.59, 320)),
    Device("L4", "NVIDIA L4", 23034 * _MIB, 121,
           GpuSpec((8, 9), 58, 1536, 100, 48, 2.04, 300)),
    Device("A10G", "NVIDIA A10G", 23028 * _MIB, 70,
           GpuSpec((8, 6), 80, 1536, 100, 6, 1.695, 600)),
    Device("RTX 3060", "NVIDIA GeForce RTX 3060", 12 * _GIB, 25.5,
           GpuSpec((8, 6), 28, 1536, 100, 2, 1.777, 360)),
    Device("RTX 3090", "(NVIDIA )?GeForce RTX 3090", 24 * _GIB, 71,
           GpuSpec((8, 6), 82, 1536, 100, 6, 1.695, 936)),
    Device("RTX 4090", "NVIDIA GeForce RTX 4090", 24564 * _MIB, 165.2,
           GpuSpec((8, 9), 128, 1536, 100, 72, 2.52, 1008)),
    Device("L40S", "NVIDIA L40S", 46068 * _MIB, 362,
           GpuSpec((8, 9), 142, 1536, 100, 96, 2.52, 864)),
    Device("A100 40GB", "(NVIDIA )?A100.*40GB", 40 * _GIB, 312,
           GpuSpec((8, 0), 108, 2048, 164, 40, 1.41, 1555)),
    Device("A100 80GB", "(NVIDIA )?A100.*80GB( PCIe)?", 80 * _GIB, 312,
           GpuSpec((8, 0), 108, 2048, 164, 40, 1.41, 2039)),
    Device("H100", "NVIDIA H100 80GB HBM3", 81559 * _MIB, 989,
           GpuSpec((9, 0), 132, 2048, 228, 50, 1.98, 3352)),
    Device("H100 PCIe", "NVIDIA H100 PCIe", 81559 * _MIB, 756,
           GpuSpec((9, 0), 114, 2048, 228, 50, 1.755, 2039)),
    Device("H200", "NVIDIA H200", 143771 * _MIB, 989,
           GpuSpec((9, 0), 132, 2048, 228, 60, 1.98, 4800)),
    Device("B200", "NVIDIA B200", 183359 * _MIB, 2250,
           GpuSpec((10, 0), 148, 2048, 228, 126, 1.965, 8000)),
    Device("TPU v3", "TPU v3", int(15.48 * _GIB), 123 / 2,
           topologies=((8, "v3:2x2"),)),
    Device("TPU v4", "TPU v4", int(30.75 * _GIB), 275,
           topologies=((4, "v4:2x2x1"),), slice_units=2),
    Device("TPU v5e", "TPU v5( lite|e)", int(15.75 * _GIB), 197,
           topologies=((4, "v5e:2x2"), (8, "v5e:2x4"))),
    Device("TPU v5p", "TPU v5p?", int(95.74 * _GIB), 459, slice_units=2),
    Device("TPU v6e", "TPU v6( lite|e)", int(31.25 * _GIB), 920,
           topologies=((4, "v6e:2x2"), (8, "v6e:2x4"))),
    Device("TPU v7x", "TPU7x|TPU v7x", int(94.75 * _GIB), 2310 / 2),
)
# fmt: on

_ALIASES = {"a100": "a10040", "h10080": "h100", "v5litepod": "v5e", "v5lite": "v5e"}


class Machine(NamedTuple):
    """Some number of one kind of device, on one host or many."""

    device: Device
    number: int

    @property
    def tpu_topology(self) -> str | None:
        """None for GPUs, and for a slice whose wiring is not in the table."""
        return dict(self.device.topologies).get(self.number)

    def __str__(self) -> str:
        """As `--device` takes it."""
        name = self.device.name.replace(" ", "-")
        if self.device.platform == "tpu":
            return f"{name}-{self.number * self.device.slice_units}"
        return name if self.number == 1 else f"{self.number}x{name}"


def by_kind(device_kind: str) -> Device | None:
    """The table's entry for a `jax.Device` of this kind, if it has one."""
    return next((device for device in DEVICES if re.fullmatch(device.kinds, device_kind)), None)


def parse(name: str) -> Machine | None:
    """Read a name such as h100, RTX-3090, 8xA100-80GB or tpu-v3-8. None means this machine."""
    text = name.strip().lower().replace("tpu7x", "tpu-v7x")
    if text in THIS_MACHINE:
        return None

    count = 1
    counted = re.fullmatch(r"(\d{1,9})\s*[x*]\W*(.+)", text)
    if counted:
        count, text = int(counted[1]), counted[2]
    sliced = re.fullmatch(r"(.*v\d[a-z]*)[-_ ](\d{1,9})", text)
    device = _by_name(sliced[1] if sliced else text, name)

    # A bare v5e is a slice of eight, but 8xv5e is eight devices.
    per_count = 1.0
    if device.platform == "tpu" and (sliced or not counted):
        per_count = (int(sliced[2]) if sliced else _DEFAULT_TPU_SLICE) / device.slice_units
    if per_count % 1 or not 1 <= count * per_count <= _MAX_DEVICES:
        raise InputError(f"--device: {name} should be from 1 to {_MAX_DEVICES} whole devices.")
    return Machine(device, count * int(per_count))


def _by_name(text: str, as_given: str) -> Device:
    for device in DEVICES:
        if _normalized(device.name) == _normalized(text):
            return device
    names = [*(str(parse(device.name)) for device in DEVICES), *THIS_MACHINE]
    hint = suggestion(as_given.upper(), names) or "."
    raise InputError(
        f"--device: {as_given} is not a known device{hint}\n"
        f"They are {', '.join(names)}. A count goes first, as in 8xH100."
    )


def _normalized(name: str) -> str:
    """Without brands, form factors, units and punctuation, which people write in many ways."""
    key = re.sub(r"nvidia|geforce|tesla|rtx|tpu|sxm[45]?|(?<=[48]0) ?gi?b?|[\W_]", "", name.lower())
    return _ALIASES.get(key, key)


def _memory_fraction() -> float:
    for name in ("XLA_CLIENT_MEM_FRACTION", MEMORY_FRACTION):
        if text := os.environ.get(name):
            with suppress(ValueError):
                if float(text) > 0:
                    return min(float(text), 1.0)  # With unified memory, the rest is the host's.
            raise InputError(f"{name} should be a number above 0, such as 0.9, got {text!r}.")
    return _DEFAULT_MEMORY_FRACTION
