"""Chooses, by the table, releases of JAX and its libraries that work together in an environment.

JAX stays where it is if it can, and otherwise every library that has to moves with it.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from jaxproof.doctor.hazards import hazards_in
from jaxproof.doctor.versions import FOUNDATIONS, Versions
from jaxproof.matrix.ecosystem import shipped_table

_FOLLOWS_JAX = re.compile(r"jax-cuda\d+-(plugin|pjrt)|libtpu.*|jax\[.*")


class PinChooser:
    """Goes from `versions` to pins within the `wanted` ranges. Those in `upgraded` have to move."""

    def __init__(
        self,
        versions: Versions,
        wanted: Mapping[str, SpecifierSet],
        upgraded: Sequence[str],
        accelerator: str,
    ) -> None:
        self._table = shipped_table()
        self._versions = versions
        self._jax = versions.exact("jax")
        self._wanted = wanted
        self._upgraded = upgraded
        self._accelerator = accelerator
        self._known_hazards = {each.id for each in hazards_in(versions)}

    def choices(self) -> Iterator[dict[str, str]]:
        """Pins for JAX and for each library that has to move, with the fewest changes first."""
        allowed = self._wanted.get("jax", SpecifierSet())
        current = None if "jax" in self._upgraded else self._jax
        may_stay = current and allowed.contains(current, prereleases=True)
        if current and may_stay and (pins := self._library_pins(current)) is not None:
            yield {**pins, "jax": current}

        for jax in self._other_releases(allowed, near=current):
            if (pins := self._library_pins(jax)) is None:
                continue
            pins["jax"], jaxlib = jax, self._table.jax[jax].jaxlib
            # An accelerator's extra brings its jaxlib. A plain older JAX leaves a newer one there.
            if self._accelerator == "cpu" and jaxlib != self._versions.exact("jaxlib"):
                pins["jaxlib"] = jaxlib
            if self._is_free_of_new_hazards(jax, pins):
                yield pins

    def _other_releases(self, allowed: SpecifierSet, near: str | None) -> list[str]:
        """Of JAX: those that move the fewest libraries and are `near`, or else the newest first."""
        releases = self._table.releases_for(self._versions.python, self._accelerator)
        others = [each for each in releases if each in allowed and each != self._jax]
        if near is None:
            return others[::-1]
        place = sum(Version(each) < Version(near) for each in releases)

        def cost(jax: str) -> tuple[int, int]:
            moved = sum(not self._may_stay(name, jax) for name in self._table.libraries)
            return moved, abs(releases.index(jax) - place)

        return sorted(others, key=cost)

    def _library_pins(self, jax: str) -> dict[str, str] | None:
        """For the libraries that are asked for, or that have to move to work with `jax`.

        None if one of them can't, or if an upgrade would leave each where it is.
        """
        pins = {}
        for name in self._table.libraries:
            if self._may_stay(name, jax):
                if name in self._wanted and (version := self._versions.exact(name)):
                    pins[name] = version
            elif release := self._best_release(name, jax):
                pins[name] = release
            elif name in self._wanted or not self._is_broken_already(name):
                return None
        unmoved = (
            name in pins and pins[name] == self._versions.exact(name) for name in self._upgraded
        )
        return None if self._upgraded and all(unmoved) else pins

    def _may_stay(self, name: str, jax: str) -> bool:
        """Whether a library can be left as it is, installed or not, beside `jax`."""
        version, is_same_jax = self._versions.exact(name), jax == self._jax
        if name in self._upgraded:
            return False
        if version is None:
            if name in self._wanted or (name in self._versions and not is_same_jax):
                return False
            # Whatever else is installed, JAX's foundations are, and may be as new as can be.
            is_open = name in FOUNDATIONS and not is_same_jax
            return not is_open or self._table.works(name, self._table.measured(name)[-1], jax)
        if not self._wanted.get(name, SpecifierSet()).contains(version, prereleases=True):
            return False
        verdict = self._table.verdict(name, version, jax)
        if verdict is None or verdict.outcome == "unresolved":
            return is_same_jax and self._has_no_hazard(name, version, jax)
        return verdict.outcome == "works"

    def _is_broken_already(self, name: str) -> bool:
        version, jax = self._versions.exact(name), self._jax
        verdict = self._table.verdict(name, version, jax) if version and jax else None
        return verdict is not None and verdict.outcome == "fails"

    def _best_release(self, name: str, jax: str) -> str | None:
        """The last from this JAX's own time, which its authors tested with it, or else the next."""
        rows, allowed = self._table.libraries[name], self._wanted.get(name, SpecifierSet())
        working = self._table.working(name, self._table.at_most_newest(jax), self._versions.python)
        working = [each for each in working if allowed.contains(each, prereleases=True)]
        later = [each.date for key, each in self._table.jax.items() if Version(key) > Version(jax)]
        is_any_time = name in self._upgraded or not later
        timely = [each for each in working if is_any_time or rows[each].date < later[0]]
        ordered = [*reversed(timely), *(each for each in working if each not in timely)]
        return next((each for each in ordered if self._has_no_hazard(name, each, jax)), None)

    def _has_no_hazard(self, name: str, version: str, jax: str) -> bool:
        """A small step doesn't show every hazard."""
        return all(
            each.severity == "info" for each in hazards_in(Versions({name: version, "jax": jax}))
        )

    def _is_free_of_new_hazards(self, jax: str, pins: Mapping[str, str]) -> bool:
        followers = [name for name in self._versions.known if _FOLLOWS_JAX.fullmatch(name)]
        after = self._versions.without(followers) | {"jaxlib": self._table.jax[jax].jaxlib, **pins}
        errors = {each.id for each in hazards_in(after) if each.severity == "error"}
        return errors <= self._known_hazards
