"""Writes the hashed locks with uv, and checks that a lock still is what its cell asks for."""

import importlib.metadata
import logging
import re
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from functools import partial

from packaging.requirements import Requirement

from jaxproof.io import files
from jaxproof.io.errors import InputError, JaxproofError, UnavailableError, listing
from jaxproof.matrix.cells import PLUGINS, Cell, series_of
from jaxproof.matrix.evidence import Rung, failed, passed
from jaxproof.matrix.locks import Pins, as_lines, parse_pins, pin_differences
from jaxproof.matrix.pin_lists import requirements_that_apply
from jaxproof.matrix.project import Project
from jaxproof.matrix.uv_tool import (
    INSTALL_FROM_LOCK,
    LINUX,
    PackageError,
    linux_target,
    pip_compile,
    target,
    uv,
)

log = logging.getLogger(__name__)

LIBTPU = PLUGINS["tpu"]

# Tools and add-ons have one lock for every platform and every Python that we support.
_UNIVERSAL = ("--universal", "--python-version", "3.11")

_HOME_PLATFORM = {"Linux x86-64": f"x86_64-{LINUX}"}
_OTHER_PLATFORMS = {"Linux aarch64": f"aarch64-{LINUX}", "macOS arm64": "aarch64-apple-darwin"}

# What uv says when an index answers 404 or 403 for a name. It wraps its lines.
_LIBTPU_NOT_FOUND = f"{LIBTPU} was not found in the package registry"


class LibtpuPinError(PackageError):
    """The index lacks libtpu, and the old lock's pin of it can't be carried forward."""


def write_named(project: Project, names: Sequence[str] = ()) -> None:
    """Lock the cells, tools and add-ons in `names`, or all of them."""
    tools, add_ons = project.settings.tools, add_on_locks(project)
    problems = []
    for name in names or [*(cell.name for cell in project.catalog.buildable), *tools, *add_ons]:
        log.info("Locking %s.", name)
        if name in tools:
            options = [*tools[name], *_UNIVERSAL]
            _save(project, name, _compile(project, [], options, preferred=_text(project, name)))
        elif name in add_ons:
            _write_add_on_lock(project, add_ons[name])
        else:
            try:
                write_lock(project, project.catalog.named(name))
            except LibtpuPinError as error:
                problems.append(f"{name}: {error}")
    if problems:
        raise JaxproofError(listing("These cells were not locked, and the rest were:", problems))


def write_lock(
    project: Project,
    cell: Cell,
    upgrades: Sequence[str] = (),
    *,
    upgrade_all: bool = False,
    jax_before: datetime | None = None,
) -> None:
    """Lock one cell. Each requirement in `upgrades` moves to the newest release that it allows.

    With `jax_before`, what JAX itself needs stays as it was on that date, as far as it can.
    """
    preferred = None
    if jax_before:
        then = cell.model_copy(update={"released_before": jax_before})
        with suppress(JaxproofError):  # Its wheels for this Python came later.
            preferred = _compile(project, [f"jax=={cell.jax}"], linux_target(cell.python), then)
    text = resolve_cell(project, cell, upgrades, upgrade_all=upgrade_all, preferred=preferred)
    _save(project, cell.name, text)


def resolve_cell(
    project: Project,
    cell: Cell,
    upgrades: Sequence[str] = (),
    *,
    upgrade_all: bool = False,
    preferred: str | None = None,
) -> str:
    """The text that `write_lock` would write. `preferred` stands in for the present lock."""
    wanted = project.requirements(cell)
    if any(Requirement(text).name == "jax" for text in upgrades):
        exact_jax = cell.requirements[0]
        # A generated cell stands for its series, and a new series gets a cell of its own.
        within = f"=={series_of(cell.jax)}.*" if project.catalog.is_generated else ""
        wanted[-len(cell.requirements)] = exact_jax.replace(f"=={cell.jax}", within)
    options = [*linux_target(cell.python), *(f"--upgrade-package={text}" for text in upgrades)]
    if upgrade_all:
        options.append("--upgrade")
    if preferred is None:
        preferred = _text(project, cell.name)

    without_libtpu = index_lacks_libtpu(project, cell)
    text = _compile(project, wanted, options, cell, without_libtpu, preferred)
    if without_libtpu:
        text = _carry_libtpu_forward(project, cell, text, [*wanted, *upgrades])
    return text


