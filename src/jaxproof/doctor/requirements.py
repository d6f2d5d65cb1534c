"""Requirements that a library declares, and that its environment does not meet."""

from collections.abc import Iterable, Iterator

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from jaxproof.doctor.installation import Installation
from jaxproof.doctor.lists import markers_for
from jaxproof.doctor.problems import Problem, Remedy
from jaxproof.doctor.versions import Versions


def unmet_requirements(installation: Installation, libraries: Iterable[str]) -> Iterator[Problem]:
    """Warnings, since a declared bound is often stricter than it has to be."""
    versions, markers = Versions(installation.versions), markers_for(installation.python)
    for library in libraries:
        for need in _parsed(installation.requirements.get(library, ())):
            if need.marker and not need.marker.evaluate(markers):
                continue
            name, wanted = canonicalize_name(need.name), f"{need.name}{need.specifier}"
            if name not in versions or versions.meets(name, str(need.specifier)) is False:
                state = "another version is installed" if name in versions else "it is missing"
                text, remedy = f"{library} needs {wanted}, and {state}.", Remedy(install=(wanted,))
                yield Problem("unmet-requirement", "warning", (name,), text, remedy, (library,))


def _parsed(lines: Iterable[str]) -> Iterator[Requirement]:
    for line in lines:
        try:
            yield Requirement(line)
        except InvalidRequirement:  # Old wheels have some.
            continue
