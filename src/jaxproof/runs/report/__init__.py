"""A run's report.html: one self-contained file, with no JavaScript."""

import logging
import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from jaxproof.config.schema import Config
from jaxproof.io import storage
from jaxproof.io.errors import JaxproofError, first_line
from jaxproof.io.redaction import redacted
from jaxproof.runs import provenance
from jaxproof.runs.best import Losses
from jaxproof.runs.folder import RunFolder
from jaxproof.runs.report.charts import Curve, chart

log = logging.getLogger(__name__)

_SIGNATURE = b'<meta name="generator" content="jaxproof">'
_SHOWN_ELSEWHERE = ("first_step", "config", "packages", "states")
_OF_PAIRS = {"accuracy": "Accuracy", "margin": "Reward margin"}


def write(run: RunFolder, config: Config, ending: str) -> bool:
    """Write the report, or warn and return False. `ending` says how the run ended."""
    try:
        run.check_lock()
        if run.report.exists() and _SIGNATURE not in run.report.read_bytes():
            raise JaxproofError("jaxproof didn't write the file that is there. Move it away.")
        storage.replace_text(run.report, render(run, config, ending))
    except Exception as error:
        log.warning("Could not write %s: %s", run.report, first_line(error))
        return False
    return True


def render(run: RunFolder, config: Config, ending: str) -> str:
    """The report's HTML, from the run's logs and provenance."""
    names = ("loss", "learning_rate", "tokens_per_second", "skipped", *_OF_PAIRS)
    metrics = _columns(run.metrics, *names)
    validations = run.validation.records()
    # Losses on earlier validation data can't be compared with the latest.
    comparable = [line for line in validations if line["data"] == validations[-1]["data"]]
    validated = _columns(comparable, "loss", *_OF_PAIRS)
    validation = validated["loss"]
    loss = metrics["loss"]
    speed = metrics["tokens_per_second"]
    skipped = metrics["skipped"].steps
    steps = np.concatenate([speed.steps, validation.steps])
    span = (steps.min(), steps.max()) if steps.size else (0, 1)
    figures = {
        "Step": f"{speed.steps.max(initial=0):,.0f} of {config.train.steps:,}",
        "Training loss": _first_and_last(loss),
        "Validation loss": _first_and_last(validation),
        "Best validation loss": _best_unless_last(validation),
        "Median tokens/s": f"{np.median(speed.values):,.0f}" if speed.steps.size else None,
        "Skipped steps": f"{skipped.size:,}" if skipped.size else None,
    }
    segments = provenance.live_segments(provenance.read(run.provenance))
    page = _template().render(
        name=config.output,
        subject=_subject(config, segments),
        ending=ending,
        figures={label: figure for label, figure in figures.items() if figure},
        charts={
            "Loss": chart({"training": loss, "validation": validation}, span, marks=skipped),
            **{
                title: chart({"training": metrics[name], "validation": validated[name]}, span)
                for name, title in _OF_PAIRS.items()
                if config.objective.needs_pairs
            },
            "Learning rate": chart({"training": metrics["learning_rate"]}, span, from_zero=True),
            "Tokens per second": chart({"training": speed}, span, from_zero=True),
        },
        config=yaml.safe_dump(redacted(config.recorded()), sort_keys=False, allow_unicode=True),
        segments=list(map(_segment_facts, segments)),
    )
    return page.encode(errors="replace").decode()  # A file's name need not be valid UTF-8.


def _subject(config: Config, segments: Sequence[provenance.Segment]) -> dict[str, str]:
    """What was trained, how, and on what. A resumed run lists each cell and device that it had."""
    origins = [each for each in (config.model, config.train.init_from) if isinstance(each, str)]
    objective = "own objective" if config.objective.function else config.objective.name.upper()
    weights = "all weights"
    if lora := config.lora:
        weights = f"{'QLoRA' if lora.quantize else 'LoRA'} of rank {lora.rank}"
    devices = (_format_fact(each["devices"]) for each in segments if each.get("devices"))
    facts = {
        "Model": ", continued from ".join(redacted(origins)) or "from scratch",
        "Method": f"{objective}, {weights}",
        "Cell": ", then ".join(dict.fromkeys(map(_cell, segments))) or "not on record",
        "Devices": ", then ".join(dict.fromkeys(devices)),
    }
    return {label: fact for label, fact in facts.items() if fact}


def _cell(segment: provenance.Segment) -> str:
    jax = (segment.get("packages") or {}).get("jax")
    return segment.get("cell") or f"none (JAX {jax or 'unknown'}, Python {segment.get('python')})"


def _columns(lines: Iterable[Mapping[str, Any]], *names: str) -> dict[str, Curve]:
    """The finite values under each name, packed into arrays, since a log may have millions."""
    found: dict[str, array[float]] = defaultdict(lambda: array("d"))
    for line in lines:
        for name in names:
            value = line.get(name)
            if value is not None and math.isfinite(value):
                found[name].extend((line["step"], value))
    return {name: Curve(*np.array(found[name]).reshape(-1, 2).T) for name in names}


def _first_and_last(series: Curve) -> str:
    ends = series.values[[0, -1]] if series.values.size > 1 else series.values
    return " → ".join(f"{value:.5g}" for value in ends)


def _best_unless_last(validation: Curve) -> str | None:
    losses = Losses(zip(map(int, validation.steps), validation.values, strict=True))
    step = losses.best_step
    if step is None or step == max(losses):
        return None
    return f"{losses[step]:.5g} at step {step:,}, not the last"


def _segment_facts(segment: provenance.Segment) -> dict[str, Any]:
    facts = {name: each for name, each in segment.items() if each and name not in _SHOWN_ELSEWHERE}
    # Of the checkpoints' digests, only the last is shown.
    for step, digest in list(segment.get("states", {}).items())[-1:]:
        facts[f"state at step {step}"] = digest
    return {
        "first_step": segment["first_step"],
        "facts": {name.replace("_", " "): _format_fact(each) for name, each in facts.items()},
        "packages": segment.get("packages") or {},
    }


def _format_fact(fact: Any) -> str:
    if isinstance(fact, dict):
        return ", ".join(f"{name} {value}" for name, value in fact.items())
    if isinstance(fact, list):
        return ", ".join(f"{fact.count(each)} x {each}" for each in dict.fromkeys(fact))
    return str(fact)


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader(__name__, ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html.jinja")