def check_lock(project: Project, cell: Cell) -> Rung:
    """The `locked` rung: the cell's requirements resolve to exactly its lock, on each platform."""
    plugin = PLUGINS.get(cell.accelerator)
    if plugin is not None and plugin not in project.lock(cell.name).pins():
        return failed(f"The lock has no {plugin}, so JAX would use the CPU.")
    without_libtpu = index_lacks_libtpu(project, cell)
    platforms = _HOME_PLATFORM | other_platforms(project, cell)
    check = partial(_resolution_problem, project, cell, without_libtpu)
    with ThreadPoolExecutor() as pool:  # Each mostly waits for the index.
        problems = list(pool.map(check, platforms.values()))
    for name, problem in zip(platforms, problems, strict=True):
        if problem is not None:
            return failed(f"For {name}, {problem}")
    if without_libtpu:
        caveat = f"The pin of {LIBTPU} suits this JAX, but was not checked against an index."
        return Rung(result="passed", reason=caveat, unavailable=LIBTPU)
    return passed()


def other_platforms(project: Project, cell: Cell) -> dict[str, str]:
    """Where else the cell's lock must have wheels: uv's name for each, by its usual name."""
    return _OTHER_PLATFORMS if project.settings.portable and cell.suits_any_processor else {}


def add_on_locks(project: Project) -> dict[str, str]:
    """The add-ons, by the names of their locks."""
    return {project.add_on_lock(name).path.stem: name for name in project.settings.add_ons}


def index_lacks_libtpu(project: Project, cell: Cell) -> bool:
    """Whether `cell` needs libtpu, and the package index works but does not serve it.

    Some mirrors leave it out. An index that is down, or refuses us, raises `UnavailableError`.
    """
    if cell.accelerator != "tpu":
        return False

    def look_up(name: str) -> None:
        # Refreshed, because an answer from uv's cache says nothing about the index.
        options = ["--no-deps", f"--refresh-package={name}", *linux_target(cell.python)]
        _compile(project, [name], options, cell)

    try:
        look_up(LIBTPU)
        return False
    except JaxproofError as error:
        if _LIBTPU_NOT_FOUND not in " ".join(str(error).split()):
            if isinstance(error, UnavailableError):
                raise
            return False  # It has libtpu, though no usable release. Resolving will explain that.
    # A wrong address or a revoked token also looks like "not found", but for every package.
    try:
        look_up("jax")
    except JaxproofError as error:
        raise UnavailableError(
            f"The package index serves neither JAX nor libtpu. {error}"
        ) from None
    return True


def _carry_libtpu_forward(project: Project, cell: Cell, text: str, wanted: Sequence[str]) -> str:
    """`text`, a lock that was resolved without libtpu, with the old lock's entry for it put in.

    Any dependency of libtpu's own would be missed. The `locked` rung would show that, on the
    first machine whose index has it.
    """
    problem = f"The package index does not serve {LIBTPU}"
    old = _entries(_text(project, cell.name))
    if LIBTPU not in old:
        raise LibtpuPinError(f"{problem}, and there is no old lock to take its pin from.")

    entries = _entries(text)
    pinned = project.lock(cell.name).pins()[LIBTPU]
    jax = parse_pins(text, "uv's answer")["jax"]
    needs = [(f"JAX {jax} needs", need) for need in _needs_of_jax_tpu(entries["jax"], cell.python)]
    needs += [("the cell asks for", Requirement(each)) for each in wanted]
    for who, need in needs:
        if need.name == LIBTPU and not need.specifier.contains(pinned, prereleases=True):
            raise LibtpuPinError(
                f"{problem}, and {who} {LIBTPU}{need.specifier} where the lock has {pinned}. "
                "Lock this cell on a machine whose index has it."
            )
    entries[LIBTPU] = old[LIBTPU]
    return "".join(entries[name] for name in sorted(entries))  # In uv's own order.


