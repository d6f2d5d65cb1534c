"""Finds the package at fault for a failure that no hazard explains."""

import os
import re
import shlex
import sys
from dataclasses import replace

from jaxproof.doctor.installation import Installation
from jaxproof.doctor.packages import LIBRARIES
from jaxproof.doctor.probing import Outcome
from jaxproof.doctor.problems import Problem, Remedy
from jaxproof.doctor.tracebacks import JAXS_GUESS, Log, gist
from jaxproof.doctor.versions import Versions
from jaxproof.errors import last_exception

_NO_MODULE = re.compile(r"No module named '(?P<module>[\w.]+?)(\.(?P<name>\w+))?'")
_NOT_IMPORTED = re.compile(r"cannot import name '(?P<name>\w+)' from '(?P<module>[\w.]+)'")
# The module's own __getattr__ raises these, so its frames are not the caller's.
_NO_ATTRIBUTE = (
    re.compile(r"(?<!initialized )module '(?P<module>[\w.]+)' has no attribute '(?P<name>\w+)'"),
    re.compile(r"Error: `?(?P<module>\w+(\.\w+)*)\.(?P<name>\w+)`? (was|has been) .{0,60}?removed"),
)


def failed_probe(
    package: str, action: str, outcome: Outcome, installation: Installation, versions: Versions
) -> list[Problem]:
    """`package` is the one that the probe was trying."""
    was_raised = outcome.failure == "raised"
    log = Log(outcome.error if was_raised else outcome.output, installation.modules)
    if known := known_causes(log, versions):
        return known
    if not was_raised:
        kind = "crash" if outcome.failure == "crashed" else "hang"
        text = f"An attempt to {action} {outcome.summary}."
        last_words = log.text.partition("Fatal Python error")[0].strip().rpartition("\n")[2]
        return [damaged(kind, log.crash_site() or package, text, gist(last_words))]
    if missing := missing_name(log, otherwise=package):
        return [missing]
    text, seen = f"An attempt to {action} failed.", gist(last_exception(log.text) or "")
    if "in backends" in log.text and (platforms := os.environ.get("JAX_PLATFORMS", "cpu")) != "cpu":
        text = gist(f"JAX can't start the devices that JAX_PLATFORMS names: {platforms}.")
        remedy = Remedy(run="unset JAX_PLATFORMS")
        return [Problem("platform-unavailable", "error", (), text, remedy, seen=seen)]
    return [damaged("probe-failed", log.caller() or package, text, seen)]


def known_causes(log: Log, versions: Versions) -> list[Problem]:
    """Of a failure that has happened, and so is an error whatever the hazard usually is."""
    causes = (each for each in log.hazards(versions) if each.id != JAXS_GUESS)
    return [replace(each, severity="error") for each in causes]


def missing_name(log: Log, otherwise: str | None = None) -> Problem | None:
    """One package asks another for something that it has dropped, or does not have yet.

    `otherwise` is blamed if the traceback points to no installed package.
    """
    patterns = (_NO_MODULE, _NOT_IMPORTED, *_NO_ATTRIBUTE)
    matches = [match for pattern in patterns for match in pattern.finditer(log.text)]
    if not (match := max(matches, key=re.Match.start, default=None)):
        return None
    name, seen = ".".join(filter(None, match.group("module", "name"))), log.quote(match)
    provider = log.owner(match["module"])
    if not match["name"] or (match.re is _NO_MODULE and name == "orbax.checkpoint"):
        return _missing_package(name, provider, log, seen)
    besides = [provider] if match.re in _NO_ATTRIBUTE else []
    user = log.caller(match.start(), besides) or otherwise
    if user == provider:
        return damaged("probe-failed", provider, f"{provider} can't find a part of itself.", seen)

    is_pythons = name.partition(".")[0] in sys.stdlib_module_names
    lacking = "this Python" if is_pythons else f"the installed {provider}"
    text = f"{user or 'Your code'} uses {name}, which {lacking} does not have."
    if user is None:
        remedy = Remedy(run=shlex.join(["grep", "-rnw", "--include=*.py", match["name"], "."]))
    else:  # Either may be the one that is behind. jaxlib moves only with jax.
        known = [provider.replace("jaxlib", "jax")] if provider in LIBRARIES else []
        remedy = Remedy(upgrade=tuple(dict.fromkeys([user, *known])))
    blamed = (user,) if user else () if is_pythons else (provider,)
    return Problem("missing-name", "error", blamed, text, remedy, (provider,), seen)


def damaged(kind: str, package: str, text: str, seen: str | None = None) -> Problem:
    """With no better lead, the package's files are the suspects. JAX's native ones are jaxlib's."""
    suspects = ("jax", "jaxlib") if package == "jax" else (package,)
    return Problem(kind, "error", (package,), text, Remedy(reinstall=suspects), seen=seen)


def _missing_package(module: str, provider: str, log: Log, seen: str) -> Problem | None:
    """A module's name is no safe thing to install, so only one that we know gets a command."""
    if module in log.modules:
        return damaged("missing-package", provider, f"The files of {provider} are gone.", seen)
    if provider not in LIBRARIES:
        return None
    remedy = Remedy(install=("jaxlib<={jax}" if provider == "jaxlib" else provider,))
    text = f"{provider} is not installed."
    return Problem("missing-package", "error", (provider,), text, remedy, seen=seen)
