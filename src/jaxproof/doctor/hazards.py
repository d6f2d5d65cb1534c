"""The known failures in hazards.yaml, each recognized by versions or by a symptom in a log."""

import datetime
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import yaml
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from jaxproof.doctor.findings import Problem, Remedy, Severity
from jaxproof.doctor.old_pythons import with_python_limit
from jaxproof.doctor.versions import ABSENT, ANY, TEMPLATE, Versions
from jaxproof.io.validation import Record, validate
from jaxproof.matrix.cells import Python, Slug

FILE = Path(__file__).with_name("hazards.yaml")

_MOST_MATCHES = 5  # For each symptom. A log may repeat one on every step.

R = TypeVar("R", bound=Record)


def _valid_condition(text: str) -> str:
    if text not in (ANY, ABSENT):
        SpecifierSet(TEMPLATE.sub("1.0", text))
    return text


def _valid_remedy(remedy: Remedy) -> Remedy:
    if remedy == Remedy():
        raise ValueError("should do something")
    for text in remedy.install:
        Requirement(TEMPLATE.sub("1.0", text))
    return remedy


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, dict) else value


Conditions = dict[str, Annotated[str, AfterValidator(_valid_condition)]]


class Reproduction(Record):
    """How to build an environment that has a hazard, and a script that then fails."""

    python: Python
    date: datetime.date  # Whatever `install` leaves open is no newer than this.
    install: tuple[str, ...]
    then: tuple[str, ...] = ()  # Lines for bash, which do what no resolver would.
    script: str


class Hazard(Record):
    """One entry of hazards.yaml."""

    id: Slug
    severity: Severity = "error"
    problem: str
    # It applies if all the conditions of any one mapping hold.
    when: Annotated[tuple[Conditions, ...], BeforeValidator(_as_list)] = ()
    users: Conditions | None = None  # For a removed API: the versions of others that call it.
    blame: tuple[Slug, ...]
    symptoms: tuple[str, ...] = ()  # Regular expressions. A named group is a package's version.
    remedy: Annotated[Remedy, AfterValidator(_valid_remedy)]
    covers: tuple[Slug, ...] = ()  # More general findings, which this one replaces.
    source: Annotated[str, Field(pattern=r"^https://\S+$")]
    reproduction: Reproduction | None = None
    not_reproduced: str | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not self.when and not self.symptoms:
            raise ValueError("needs `when` or `symptoms`")
        if (self.reproduction is None) == (self.not_reproduced is None):
            raise ValueError("needs either `reproduction` or `not_reproduced`")
        return self

    def in_versions(self, versions: Versions) -> Iterator[Problem]:
        """What follows from the versions alone. One that is unknown meets no condition."""
        if not any(all(_verdicts(each, versions)) for each in self.when):
            return
        if self.users is None:
            yield self.as_problem(versions)
        for user, affected in (self.users or {}).items():
            if versions.meets(user, affected):
                yield self.as_problem(versions, user)

    def is_ruled_out(self, versions: Versions) -> bool:
        """Only by a version that is known not to meet a condition."""
        return bool(self.when) and all(False in _verdicts(each, versions) for each in self.when)

    def search(self, log: str) -> re.Match[str] | None:
        return first_symptom(self.symptoms, log)

    def as_problem(self, versions: Versions, user: str | None = None) -> Problem:
        """`user` is the package that calls what was removed, if this hazard is a removal."""
        blamed = tuple(name for name in self.blame if name in versions) or self.blame
        text = self.problem
        remedy = self.remedy
        named = [key.partition("+")[0] for each in self.when for key in each]
        if user and self.users is not None:
            blamed = (user,)
            text = f"{text} {user} uses it."
            if fixed := self._fixed_in(user, versions):
                # Hold JAX and the like, or the upgrade would move them and break something else.
                pins = map(versions.pin, dict.fromkeys(named))
                remedy = Remedy(install=(f"{user}>={fixed}", *filter(None, pins)))
        involved = tuple(dict.fromkeys([*named, *self.blame]))
        problem = Problem(
            self.id, self.severity, blamed, text, remedy, involved, None, self.source, self.covers
        )
        return with_python_limit(problem, versions)

    def _fixed_in(self, user: str, versions: Versions) -> str | None:
        """The first release of `user` that does without the removed API, if one is known."""
        affected = (self.users or {}).get(user, ANY)
        if affected == ANY or versions.meets(user, affected) is False:
            return None
        return next((each.version for each in SpecifierSet(affected) if each.operator == "<"), None)


class _HazardFile(Record):
    hazards: tuple[Hazard, ...]

    @model_validator(mode="after")
    def _ids_differ(self) -> Self:
        ids = [hazard.id for hazard in self.hazards]
        if repeated := sorted({each for each in ids if ids.count(each) > 1}):
            raise ValueError(f"more than one has the id {', '.join(repeated)}")
        return self


@cache
def known_hazards() -> Sequence[Hazard]:
    return read_rules(_HazardFile, FILE).hazards


def read_rules(schema: type[R], path: Path) -> R:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # Ten times as fast.
    return validate(schema, yaml.load(path.read_bytes(), loader), path)


def first_symptom(symptoms: Sequence[str], log: str) -> re.Match[str] | None:
    """One in a message comes before one in a traceback's quoted code."""
    patterns = (each.replace(" ", r"\s+") for each in symptoms)  # A terminal wraps lines.
    matches = [m for each in patterns for m in islice(re.finditer(each, log), _MOST_MATCHES)]
    return min(matches, key=_is_indented, default=None)


def hazards_in(versions: Versions) -> list[Problem]:
    return [problem for hazard in known_hazards() for problem in hazard.in_versions(versions)]


def _is_indented(match: re.Match[str]) -> bool:
    return match.string.startswith(" ", match.string.rfind("\n", 0, match.start()) + 1)


def _verdicts(conditions: Mapping[str, str], versions: Versions) -> list[bool | None]:
    return [versions.meets(key, condition) for key, condition in conditions.items()]
