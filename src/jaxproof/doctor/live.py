"""Imports an interpreter's libraries, puts them to use, and blames a package for what fails."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from jaxproof.doctor import libraries
from jaxproof.doctor.installation import Installation
from jaxproof.doctor.probing import Outcome, Prober
from jaxproof.doctor.problems import Problem, Remedy
from jaxproof.doctor.tracebacks import JAXS_GUESS, Log, gist
from jaxproof.doctor.versions import Versions

# Distributions and the module to import. Each is tried only if all of `_CORE` works.
_CORE = {"numpy": "numpy", "ml-dtypes": "ml_dtypes", "scipy": "scipy.linalg", "jax": "jax"}
_ON_JAX = {
    "jaxtyping": "jaxtyping",
    "chex": "chex",
    "optax": "optax",
    "equinox": "equinox",
    "haliax": "haliax",
    "marin-haliax": "haliax",
    "orbax-checkpoint": "orbax.checkpoint",
    "flax": "flax.linen",
    "dm-haiku": "haiku",
    "tensorflow-probability": "tensorflow_probability.substrates.jax.distributions",
}
_ON_A_GPU = {"transformer-engine-jax": "transformer_engine.jax"}
# These need no JAX, and get a process of their own. transformers defers its real imports.
_BESIDE_JAX = {
    "tensorstore": "tensorstore",
    "safetensors": "safetensors.numpy",
    "tokenizers": "tokenizers",
    "huggingface-hub": "huggingface_hub.file_download",
    "transformers": "transformers.models.auto.tokenization_auto",
    "datasets": "datasets",
    "diffusers": "diffusers",
}
LIBRARIES = (*_CORE, "jaxlib", *_ON_JAX, *_BESIDE_JAX, "torch")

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
        core = [*self._imports(_CORE), *self._computation()]
        on_jax = partial(self._take, self._on_jax(), essential=core)
        beside = partial(self._take, self._imports(_BESIDE_JAX), essential=[])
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
        action = "run a jitted function"
        return [_Check("jax", action, "exercises.compute")] * ("jax" in self.versions)

    def _on_jax(self) -> list[_Check]:
        if "jax" not in self.versions:
            return []
        imports = self._imports(_ON_JAX | _ON_A_GPU if self._should_use_gpu() else _ON_JAX)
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
        """A failure leaves modules half made, so the checks after it get a new process."""
        done: dict[_Check, Outcome] = {}
        waiting = [*essential, *checks]
        while waiting:
            outcomes = self.prober.run([each.step for each in waiting], **self._platforms())
            done.update(zip(waiting, outcomes, strict=False))
            last, waiting = waiting[len(outcomes) - 1], waiting[len(outcomes) :]
            waiting = [] if last in essential else [c for c in waiting if c.package != last.package]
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
            yield _damaged("wrong-result", check.package, text)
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
        known = self._known(Log(outcome.output, self.installation.modules))
        causes = [replace(each, severity="error") for each in known]
        return causes or [Problem("gpu-not-used", "error", ("jax",), text, remedy, seen=said)]

    def _blame(self, package: str, action: str, outcome: Outcome) -> list[Problem]:
        """A known hazard, or failing that the package that the traceback points to."""
        failure = Log(outcome.error, self.installation.modules)
        output = Log(outcome.output, self.installation.modules)
        if known := self._known(failure if outcome.failure == "raised" else output):
            return [replace(each, severity="error") for each in known]
        text = f"An attempt to {action} {outcome.summary.partition(':')[0]}."
        if outcome.failure == "raised":
            if missing := failure.missing_name(otherwise=package):
                return [missing]
            blamed = failure.caller() or package
            return [
                _damaged("probe-failed", blamed, text, gist(outcome.summary.partition(": ")[2]))
            ]
        kind = "crash" if outcome.failure == "crashed" else "hang"
        return [_damaged(kind, output.crash_site() or package, text)]

    def _known(self, log: Log) -> list[Problem]:
        return [each for each in log.hazards(self.versions) if each.id != JAXS_GUESS]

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


def _damaged(kind: str, package: str, text: str, seen: str | None = None) -> Problem:
    return Problem(kind, "error", (package,), text, Remedy(reinstall=(package,)), seen=seen)
