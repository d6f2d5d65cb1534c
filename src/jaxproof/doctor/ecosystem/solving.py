"""`solve`, which finds the newest pins that work together on a machine."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from jaxproof.doctor.ecosystem.index import Query, Unresolvable
from jaxproof.doctor.examination import examine
from jaxproof.doctor.hazards import hazards_in
from jaxproof.doctor.machine import HostMachine
from jaxproof.doctor.report import Report
from jaxproof.doctor.versions import Versions
from jaxproof.io.errors import InputError, JaxproofError
from jaxproof.io.hardware import Gpu
from jaxproof.matrix import pin_lists
from jaxproof.matrix.cells import HOST_PYTHON, PYTHONS, Accelerator, index_requirement, series_of
from jaxproof.matrix.ecosystem import Table, from_to, shipped_table
from jaxproof.matrix.locks import Pins, as_lines
from jaxproof.matrix.scratch_venv import temporary_venv
from jaxproof.matrix.uv_tool import INSTALL_FROM_LOCK

log = logging.getLogger(__name__)

_ACCELERATORS: tuple[Accelerator, ...] = ("cpu", "cuda12", "cuda13", "tpu")
# The two CUDAs' wheels of cuDNN write the same files, so a torch has to be for JAX's CUDA.
_OTHER_CUDA = {"cuda12": ["nvidia-cudnn-cu13<0"], "cuda13": ["nvidia-cudnn-cu12<0"]}
_MOST_HAZARDS = 4  # To steer around, for one JAX.


@dataclass(frozen=True)
class Solution:
    """What `solve` found. `jaxproof solve` prints the lock, and `--json` these fields."""

    python: str
    accelerator: Accelerator
    pins: Mapping[str, str]
    lock: str  # A requirements file with hashes, for Linux on x86-64.
    measured: Sequence[str]  # The packages that the table says work with this JAX.
    not_measured: Sequence[str]  # Those that were asked for, and only resolved.
    report: Report | None = None  # The doctor's, on a fresh install of the lock.

    def __str__(self) -> str:
        return self.lock.rstrip()


def solve(
    packages: Sequence[str],
    *,
    driver: str | None = None,
    accelerator: str | None = None,
    python: str | None = None,
    verify: bool = False,
) -> Solution:
    """Find the newest releases that work together, as `jaxproof solve` does.

        solution = solve(["flax", "optax", "torch"], driver="535")
        Path("requirements.txt").write_text(solution.lock)

    Args:
        packages: Names, or requirements such as `flax<0.11`. JAX is always among them.
        driver: The version of the NVIDIA driver. It chooses between CUDA 12 and 13.
        accelerator: cpu, cuda12, cuda13 or tpu. With neither this nor `driver`, this machine's.
        python: Such as "3.12". By default this one.
        verify: Also install the lock in a scratch venv, and run the doctor there.

    Raises:
        InputError: An argument is wrong.
        JaxproofError: No releases work together, or the index did not answer.
    """
    needs = [_requirement(text) for text in packages]
    python = _python(python)
    accelerator = _asked_for(accelerator, needs)
    if driver is not None:
        machine = _machine(driver)
    else:
        machine = HostMachine() if accelerator else HostMachine.here()
    errors = []
    for kind in _accelerators(accelerator, machine):
        try:
            solution = _solution(needs, python, kind, _newest_pins(needs, python, kind, machine))
        except Unresolvable as error:
            errors.append(f"for Python {python} and {kind}. {error}")
            continue
        return replace(solution, report=_verified(solution)) if verify else solution
    raise JaxproofError(f"No releases are known to work together {errors[-1]}")


def _requirement(text: str) -> Requirement:
    need = index_requirement(text)
    if need is None or need.marker:
        raise InputError(f"{text!r} should be a package, such as flax or 'flax<0.11'.")
    need.name = canonicalize_name(need.name)
    return need


def _python(asked: str | None) -> str:
    series = series_of(asked) if asked else HOST_PYTHON
    if series not in PYTHONS:
        raise InputError(
            f"--python takes a version from {PYTHONS[0]} to {PYTHONS[-1]}, not {asked!r}."
        )
    return series


def _machine(driver: str) -> HostMachine:
    if not re.fullmatch(r"\d{3,4}(\.\d+){0,2}", driver):
        advice = "It is what nvidia-smi calls Driver Version, and not CUDA Version."
        raise InputError(f"--driver takes a version such as 535, not {driver!r}. {advice}")
    # A branch such as 525 stands for its last release.
    return HostMachine([Gpu("", "GPU", driver if "." in driver else f"{driver}.999")])


def _asked_for(accelerator: str | None, needs: Sequence[Requirement]) -> str | None:
    """An extra such as jax[cuda] names one too."""
    listed = pin_lists.PinList()
    listed.add_lines("\n".join(map(str, needs)), "the arguments")
    by_extra = Versions.listed(listed.packages).accelerator
    if by_extra != "cpu" and accelerator not in (None, by_extra):
        raise InputError(f"JAX's extra is for {by_extra}, and --accelerator is {accelerator}.")
    return accelerator if by_extra == "cpu" else by_extra


def _accelerators(asked: str | None, machine: HostMachine) -> list[Accelerator]:
    """Those that the machine can run, the newest first."""
    if asked and asked not in _ACCELERATORS:
        raise InputError(f"--accelerator takes one of {', '.join(_ACCELERATORS)}, not {asked!r}.")
    kinds = [kind for kind in _ACCELERATORS if kind == asked] or machine.accelerators
    reasons = {kind: machine.why_unsuited(kind) for kind in kinds if kind.startswith("cuda")}
    if suited := [kind for kind in kinds if not reasons.get(kind)]:
        return suited
    reason = (reasons[kinds[-1]] or "").replace(".999", "")
    raise InputError(f"{reason} Update the driver, or choose another --accelerator.")


def _newest_pins(
    needs: Sequence[Requirement], python: str, kind: Accelerator, machine: HostMachine
) -> Pins:
    table = shipped_table()
    extra = "" if kind == "cpu" else f"[{kind}]"
    query = Query([str(need) for need in needs], python, _OTHER_CUDA.get(kind, []))
    # This fails at once for a wrong name. It also shows which JAX the newest releases admit.
    newest = replace(query, wanted=[*query.wanted, "jax"]).pins()["jax"]
    first_error = None
    for jax in _candidates(table, needs, python, kind, newest):
        core = [f"jax{extra}=={jax}", f"jaxlib<={jax}", "scipy"]  # As in the table's runs.
        constraints = [*query.constraints, *table.constraints(jax)]
        try:
            return _without_hazards(Query([*query.wanted, *core], python, constraints), machine)
        except Unresolvable as error:
            first_error = first_error or Unresolvable(f"With JAX {jax}: {error}")
    raise first_error or Unresolvable(_why_no_jax(table, needs, python))


def _candidates(
    table: Table, needs: Sequence[Requirement], python: str, kind: Accelerator, newest: str
) -> list[str]:
    """The JAX releases to try. The newest is not worth an old release of what was asked for."""
    ranks = {}
    releases = table.releases_for(python, kind)
    for place, jax in enumerate(releases):
        behind = [_releases_behind(table, need, jax, python) for need in needs]
        if None not in behind:
            is_too_new = newest in releases[:place]
            ranks[jax] = (is_too_new, sum(map(bool, behind)), -place)
    return sorted(ranks, key=ranks.__getitem__)


def _releases_behind(table: Table, need: Requirement, jax: str, python: str) -> int | None:
    """How far this JAX holds a package back from its newest release. None if it rules it out."""
    if need.name not in table.libraries:
        return 0 if need.name != "jax" or jax in need.specifier else None
    listed = list(need.specifier.filter(table.installable(need.name, python), prereleases=True))
    working = [each for each in table.working(need.name, jax, python) if each in listed]
    return listed[::-1].index(working[-1]) if working else None


def _why_no_jax(table: Table, needs: Sequence[Requirement], python: str) -> str:
    def working_range(need: Requirement) -> str:
        suited = [
            jax for jax in table.jax if _releases_behind(table, need, jax, python) is not None
        ]
        return f"JAX {suited[0]} to {suited[-1]}" if suited else "no JAX"

    limited = [need for need in needs if need.name in ("jax", *table.libraries)]
    ranges = "".join(f" {need} works with {working_range(need)}." for need in limited)
    installable = from_to(table.releases_for(python, "cpu") or ["none"])
    return f"For this Python, the table has JAX {installable}.{ranges}"


def _without_hazards(query: Query, machine: HostMachine) -> Pins:
    """A hazard's remedy becomes a constraint, and the rest is resolved again."""
    for _ in range(_MOST_HAZARDS):
        pins = query.pins()
        versions = Versions({**pins, "python": f"{query.python}.*"}).on(machine.gpus)
        found = [*hazards_in(versions), *machine.device_problems(versions)]
        if not (faults := [each for each in found if _is_avoidable(each.id, each.severity)]):
            return pins
        filled = filter(
            None, (versions.fill(line) for each in faults for line in each.remedy.install)
        )
        bounds = [re.sub(r"\[.*\]", "", line) for line in filled]
        if set(bounds) <= set(query.constraints):
            break
        query = replace(query, constraints=[*query.constraints, *bounds])
    raise Unresolvable(faults[0].text)


