"""Tells whether two runs of a test failed for the same reason."""

import re
from dataclasses import dataclass

from jaxproof.errors import last_exception

_INCIDENTAL = re.compile(
    r"""
      [^\s'"(]*/[^\s'")]*              # A path.
    | \b[0-9a-f]{8}[0-9a-f-]*\b        # A digest or a UUID.
    | (?<!\w)-?\d([\w.]|(?<=e)[+-])*   # A number, a version or an address.
    | \.?\ Did\ you\ mean.*
    """,
    re.VERBOSE,
)
_TAIL_LINES = 15


@dataclass(frozen=True)
class Run:
    code: int | None  # None if it ran out of time.
    output: str

    @property
    def passed(self) -> bool:
        return self.code == 0

    @property
    def error(self) -> str:
        """The last exception in the output or, if there is none, how the test ended."""
        return self._exception() or self._ending()

    def fails_like(self, other: "Run") -> bool:
        mine, theirs = self._exception(), other._exception()
        if mine and theirs:
            return _INCIDENTAL.sub("", mine).split() == _INCIDENTAL.sub("", theirs).split()
        return mine == theirs and self.code == other.code

    def tail(self) -> str:
        lines = self.output.rstrip().splitlines()[-_TAIL_LINES:] or ["(no output)"]
        return "\n".join(f"  {line[:300]}" for line in lines)

    def _ending(self) -> str:
        if self.code is None:
            return "a timeout"
        return f"signal {-self.code}" if self.code < 0 else f"exit code {self.code}"

    def _exception(self) -> str | None:
        if self.code is None or self.code < 0:  # Whatever it printed is not what ended it.
            return None
        return last_exception(self.output)
