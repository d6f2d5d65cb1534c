"""The script that runs in the interpreter under examination. It gathers facts and judges none.

Usage: python probe.py ANSWERS FUNCTION[:ARGUMENT] ...

It calls these functions of its own until one fails, and appends a line of JSON to ANSWERS for each.
That interpreter may have nothing of ours, so this needs only the standard library of Python 3.9.
"""

from __future__ import annotations

import base64
import csv
import ctypes
import faulthandler
import hashlib
import importlib.metadata
import inspect
import json
import os
import platform
import re
import runpy
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

_CODE = re.compile(r"\.(py|so[.\d]*|pyd|dylib)$")
# Each library's name in the plugin, and in its file.
_STEMS = {"cuda_runtime": "cudart"} | {
    name: name for name in ("cudnn", "cublas", "cufft", "cusolver", "cusparse")
}
_NVIDIA_FILE = re.compile(r"lib(cu(dart|dnn|blas|fft|solver|sparse|pti)|nccl|nvJitLink|nvrtc)")
# How a symbol starts, and the file that should define it. The longer of two alike comes first.
_DEFINED_IN = {"cublasLt": "cublasLt", "cudnn": "cudnn", "cublas": "cublas", "nccl": "nccl"}


def main(answers: str, *steps: str) -> None:
    # Python puts a script's folder first on the path, where our modules would hide any namesakes.
    sys.path[:] = [entry for entry in sys.path if entry != str(Path(__file__).resolve().parent)]
    faulthandler.enable()  # So that a segfault names the package that it happened in.
    with Path(answers).open("a", buffering=1, encoding="utf-8") as file:
        for step in steps:
            function, _, argument = step.partition(":")
            try:
                answer = {"value": globals()[function](*filter(None, [argument]))}
            except BaseException:  # Some libraries call sys.exit.
                answer = {"error": traceback.format_exc()}
            file.write(json.dumps(answer) + "\n")
            if "error" in answer:
                break
    os._exit(0)  # Without waiting for the libraries' threads.


# What is installed, by the installers' records. None of the packages is imported.


def survey() -> dict[str, Any]:
    """The fields of `installation.Installation`."""
    versions: dict[str, str] = {}
    requirements: dict[str, list[str]] = {}
    files: dict[str, list[str]] = {}
    # For each file, by site folder and path: the digest that each of its owners recorded.
    digests: defaultdict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    roots: dict[str, str] = {}
    stale: dict[str, list[str]] = {}
    installed_by = ""
    requested = []
    for distribution in _distributions():
        metadata = _metadata(distribution)
        name = re.sub(r"[-_.]+", "-", metadata.get("Name") or "").lower()
        version = metadata.get("Version") or ""
        root = str(distribution.locate_file(""))
        if roots.get(name) == root and version != versions[name]:
            stale.setdefault(name, []).append(str(_record_folder(distribution)))
        if not name or name in versions:
            continue
        versions[name] = version
        roots[name] = root
        installer = (distribution.read_text("INSTALLER") or "").strip()
        if name == "jax":
            installed_by = installer
        # uv marks every package as requested.
        if installer == "pip" and distribution.read_text("REQUESTED") is not None:
            requested.append(name)
        requirements[name] = metadata.get_all("Requires-Dist") or []
        code = dict(_code_files(distribution))
        files[name] = [f"{root}/{path}" for path in code if ".so" in path]
        for path, digest in code.items():
            digests[root, path][name] = digest

    return {
        "executable": sys.executable,
        "prefix": sys.prefix,
        "python": platform.python_version(),
        "installed_by": installed_by,
        "versions": versions,
        "requirements": requirements,
        "requested": requested,
        "shared_libraries": {name: paths for name, paths in files.items() if paths},
        "modules": _module_owners(digests),
        "packages": _packages(digests),
        "clashes": [
            {"path": path, "owners": owners, "found": _digest(Path(root, path))}
            for (root, path), owners in sorted(digests.items())
            if len(set(owners.values())) > 1
        ],
        "stale": stale,
    }


