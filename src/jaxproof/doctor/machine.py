"""What is wrong with the machine, or between it and the packages."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from jaxproof.doctor.findings import Problem, Remedy, same_jax
from jaxproof.doctor.versions import Versions
from jaxproof.io import hardware
from jaxproof.io.errors import UnavailableError
from jaxproof.io.hardware import Gpu
from jaxproof.matrix.cells import PLUGINS, Accelerator

MOUNTS = Path("/proc/mounts")
SHARED_MEMORY = Path("/dev/shm")

_LEAST_DISK = 5e9  # Three checkpoints and an export of the smallest useful model.
_LEAST_SHARED_MEMORY = 256 * 2**20  # Docker gives 64 MiB.
_NEW_DRIVER = "sudo ubuntu-drivers install"
_ABOUT_THE_DRIVER = "The command is Ubuntu's, and a new driver needs a restart."
_CUDNN_12 = "nvidia-cudnn-cu12"
_CUDA_13 = ("jax-cuda13-plugin", "jax-cuda13-pjrt", "nvidia-cudnn-cu13", "nvidia-nccl-cu13")


@dataclass(frozen=True)
class HostMachine:
    """The devices, as the system reports them. None of them is started."""

    gpus: Sequence[Gpu] = ()
    driver_fault: str | None = None  # What nvidia-smi said, if it failed.
    has_tpu: bool = False

    @classmethod
    def here(cls, platforms: str | None = None) -> Self:
        """With no devices, if `platforms`, by default JAX_PLATFORMS, tells JAX to keep off them."""
        if platforms is None:
            platforms = os.environ.get("JAX_PLATFORMS")
        if "cpu" in (platforms, os.environ.get(hardware.REQUIRED)):
            return cls()
        has_tpu = hardware.why_unavailable("tpu") is None
        if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
            return cls(has_tpu=has_tpu)
        try:
            return cls(hardware.gpus(), has_tpu=has_tpu)
        except UnavailableError as error:
            return cls(driver_fault=str(error), has_tpu=has_tpu)

    @property
    def accelerators(self) -> list[Accelerator]:
        """What JAX could be installed for, the newest first."""
        return ["tpu"] if self.has_tpu else ["cuda13", "cuda12"] if self.gpus else ["cpu"]

    def problems(self, versions: Versions, output: Path) -> Iterator[Problem]:
        if "jax" in versions:
            yield from self.device_problems(versions)
        yield from _output_problems(output.resolve())
        if versions.accelerator.startswith("cuda"):
            yield from self._shared_memory_problems()

    def device_problems(self, versions: Versions) -> Iterator[Problem]:
        accelerator = versions.accelerator
        if self.has_tpu and accelerator != "tpu":
            text = "This machine has a TPU, and without libtpu JAX uses the CPU."
            remedy = Remedy(install=(same_jax("tpu"),))
            yield Problem("tpu-without-libtpu", "warning", ("jax",), text, remedy)
        if not accelerator.startswith("cuda"):
            yield from self._missing_plugin()
        elif self.driver_fault:  # A login node has the tools and no GPU, and JAX works there.
            text = f"{self.driver_fault} If the driver was just updated, restart the machine."
            remedy = Remedy(run="sudo modprobe nvidia")
            yield Problem("driver-not-working", "warning", (), text, remedy)
        elif reason := self.why_unsuited(accelerator):
            yield self._too_old(versions, reason)
        elif reason := self.why_unsuited(accelerator, versions.exact(_CUDNN_12)):
            remedy = Remedy(install=(f"{_CUDNN_12}>=9.10.2,<9.11",))
            yield Problem("gpu-too-old", "warning", (_CUDNN_12,), reason, remedy)

    def _too_old(self, versions: Versions, text: str) -> Problem:
        cuda = versions.accelerator
        plugin = PLUGINS[cuda] if PLUGINS[cuda] in versions else "jaxlib"
        kind = "driver-too-old" if "driver" in text else "gpu-too-old"
        # Going back to CUDA 12 needs no root and no restart, so it comes before a new driver.
        if cuda == "cuda13" and not self.why_unsuited("cuda12"):
            remedy = Remedy(uninstall=_CUDA_13, install=(same_jax("cuda12"),))
        elif kind == "driver-too-old":
            text = f"{text} {_ABOUT_THE_DRIVER}"
            remedy = Remedy(run=_NEW_DRIVER)
        else:
            remedy = Remedy(uninstall=(plugin, f"jax-{cuda}-pjrt"))
        return Problem(kind, "error", (plugin,), text, remedy)

    def _missing_plugin(self) -> Iterator[Problem]:
        if not self.gpus:
            return
        text = f"This machine has a GPU ({self.gpus[0].name}), and with no plugin JAX uses the CPU."
        remedy = Remedy(install=(same_jax("cuda12"),))
        if unsuited := self.why_unsuited("cuda12"):
            text = f"{text} {unsuited} {_ABOUT_THE_DRIVER}"
            remedy = Remedy(run=_NEW_DRIVER)
        yield Problem("gpu-without-plugin", "warning", ("jax",), text, remedy)

    def why_unsuited(self, cuda: str, cudnn: str | None = None) -> str | None:
        """Only if that holds for every GPU, since an old one may just drive the display."""
        reasons = [gpu.unsuited_to(cuda, cudnn) for gpu in self.gpus]
        return reasons[0] if reasons and all(reasons) else None

    def _shared_memory_problems(self) -> Iterator[Problem]:
        if not SHARED_MEMORY.is_dir():
            return
        free = shutil.disk_usage(SHARED_MEMORY).free
        if free < _LEAST_SHARED_MEMORY:
            text = (
                f"{SHARED_MEMORY} has {free / 2**20:.0f} MiB free, which is too little for NCCL "
                "between GPUs. A container needs --shm-size=2g."
            )
            remedy = Remedy(run=f"sudo mount -o remount,size=2G {SHARED_MEMORY}")
            yield Problem(
                "little-shared-memory", "warning" if self.gpus else "info", (), text, remedy
            )


def _output_problems(output: Path) -> Iterator[Problem]:
    existing = next(folder for folder in (output, *output.parents) if os.access(folder, os.F_OK))
    if _is_on_windows_drive(output):
        text = (
            f"{output} is on a Windows drive, where WSL is slow and renaming a checkpoint's folder "
            "can fail. Put the output on Linux's own disk."
        )
        remedy = Remedy(run="mkdir -p ~/runs && cd ~/runs")
        yield Problem("output-on-windows-drive", "warning", (), text, remedy)
    free = shutil.disk_usage(existing).free
    if free < _LEAST_DISK:
        text = (
            f"{existing} has {free / 1e9:.1f} GB free, and each checkpoint takes 12 bytes a "
            "parameter. Download caches are the usual place to find room."
        )
        remedy = Remedy(run=f"du -sh ~/.cache/* && df -h {shlex.quote(str(existing))}")
        yield Problem("little-disk", "warning", (), text, remedy)


def _is_on_windows_drive(path: Path) -> bool:
    """WSL 1 mounts a drive as drvfs, and WSL 2 as 9p with drvfs among the options."""
    lines = MOUNTS.read_text(errors="replace").splitlines() if MOUNTS.exists() else []
    mounts = {  # The kernel writes a space in a path as the octal escape \040.
        Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), fields[1])): fields
        for fields in map(str.split, lines)
    }
    fields = next((mounts[folder] for folder in (path, *path.parents) if folder in mounts), None)
    return fields is not None and (fields[2] == "drvfs" or "aname=drvfs" in fields[3])