def _needs_of_jax_tpu(jax_entry: str, python: str) -> list[Requirement]:
    """The requirements of `jax[tpu]`, from the wheel that a lock's entry pins."""
    with tempfile.TemporaryDirectory() as folder:
        where = ["--target", folder, "--python", sys.executable, *linux_target(python)]
        uv(*INSTALL_FROM_LOCK, *where, "-r", "-", stdin=jax_entry)
        (jax,) = importlib.metadata.distributions(name="jax", path=[folder])
        markers = {"extra": "tpu", "python_version": python, "sys_platform": "linux"}
        return requirements_that_apply(jax.requires or (), markers)


def _entries(text: str) -> dict[str, str]:
    """A cell's lock as the exact text of each entry, with its indented hashes, by name."""
    return {match[1]: match[0] for match in re.finditer(r"^([\w.-]+)==.*\n(?: .*\n)*", text, re.M)}


def _resolution_problem(
    project: Project, cell: Cell, without_libtpu: bool, platform: str
) -> str | None:
    """Why the cell's requirements don't resolve to its lock on `platform`, or None if they do."""
    lock, wanted = project.lock(cell.name), project.requirements(cell)
    pins = lock.pins()
    options = [*target(cell.python, platform), f"--constraint={lock.path}"]
    try:
        answer = _compile(project, wanted, options, cell, without_libtpu)
        if without_libtpu:
            answer = _carry_libtpu_forward(project, cell, answer, wanted)
    except PackageError as error:
        return str(error)
    differences = pin_differences(pins, parse_pins(answer, "uv's answer"))
    if differences:
        return listing("the requirements resolve to other pins:", differences, limit=5)
    return None


def _write_add_on_lock(project: Project, name: str) -> None:
    """One lock for all the cells, of what any of them lacks. It must suit each one's own pins."""
    cells, lock = project.catalog.cells, project.add_on_lock(name)
    if not cells:
        raise InputError(f"{project.cells_file} has no cells.")
    wanted = project.add_on_requirements(name)
    cell_pins = [project.lock(cell.name).pins() for cell in cells]
    in_every_cell = [each for each in cell_pins[0] if all(each in pins for pins in cell_pins)]
    omissions = [f"--no-emit-package={each}" for each in in_every_cell]
    text = _compile(
        project, wanted, [*_UNIVERSAL, *omissions], preferred=_text(project, lock.path.stem)
    )
    _save(project, lock.path.stem, text)

    def require_fit(cell: Cell, pins: Pins) -> None:
        # As on a job's path, the cell's own pins win. Whole entries, since they have markers.
        constraints = [*as_lines(pins), *lock.entries(without=pins)]
        answer = _compile(project, wanted, linux_target(cell.python), constraints=constraints)
        resolved = parse_pins(answer, "uv's answer")
        missing = sorted(resolved.keys() - pins.keys() - lock.pins().keys())
        if missing:
            raise JaxproofError(f"In {cell.name}, {name} also needs {', '.join(missing)}.")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(require_fit, cells, cell_pins))


def _text(project: Project, name: str) -> str:
    """That of the lock `name`, which is empty if there is none yet."""
    path = project.lock(name).path
    return path.read_text(encoding="utf-8") if path.exists() else ""


def _save(project: Project, name: str, text: str) -> None:
    path = project.lock(name).path
    path.parent.mkdir(parents=True, exist_ok=True)
    files.write_text(path, f"# Generated by `{project.command('lock')}`.\n{text}")


def _compile(
    project: Project,
    wanted: Sequence[str],
    options: Sequence[str],
    cell: Cell | None = None,
    without_libtpu: bool = False,
    preferred: str = "",
    constraints: Sequence[str] | None = None,
) -> str:
    """The text of a lock, with as many pins as possible from the lock `preferred`."""
    cutoff = (cell and cell.released_before) or project.catalog.released_before
    # A dependency may ask for the project itself, and its release would hide the one under test.
    # An image has a pip of its own.
    excludes = [*project.needs().local, "pip"] if cell else []
    if without_libtpu:
        excludes.append(LIBTPU)
    return pip_compile(
        wanted,
        ["--generate-hashes", "--exclude-newer", cutoff.isoformat(), *options],
        preferred=preferred.splitlines(),
        constraints=constraints,
        excludes=excludes or None,
        cwd=project.root,
    )
