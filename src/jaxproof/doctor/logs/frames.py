"""The frames of a traceback, in any tool's format, and the package that each belongs to."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from packaging.utils import canonicalize_name

from jaxproof.doctor.versions import LIBRARIES, ON_JAX

JAX = ("jax", "jaxlib")

# A log comes with no installer's records, so these stand in for them.
_BUILT_ON_JAX = {
    *ON_JAX,
    *("aqtp", "brax", "clu", "diffrax", "distrax", "dynamax", "easydel", "levanter", "lineax"),
    *("mctx", "mujoco-mjx", "netket", "numpyro", "optimistix", "ott-jax", "penzai", "praxis"),
    *("qwix", "rlax", "t5x", "tokamax", "treescope"),
}
_DISTRIBUTIONS = {  # Of the modules that are not named for theirs.
    "aqt": "aqtp",
    "cv2": "opencv-python",
    "google.protobuf": "protobuf",
    "haiku": "dm-haiku",
    "jax_plugins.metal_plugin": "jax-metal",
    "mujoco.mjx": "mujoco-mjx",
    "np": "numpy",
    "orbax": "orbax-checkpoint",
    "ott": "ott-jax",
    "PIL": "pillow",
    "scvi": "scvi-tools",
    "sklearn": "scikit-learn",
    "tree": "dm-tree",
    "yaml": "pyyaml",
}
_PLUGIN = re.compile(r"jax_plugins\.xla_(\w+)")

# As Python, IPython, Rich and pytest name a frame's file.
_FRAME = re.compile(
    r"""File "([^"\n]+)", line \d"""
    r"""|(?<!\S)(\S+\.py)(?::\d+(?:[,:]? in |: \w+$|$)| in [<\w])"""
    r"""|(Cell In\s?\[|<ipython-input)""",
    re.M,
)
_SITE_PACKAGES = re.compile(r".*-packages/(?:[^/]+\.egg/)?(\w+)(?:/(\w+))?")
_STANDARD_LIBRARY = re.compile(r"^<frozen |/lib/(python3\.\d+/)?(?!.*-packages/)", re.I)
_CHECKOUT = re.compile(r"/(\w+)/(?:src/)?\1/")  # An editable install, such as /opt/flax/flax/.
# Code that imports or calls on behalf of the frame above it.
_WRAPPER = re.compile(
    r"/(_?lazy_?(loader|imports?|module)\w*|wrapt|typeguard|beartype|_pytest|pydev\w*)(/|\.py)"
    r"|/(six|jaxtyping/_(decorator|import_hook))\.py|^<@beartype|^<string>"
)
_LONGEST_TRACEBACK = 20_000  # In characters.


@dataclass(frozen=True)
class Frame:
    """One call in a traceback."""

    path: str
    package: str | None  # None for the user's own code.
    text: str  # From its path to the next frame's, so with any source that is quoted.

    @property
    def is_module_level(self) -> bool:
        """IPython names no function there, and Python `<module>`."""
        heading = self.text.partition("\n")[0].rstrip()
        return "<module>" in heading or re.search(r"\.py:\d+$", heading) is not None


@dataclass(frozen=True)
class Tracebacks:
    """Those in `text`. `modules` gives the distributions that own each module, if known."""

    text: str
    modules: Mapping[str, Sequence[str]]

    def stack(self, position: int | None = None) -> list[Frame]:
        """The frames that lead to `position`, outermost first, without Python's own."""
        before = self.text[:position][-_LONGEST_TRACEBACK:].rpartition("(most recent call last)")[2]
        matches = list(_FRAME.finditer(before))
        bounds = pairwise([*(each.start() for each in matches), len(before)])
        frames = []
        for match, (start, end) in zip(matches, bounds, strict=True):
            path = (match[1] or match[2] or match[3]).replace("\\", "/")
            package = self.owner_of_file(path)
            if not _WRAPPER.search(path) and (package or not _STANDARD_LIBRARY.search(path)):
                frames.append(Frame(path, package, before[start:end]))
        return frames

    def owner(self, module: str) -> str:
        """The distribution that provides `module`. Two levels count, as namespaces are shared."""
        parts = module.split(".")
        if plugin := _PLUGIN.match(module):
            return canonicalize_name(f"jax-{plugin[1]}-plugin")
        for name in (".".join(parts[:2]), parts[0]):
            if owners := self.modules.get(name):
                return owners[0]
            if name in _DISTRIBUTIONS:
                return _DISTRIBUTIONS[name]
        return canonicalize_name("-".join(parts[:2]) if parts[0] == "google" else parts[0])

    def owner_of_file(self, path: str) -> str | None:
        if installed := _SITE_PACKAGES.search(path):
            return self.owner(".".join(filter(None, installed.groups())))
        if checkout := _CHECKOUT.search(path):
            name = self.owner(checkout[1])
            return name if name in LIBRARIES or name in _BUILT_ON_JAX else None
        return None


def is_built_on_jax(package: str | None) -> bool:
    """As far as its name tells."""
    return package is not None and (package in _BUILT_ON_JAX or "jax" in package)
