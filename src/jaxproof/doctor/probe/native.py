"""Loads the CUDA or TPU libraries as JAX would, and says what came of it. It needs no device."""

from __future__ import annotations

import ctypes
import os
import re
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

# Each library's name in the plugin, and in its file.
_STEMS = {"cuda_runtime": "cudart"} | {
    name: name for name in ("cudnn", "cublas", "cufft", "cusolver", "cusparse")
}
_NVIDIA_FILE = re.compile(r"lib(cu(dart|dnn|blas|fft|solver|sparse|pti)|nccl|nvJitLink|nvrtc)")
# How a symbol starts, and the file that should define it. The longer of two alike comes first.
_DEFINED_IN = {"cublasLt": "cublasLt", "cudnn": "cudnn", "cublas": "cublas", "nccl": "nccl"}


def cuda(accelerator: str) -> dict[str, Any] | None:
    """None if this JAX is too old to say what it was built with."""
    packages = [f"jax_{accelerator}_plugin", f"jax_plugins.xla_{accelerator}"]
    try:
        plugin = import_module(f"{packages[0]}._versions")
    except ModuleNotFoundError:
        try:
            plugin, packages = import_module("jaxlib.cuda._versions"), []  # Before the plugins.
        except ModuleNotFoundError:
            return None

    built, loaded, errors = {}, {}, {}
    for name, stem in _STEMS.items():
        if not hasattr(plugin, f"{name}_build_version"):
            continue
        built[name] = getattr(plugin, f"{name}_build_version")()
        try:
            loaded[name] = getattr(plugin, f"{name}_get_version")()
        except Exception:  # Its type varies, and it never says why.
            causes = _resolve(_in_wheels(f"lib{stem}.so*"))["unresolved"].values()
            errors[name] = next(iter(causes), "it was not found")

    maps = Path("/proc/self/maps").read_text().splitlines()
    mapped = {Path(line.split(maxsplit=5)[-1]) for line in maps}
    files = {path for path in mapped if _NVIDIA_FILE.match(path.name)}
    # cuDNN loads its engines only when it has work, and XLA opens its libraries as it needs them.
    for cudnn in [path for path in files if path.name.startswith("libcudnn.so")]:
        files.update(cudnn.parent.glob("libcudnn*.so*"))
    for package in packages:
        files.update(Path(import_module(package).__path__[0]).glob("*.so"))
    return {"built": built, "loaded": loaded, "errors": errors, **_resolve(sorted(files))}


def tpu() -> dict[str, Any]:
    path = Path(os.environ.get("TPU_LIBRARY_PATH") or import_module("libtpu").get_library_path())
    found = _resolve([path])
    if found["resolved"] and not hasattr(ctypes.CDLL(str(path)), "GetPjrtApi"):
        found["unresolved"][str(path)] = "it is no PJRT plugin"
    return found


def extension(path: str) -> list[str]:
    """The linker's errors, were it to load this file, about NVIDIA's libraries and symbols.

    The file is not loaded, since that takes a driver.
    """
    folders = [os.environ.get("LD_LIBRARY_PATH"), *(str(f.parent) for f in _in_wheels("*.so*"))]
    variables = {"LD_LIBRARY_PATH": ":".join(filter(None, dict.fromkeys(folders))), "LC_ALL": "C"}
    done = subprocess.run(
        ["ldd", "-r", path], env={**os.environ, **variables}, capture_output=True, text=True
    )
    linked = dict(re.findall(r"(\S+) => (not found|/.*(?= \())", done.stdout))
    absent = [name for name in linked if linked[name] == "not found" and _NVIDIA_FILE.match(name)]
    undefined = re.findall(r"undefined symbol: (\w+)", done.stdout + done.stderr)
    return [f"{name}: cannot open shared object file" for name in absent] or [
        f"undefined symbol: {name}" for name in undefined if _is_lacking(name, linked)
    ]


def _is_lacking(symbol: str, linked: dict[str, str]) -> bool:
    """An extension may load a library by hand, so that the linker knows nothing of it."""
    stem = next((stem for start, stem in _DEFINED_IN.items() if symbol.startswith(start)), None)
    if any(name.startswith(f"lib{stem}.so") for name in linked):
        return True
    for path in _in_wheels(f"lib{stem}.so*"):
        with suppress(OSError):
            return not hasattr(ctypes.CDLL(str(path)), symbol)
    return False


def _in_wheels(pattern: str) -> list[Path]:
    return [
        path for root in sys.path for path in sorted(Path(root).glob(f"nvidia/*/lib/{pattern}"))
    ]


def _resolve(files: Iterable[Path]) -> dict[str, Any]:
    resolved, unresolved = [], {}
    for path in map(str, files):
        try:
            ctypes.CDLL(path, os.RTLD_NOW)
            resolved.append(path)
        except OSError as error:
            unresolved[path] = str(error).split("/")[-1]
    return {"resolved": resolved, "unresolved": unresolved}
