"""Imports and exercises an interpreter's libraries, and finds the package at fault."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from jaxproof.doctor.dependents import (
    dependents,
    is_optional,
    latent_failure,
    missing_names,
    parts_at_risk,
)
from jaxproof.doctor.findings import Problem, Remedy, same_jax
from jaxproof.doctor.installation import Installation
from jaxproof.doctor.jax_uses import Use
from jaxproof.doctor.libraries import check_libraries
from jaxproof.doctor.logs import Log, one_line
from jaxproof.doctor.probing import Prober, StepResult
from jaxproof.doctor.versions import BESIDE_JAX, CORE, ON_A_GPU, STEPS, Versions
from jaxproof.io.errors import last_exception

# The packages for which `probe.py` has a round trip.
_SERIALIZERS = ("jax", "safetensors", "tensorstore", "orbax-checkpoint")

_TOLERANCE = 1e-4  # Sound devices are near 1e-6.


@dataclass(frozen=True)
class _Probe:
    package: str  # Blamed for a failure that points nowhere else.
    action: str  # As the report words it.
    step: str  # As `probe.py` takes it.


_COMPUTE = _Probe("jax", "run a jitted function", "compute")
_FOUNDATIONS = _Probe("scipy", "use jax.scipy", STEPS["scipy"])


@dataclass
class LiveCheck:
    """The live probes of one interpreter. `run` fills in the fields after `has_gpu`."""

    prober: Prober
    installation: Installation
    versions: Versions
    has_gpu: bool
    problems: list[Problem] = field(default_factory=list)
    passed: list[str] = field(default_factory=list)
    not_run: list[str] = field(default_factory=list)
    passed_steps: set[str] = field(default_factory=set)  # As `probe.py` names them.
    loaded_files: list[str] | None = None  # The native libraries, if they were loaded.

    def run(self) -> None:
        core = self._imports(CORE)
        if "jax" in self.versions:
            core.append(_COMPUTE)
        on_jax = partial(self._run_probes, self._probes_on_jax(), essential=core)
        beside_jax = partial(self._run_probes, self._imports(BESIDE_JAX), essential=[])
        for results in self.prober.concurrently([on_jax, beside_jax]):
            self._record(results)
        self._check_names()
        if self.versions.accelerator == "cpu" and "torch" not in self.versions:
            return
        if "import jax" in self.passed:
            self._check_native_libraries()
        else:
            self.not_run.append("load the native libraries")

    @property
    def _should_use_gpu(self) -> bool:
        return self.has_gpu and self.versions.accelerator.startswith("cuda")

    @cached_property
    def _dependents(self) -> dict[str, str | None]:
        found = dependents(self.installation)
        return {name: module for name, module in found.items() if name in self.versions}

    def _check_names(self) -> None:
        """Read the source of each dependent that imports, for what would fail only later."""
        self.not_run += [
            f"import {name}" for name, module in self._dependents.items() if not module
        ]
        names = [name for name in self._dependents if f"import {name}" in self.passed]
        if not names:
            return
        found = missing_names(self.prober, self.installation, names, self._without_tpu())
        (self.not_run if found is None else self.passed).append("read their uses of JAX")
        for package, uses in (found or {}).items():
            if failures := list(self._failing_parts(package, uses)):
                self.problems += failures
                continue
            # Large libraries all have such corners, so one that has just worked gets only a note.
            problem = latent_failure(package, uses)
            has_worked = STEPS.get(package) in self.passed_steps
            self.problems.append(replace(problem, severity="info") if has_worked else problem)

    def _failing_parts(self, package: str, uses: list[Use]) -> Iterator[Problem]:
        """A part that fails for another reason, such as an optional dependency, is no finding."""
        words = {use.name.rpartition(".")[2] for use in uses}
        for module in parts_at_risk(uses):
            (result,) = self.prober.run([f"load:{module}"], **self._without_tpu())
            if words & set(re.findall(r"\w+", last_exception(result.error) or "")):
                for problem in self._diagnose(package, f"import {module}", result):
                    yield replace(problem, text=f"{module} can't be imported. {problem.text}")

    def _imports(self, modules: Mapping[str, str]) -> list[_Probe]:
        present = [name for name in modules if name in self.versions]
        return [_Probe(name, f"import {name}", f"load:{modules[name]}") for name in present]

    def _probes_on_jax(self) -> list[_Probe]:
        if "jax" not in self.versions:
            return []
        modules = {name: module for name, module in self._dependents.items() if module}
        imports = self._imports(modules | ON_A_GPU if self._should_use_gpu else modules)
        uses = [_FOUNDATIONS] if "scipy" in self.versions else []
        uses += [
            _Probe(name, f"use {name}", STEPS[name])
            for name in modules
            if STEPS.get(name, "").startswith("use:")
        ]
        round_trips = [
            _Probe(name, f"save and load with {name}", f"round_trip:{name}")
            for name in _SERIALIZERS
            if name in self.versions
        ]
        return [*imports, *uses, *round_trips]

    def _run_probes(
        self, probes: Sequence[_Probe], essential: Sequence[_Probe]
    ) -> dict[_Probe, StepResult | None]:
        """Each probe's result, or None if it was not run.

        A failure leaves modules half imported, so the probes after it get a new process. Nothing
        is tried after an `essential` probe fails, and nothing more of a package that has failed.
        """
        done: dict[_Probe, StepResult] = {}
        waiting = [*essential, *probes]
        while waiting:
            results = self.prober.run([each.step for each in waiting], **self._without_tpu())
            done.update(zip(waiting, results, strict=False))
            last = waiting[len(results) - 1]
            if last in essential:
                break
            waiting = [
                each for each in waiting if each not in done and each.package != last.package
            ]
        return {probe: done.get(probe) for probe in (*essential, *probes)}

    def _without_tpu(self) -> dict[str, str]:
        """Starting a TPU would ask the cloud's metadata server, and wait for a pod's hosts."""
        has_libtpu = "libtpu" in self.versions or "libtpu-nightly" in self.versions
        if not has_libtpu and "tpu" not in os.environ.get("JAX_PLATFORMS", ""):
            return {}
        return {"JAX_PLATFORMS": "cuda,cpu" if self._should_use_gpu else "cpu"}

    def _record(self, results: Mapping[_Probe, StepResult | None]) -> None:
        for probe, result in results.items():
            if result is None:
                self.not_run.append(probe.action)
            elif module := self._optional_module(probe, result):
                self.not_run.append(f"{probe.action} (it needs {module})")
            elif problems := list(self._problems_in(probe, result)):
                self.problems += problems
            elif probe == _COMPUTE:
                self.passed.append(f"{probe.action} on the {result.value['backend'].upper()}")
            else:
                self.passed.append(probe.action)
                self.passed_steps.add(probe.step)

    def _optional_module(self, probe: _Probe, result: StepResult) -> str | None:
        """The module for want of which a probe failed, if nothing installed calls for it."""
        missing = re.search(r"No module named '(\w+)'$", last_exception(result.error) or "")
        if missing and probe.package in self._dependents:
            return missing[1] if is_optional(self.installation, probe.package, missing[1]) else None
        return None

    def _problems_in(self, probe: _Probe, result: StepResult) -> Iterator[Problem]:
        if result.failure:
            yield from self._diagnose(probe.package, probe.action, result)
        elif result.value is False:  # Only a round trip answers so.
            text = f"An array that {probe.package} saved came back with other values."
            yield Problem.damaged("wrong-result", probe.package, text)
        elif probe == _COMPUTE:
            error = result.value["error"]
            if not error < _TOLERANCE:  # Written so that NaN fails.
                text = f"A jitted function differs from NumPy's result by a relative {error:.1e}."
                yield Problem("wrong-result", "error", ("jaxlib",), text, Remedy(upgrade=("jax",)))
            if self._should_use_gpu and result.value["backend"] == "cpu":
                yield from self._diagnose_unused_gpu(result)

    def _diagnose(self, package: str, action: str, result: StepResult) -> list[Problem]:
        """The most exact account of a failed probe: a hazard, a missing name, or just a package."""
        was_raised = result.failure == "raised"
        log = Log(result.error if was_raised else result.output, self.installation.modules)
        if known := log.causes_of_failure(self.versions):
            return known
        if not was_raised:
            kind = "crash" if result.failure == "crashed" else "hang"
            text = f"An attempt to {action} {result.summary}."
            last_line = log.text.partition("Fatal Python error")[0].strip().rpartition("\n")[2]
            return [Problem.damaged(kind, log.crash_site() or package, text, one_line(last_line))]
        if missing := log.missing_name(package, self.versions):
            return [missing]
        seen = one_line(last_exception(log.text) or "")
        platforms = os.environ.get("JAX_PLATFORMS", "cpu")
        if platforms != "cpu" and "in backends" in log.text:  # A frame of JAX's start-up.
            text = one_line(f"JAX can't start the devices that JAX_PLATFORMS names: {platforms}.")
            remedy = Remedy(run="unset JAX_PLATFORMS")
            return [Problem("platform-unavailable", "error", (), text, remedy, seen=seen)]
        text = f"An attempt to {action} failed."
        return [Problem.damaged("probe-failed", log.caller() or package, text, seen)]

    def _diagnose_unused_gpu(self, result: StepResult) -> list[Problem]:
        """JAX falls back to the CPU with only a warning, which may name the cause."""
        if known := Log(result.output, self.installation.modules).causes_of_failure(self.versions):
            return known
        text = "This machine has a GPU and JAX has a CUDA plugin, yet JAX computes on the CPU."
        remedy = Remedy(install=(same_jax(self.versions.accelerator),))
        seen = one_line(result.output.strip()[-300:]) or None
        return [Problem("gpu-not-used", "error", ("jax",), text, remedy, seen=seen)]

    def _check_native_libraries(self) -> None:
        accelerator = self.versions.accelerator
        found = check_libraries(self.prober, self.installation, accelerator)
        self.loaded_files = found.files
        for problem in found.problems:
            # A hazard may know the linker's message, and then has the better remedy.
            self.problems += [*Log(problem.text).hazards(self.versions), problem]
        broken_alone = {
            order[0] for order, result in found.failures if result.step == f"start:{order[0]}"
        }
        for order, result in found.failures:
            self.problems += self._diagnose_import_order(order, result, broken_alone)
        if found.problems or found.failures:
            return
        if "torch" in self.versions:
            self.passed.append("start JAX and torch in both orders")
        if accelerator != "cpu":
            record = self.not_run if found.files is None else self.passed
            record.append(f"load the {accelerator} libraries")
        self.passed += [f"resolve the symbols of {name}" for name in found.extensions]

    def _diagnose_import_order(
        self, order: tuple[str, ...], result: StepResult, broken_alone: set[str]
    ) -> list[Problem]:
        """`broken_alone` are the frameworks that fail even when they come first."""
        name = result.step.partition(":")[2]
        if name not in order:  # Both started, and the step after them failed.
            action = f"load the {self.versions.accelerator} libraries"
            return self._diagnose("jaxlib", action, result)
        if name in broken_alone:
            return self._diagnose(name, f"start {name}", result) if name == order[0] else []
        text = (
            f"Each works alone, but starting {name} after {order[0]} {one_line(result.summary)}. "
            "Do without torch, or install a CPU build of it."
        )
        remedy = Remedy(uninstall=("torch",))
        return [Problem("import-order", "error", ("torch",), text, remedy, ("jax",))]