def _distributions() -> Iterator[importlib.metadata.Distribution]:
    """Of two with one name, the one that is imported comes first: by path, and then the newer."""
    for entry in sys.path:
        found = importlib.metadata.distributions(path=[entry])
        yield from sorted(found, key=_installed_at, reverse=True)


def _record_folder(distribution: importlib.metadata.Distribution) -> Path:
    return Path(str(getattr(distribution, "_path", "")))


def _installed_at(distribution: importlib.metadata.Distribution) -> float:
    folder = _record_folder(distribution)
    return folder.stat().st_mtime if folder.exists() else 0


def _metadata(distribution: importlib.metadata.Distribution) -> Any:
    try:
        return distribution.metadata or {}
    except (OSError, TypeError, ValueError):  # What an interrupted install leaves.
        return {}


def _code_files(distribution: importlib.metadata.Distribution) -> Iterator[tuple[str, str]]:
    """Paths and digests. `distribution.files` is many times slower."""
    for row in csv.reader((distribution.read_text("RECORD") or "").splitlines()):
        if len(row) > 1 and row[1].startswith("sha256=") and _CODE.search(row[0]):
            yield row[0], row[1].removeprefix("sha256=")


def _module_owners(digests: dict[tuple[str, str], dict[str, str]]) -> dict[str, list[str]]:
    """The owners of each module, down to the second level, since namespaces are shared."""
    modules: defaultdict[str, set[str]] = defaultdict(set)
    for (_, path), owners in digests.items():
        parts = path.partition(".")[0].split("/")
        for depth in (1, 2):
            modules[".".join(parts[:depth])].update(owners)
    return {module: sorted(owners) for module, owners in modules.items()}


def _packages(digests: dict[tuple[str, str], dict[str, str]]) -> dict[str, dict[str, str]]:
    """For each distribution, the path of each outermost package or module, by its name."""
    found: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for (root, path), owners in digests.items():
        *folders, file = path.split("/")
        is_outermost = file == "__init__.py" and len(folders) in (1, 2)
        if is_outermost and folders[1:]:  # Only in a namespace, such as `orbax`.
            is_outermost = (root, f"{folders[0]}/__init__.py") not in digests
        if is_outermost or (not folders and file.endswith(".py")):
            for owner in owners:
                found[owner][".".join(folders) or file[:-3]] = str(Path(root, *folders or [file]))
    return found


def _digest(path: Path) -> str | None:
    """In the form that a wheel's RECORD has."""
    digest = hashlib.sha256()
    try:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    except OSError:
        return None
    return base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")


# A small use of each library, through what it has offered since 2023.


def load(module: str) -> None:
    import_module(module)


def missing_names(path: str) -> dict[str, str]:
    """Of the dotted names in a JSON file, those that don't exist, each up to its missing part."""
    warnings.simplefilter("ignore")
    names = json.loads(Path(path).read_text(encoding="utf-8"))
    missing = {name: _missing_part(name) for name in names}
    return {name: part for name, part in missing.items() if part}


def _missing_part(name: str) -> str | None:
    parts = name.split(".")
    found = import_module(parts[0])
    for count in range(2, len(parts) + 1):
        if not inspect.ismodule(found):  # What an object has may depend on the moment.
            return None
        try:
            if not hasattr(found, parts[count - 1]):
                import_module(f"{found.__name__}.{parts[count - 1]}")
            found = getattr(found, parts[count - 1])
        except ModuleNotFoundError as error:  # It may also be for an optional dependency.
            is_missing = error.name == f"{found.__name__}.{parts[count - 1]}"
            return ".".join(parts[:count]) if is_missing else None
        except Exception:
            return None
    return None


def start(framework: str) -> None:
    """JAX loads its plugins, and they their libraries, on the first computation."""
    import_module("jax.numpy" if framework == "jax" else framework).ones(2).sum().item()


