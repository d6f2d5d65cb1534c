"""One run of the ecosystem's table: a release of a library beside a release of JAX."""

import datetime
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Self

from jaxproof.doctor.ecosystem.index import Query, Unresolvable
from jaxproof.doctor.logs import Log, one_line
from jaxproof.doctor.probing import Prober, StepResult
from jaxproof.doctor.versions import FOUNDATIONS, STEPS
from jaxproof.io.errors import last_exception
from jaxproof.matrix import pin_lists
from jaxproof.matrix.ecosystem import Row, Table
from jaxproof.matrix.locks import Pins, as_lines
from jaxproof.matrix.scratch_venv import Venv, temporary_venv
from jaxproof.matrix.uv_tool import PackageError

# Each with the date by which libraries supported it. The first has wheels of every JAX.
_PYTHONS = {"3.12": "2024-02-01", "3.11": "2023-02-01", "3.10": "2022-02-01"}
_TIMEOUT = 300  # In seconds. A hang is recorded as a failure, so a busy machine must not cause one.
# Libraries use these and may not say so, since Python, JAX or another package once brought them.
_UNDECLARED_NEEDS = ("setuptools<81", "scipy", "typing-extensions")
# Two needs of older Brax have no wheels. Its step imports only the second.
_LEFT_OUT = ("pytinyrenderer",)
_FROM_SOURCE = ("--no-binary=gym",)


class Trials:
    """Runs one trial after another, in scratch venvs."""

    def __init__(self, venvs: Mapping[str, Venv]) -> None:
        self._venvs = venvs

    @classmethod
    @contextmanager
    def open(cls) -> Iterator[Self]:
        with ExitStack() as stack:
            yield cls({python: stack.enter_context(temporary_venv(python)) for python in _PYTHONS})

    def describe(self, name: str, version: str, row: Row) -> None:
        """Note in `row` what this release declares."""
        for python, venv in self._venvs.items():
            try:
                pins = Query([f"{name}=={version}"], python, options=["--no-deps"]).pins()
            except Unresolvable:
                continue
            if not _installs(venv, pins):
                continue
            (distribution,) = venv.distributions()
            needs = pin_lists.requirements_that_apply(distribution.requires or (), venv.markers)
            on_jax = [str(each) for need in needs if need.name == "jax" for each in need.specifier]
            row.requires_jax = ",".join(sorted(set(on_jax), reverse=True))
            row.requires_python = distribution.metadata.get("Requires-Python", "")
            return

    def run(self, table: Table, name: str, version: str, jax: str) -> list[str]:
        """The outcome, and any error. A pair works if it does with any choice of the other pins."""
        outcome, tried = ["unresolved"], []
        for python, pins in _environments(table, name, version, jax):
            if (python, pins) in tried or not _installs(self._venvs[python], pins):
                continue
            tried.append((python, pins))
            result = self._step(self._venvs[python], pins, STEPS[name])
            if not result.failure and result.value is not False:
                return ["works"]
            outcome = ["fails", _error(result)]
            if _uses_missing_jax_name(result, name):
                break
        return outcome

    def _step(self, venv: Venv, pins: Pins, step: str) -> StepResult:
        (result,) = Prober(str(venv.python), _TIMEOUT).run(
            [step],
            JAX_PLATFORMS="cpu",
            XLA_FLAGS="--xla_backend_optimization_level=0",
            PYTHONPATH="",
            # Compiling JAX's source takes longer than the step, so the bytecode outlives the venv.
            PYTHONDONTWRITEBYTECODE="",
            PYTHONPYCACHEPREFIX=str(venv.scratch / f"bytecode-{pins['jax']}"),
        )
        return result


def _installs(venv: Venv, pins: Pins) -> bool:
    """A wheel that resolves may still be invalid."""
    try:
        venv.install(as_lines(pins))
    except PackageError:
        return False
    return True


def _environments(table: Table, name: str, version: str, jax: str) -> Iterator[tuple[str, Pins]]:
    """The pair beside today's packages, then those of the newer one's day, then the older one's.

    The last is also tried on the Python of the library's day. The libraries that were measured
    before this one are held to releases that work with this JAX.
    """
    library, core = [f"{name}=={version}"], [f"jax=={jax}", f"jaxlib<={jax}"]
    earlier = list(STEPS)[: list(STEPS).index(name)]
    constraints = [table.constraint(each, jax) for each in earlier if table.working(each, jax)]
    library_date, jax_date = table.libraries[name][version].date, table.jax[jax].date

    def resolved(query: Query) -> Pins:
        if name not in FOUNDATIONS:
            return replace(query, wanted=[*library, *core, *_UNDECLARED_NEEDS]).pins()
        # JAX's own bounds are set aside, as they are by a later `pip install numpy==X`.
        pins = replace(query, wanted=[*library, *FOUNDATIONS, "opt-einsum"]).pins()
        return {**pins, **Query(core, query.python, options=["--no-deps"]).pins()}

    for python in _PYTHONS:
        query = Query([], python, constraints, left_out=_LEFT_OUT, options=_FROM_SOURCE)
        try:
            todays = resolved(query)
        except Unresolvable:
            continue
        yield python, todays
        with suppress(Unresolvable):
            cutoff = _released_by(max(library_date, jax_date))
            yield python, resolved(replace(query, options=[*query.options, cutoff]))
        older: dict[str, str] = {}
        for date, wanted in sorted([(library_date, library), (jax_date, core)], reverse=True):
            with suppress(Unresolvable):
                options = [*query.options, _released_by(date)]
                older |= replace(query, wanted=wanted, constraints=(), options=options).pins()
        python = next(each for each, date in _PYTHONS.items() if date <= library_date)
        for each in dict.fromkeys([query.python, min(python, query.python)]):
            with suppress(Unresolvable):
                yield each, resolved(replace(query, python=each, preferred=older))
        return


def _released_by(date: str) -> str:
    """A week later, since a library and its dependencies are often released days apart."""
    return f"--exclude-newer={datetime.date.fromisoformat(date) + datetime.timedelta(days=7)}"


def _error(result: StepResult) -> str:
    if result.value is False:
        return "What it saved came back with other values."
    exception = last_exception(result.error) if result.failure == "raised" else None
    return one_line(exception or f"It {result.summary}.")[:200]


def _uses_missing_jax_name(result: StepResult, name: str) -> bool:
    """Whether the library itself asks JAX for a name that it lacks, which no other pin changes."""
    if not re.match(r"(Attribute|Import|ModuleNotFound)Error: .*jax", _error(result)):
        return False
    return Log(result.error).caller(besides=["jax"]) == name.removeprefix("marin-")
