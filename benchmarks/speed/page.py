"""The results as Markdown, and their place in the status page."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from jaxproof.io import files
from speed import plot
from speed.cases import CASES, Case
from speed.features import FEATURES, Feature
from speed.results import CONTESTANTS, Measurement, Results, Training

Cell = Callable[[Case, Training], str]

_TIMED = [name for name in CONTESTANTS if name != "jaxproof-rerun"]
_PEERS = [name for name in CONTESTANTS if not name.startswith("jaxproof")]


def publish(results: Results, output: Path) -> str:
    """Write the marked part of a status.md beside OUTPUT, and its picture. Returns that part."""
    picture, page = Path(f"{output}.svg"), output.with_name("status.md")
    if any(case.name in results.training for case in FEATURES):
        mark, text = "features", render_features(results)
    else:
        mark, text = "speed", render(results, picture.name)
        files.write_text(picture, plot.draw(results))
    if page.exists():
        start, end = f"<!-- {mark} -->", f"<!-- /{mark} -->"
        marked = re.compile(f"{start}.*?{end}", re.S)
        written = marked.sub(lambda _: f"{start}\n{text}\n{end}", page.read_text("utf-8"))
        files.write_text(page, written)
    return text


def render_features(results: Results) -> str:
    def row(case: Feature) -> list[str]:
        ours, theirs = both = [results.measured(case, name) for name in ("jaxproof", "torch-tuned")]
        rates = [f"{each.tokens_per_second(case):,.0f}" if each else "" for each in both]
        losses = [_losses(case, each) if each else "" for each in both]
        ratio = _ratio(results, case, theirs) if theirs else ""
        layers, precision = case.config["num_hidden_layers"], ours.precision if ours else ""
        return [case.title, str(layers), precision, *rates, ratio, *losses]

    header = ["Case", "Layers", "Precision", "jaxproof, tokens/s", "torch", "Ratio"]
    header += ["jaxproof's loss at steps 1 and 3", "torch's"]
    rows = [row(case) for case in FEATURES if case.name in results.training]
    parts = [_origin(results), _table(header, rows), "\n".join(_failures(results))]
    return "\n\n".join(filter(None, parts))


def render(results: Results, picture: str) -> str:
    by_case = partial(_by_case, results)
    memory = "resident" if results.accelerator == "cpu" else "on the device"

    def share(case: Case, training: Training) -> str:
        return f"{part:.0%}" if (part := results.matmul_share(case, training)) else ""

    parts = [
        _origin(results),
        f"![Tokens a second and peak memory, by case and trainer]({picture})",
        by_case("jaxproof's speed, as a multiple of", partial(_ratio, results), _PEERS),
        by_case("Tokens/s", lambda case, each: f"{each.tokens_per_second(case):,.0f}"),
        by_case(f"Peak GB, {memory}", lambda _, each: f"{each.peak_bytes / 1e9:.2f}"),
        by_case("Seconds to the first step", _first_step, CONTESTANTS),
        by_case("Share of the best matmul rate", share) if results.matmul_flops else "",
        _table(["Matmul", "GFLOP/s"], _matmuls(results)),
        by_case("Loss at steps 1 and 3", _losses),
        by_case("Precision, and steps timed", _method),
        _table(["Trial, in tokens/s", "float32", "bfloat16"], _trials(results)),
        _table(["Command", "Seconds", "Imports JAX"], _commands(results)),
        _saving(results),
        "\n".join(_failures(results)),
    ]
    return "\n\n".join(filter(None, parts))


def _origin(results: Results) -> str:
    taken = [each for _, each in _measurements(results)] or [results]
    dates = " and ".join(sorted({each.date for each in taken if each.date}))
    sources = sorted({f"`{each.source_sha256[:12]}`" for each in taken if each.source_sha256})
    lines = [
        f"Measured on {dates}, from source {' and '.join(sources)}, on {results.hardware}.",
        "",
    ]
    for name, versions in results.versions.items():
        listed = ", ".join(f"{package} {version}" for package, version in versions.items())
        lines.append(f"- {CONTESTANTS[name]}: {listed}")
    if results.local_models:
        lines.append(f"- From folders, and not the hub: {', '.join(results.local_models)}")
    return "\n".join(lines).strip()


def _by_case(results: Results, title: str, cell: Cell, names: Iterable[str] = _TIMED) -> str:
    present = [name for name in names if any(results.of(case, name) for case in CASES)]

    def text(case: Case, name: str) -> str:
        if (training := results.of(case, name)) is None:
            return ""
        return cell(case, training) if training.outcome == "measured" else training.outcome

    cases = [case for case in CASES if case.name in results.training]
    rows = [[case.title, *(text(case, name) for name in present)] for case in cases]
    return _table([title, *(CONTESTANTS[name] for name in present)], rows)


def _ratio(results: Results, case: Case, theirs: Training) -> str:
    """It names both precisions if they differ, since it is then not like for like."""
    if (ours := results.measured(case, "jaxproof")) is None:
        return ""
    ratio = f"{ours.tokens_per_second(case) / theirs.tokens_per_second(case):.2f}x"
    is_alike = ours.precision == theirs.precision
    return ratio if is_alike else f"{ratio} ({ours.precision} against {theirs.precision})"


def _first_step(_: Case, training: Training) -> str:
    return f"{training.first_step_seconds:.1f}"


def _losses(_: Case, training: Training) -> str:
    return ", ".join(f"{loss:.3f}" for loss in training.losses[:3:2])


def _method(_: Case, training: Training) -> str:
    return f"{training.precision}, {len(training.step_seconds)}"


def _matmuls(results: Results) -> list[list[str]]:
    return [[name, f"{rate / 1e9:,.0f}"] for name, rate in results.matmul_flops.items()]


def _trials(results: Results) -> list[list[str]]:
    return [
        [CONTESTANTS[peer], *(f"{rate:,.0f}" if rate else "unfinished" for rate in rates.values())]
        for peer, rates in results.trials.items()
    ]


def _commands(results: Results) -> list[list[str]]:
    return [
        [name, f"{command.seconds:.2f}", "yes" if command.imports_jax else "no"]
        for name, command in results.commands.items()
        if command.outcome == "measured"
    ]


def _saving(results: Results) -> str:
    if (saving := results.saving) is None or saving.outcome != "measured":
        return ""
    return (
        f"In {saving.seconds:.0f} s with {len(saving.steps)} steps and {saving.saves} saves, "
        f"{saving.between_steps:.1%} of the time was outside the compiled step,\n"
        f"and {saving.slowdown:.1%} went to slower steps while a save was written."
    )


def _failures(results: Results) -> Iterator[str]:
    """One line for each reason, which may hold for many cases."""
    places: dict[str, list[str]] = {}
    for name, each in _measurements(results):
        if each.outcome != "measured":
            places.setdefault(f"{each.outcome}. {each.reason}", []).append(name)
    for reason, names in places.items():
        others = f" and {len(names) - 1} more" if names[1:] else ""
        yield f"- {names[0]}{others}: {reason}"


def _measurements(results: Results) -> Iterator[tuple[str, Measurement]]:
    for case in [*CASES, *FEATURES]:
        for name, training in results.training.get(case.name, {}).items():
            yield f"{CONTESTANTS[name]} ({case.title})", training
    yield from results.commands.items()
    if results.saving is not None:
        yield "Saving every minute", results.saving


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) if rows else ""
