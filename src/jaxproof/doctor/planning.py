"""Keeps the remedies of one report from undoing each other."""

import re
from collections.abc import Sequence
from dataclasses import replace

from jaxproof.doctor.problems import Problem, rank
from jaxproof.doctor.versions import Versions


def in_one_plan(problems: Sequence[Problem], versions: Versions) -> list[Problem]:
    """A remedy suits the versions as they are. If an earlier one moves those, it stands for both.

    The gravest come first, and among them those that move JAX, on which the most depends.
    """
    moves = {problem: _moved(problem, versions) for problem in problems}
    leaders: list[Problem] = []
    planned = []
    for problem in sorted(problems, key=lambda each: (rank(each), "jax" not in moves[each])):
        rests_on = {*problem.packages, *problem.involved, *map(_name, problem.remedy.install)}
        leader = next((each for each in leaders if moves[each] & rests_on), None)
        if leader is None or not moves[problem]:
            leaders.append(problem)
            planned.append(problem)
        else:
            text = f"{problem.text} The fix for {leader.id} comes first, so check again after it."
            planned.append(replace(problem, text=text, remedy=leader.remedy))
    return planned


def _moved(problem: Problem, versions: Versions) -> set[str]:
    remedy = problem.remedy
    held = {versions.fill(f"{name}=={{{name}}}") for name in map(_name, remedy.install)} - {None}
    changed = {_name(each) for each in remedy.install if versions.fill(each) not in held}
    if remedy.install and not changed:  # It asks for what is there, to bring what that needs.
        changed = set(problem.packages)
    changed |= {*remedy.upgrade, *remedy.uninstall}
    return changed | {"jaxlib"} if "jax" in changed else changed


def _name(requirement: str) -> str:
    return re.split(r"[\[<>=!~]", requirement)[0]