def compute() -> dict[str, Any]:
    """On the default device: the error of a jitted function and its gradient against NumPy's."""
    jax, jnp, np = map(import_module, ("jax", "jax.numpy", "numpy"))
    x, w = np.random.RandomState(0).uniform(-0.5, 0.5, (2, 64, 64)).astype("float32")

    def loss(w: Any, x: Any) -> Any:
        # By default a GPU or TPU multiplies float32 in less precision, which would look wrong.
        return (jnp.tanh(jnp.matmul(x, w, precision="highest")) ** 2).sum()

    value, gradient = jax.jit(jax.value_and_grad(loss))(w, x)
    y = np.tanh(x.astype("float64") @ w)
    pairs = [(value, (y**2).sum()), (gradient, x.T @ (2 * y * (1 - y**2)))]
    errors = [abs(np.asarray(got) - right).max() / abs(right).max() for got, right in pairs]
    return {"backend": jax.default_backend(), "error": float(np.max(errors))}


def use(library: str) -> None:
    runpy.run_path(str(Path(__file__).with_name("steps.py")))[library]()


def round_trip(library: str) -> bool:
    """Whether an array that `library` saves comes back the same."""
    with tempfile.TemporaryDirectory() as folder:
        loaded = _ROUND_TRIPS[library](_array(), Path(folder) / "saved")
        return import_module("numpy").array_equal(loaded, range(6))


def _array() -> Any:
    return import_module("jax.numpy").arange(6, dtype="float32")


def _through_jax(array: Any, path: Path) -> Any:
    jnp = import_module("jax.numpy")
    jnp.save(path, array)
    return jnp.load(path.with_suffix(".npy"))


def _through_safetensors(array: Any, path: Path) -> Any:
    safetensors = import_module("safetensors.numpy")
    safetensors.save_file({"array": import_module("numpy").array(array)}, str(path))
    return safetensors.load_file(str(path))["array"]


def _through_tensorstore(array: Any, path: Path) -> Any:
    ts = import_module("tensorstore")
    spec = {"driver": "zarr", "kvstore": f"file://{path}"}
    store = ts.open(spec, create=True, dtype=ts.float32, shape=array.shape).result()
    store.write(import_module("numpy").array(array)).result()
    return ts.open(spec).result().read().result()


def _through_orbax(array: Any, path: Path) -> Any:
    checkpointer = import_module("orbax.checkpoint").PyTreeCheckpointer()
    checkpointer.save(path, {"array": array})
    return checkpointer.restore(path)["array"]


_ROUND_TRIPS = {
    "jax": _through_jax,
    "safetensors": _through_safetensors,
    "tensorstore": _through_tensorstore,
    "orbax-checkpoint": _through_orbax,
}


# The CUDA or TPU libraries, loaded as JAX would load them. This needs no device.


def load_cuda(accelerator: str) -> dict[str, Any] | None:
    """The versions that the plugin was built with and has loaded, and the files that resolve.

    None if this JAX is too old to say what it was built with.
    """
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

    # Only the process's memory map tells which copy of a library the linker chose.
    maps = Path("/proc/self/maps").read_text().splitlines()
    mapped = {Path(line.split(maxsplit=5)[-1]) for line in maps}
    files = {path for path in mapped if _NVIDIA_FILE.match(path.name)}
    # cuDNN loads its engines only when it has work, and XLA opens its libraries as it needs them.
    for cudnn in [path for path in files if path.name.startswith("libcudnn.so")]:
        files.update(cudnn.parent.glob("libcudnn*.so*"))
    for package in packages:
        files.update(Path(import_module(package).__path__[0]).glob("*.so"))
    return {"built": built, "loaded": loaded, "errors": errors, **_resolve(sorted(files))}


def load_tpu() -> dict[str, Any]:
    path = Path(os.environ.get("TPU_LIBRARY_PATH") or import_module("libtpu").get_library_path())
    found = _resolve([path])
    if found["resolved"] and not hasattr(ctypes.CDLL(str(path)), "GetPjrtApi"):
        found["unresolved"][str(path)] = "it is no PJRT plugin"
    return found


def linker_errors(path: str) -> list[str]:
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
    """Load each file with every symbol bound now, so that a missing one fails here."""
    resolved = []
    unresolved = {}
    for path in map(str, files):
        try:
            ctypes.CDLL(path, os.RTLD_NOW)
            resolved.append(path)
        except OSError as error:
            unresolved[path] = str(error).split("/")[-1]
    return {"resolved": resolved, "unresolved": unresolved}


if __name__ == "__main__":
    main(*sys.argv[1:])
