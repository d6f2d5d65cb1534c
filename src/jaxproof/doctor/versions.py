"""The versions in an environment, as far as they are known, and conditions on them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from jaxproof.cells.cell import PLUGINS, Accelerator

TEMPLATE = re.compile(r"\{([a-z0-9-]+)\}")
ANY, ABSENT = "any", "absent"


@dataclass(frozen=True)
class Versions:
    """By canonical name: a version, a series such as `1.26.*`, or None if only the name is known.

    `python` and `compute-capability` are here too, where they are known.
    """

    known: Mapping[str, str | None] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return name in self.known

    def __or__(self, more: Mapping[str, str | None]) -> "Versions":
        return Versions({**self.known, **more})

    def exact(self, name: str) -> str | None:
        """Without a local label such as +cuda12, which no index offers."""
        ends = self._ends(name)
        return ends[0].public if len(ends) == 1 else None

    def release(self, name: str) -> tuple[int, ...]:
        """As many of its numbers as are known."""
        ends = self._ends(name)
        return ends[0].release if ends else ()

    def fill(self, text: str) -> str | None:
        """`text` with a version for each `{name}`, or None if one is not known."""
        found = {name: self.exact(name) for name in TEMPLATE.findall(text)}
        return TEMPLATE.sub(lambda m: found[m[1]] or "", text) if all(found.values()) else None

    def meets(self, key: str, condition: str) -> bool | None:
        """None if that can't be told. A key such as `torch+cpu` also asks for a local label."""
        name, _, label = key.partition("+")
        local = (self.known.get(name) or "").partition("+")[2]
        is_there = name in self and local.startswith(label)
        if condition == ABSENT:
            return not is_there
        if not is_there:
            return False if self._ends(name) else None
        if condition == ANY:
            return True
        # Against each other, packages go by their releases, so that nightlies suit one another.
        view = self._releases(name, *others) if (others := TEMPLATE.findall(condition)) else self
        if (filled := view.fill(condition)) is None:
            return None
        wanted = SpecifierSet(filled)
        answers = {wanted.contains(each, True) for each in _samples(view._ends(name), wanted)}
        return answers.pop() if len(answers) == 1 else None

    @property
    def accelerator(self) -> Accelerator:
        """What JAX here is equipped for."""
        for kind, plugin in PLUGINS.items():
            if plugin in self or self.meets(f"jaxlib+{kind}", ANY):  # Before 0.4.26, no plugins.
                return kind
        return "tpu" if "libtpu-nightly" in self else "cpu"

    def _releases(self, *names: str) -> "Versions":
        return self | {name: Version(v).base_version for name in names if (v := self.exact(name))}

    def _ends(self, name: str) -> list[Version]:
        text = (self.known.get(name) or "").partition("+")[0]
        try:
            ends = [text[:-2], text[:-1] + "9999"] if text.endswith(".*") else [text]
            return [*map(Version, ends)]
        except InvalidVersion:
            return []


def _samples(ends: list[Version], wanted: SpecifierSet) -> list[Version]:
    """A series can meet a condition between its ends, so it is tried at and past each bound."""
    if len(ends) < 2:
        return ends
    bounds = [Version(each.version.removesuffix(".*")) for each in wanted]
    past = [Version(f"{bound.base_version}.1") for bound in bounds]
    return [*ends, *(each for each in (*bounds, *past) if ends[0] < each < ends[1])]
