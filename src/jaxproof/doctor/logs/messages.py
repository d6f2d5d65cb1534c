"""The messages in messages.yaml, with which JAX and XLA report a driver, a plugin or a device."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from jaxproof.doctor.cuda import wheel_of
from jaxproof.doctor.findings import Problem, Remedy, Severity
from jaxproof.doctor.hazards import first_symptom, read_rules
from jaxproof.doctor.logs.cuda_libraries import cuda_of
from jaxproof.doctor.logs.text import is_exception, quote
from jaxproof.doctor.versions import Versions
from jaxproof.io.validation import Record
from jaxproof.matrix.cells import Slug

FILE = Path(__file__).with_name("messages.yaml")

_FOR_CUDA_12 = re.compile(r"nvidia-([\w-]+)-cu12|(?<=cuda)12")


class Message(Record):
    """One entry of messages.yaml."""

    id: Slug
    severity: Severity = "error"
    problem: str
    blame: tuple[Slug, ...] = ()  # None, if it is the machine.
    symptoms: tuple[str, ...]
    needs: str = ""  # What the log must also hold, for a symptom that others print too.
    remedy: Remedy
    follows: bool = False  # Many faults end in it, so it is reported only if none of them shows.

    def in_log(self, text: str, versions: Versions) -> Problem | None:
        match = first_symptom(self.symptoms, text)
        if match is None or not re.search(self.needs, text):
            return None
        cuda = max(cuda_of(text, versions), 12)  # No install can give a JAX for CUDA 11 now.
        seen = quote(match)
        severity = "error" if is_exception(seen) else self.severity
        remedy = replace(self.remedy, install=_for(cuda, self.remedy.install))
        return Problem(self.id, severity, _for(cuda, self.blame), self.problem, remedy, seen=seen)


class _MessageFile(Record):
    messages: tuple[Message, ...]


@cache
def known_messages() -> Sequence[Message]:
    return read_rules(_MessageFile, FILE).messages


def _for(cuda: int, names: Sequence[str]) -> tuple[str, ...]:
    def rename(match: re.Match[str]) -> str:
        return wheel_of(match[1], cuda) if match[1] else str(cuda)

    return tuple(_FOR_CUDA_12.sub(rename, each) for each in names)