def _is_avoidable(kind: str, severity: str) -> bool:
    """Someone who asks for the CPU on a machine with a GPU knows that."""
    return severity != "info" and kind not in ("gpu-without-plugin", "tpu-without-libtpu")


def _solution(needs: Sequence[Requirement], python: str, kind: Accelerator, pins: Pins) -> Solution:
    table = shipped_table()
    measured = [name for name in table.libraries if name in pins]
    others = sorted({need.name for need in needs} - {"jax", "jaxlib", *measured})
    header = [
        f"jaxproof solve: {' '.join(map(str, needs))}",
        f"For Python {python} and {kind}, on Linux on x86-64.",
        f"Measured to work with JAX {pins['jax']}, on a CPU: {', '.join(measured)}.",
        *([f"Only resolved: {', '.join(others)}."] if others else []),
    ]
    lock = Query(as_lines(pins), python, options=["--no-deps"]).lock()
    text = "".join(f"# {line}\n" for line in header) + lock
    return Solution(python, kind, pins, text, measured, others)


def _verified(solution: Solution) -> Report:
    log.info("Installing %d packages in a scratch venv.", len(solution.pins))
    with temporary_venv(solution.python) as venv:
        venv.pip(*INSTALL_FROM_LOCK[1:], "-r", "-", lines=[solution.lock])
        report = examine(venv.python)
    return replace(report, subject="a fresh install of the lock", nearest=None)
