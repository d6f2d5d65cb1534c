"""`Log`, which weighs all that a log shows so that each fault is reported once."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from jaxproof.doctor.findings import Problem, Remedy
from jaxproof.doctor.hazards import Hazard, hazards_in, known_hazards
from jaxproof.doctor.logs import cuda_libraries, installers, stated
from jaxproof.doctor.logs.failed_imports import failed_import
from jaxproof.doctor.logs.frames import JAX, Tracebacks
from jaxproof.doctor.logs.messages import known_messages
from jaxproof.doctor.logs.missing_names import missing_name
from jaxproof.doctor.logs.text import cleaned, is_exception, quote
from jaxproof.doctor.old_pythons import with_python_limit
from jaxproof.doctor.versions import Versions

# JAX prints these wherever it has no device to use, so they don't say why something else failed.
_NO_DEVICE = (
    *("driver-not-loaded", "gpu-not-used", "gpu-not-visible", "gpu-without-plugin"),
    *("platform-unavailable", "tpu-without-libtpu"),
)
_FOR_A_DEVICE = re.compile(r"nvidia-.*|jax-(cuda|rocm|metal).*|libtpu.*")


class Log:
    """What a program printed. `modules` gives the distributions that own each module, if known."""

    def __init__(self, text: str, modules: Mapping[str, Sequence[str]] | None = None) -> None:
        self.text = cleaned(text)
        self._tracebacks = Tracebacks(self.text, modules or {})

    @property
    def in_conda(self) -> bool:
        """Whether its paths are those of a conda environment."""
        return stated.is_from_conda(self.text)

    @cached_property
    def stated_versions(self) -> Mapping[str, str]:
        """Those in its paths, its messages, an installer's output, and any list pasted into it."""
        return stated.stated_versions(self.text)

    def causes(self, versions: Versions) -> list[Problem]:
        """Every fault that it shows. `versions` may come from a list, and outrank its own."""
        own = self.stated_versions
        given = {name: each or own.get(name) for name, each in versions.known.items()}
        versions = Versions({**own, **given})
        found = self._with_missing_name(self.hazards(versions), versions)
        found += filter(None, [installers.not_installable(self.text, versions)])
        found += self._ruled_out_symptoms(found, versions, Versions(own))
        if not any(map(_is_error, found)):
            # pip reports conflicts that do no harm too, so they count only if nothing else does.
            last = failed_import(self._tracebacks) or installers.conflicting_requirement(self.text)
            found += filter(None, [last])
        found = [_matching_hazard(each, versions) for each in found]
        return [with_python_limit(each, versions) for each in found]

    def hazards(self, versions: Versions) -> list[Problem]:
        """The known symptoms that show, unless the versions say that one has another cause."""
        found = [
            self._hazard_problem(hazard, match, versions)
            for hazard, match in self._symptoms
            if not hazard.is_ruled_out(versions)
        ]
        found += cuda_libraries.outdated_libraries(self.text, versions)
        messages = list(self._messages(versions))
        # One fault sets off a chain of messages, of which the first in the file is the cause.
        if not any(_is_error(each) and _is_of_a_device(each) for each in found):
            found += [each for each in messages if _is_error(each)][:1]
        is_explained = any(map(_is_error, found))
        warnings = (each for each in messages if not _is_error(each))
        return found + [each for each in warnings if not (is_explained and _is_vague(each))]

    def causes_of_failure(self, versions: Versions) -> list[Problem]:
        """The hazards in the log of a probe that has failed, which makes each of them an error."""
        found = self.hazards(versions)
        ids = {hazard.id for hazard, _ in self._symptoms}
        causes = (each for each in found if _is_error(each) or each.id in ids)
        return [replace(each, severity="error") for each in causes if each.id not in _NO_DEVICE]

    def missing_name(
        self, default_user: str | None = None, versions: Versions | None = None
    ) -> Problem | None:
        """`default_user` is blamed if the traceback points to no installed package."""
        return missing_name(self._tracebacks, versions or Versions(), default_user)

    def caller(self, position: int | None = None, besides: Sequence[str] = ()) -> str | None:
        """The package of the last frame before `position`, or None if that is the user's code."""
        packages = (frame.package for frame in reversed(self._tracebacks.stack(position)))
        return next((each for each in packages if each not in besides), None)

    def crash_site(self) -> str | None:
        """The innermost package in the stack that faulthandler printed."""
        stack = self.text.partition("Current thread ")[2].partition("\n\n")[0]
        return self._tracebacks.owner_of_file(stack)

    @cached_property
    def _symptoms(self) -> list[tuple[Hazard, re.Match[str]]]:
        searched = ((hazard, hazard.search(self.text)) for hazard in known_hazards())
        return [(hazard, match) for hazard, match in searched if match]

    def _hazard_problem(self, hazard: Hazard, match: re.Match[str], versions: Versions) -> Problem:
        problem = hazard.as_problem(versions, self.caller(match.start(), besides=hazard.blame))
        seen = quote(match)
        # What only might fail has failed.
        return replace(
            problem, seen=seen, severity="error" if is_exception(seen) else problem.severity
        )

    def _messages(self, versions: Versions) -> Iterator[Problem]:
        """Causes first, and their effects last."""
        found = [(each.follows, each.in_log(self.text, versions)) for each in known_messages()]
        found.append((False, cuda_libraries.unloadable_library(self.text, versions)))
        return (problem for _, problem in sorted(found, key=lambda each: each[0]) if problem)

    def _with_missing_name(self, known: list[Problem], versions: Versions) -> list[Problem]:
        """What JAX only printed, or carried on after, must not hide an error further down."""
        missing = self.missing_name(versions=versions)
        if missing is None or any(each.seen == missing.seen for each in known):
            return known
        if _is_of_a_device(missing):
            known = [each for each in known if not _is_vague(each)]
            rivals = known
        else:
            raised = (each for each in known if is_exception(each.seen or ""))
            rivals = [each for each in raised if not _is_of_a_device(each)]
        return known if any(map(_is_error, rivals)) else [missing, *known]

    def _ruled_out_symptoms(
        self, found: list[Problem], versions: Versions, own: Versions
    ) -> list[Problem]:
        """A symptom stays a fault when the versions rule out its usual cause."""
        ruled_out = [
            self._hazard_problem(hazard, match, own)
            for hazard, match in self._symptoms
            if hazard.is_ruled_out(versions)
        ]
        unexplained = [
            problem
            for problem in ruled_out
            if not any(_accounts_for(each, problem) for each in found)
        ]
        return [_unexplained(each) for each in sorted(unexplained, key=_is_error)[-1:]]


