"""Runs `jaxproof train` inside a cell, and the main job that `./nox` does."""

import logging
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

from jaxproof import accelerators, files, hub
from jaxproof.buckets import is_url
from jaxproof.cells.cell import Accelerator, Cell
from jaxproof.cells.evidence import Evidence, RunnerName
from jaxproof.cells.project import Project
from jaxproof.checkpoint.retention import committed
from jaxproof.config.paths import expand, will_resume
from jaxproof.config.schema import PASSTHROUGH, Config
from jaxproof.convert.bases import Base, base_of_adapter, is_adapter
from jaxproof.convert.config_checks import load_checked
from jaxproof.errors import InputError, UnavailableError
from jaxproof.matrix import reaching, report, runners
from jaxproof.matrix.runners.environment import Command, Environment
from jaxproof.matrix.verification import verify
from jaxproof.validation import suggestion

log = logging.getLogger(__name__)

QUICKSTART = Path("examples/quickstart.yaml")

_FLAGS = ("--json", "--debug")  # Words for the trainer that override no setting.
# The host's variables that start like this reach the trainer in a container too.
_TUNING = (
    *("XLA_", "JAX_", "NCCL_", "CUDA_VISIBLE_DEVICES", "LIBTPU_INIT_ARGS", "TPU_VISIBLE_"),
    "JAXPROOF_SKIP_CHECKS",
)


def main_job(project: Project, runner: RunnerName | None, overrides: Sequence[str]) -> int:
    """Verify this machine's cell, then run the quickstart in it."""
    config = project.root / QUICKSTART
    command = _training_command(config, _settings(config, overrides), overrides)
    cell, runner = runners.this_machine(project, runner)
    environment = runners.build(project, cell, runner)
    evidence = _local_evidence(project, cell, environment)
    code = _train(cell, environment, command) if evidence.status == "verified" else 1
    with redirect_stdout(sys.stderr if "--json" in overrides else sys.stdout):
        report.print_table([report.row(evidence)], project.source_digest())
    return code


def train_in_cell(
    project: Project,
    config: Path,
    overrides: Sequence[str],
    *,
    runner: RunnerName | None = None,
    accelerator: Accelerator = "cpu",
    cell_name: str | None = None,
) -> int:
    """Train in the named cell, or the accelerator's newest, and return the trainer's exit code."""
    settings = _settings(config, overrides)
    named = _named_cell(project, cell_name, accelerator) if cell_name else None
    _require_device(accelerator, runner)
    command = _training_command(config, settings, overrides)
    if named is None:
        cell, runner = runners.this_machine(project, runner, accelerator)
    else:
        cell, runner = named, runner or runners.default_runner(project, named)
    return _train(cell, runners.build(project, cell, runner), command)


def _settings(config: Path, overrides: Sequence[str]) -> Config:
    return load_checked(config, [word for word in overrides if word not in _FLAGS])


def _named_cell(project: Project, name: str, accelerator: Accelerator) -> Cell:
    cells = {cell.name: cell for cell in project.catalog.on(accelerator)}
    if name not in cells:
        hint = suggestion(name, cells) or f". They are: {', '.join(cells)}."
        raise InputError(f"{name} is not one of the working {accelerator} cells{hint}")
    return cells[name]


def _require_device(accelerator: Accelerator, runner: RunnerName | None) -> None:
    """Nothing has been downloaded yet, not even a base image."""
    if accelerator == "cpu":
        return
    try:
        obstacle = runners.device_obstacle(accelerator, runner or "docker")
    except UnavailableError:
        if runner == "docker":
            raise
        return  # No engine answers, so a venv it is, and that reaches the device by itself.
    if obstacle:
        raise UnavailableError(f"{obstacle}\nTo train on the CPU, use `./nox -s train_cpu`.")


def _train(cell: Cell, environment: Environment, command: Command) -> int:
    for folder in command.writes:
        folder.mkdir(parents=True, exist_ok=True)
    ours = {"JAXPROOF_CELL": cell.name, accelerators.REQUIRED: cell.accelerator}
    variables = {**command.variables, **ours}
    with runners.engine_errors():
        return environment.run(replace(command, variables=variables, accelerator=cell.accelerator))


