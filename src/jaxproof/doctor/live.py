"""Imports an interpreter's libraries, puts them to use, and blames a package for what fails."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from jaxproof.doctor import blame, libraries
from jaxproof.doctor.installation import Installation
from jaxproof.doctor.packages import BESIDE_JAX, CORE, ON_A_GPU, ON_JAX
from jaxproof.doctor.probing import Outcome, Prober
from jaxproof.doctor.problems import Problem, Remedy
from jaxproof.doctor.tracebacks import Log, gist
from jaxproof.doctor.versions import Versions

_USED = ("optax", "flax", "equinox", "haliax")
_SAVERS = ("jax", "safetensors", "tensorstore", "orbax-checkpoint")
_TOLERANCE = 1e-4  # Sound devices are near 1e-6.


@dataclass(frozen=True)
class _Check:
    package: str
    action: str
    step: str


@dataclass
class Trial:
    """One examination of an interpreter. `run` fills in the last four fields."""

    prober: Prober
    installation: Installation
    versions: Versions
    has_gpu: bool
    problems: list[Problem] = field(default_factory=list)
    passed: list[str] = field(default_factory=list)
    not_run: list[str] = field(default_factory=list)
    loaded_files: list[str] | None = None

    def run(self) -> None:
        core = [*self._imports(CORE), *self._computation()]
        on_jax = partial(self._take, self._on_jax(), essential=core)
        beside = partial(self._take, self._imports(BESIDE_JAX), essential=[])
        for results in self.prober.at_once([on_jax, beside]):
            self._record(results)
        if self.versions.accelerator == "cpu" and "torch" not in self.versions:
            return
        if "import jax" in self.passed:
            self._load_libraries()
        else:
            self.not_run.append("load the native libraries")

    def _imports(self, modules: dict[str, str]) -> list[_Check]:
        here = [name for name in modules if name in self.versions]
        return [_Check(name, f"import {name}", f"exercises.load:{modules[name]}") for name in here]

    def _computation(self) -> list[_Check]:
        check = _Check("jax", "run a jitted function", "exercises.compute")
        return [check] if "jax" in self.versions else []

    def _on_jax(self) -> list[_Check]:
        if "jax" not in self.versions:
            return []
        imports = self._imports(ON_JAX | ON_A_GPU if self._should_use_gpu() else ON_JAX)
        uses = [
            _Check(each.package, f"use {each.package}", f"exercises.use_{name}")
            for each in imports
            if (name := each.package.removeprefix("marin-")) in _USED
        ]
        saves = [
            _Check(name, f"save and load with {name}", f"exercises.save:{name}")
            for name in _SAVERS
            if name in self.versions
        ]
        return [*imports, *uses, *saves]

    def _take(
        self, checks: Sequence[_Check], essential: Sequence[_Check]
    ) -> list[tuple[_Check, Outcome | None]]:
        """A failure leaves modules half made, so the checks after it get a new process.

        Nothing is tried after an `essential` check fails, and nothing more of a package that has.
        """
        done: dict[_Check, Outcome] = {}
        waiting = [*essential, *checks]
        while waiting:
            outcomes = self.prober.run([each.step for each in waiting], **self._platforms())
            done.update(zip(waiting, outcomes, strict=False))
            last = waiting[len(outcomes) - 1]
            if last in essential:
                break
            waiting = [
                each for each in waiting if each not in done and each.package != last.package
            ]
        return [(check, done.get(check)) for check in (*essential, *checks)]

    def _platforms(self) -> dict[str, str]:
        """Starting a TPU would ask the cloud's metadata server, and wait for a pod's hosts."""
        has_libtpu = "libtpu" in self.versions or "libtpu-nightly" in self.versions
        if not has_libtpu and "tpu" not in os.environ.get("JAX_PLATFORMS", ""):
            return {}
        return {"JAX_PLATFORMS": "cuda,cpu" if self._should_use_gpu() else "cpu"}

    def _should_use_gpu(self) -> bool:
        return self.has_gpu and self.versions.accelerator.startswith("cuda")

    def _record(self, results: Sequence[tuple[_Check, Outcome | None]]) -> None:
        for check, outcome in results:
            if outcome is None:
                self.not_run.append(check.action)
            elif problems := [*self._faults(check, outcome)]:
                self.problems += problems
            elif check.step == "exercises.compute":
                self.passed.append(f"{check.action} on the {outcome.value['backend'].upper()}")
            else:
                self.passed.append(check.action)

    def _faults(self, check: _Check, outcome: Outcome) -> Iterator[Problem]:
        if outcome.failure:
            yield from self._blame(check.package, check.action, outcome)
        elif outcome.value is False:
            text = f"An array that {check.package} saved came back with other values."
            yield blame.damaged("wrong-result", check.package, text)
        elif check.step == "exercises.compute":
            if not (error := outcome.value["error"]) < _TOLERANCE:
                text = f"A jitted function differs from NumPy's result by a relative {error:.1e}."
                yield Problem("wrong-result", "error", ("jaxlib",), text, Remedy(upgrade=("jax",)))
            if self._should_use_gpu() and outcome.value["backend"] == "cpu":
                yield from self._unused_gpu(outcome)

    def _unused_gpu(self, outcome: Outcome) -> list[Problem]:
        text = "This machine has a GPU and JAX has a CUDA plugin, yet JAX computes on the CPU."
        remedy = Remedy(install=(f"jax[{self.versions.accelerator}]=={{jax}}",))
        said = gist(outcome.output.strip()[-300:]) or None
        causes = blame.known_causes(Log(outcome.output, self.installation.modules), self.versions)
        return causes or [Problem("gpu-not-used", "error", ("jax",), text, remedy, seen=said)]

    def _blame(self, package: str, action: str, outcome: Outcome) -> list[Problem]:
        return blame.failed_probe(package, action, outcome, self.installation, self.versions)

    def _load_libraries(self) -> None:
        accelerator = self.versions.accelerator
        found = libraries.load(self.prober, self.installation, accelerator)
        self.loaded_files = found.files
        for problem in found.problems:
            self.problems += [*Log(problem.text).hazards(self.versions), problem]
        alone = {order[0] for order, end in found.failures if end.step.endswith(f":{order[0]}")}
        for order, outcome in found.failures:
            self.problems += self._order_fault(order, outcome, alone)
        if found.problems or found.failures:
            return
        if "torch" in self.versions:
            self.passed.append("start JAX and torch in both orders")
        if accelerator != "cpu":
            listed = self.not_run if found.files is None else self.passed
            listed.append(f"load the {accelerator} libraries")
        self.passed += [f"resolve the symbols of {name}" for name in found.extensions]

    def _order_fault(
        self, order: tuple[str, ...], outcome: Outcome, alone: set[str]
    ) -> list[Problem]:
        """`alone` are the frameworks that fail even when they come first."""
        name = outcome.step.partition(":")[2]
        if name not in order:
            return self._blame("jaxlib", f"load the {self.versions.accelerator} libraries", outcome)
        if name in alone:
            return self._blame(name, f"start {name}", outcome) if name == order[0] else []
        text = (
            f"Each works alone, but starting {name} after {order[0]} {gist(outcome.summary)}. "
            "Do without torch, or install a CPU build of it."
        )
        remedy = Remedy(uninstall=("torch",))
        return [Problem("import-order", "error", ("torch",), text, remedy, ("jax",))]