def _accounts_for(found: Problem, symptom: Problem) -> bool:
    if _is_error(symptom) and not _is_error(found):
        return False
    return found.seen == symptom.seen or not found.names.isdisjoint(symptom.packages)


def _unexplained(symptom: Problem) -> Problem:
    text = (
        f"This usually means {symptom.id}, which these versions rule out. Either the program ran "
        "in another environment, or another copy of a package was loaded, or the cause is new."
    )
    remedy = Remedy(run="jaxproof doctor --python python")
    return replace(
        symptom, id="unexplained-symptom", text=text, remedy=remedy, source=None, covers=()
    )


def _matching_hazard(problem: Problem, versions: Versions) -> Problem:
    """A hazard that the versions show may be this same fault, and then knows more of it."""
    if not _is_error(problem) or any(problem.id == each.id for each in known_hazards()):
        return problem
    for listed in filter(_is_error, hazards_in(versions)):
        is_same = not (set(listed.packages) - set(JAX)).isdisjoint(problem.packages)
        if _is_vague(problem):
            is_same = _is_of_a_device(listed) or problem.id in listed.covers
        elif set(problem.packages) <= set(JAX) and problem.id != "missing-name":
            is_same = not listed.names.isdisjoint(JAX) and problem.id != "no-matching-wheel"
        if is_same:
            return replace(listed, seen=problem.seen)
    return problem


def _is_error(problem: Problem) -> bool:
    return problem.severity == "error"


def _is_vague(problem: Problem) -> bool:
    """Whether it is only an effect, which many faults have."""
    return any(each.follows and each.id == problem.id for each in known_messages())


def _is_of_a_device(problem: Problem) -> bool:
    return not problem.packages or any(map(_FOR_A_DEVICE.fullmatch, problem.names))
