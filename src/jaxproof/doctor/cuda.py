"""How NVIDIA names its libraries' wheels, and numbers their versions.

It imports only the standard library, for the reason that `libraries.py` gives.
"""

Numbers = tuple[int, ...]

_WHEELS = {
    "cuda": "cuda-runtime",
    "cuda runtime": "cuda-runtime",
    "cudart": "cuda-runtime",
    "cupti": "cuda-cupti",
    "nvrtc": "cuda-nvrtc",
}
_KEEP_THEIR_SUFFIX = ("cudnn", "nccl")  # CUDA 13's other wheels have none.


def wheel_of(library: str, cuda: int) -> str:
    """The distribution of a library that is named as in `cuBLAS` or `cuda-nvcc`."""
    name = _WHEELS.get(library.lower(), library.lower())
    return f"nvidia-{name}" + (f"-cu{cuda}" if cuda < 13 or name in _KEEP_THEIR_SUFFIX else "")


def decode_version(library: str, number: int) -> Numbers:
    """Each library packs its version into an integer in its own way, as 91002 for cuDNN 9.10.2."""
    # cuDNN 8 has one digit fewer.
    major = 10_000 if library in ("cuBLAS", "cuDNN") and number >= 10_000 else 1000
    minor = 10 if library.startswith("CUDA") else 100
    return number // major, number % major // minor, number % minor


def dotted(version: Numbers) -> str:
    return ".".join(map(str, version))
