"""Asks the package index, through uv, which releases there are and which resolve together.

Only wheels count, so that no package's code runs to answer a question.
"""

import datetime
import re
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from jaxproof.io.errors import JaxproofError, UnavailableError
from jaxproof.matrix.cells import PYTHONS
from jaxproof.matrix.locks import Pins, as_lines
from jaxproof.matrix.uv_tool import PackageError, linux_target, newest_release, pip_compile

# uv's words for a package that it can't take, as against one that conflicts with another.
_NAME = r"([a-z0-9][\w.-]*)(?:\[[\w,-]+\]|\{[^}]*\})?"
_RELEASES = rf"{_NAME}(?:[=<>!~]\S*)?"
_FOR_ANOTHER_PYTHON = re.compile(
    rf"{_RELEASES} (?:ha(?:s|ve) no wheels with a matching|depends? on|requires?) Python"
)
_NOT_ON_THE_INDEX = (
    re.compile(rf"there (?:is no version|are no versions) of {_NAME}"),
    re.compile(rf"{_RELEASES} (?:was not found in the|ha(?:s|ve) no (?:usable )?wheels)"),
)
_MOST_LEFT_OUT = 5
_LONGEST_WAIT = 86_400  # In seconds. A process can't be waited for with an infinite timeout.


class Unresolvable(JaxproofError):
    """The index answered, and no releases meet the requirements. The text is uv's reason."""

    @property
    def premises(self) -> str:
        """The reason, without the last clause that all of them have."""
        return re.sub(r", we can conclude that your requirements are \w+", "", str(self))

    @property
    def lacking(self) -> str | None:
        """A package of which the index has no suitable wheel, if that is the reason."""
        patterns = (_FOR_ANOTHER_PYTHON, *_NOT_ON_THE_INDEX)
        return next((match[1] for each in patterns if (match := each.search(str(self)))), None)

    @property
    def is_about_python(self) -> bool:
        return _FOR_ANOTHER_PYTHON.search(str(self)) is not None

    def requires(self, name: str) -> bool:
        """Whether the reason rests on the query's own requirement for this package."""
        clauses = re.findall(r"you require (.*?), we can conclude", str(self))
        return any(name in re.findall(rf"(?:^| ){_NAME}", clause) for clause in clauses)


@dataclass(frozen=True)
class Query:
    """What to resolve, for Linux on x86-64.

    Its methods raise `Unresolvable` if the answer is no, and `UnavailableError` if there is none.
    """

    wanted: Sequence[str]
    python: str
    constraints: Sequence[str] = ()  # These bound a package, and don't ask for it.
    preferred: Pins = field(default_factory=dict)  # Kept wherever they can be.
    left_out: Collection[str] = ()  # Never looked up, whatever requires them.
    options: Sequence[str] = ()
    timeout: float | None = None

    def pins(self) -> Pins:
        return dict(line.split("==") for line in self._compiled().split())

    def lock(self) -> str:
        """A requirements file with hashes."""
        return self._compiled("--generate-hashes")

    def _compiled(self, *options: str) -> str:
        try:
            return pip_compile(
                self.wanted,
                [*linux_target(self.python), *self.options, *options],
                preferred=as_lines(self.preferred),
                constraints=self.constraints,
                excludes=self.left_out,
                timeout=self.timeout,
            )
        except PackageError as error:
            raise Unresolvable(error.reason.partition(" hint:")[0]) from None


class Index:
    """Resolves for the doctor, within one time limit, and stops asking once it gets no answer."""

    def __init__(self, seconds: float) -> None:
        self._seconds = self._seconds_left = min(seconds, _LONGEST_WAIT)
        self._has_answered = False
        self.has_failed = False

    def renew(self) -> None:
        """Start the time limit again, unless the index has never answered."""
        if self._has_answered:
            self._seconds_left, self.has_failed = self._seconds, False

    def resolve_strictly(self, query: Query) -> Pins:
        if self.has_failed:
            raise UnavailableError("The index did not answer.")
        started = time.monotonic()
        try:
            if not self._has_answered:  # Offline, uv says of an extra only that there is none.
                Query(["jax"], PYTHONS[-1], options=["--no-deps"], timeout=self._seconds).pins()
            # libtpu needs nothing else, and some mirrors refuse it.
            left_out = [*query.left_out, "libtpu", "libtpu-nightly"]
            return replace(query, left_out=left_out, timeout=max(self._seconds_left, 0)).pins()
        except UnavailableError:
            self.has_failed = True
            raise
        finally:
            self._has_answered |= not self.has_failed
            self._seconds_left -= time.monotonic() - started

    def resolve(self, query: Query) -> Pins:
        """Without any dependency that has no wheel, which an installer would build from source."""
        for _ in range(_MOST_LEFT_OUT):
            try:
                return self.resolve_strictly(query)
            except Unresolvable as error:
                lacking = error.lacking
                if not lacking or error.requires(lacking) or "usable wheels" not in str(error):
                    raise
                query = replace(query, left_out=[*query.left_out, lacking])
        return self.resolve_strictly(query)


def releases(name: str, since: datetime.date, *, prereleases: bool = False) -> dict[str, str]:
    """The date of each release that was not yanked, oldest first."""
    options = ["--universal", "--python-version=3.14"]
    options.append(f"--prerelease={'allow' if prereleases else 'disallow'}")
    found, wanted = {}, name
    while (release := newest_release(wanted, options)) and release.date.date() >= since:
        found[release.version] = release.date.date().isoformat()
        # `<X` alone would also rule out the pre-releases of X.
        wanted = f"{name}<={release.version},!={release.version}"
    return dict(reversed(found.items()))
