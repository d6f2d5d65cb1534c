"""The last JAX of each old Python, to which an installer falls back without a word."""

import re
import shlex
from dataclasses import replace
from functools import cache

from packaging.version import Version

from jaxproof.doctor.findings import Problem, Remedy
from jaxproof.doctor.versions import Versions
from jaxproof.matrix.ecosystem import shipped_table

_BEFORE_THE_TABLE = {"3.7": "0.3.25", "3.8": "0.4.13"}  # From each release's `python_requires`.
_JAX_FLOOR = re.compile(r"jax(?:\[\w+\])?>=([\d.]+)")


def last_jax_for(versions: Versions) -> str | None:
    """The newest JAX that the environment's Python can install, if there is a limit."""
    return _last_releases().get(versions.python or "")


def python_ending_at(jax: str | None) -> str | None:
    """The Python whose last JAX this is, if any."""
    return next((python for python, last in _last_releases().items() if last == jax), None)


def on_a_newer_python(*requirements: str) -> Remedy:
    """A new environment, since none can change its Python."""
    install = shlex.join(["uv", "pip", "install", "--python", "jax-env", *requirements])
    return Remedy(run=f"uv venv --python 3.12 jax-env && {install}")


def with_python_limit(problem: Problem, versions: Versions) -> Problem:
    """No install helps where the remedy needs a JAX that this Python can't have."""
    floor = next(filter(None, map(_JAX_FLOOR.match, problem.remedy.install)), None)
    if floor is None:
        return problem
    is_known = bool(versions.release("python"))
    last = last_jax_for(versions) if is_known else versions.exact("jax")
    python = python_ending_at(last)
    if not last or not python or Version(floor[1]) <= Version(last):
        return problem
    fact = f"{last} is the last JAX for Python {python}"
    if fact in problem.text:
        return problem
    if not is_known:
        advice = "which may be why it was installed. On that Python, first move to a newer one."
        return replace(problem, text=f"{problem.text} {fact}, {advice}")
    remedy = on_a_newer_python(floor.string, *(each for each in problem.packages if each != "jax"))
    return replace(
        problem, text=f"{problem.text} {fact}, so this needs a newer one.", remedy=remedy
    )


@cache
def _last_releases() -> dict[str, str]:
    """For each Python that JAX has dropped."""
    releases = shipped_table().jax
    last = {python: jax for jax, release in releases.items() for python in release.pythons}
    newest = next(reversed(releases))
    return _BEFORE_THE_TABLE | {python: jax for python, jax in last.items() if jax != newest}
