"""Messages that name one of CUDA's libraries, whose remedy depends on the numbers in them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from jaxproof.doctor.cuda import Numbers, decode_version, dotted, wheel_of
from jaxproof.doctor.findings import Problem, Remedy, same_jax
from jaxproof.doctor.logs.text import quote, wrappable
from jaxproof.doctor.versions import ABSENT, ANY, Versions

_LIBRARY = r"(?P<library>CUDA|cu[A-Z]+)"
_OUTDATED = [
    wrappable(pattern)
    for pattern in (
        # XLA, then JAX up to 0.4.25, then later JAX.
        r"Loaded runtime (?P<library>CuDNN) library: (?P<loaded>\d+\.\d+\.\d+) "
        r"but source was compiled with: (?P<built>\d+\.\d+\.\d+)",
        rf"Found {_LIBRARY} version (?P<loaded>\d+), but JAX was built against version "
        r"(?P<built>\d+)",
        rf"Outdated {_LIBRARY} installation found\.?( Version JAX was built against: (?P<built>\d+)"
        r" Minimum supported: (?P<least>\d+) Installed version: (?P<loaded>\d+))?",
    )
]
_NOT_LOADED = [
    wrappable(pattern)
    for pattern in (
        r"Unable to load (?P<library>CUDA|cu[A-Z]+|NCCL)( library)?\.",
        r"(?P<library>cuDNN) not found\.",
        r"The (?P<library>cu[A-Z]+) library was not found",
        r"\blib(?P<library>cu(dart|dnn|blas|fft|solver|sparse|pti)|nccl|nvrtc|nvJitLink)\w*"
        r"\.so[\d.]*: (cannot open shared object|undefined symbol)",
    )
]
# torch's Linux builds each bring one of these, and load it on import.
_TORCH_CUDNN = {(8, 5, 0), (8, 7, 0), (8, 9, 2), (9, 1, 0), (9, 5, 1), (9, 7, 1), (9, 10, 2)}
_UNSET = "unset LD_LIBRARY_PATH"


def cuda_of(text: str, versions: Versions) -> int:
    """The major version of CUDA that JAX uses. 12 is by far the likeliest, if nothing tells."""
    if versions.accelerator.startswith("cuda"):
        return int(versions.accelerator.removeprefix("cuda"))
    named = re.search(r"(?:jax|xla)[-_[]cuda(1[1-3])", text)
    return int(named[1]) if named else 12


def outdated_libraries(text: str, versions: Versions) -> Iterator[Problem]:
    """One problem for all that were refused, since one stale toolkit is behind them all."""
    matches = [match for pattern in _OUTDATED for match in pattern.finditer(text)]
    by_library = {match["library"].lower(): match for match in reversed(matches)}
    refused = [_Refusal.of(match, versions) for match in reversed(by_library.values())]
    if len(refused) == 1 and refused[0].library == "cuDNN" and refused[0].needed:
        yield _wrong_cudnn(refused[0], versions)
    elif refused:
        advice = "Either a wheel is behind, or LD_LIBRARY_PATH puts a toolkit's copy first."
        problem = " ".join([*map(str, refused), advice])
        wheels = tuple(each.wheel for each in refused)
        install = tuple(each.requirement for each in refused if each.needed)
        upgrade = tuple(each.wheel for each in refused if not each.needed)
        remedy = Remedy(install=install, upgrade=upgrade, run=_UNSET)
        yield Problem(
            "cuda-library-refused", "error", wheels, problem, remedy, seen=refused[0].seen
        )


def unloadable_library(text: str, versions: Versions) -> Problem | None:
    """The library is missing, or one that it needs is."""
    match = next(filter(None, (pattern.search(text) for pattern in _NOT_LOADED)), None)
    if match is None:
        return None
    cuda = cuda_of(text, versions)
    problem = (
        f"{match['library']} could not be loaded. Either its wheel is missing, as after installing "
        "JAX for a local CUDA, or LD_LIBRARY_PATH mixes a toolkit's libraries with the wheels'."
    )
    remedy = Remedy(install=(same_jax(f"cuda{max(cuda, 12)}"),), run=_UNSET)
    wheel = wheel_of(match["library"], cuda)
    return Problem("library-does-not-load", "error", (wheel,), problem, remedy, seen=quote(match))


@dataclass(frozen=True)
class _Refusal:
    """A library that JAX or XLA found, and would not use."""

    library: str
    loaded: Numbers  # Empty if the message does not tell, as is the next.
    needed: Numbers
    cuda: int
    seen: str

    @classmethod
    def of(cls, match: re.Match[str], versions: Versions) -> "_Refusal":
        library = match["library"].replace("CuDNN", "cuDNN")
        built, least = match["built"] or "", match.groupdict().get("least") or ""
        # Without a floor of its own, JAX prints the build's version with its last digits cut.
        needed = _decode(library, least if len(least) == len(built) else built)
        cuda = cuda_of(match.string, versions)
        if not versions.accelerator.startswith("cuda") and library in ("cuDNN", "CUDA"):
            # Only the builds for CUDA 11 need a cuDNN before 8.9, and those for 13 need 9.12.
            is_11 = needed[:1] == (11,) or (8,) <= needed < (8, 9)
            cuda = 11 if is_11 else 13 if needed[:2] in ((9, 12), (13, 0)) else cuda
        return cls(library, _decode(library, match["loaded"] or ""), needed, cuda, quote(match))

    def __str__(self) -> str:
        if not self.needed:
            return f"{self.library} is older than JAX needs."
        loaded, needed = dotted(self.loaded), dotted(self.needed)
        return f"{self.library} {loaded} was loaded, and this JAX needs {needed}."

    @property
    def wheel(self) -> str:
        return wheel_of(self.library, self.cuda)

    @property
    def requirement(self) -> str:
        return f"{self.wheel}>={dotted(self.needed)},<{self.needed[0] + 1}"


def _wrong_cudnn(cudnn: _Refusal, versions: Versions) -> Problem:
    kind = "cudnn-8-needed" if cudnn.loaded[0] > cudnn.needed[0] == 8 else "cudnn-too-old"
    text = f"{cudnn} A later cuDNN {cudnn.needed[0]} also works."
    remedy = Remedy(install=(cudnn.requirement,))
    blamed: tuple[str, ...] = (cudnn.wheel,)
    may_be_torchs = cudnn.loaded in _TORCH_CUDNN and versions.meets("torch+cpu", ABSENT)
    is_installed = versions.release(cudnn.wheel)[:3] == cudnn.loaded
    if may_be_torchs and versions.meets("torch", ANY):
        blamed = ("torch", cudnn.wheel)
        text = (
            f"{cudnn} That one is torch's. If JAX is to have the GPU, a CPU build of torch will do."
        )
        remedy = _without_torchs_cudnn(cudnn)
    elif versions.exact(cudnn.wheel) and not is_installed:
        text = f"{text} That is not the wheel's copy, so LD_LIBRARY_PATH or an import put it first."
        remedy = Remedy(install=remedy.install, run=_UNSET)
    elif may_be_torchs:
        text = f"{text} If torch is installed, it brought this one and will pin it again."
    return Problem(kind, "error", blamed, text, remedy, seen=cudnn.seen)


def _without_torchs_cudnn(cudnn: _Refusal) -> Remedy:
    """A torch whose own cuDNN suits this JAX, if there is one."""
    if cudnn.cuda == 12 and (9,) <= cudnn.needed < (9, 11):
        return Remedy(install=("torch>=2.8,<2.11", cudnn.requirement))
    return Remedy(uninstall=("torch",), install=(cudnn.requirement,))


def _decode(library: str, version: str) -> Numbers:
    """Empty if the message has no version, or only a counter as CUPTI's is."""
    if "." in version:
        return tuple(map(int, version.split(".")))
    number = int(version[:7] or 0)
    if number < 1000:
        return ()
    numbers = decode_version(library, number)
    return numbers[:2] if library == "CUDA" else numbers
