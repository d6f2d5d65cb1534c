"""Judges an environment's libraries by the table of which JAX releases each works with."""

from collections.abc import Iterator, Sequence

from jaxproof.doctor.findings import Problem, Remedy
from jaxproof.doctor.versions import FOUNDATIONS, Versions
from jaxproof.matrix.ecosystem import Outcome, Verdict, shipped_table

# Findings that say only that something failed, where the table says why.
_VAGUE = ("probe-failed", "crash", "uses-missing-name", "unmet-requirement")


def broken_pairs(versions: Versions, known: Sequence[Problem]) -> list[Problem]:
    """The libraries that fail with this JAX, unless a `known` error accounts for that."""
    problems = []
    for name, verdict in _unexplained(versions, "fails", known):
        how = "A run of this pair" if verdict.was_run else "A run of a neighboring pair"
        text = (
            f"This {name} does not work with JAX {versions.known['jax']}. {how} failed with: "
            f"{verdict.detail.rstrip('.')}. {_what_works(name, versions)}"
        )
        problems.append(_problem("broken-pair", name, text))
    return problems


def excluded_pairs(versions: Versions, known: Sequence[Problem]) -> list[Problem]:
    """Likewise, those that declare a need for another JAX. An installer would refuse them."""
    problems = []
    for name, verdict in _unexplained(versions, "excluded", known):
        text = (
            f"This {name} requires {verdict.detail}, so it can't be installed beside "
            f"JAX {versions.known['jax']}."
        )
        problems.append(_problem("requirement-conflict", name, text))
    return problems


def unjudged(versions: Versions) -> list[str]:
    """The table's libraries that are there at a version of which it can't tell."""
    verdicts = _verdicts(versions)
    return [name for name, each in verdicts if each is None or each.outcome == "unresolved"]


def _unexplained(
    versions: Versions, outcome: Outcome, known: Sequence[Problem]
) -> Iterator[tuple[str, Verdict]]:
    """Without the libraries that a `known` error blames, so that one fault is one error."""
    exact = [each for each in known if each.severity == "error" and each.id not in _VAGUE]
    blamed = {name for each in exact for name in each.packages}
    blamed |= {name for each in exact for name in each.involved if name in FOUNDATIONS}
    for name, verdict in _verdicts(versions):
        if verdict and verdict.outcome == outcome and name not in blamed:
            yield name, verdict


def _verdicts(versions: Versions) -> Iterator[tuple[str, Verdict | None]]:
    """A series such as 1.26.* has the verdict of its releases, if they all agree."""
    table = shipped_table()
    for name, rows in table.libraries.items():
        if name in versions and "jax" in versions:
            verdicts = [
                table.verdict(name, version, jax)
                for version in versions.candidates(name, rows)
                for jax in versions.candidates("jax", table.jax)
            ]
            outcomes = {each and each.outcome for each in verdicts}
            yield name, verdicts[0] if len(outcomes) == 1 else None


def _what_works(name: str, versions: Versions) -> str:
    table = shipped_table()
    version = versions.candidates(name, table.libraries[name])[0]
    if ranges := table.works_with(name, version):
        return f"It works with JAX {ranges}."
    return f"It works with no JAX from {next(iter(table.jax))} on."


def _problem(kind: str, name: str, text: str) -> Problem:
    # A failure inside JAX may be the fault of what JAX needs, and never of what needs JAX.
    involved = ("jax",) if name in FOUNDATIONS else ()
    return Problem(kind, "error", (name,), text, Remedy(install=(name,)), involved, covers=_VAGUE)
