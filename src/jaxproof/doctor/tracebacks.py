"""Recognises failures in a log, and works out from its traceback which package is at fault."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.utils import canonicalize_name

from jaxproof.doctor.hazards import known_hazards
from jaxproof.doctor.packages import DISTRIBUTIONS, LIBRARIES
from jaxproof.doctor.problems import Problem
from jaxproof.doctor.versions import Versions
from jaxproof.errors import COLOR

JAXS_GUESS = "gpu-without-plugin"
"""What JAX says whenever it leaves a GPU unused, whatever the cause."""

# As Python, IPython, Rich and pytest name a frame's file.
_FRAME = re.compile(
    r"""File "([^"\n]+)", line \d"""
    r"""|(?<!\S)(\S+\.py)(?::\d+(?:[,:]? in |: \w+$|$)| in [<\w])"""
    r"""|(Cell In\s?\[|<ipython-input)""",
    re.M,
)
_INSTALLED = re.compile(r"-packages/(\w+)(?:/(\w+))?")
_PYTHONS_OWN = re.compile(r"^<frozen |/lib/(python3\.\d+/)?(?!.*-packages/)", re.I)
_CHECKOUT = re.compile(r"/(\w+)/(?:src/)?\1/")  # An editable install, such as /opt/flax/flax/.
_LOOK_BACK = 20_000
_LONGEST_QUOTE = 300


@dataclass(frozen=True)
class Log:
    text: str
    modules: Mapping[str, Sequence[str]] = field(default_factory=dict)  # And their owners.

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", COLOR.sub("", self.text).replace("\r\n", "\n"))

    def stated_versions(self) -> dict[str, str]:
        """Those that the symptoms themselves give."""
        matches = filter(None, (hazard.search(self.text) for hazard in known_hazards()))
        groups = {name: text for match in matches for name, text in match.groupdict().items()}
        return {canonicalize_name(name): text for name, text in groups.items() if text}

    def hazards(self, versions: Versions) -> list[Problem]:
        """Those whose symptom shows, unless the versions say that it has another cause."""
        found = []
        for hazard in known_hazards():
            if (match := hazard.search(self.text)) and not hazard.is_ruled_out(versions):
                user = self.caller(match.start(), besides=hazard.blame)
                problem = replace(hazard.as_problem(versions, user), seen=self.quote(match))
                # What only might fail has failed.
                found.append(
                    replace(problem, severity="error") if self._is_raised(match) else problem
                )
        return [each for each in found if each.id != JAXS_GUESS] or found

    def caller(self, position: int | None = None, besides: Sequence[str] = ()) -> str | None:
        """The package of the last frame before `position`, or None if that is the user's code."""
        before = self.text[:position][-_LOOK_BACK:].rpartition("(most recent call last)")[2]
        for match in reversed([*_FRAME.finditer(before)]):
            path = (match[1] or match[2] or match[3]).replace("\\", "/")
            if owner := self._owner_of_file(path):
                if owner not in besides:
                    return owner
            elif not _PYTHONS_OWN.search(path):
                break
        return None

    def crash_site(self) -> str | None:
        """The innermost package in the stack that faulthandler printed."""
        stack = self.text.partition("Current thread ")[2].partition("\n\n")[0]
        return self._owner_of_file(stack)

    def owner(self, module: str) -> str:
        parts = module.split(".")
        for name in (".".join(parts[:2]), parts[0]):
            if owners := self.modules.get(name):
                return owners[0]
            if name in DISTRIBUTIONS:
                return DISTRIBUTIONS[name]
        return canonicalize_name("-".join(parts[:2]) if parts[0] == "google" else parts[0])

    def _owner_of_file(self, path: str) -> str | None:
        if installed := _INSTALLED.search(path):
            return self.owner(".".join(filter(None, installed.groups())))
        checkout = _CHECKOUT.search(path)
        return checkout[1] if checkout and checkout[1] in LIBRARIES else None

    def _is_raised(self, match: re.Match[str]) -> bool:
        return bool(re.search(r"(Error|Exception):", self.quote(match)))

    def quote(self, match: re.Match[str]) -> str:
        """The line that holds `match`, without its paths."""
        spans_frames = "\n " in match[0]  # Rather than a line that a terminal has wrapped.
        anchor = match.end() if spans_frames else match.start()
        start = max(self.text.rfind("\n", 0, anchor) + 1, anchor - 200)
        rest = self.text[match.end() : match.end() + _LONGEST_QUOTE].partition("\n")[0]
        return gist(self.text[start : match.end()] + rest)


def gist(error: str) -> str:
    printable = "".join(filter(str.isprintable, " ".join(error.split())))
    return re.sub(r"(?<![\w/:])/[^\s'\"(]*-packages/", "", printable)[:_LONGEST_QUOTE]