def _training_command(config: Path, settings: Config, overrides: Sequence[str]) -> Command:
    """Fetches the config's models, since a cell reads them offline."""
    from huggingface_hub import get_token
    from huggingface_hub.constants import HF_HUB_CACHE

    inputs = [*_inputs(settings), *_fetch_models(settings)]
    links = [path for folder in inputs for path in folder.rglob("*") if path.is_symlink()]
    reads = [
        config,
        *inputs,
        *(link.parent / link.readlink() for link in links),
        Path(HF_HUB_CACHE),
        *reaching.credential_files(settings),
    ]
    caches = ["tokens", "buckets"] if reaching.urls(settings) else ["tokens"]
    output = [] if is_url(settings.output) else [Path(settings.output)]
    token = get_token()
    return Command(
        ["-m", "jaxproof", "train", config.absolute(), *overrides],
        reads=[path for path in reads if path.exists()],
        writes=[*output, *(files.cache_home() / name for name in caches), *_compilation_cache()],
        network=bool(reaching.urls(settings)) or settings.hosts.launcher_here() is not None,
        variables={
            **{name: value for name, value in os.environ.items() if name.startswith(_TUNING)},
            **reaching.variables(settings),
            **({"HF_TOKEN": token} if token else {}),
            "HOME": str(Path.home()),  # For a ~ in the config.
            "HF_HUB_CACHE": HF_HUB_CACHE,
            "HF_HUB_OFFLINE": "1",
            "JAXPROOF_CACHE": str(files.cache_home()),
        },
    )


def _local_evidence(project: Project, cell: Cell, environment: Environment) -> Evidence:
    """This machine's own evidence, which is kept out of the checkout and reused while it holds."""
    folder = files.cache_home() / "evidence" / environment.runner
    earlier = Evidence.all_in(folder).get(cell.name)
    if (
        earlier is not None
        and earlier.status == "verified"
        and project.is_current(cell, earlier)
        and earlier.image == environment.image
    ):
        log.info("%s passed its proofs here on %s.", cell.name, earlier.date)
        return earlier
    evidence = verify(project, cell, environment.runner, use_oracle=False)
    evidence.write(folder)
    return evidence


def _compilation_cache() -> list[Path]:
    folder = os.environ.get("JAX_COMPILATION_CACHE_DIR", "")
    return [Path(folder)] if folder and "://" not in folder else []


def _inputs(config: Config) -> list[Path]:
    start, data = config.train.init_from, [*config.data.train, *(config.data.validation or [])]
    earlier = [Path(start)] if start and not is_url(start) else []
    return earlier + expand(pattern for pattern in data if not is_url(pattern))


def _fetch_models(config: Config) -> list[Path]:
    """Download the model and tokenizer if they are on the hub. Returns those that are local."""
    model = config.model if isinstance(config.model, str) else None
    tokenizer = None if config.data.tokenizer == PASSTHROUGH else config.data.tokenizer
    references = [reference for reference in (model, tokenizer) if reference]
    resumes, init_from = will_resume(config.output), config.train.init_from
    if not resumes:
        for reference in filter(hub.is_remote, references):
            folder = hub.locate(reference)
            if reference == model and is_adapter(folder):
                hub.adapter_file(reference, folder)
            elif reference == model and init_from is None:
                hub.weight_files(reference, folder)
    # An adapter's base is in no checkpoint, so a resumed run needs it too.
    for start in filter(None, [config.output] if resumes else [init_from, model]):
        if (base := _base_of(start)) and base.reference:
            references.append(base.reference)
            if hub.is_remote(base.reference):
                hub.weight_files(base.reference, hub.locate(base.reference))
    return [Path(each) for each in references if not (hub.is_remote(each) or is_url(each))]


def _base_of(reference: str) -> Base | None:
    """If `reference` is a PEFT adapter, or a run or checkpoint with LoRA."""
    if is_url(reference):  # The host has no client for buckets.
        return None
    folder = hub.locate(reference)
    if is_adapter(folder):
        return base_of_adapter(folder)
    checkpoint = (committed(folder / "checkpoints") or committed(folder) or [folder])[-1]
    try:
        return Base(**files.read_json(checkpoint / "manifest.json")["record"]["base"])
    except (InputError, KeyError):  # The trainer is the one to report damage.
        return None
