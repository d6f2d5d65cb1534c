"""Turns problems into what the user reads: a message, and a command for their own installer."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from jaxproof.doctor.planning import in_one_plan
from jaxproof.doctor.problems import Problem, Remedy, Severity, distinct
from jaxproof.doctor.versions import Versions

_BARE_JAX = re.compile(r"^jax(?=$|[<>=!~])")


@dataclass(frozen=True)
class Finding:
    id: str
    severity: Severity
    packages: tuple[str, ...]  # Those at fault.
    message: str
    remedy: str  # For a shell.
    source: str | None = None

    def __str__(self) -> str:
        blamed = f" ({', '.join(self.packages)})" if self.packages else ""
        lines = [f"{self.severity}: {self.id}{blamed}", self.message]
        labelled = {"Fix": self.remedy, "Source": self.source}
        lines += [f"{label}: {text}" for label, text in labelled.items() if text]
        return "\n  ".join(lines)


@dataclass(frozen=True)
class Installer:
    python: str = "python"
    has_pip: bool = True  # A venv that uv made has none.

    def command(self, verb: str, words: Sequence[str]) -> str:
        if not self.has_pip:
            return shlex.join(["uv", "pip", verb, "--python", self.python, *words])
        agreed = ["--yes"] if verb == "uninstall" else []
        return shlex.join([self.python, "-m", "pip", verb, *agreed, *words])


def findings(
    problems: Iterable[Problem], versions: Versions, installer: Installer
) -> list[Finding]:
    return [
        Finding(
            each.id,
            each.severity,
            each.packages,
            _message(each, versions),
            " && ".join(_commands(each.remedy, versions, installer)),
            each.source,
        )
        for each in in_one_plan(distinct(problems), versions)
    ]


def _message(problem: Problem, versions: Versions) -> str:
    names = dict.fromkeys([*problem.packages, *problem.involved])
    found = [f"{name} {version}" for name in names if (version := versions.known.get(name))]
    parts = [problem.text, f"Found: {', '.join(found)}."] if found else [problem.text]
    if problem.seen and problem.seen not in problem.text:
        parts.append(f"Seen: {problem.seen}")
    return " ".join(parts)


def _commands(remedy: Remedy, versions: Versions, installer: Installer) -> Iterator[str]:
    if remedy.uninstall:
        yield installer.command("uninstall", _present(remedy.uninstall, versions))
        versions = Versions({k: v for k, v in versions.known.items() if k not in remedy.uninstall})
    if remedy.install or remedy.upgrade:
        yield installer.command("install", _requirements(remedy, versions))
    if remedy.reinstall:
        names = _present(remedy.reinstall, versions)
        pins = [versions.fill(f"{name}=={{{name}}}") or name for name in names]
        yield installer.command("install", ["--force-reinstall", "--no-deps", *pins])
    if remedy.run:
        yield remedy.run


def _requirements(remedy: Remedy, versions: Versions) -> list[str]:
    """Where a version to match is not known, the newest releases match each other."""
    filled = {text: versions.fill(text) for text in remedy.install}
    newest = [*remedy.upgrade, *(re.split("[<>=!~]", t)[0] for t in filled if not filled[t])]
    wanted = [*filter(None, filled.values()), *newest]
    if (accelerator := versions.accelerator) not in ("cpu", "cuda11"):
        held = versions.fill("jax=={jax}")  # Any other JAX has to bring its own plugin.
        extra = f"jax[{accelerator}]"
        wanted = [each if each == held else _BARE_JAX.sub(extra, each) for each in wanted]
    return ["--upgrade", *wanted] if newest else wanted


def _present(names: Sequence[str], versions: Versions) -> list[str]:
    """A log or a partial list may show none of them."""
    return [name for name in names if name in versions] or list(names)
