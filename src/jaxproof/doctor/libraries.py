"""Whether the CUDA or TPU libraries load and suit JAX, alone and beside torch. It needs no device.

The matrix's `libraries` rung is this check. Known-broken cells run it too, and they have none of
jaxproof's dependencies, so this module and those that it imports need only the standard library.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from jaxproof.doctor.cuda import Numbers, decode_version, dotted, wheel_of
from jaxproof.doctor.findings import Problem, Remedy, same_jax
from jaxproof.doctor.installation import Installation
from jaxproof.doctor.probing import Prober, StepResult

# Each library, and its name in the plugin.
_CUDA_LIBRARIES = {"CUDA runtime": "cuda_runtime"} | {
    name: name.lower() for name in ("cuDNN", "cuBLAS", "cuFFT", "cuSOLVER", "cuSPARSE")
}
# JAX's own check of the CUDA libraries needs a driver.
_NO_DEVICE = {"JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"}
# Packages with CUDA kernels of their own, which link against NVIDIA's libraries.
_EXTENSION = re.compile(r"transformer-engine|flash-attn-jax|jax-triton")


@dataclass
class LibraryCheck:
    """What `check_libraries` found."""

    versions: dict[str, dict[str, str]] = field(default_factory=dict)  # Wanted, and loaded.
    files: list[str] | None = None  # In which every symbol resolved. None if nothing was loaded.
    import_orders: list[str] = field(default_factory=list)
    extensions: list[str] = field(default_factory=list)  # Those whose symbols were looked up.
    problems: list[Problem] = field(default_factory=list)
    failures: list[tuple[tuple[str, ...], StepResult]] = field(default_factory=list)  # By order.


def check_libraries(prober: Prober, installation: Installation, accelerator: str) -> LibraryCheck:
    """Start JAX, and load the accelerator's libraries as it would.

    With torch installed, whichever is imported first decides which cuDNN both get. So each order is
    tried, in a process of its own.
    """
    found = LibraryCheck()
    beside_torch = "torch" in installation.versions
    native = {"cpu": [], "tpu": ["load_tpu"]}.get(accelerator, [f"load_cuda:{accelerator}"])
    orders = [("jax", "torch"), ("torch", "jax")] if beside_torch else [("jax",)]
    steps = [[*(f"start:{name}" for name in order), *native] for order in orders]
    runs = prober.concurrently([partial(prober.run, each, **_NO_DEVICE) for each in steps])
    for order, (*_, last) in zip(orders, runs, strict=True):
        found.import_orders.append(", ".join(order))
        if last.failure:
            found.failures.append((order, last))
        elif last.value is not None:
            _record_loaded(last.value, installation, accelerator, found)
    _resolve_extensions(prober, installation, found)
    return found


def cuda_problems(
    built: Mapping[str, Numbers], loaded: Mapping[str, Numbers], cuda: str
) -> Iterator[Problem]:
    """A library may be older than the plugin's within a major version, unless it is cuDNN.

    XLA holds cuDNN to that rule once it has a device. JAX's own check lets an older one through.
    """
    for name, version in loaded.items():
        major, minor, _ = built[name]
        wheel = _wheel_name(name, cuda)
        if version[0] != major or (name == "cuDNN" and version[1] < minor):
            wanted = dotted(built[name])
            text = f"{name} {dotted(version)} is loaded, and the plugin was built with {wanted}"
            kind = "cudnn-too-old" if name == "cuDNN" else "cuda-library-mismatch"
            yield _error(kind, text, wheel, install=(f"{wheel}>={major}.{minor},<{major + 1}",))
    if "cuDNN" in loaded and loaded["cuDNN"] < (9, 10, 1) and loaded.get("cuBLAS", ()) >= (12, 9):
        text = "cuDNN before 9.10.1 gives wrong results on several GPUs with cuBLAS 12.9 or later"
        wheel = _wheel_name("cuDNN", cuda)
        problem = _error(
            "cudnn-cublas-miscalculate", text, wheel, install=(f"{wheel}>=9.10.2,<10",)
        )
        yield replace(problem, severity="warning")  # One GPU works.


def _record_loaded(
    facts: Mapping[str, Any], installation: Installation, accelerator: str, found: LibraryCheck
) -> None:
    """Versions are kept from the first order of imports, and problems from each."""
    matching = (same_jax(accelerator),)
    if accelerator == "tpu":
        versions, problems = _judge_libtpu(installation)
    else:
        versions, problems = _judge_cuda(facts, accelerator)
    for path, cause in facts["unresolved"].items():
        owners = installation.owners(path)
        text = f"{Path(path).name} does not load: {cause}"
        problems.append(_error("library-does-not-load", text, *owners, install=matching))
    found.versions = versions | found.versions
    found.files = list(dict.fromkeys([*(found.files or ()), *facts["resolved"]]))
    found.problems += [problem for problem in problems if problem not in found.problems]


def _judge_cuda(
    facts: Mapping[str, Any], cuda: str
) -> tuple[dict[str, dict[str, str]], list[Problem]]:
    built, loaded, problems = {}, {}, []
    for name, key in _CUDA_LIBRARIES.items():
        if key in facts["errors"]:
            text = f"{name} does not load: {facts['errors'][key]}"
            wheel = _wheel_name(name, cuda)
            needed = (same_jax(cuda),)
            problems.append(_error("library-does-not-load", text, wheel, install=needed))
        elif key in facts["loaded"]:
            built[name] = decode_version(name, facts["built"][key])
            loaded[name] = decode_version(name, facts["loaded"][key])
    versions = {n: {"wanted": dotted(built[n]), "loaded": dotted(loaded[n])} for n in loaded}
    return versions, [*problems, *cuda_problems(built, loaded, cuda)]


def _judge_libtpu(installation: Installation) -> tuple[dict[str, dict[str, str]], list[Problem]]:
    from packaging.requirements import Requirement  # No known-broken cell is for a TPU.

    needs = map(Requirement, installation.requirements["jax"])
    wanted = next((each.specifier for each in needs if each.name == "libtpu"), None)
    version = installation.versions.get("libtpu")
    if wanted is None or version is None:
        return {}, []  # One of them is from the days of libtpu-nightly.
    versions = {"libtpu": {"wanted": str(wanted).removeprefix("=="), "loaded": version}}
    if wanted.contains(version, prereleases=True):
        return versions, []
    text = f"libtpu {version} is installed, and this JAX needs libtpu{wanted}"
    problem = _error("libtpu-mismatch", text, "libtpu", install=(same_jax("tpu"),))
    return versions, [replace(problem, severity="warning")]  # A near release often works.


def _resolve_extensions(prober: Prober, installation: Installation, found: LibraryCheck) -> None:
    for name, paths in installation.shared_libraries.items():
        if not _EXTENSION.match(name) or name.endswith("torch"):
            continue
        results = prober.run([f"linker_errors:{path}" for path in paths])
        if not results[-1].failure:
            found.extensions.append(name)
        if lacking := [need for result in results for need in result.value or ()]:
            text = f"{name} would not load: {lacking[0]}"
            family = tuple(n for n in installation.versions if _EXTENSION.match(n))
            found.problems.append(_error("extension-symbols", text, name, uninstall=family))


def _error(kind: str, text: str, *packages: str, **remedy: Any) -> Problem:
    return Problem(kind, "error", packages, f"{text}.", Remedy(**remedy), seen=f"{text}.")


def _wheel_name(library: str, accelerator: str) -> str:
    return wheel_of(library, int(accelerator.removeprefix("cuda")))
