"""The installed packages that depend on JAX, and the names that they use and JAX lacks."""

import json
import re
import tempfile
from collections.abc import Mapping, Set
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from jaxproof.doctor.findings import Problem, Remedy
from jaxproof.doctor.installation import Installation
from jaxproof.doctor.jax_uses import Use, unguarded_uses
from jaxproof.doctor.probing import Prober
from jaxproof.doctor.versions import ON_A_GPU, ON_JAX, STEPS
from jaxproof.matrix import pin_lists

# JAX's own parts, and jaxproof, whose ranges the matrix covers.
_NOT_DEPENDENTS = re.compile(r"jax|jaxlib|jax-(cuda|rocm)\d*-(plugin|pjrt)|libtpu.*|jaxproof")
_SHOWN_NAMES = 3
_HALIAX = {"haliax", "marin-haliax"}
UNUSED_IN_A_CELL = frozenset({"aqtp", "flax"})  # Haliax brings them.


def dependents(installation: Installation) -> dict[str, str | None]:
    """Each distribution that needs JAX, directly or not, with any module to import from it."""
    needs = _needs(installation)
    found = {"jax", "jaxlib"}
    while more := {name for name in needs if needs[name] & found} - found:
        found |= more
    known = {name: module for name, module in ON_JAX.items() if name in installation.versions}
    others = sorted(found - known.keys() - ON_A_GPU.keys())
    return known | {
        name: _main_module(name, installation.packages.get(name, {}))
        for name in others
        if not _NOT_DEPENDENTS.fullmatch(name)
    }


def is_optional(installation: Installation, package: str, module: str) -> bool:
    """Whether `package` only came along with another, and doesn't require the missing `module`.

    Flax brings orbax-export, for one, which can be imported only beside TensorFlow.
    """
    needs = _needs(installation)
    is_transitive = package not in STEPS and any(package in each for each in needs.values())
    is_complete = needs.get(package, set()) <= installation.versions.keys()
    return is_transitive and is_complete and module not in installation.modules


def only_for_haliax(installation: Installation, *, runs_jaxproof: bool = False) -> set[str]:
    """What jaxproof's Haliax brought, such as Flax, and nothing else is known to want.

    In a cell, jaxproof runs without being an installed distribution.
    """
    needs = _needs(installation)
    if runs_jaxproof:
        needs.setdefault("jaxproof", needs.keys() - UNUSED_IN_A_CELL)
    haliax = needs.get("jaxproof", set()) & _HALIAX
    brought = _with_their_needs(haliax, needs)
    wanted = (needs.keys() - brought) | set(installation.requested)
    needs["jaxproof"] = needs.get("jaxproof", set()) - haliax
    return brought - haliax - _with_their_needs(wanted - haliax, needs)


def softened(problem: Problem, unused: Set[str]) -> Problem:
    """One step less severe, if it blames only `unused` packages.

    An error stays a warning, with its fix, since a script of the user's may import anything.
    """
    if problem.severity == "info" or not problem.packages or not unused >= set(problem.packages):
        return problem
    names = " and ".join(problem.packages)
    text = (
        f"Training is not affected: {names} only came with Haliax, which works here. "
        f"Apply the fix if your own code uses it. {problem.text}"
    )
    return replace(
        problem, text=text, severity="warning" if problem.severity == "error" else "info"
    )


def missing_names(
    prober: Prober, installation: Installation, names: list[str], variables: Mapping[str, str]
) -> dict[str, list[Use]] | None:
    """What these distributions' source uses, and this JAX lacks. None if JAX could not be asked."""
    uses = {
        name: unguarded_uses(map(Path, installation.packages.get(name, {}).values()))
        for name in names
    }
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(sorted({use.name for found in uses.values() for use in found}), file)
        file.flush()
        (result,) = prober.run([f"missing_names:{file.name}"], **variables)
    if result.failure:
        return None
    missing = {
        name: [
            replace(use, name=result.value[use.name]) for use in found if use.name in result.value
        ]
        for name, found in uses.items()
    }
    return {name: found for name, found in missing.items() if found}


def parts_at_risk(uses: list[Use]) -> list[str]:
    """The public subpackages, such as flax.nnx, whose import may run into one of `uses`."""
    paths = (Path(use.file).parts for use in uses if use.is_at_import)
    return sorted({".".join(each[:2]) for each in paths if each[2:] and each[1][0] != "_"})


def latent_failure(package: str, uses: list[Use]) -> Problem:
    """Only a warning, since the package imports and that line may never run."""
    first = {use.name: use for use in reversed(uses)}
    places = [f"{name} ({use.file}:{use.line})" for name, use in sorted(first.items())]
    text = (
        f"{package} uses {pin_lists.abridged(places, _SHOWN_NAMES)}, which the installed JAX "
        "does not have. That code will fail if it runs."
    )
    remedy = Remedy.newer(package)
    return Problem("uses-missing-name", "warning", (package,), text, remedy, ("jax",))


def _needs(installation: Installation) -> dict[str, set[str]]:
    markers = pin_lists.python_markers(installation.python)
    return {
        name: {
            canonicalize_name(need.name)
            for need in pin_lists.requirements_that_apply(declared, markers)
        }
        for name, declared in installation.requirements.items()
    }


def _with_their_needs(names: set[str], needs: Mapping[str, set[str]]) -> set[str]:
    found = set(names)
    while more := {need for name in found for need in needs.get(name, ())} - found:
        found |= more
    return found


def _main_module(name: str, packages: Mapping[str, str]) -> str | None:
    """The one that is named for the distribution, or its only package. A script is never run."""
    words = name.split("-")
    alike = [each for each in packages if re.split(r"[._]", each.lower()) in (words, words[1:])]
    folders = [each for each, path in packages.items() if each[0] != "_" and Path(path).is_dir()]
    return alike[0] if alike else folders[0] if len(folders) == 1 else None
