"""Each trainer's command and settings. What is not here is that trainer's default."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from jaxproof.io import files
from jaxproof.matrix.benchmark import TORCH_STEPS
from jaxproof.matrix.watching import Launch
from speed.cases import ALPHA, BATCH_SIZE, LEARNING_RATE, RANK, Case
from speed.environments import TUNED_ALLOCATOR, Environment
from speed.inputs import Inputs

_STEPS = 1_000_000  # None gets as far as its last save.


@dataclass(frozen=True)
class Job:
    case: Case
    inputs: Inputs
    environment: Environment
    folder: Path
    is_gpu: bool

    @property
    def lines(self) -> Path:
        return self.folder / "steps" / "steps.jsonl"


def jaxproof(job: Job, cache: Path, *, is_tuned: bool = False, is_saving: bool = False) -> Launch:
    config: dict[str, Any] = {
        "model": str(job.inputs.model),
        "output": "run",
        "data": {
            "train": str(job.inputs.text),
            "tokenizer": "passthrough",
            "seq_len": job.case.seq_len,
            "shuffle": False,
        },
        "train": {"steps": _STEPS, "batch_size": BATCH_SIZE},
        "optimizer": {"learning_rate": LEARNING_RATE, "schedule": "constant"},
    }
    if job.case.precision:
        config["train"]["precision"] = job.case.precision
    if job.case.is_lora:
        config["lora"] = {"rank": RANK, "alpha": ALPHA}
    if job.case.targets:
        config["lora"]["targets"] = list(job.case.targets)
    if job.case.quantize:
        config["lora"]["quantize"] = job.case.quantize
    if job.case.objective != "sft":
        config["objective"] = job.case.objective
        del config["data"]["tokenizer"]
    if is_saving:
        config["checkpoint"] = {"every": "1m"}
    (job.folder / "config.yaml").write_text(yaml.safe_dump(config))
    variables = {**job.environment.variables, "JAXPROOF_CACHE": str(cache)}
    if is_tuned:
        variables |= TUNED_ALLOCATOR
    if is_saving or job.is_gpu:  # These need figures that only the process itself has.
        variables["GLIBC_TUNABLES"] = "glibc.malloc.hugetlb=1"  # As the command would set it.
        words = job.environment.words("jaxproof_steps", job.lines, "train", "config.yaml")
        return Launch(words, variables, job.folder, job.lines)
    words = [job.environment.python, "-m", "jaxproof", "train", "config.yaml"]
    return Launch(words, variables, job.folder, job.folder / "run" / "metrics.jsonl")


def torch(job: Job, precision: str, *, is_tuned: bool) -> Launch:
    lora = {"r": RANK, "lora_alpha": ALPHA, "target_modules": job.case.targets or "all-linear"}
    settings = {
        "model": str(job.inputs.model),
        "records": str(job.inputs.records),
        "batch_size": BATCH_SIZE,
        "learning_rate": LEARNING_RATE,
        "lora": lora if job.case.is_lora else None,
        "quantize": job.case.quantize,
        "objective": job.case.objective,
        "precision": precision,
        "device": "cuda" if job.is_gpu else "cpu",
    }
    files.write_json(job.folder / "settings.json", settings)
    variables = {**job.environment.variables, **(TUNED_ALLOCATOR if is_tuned else {})}
    words = [job.environment.python, TORCH_STEPS, job.lines, "settings.json"]
    return Launch(words, variables, job.folder, job.lines)


def levanter(job: Job, precision: str) -> Launch:
    model, tokens = str(job.inputs.model), {"type": "prebuilt"}
    source = {"type": "url", "train_urls": [str(job.inputs.records)], "format": tokens}
    config: dict[str, Any] = {
        "initialize_from_hf": model,
        "use_hf_model_config": True,
        "model": {"type": job.inputs.config["model_type"], "tokenizer": model},
        "train_seq_len": job.case.seq_len,
        "data": {
            "tokenizer": model,
            "cache_dir": str(job.folder / "cache"),
            "components": {"prose": {"source": source, "format": tokens}},
            "shuffle": False,
            "mixture_block_size": BATCH_SIZE,  # It shuffles within a block, whatever is said.
            "block_cross_document_attention": False,
        },
        "trainer": {
            "mp": f"p=float32,c={precision}",
            "train_batch_size": BATCH_SIZE,
            "num_train_steps": _STEPS,
            "tracker": {"type": "noop"},
            "require_accelerator": job.is_gpu,
            "distributed": {"initialize_jax_distributed": False},
        },
        "optimizer": {
            "learning_rate": LEARNING_RATE,
            "lr_schedule": "constant",
            "warmup": 0,
            "weight_decay": 0.0,
            "beta2": 0.999,
        },
    }
    if job.case.is_lora:
        as_in_peft = {"a_init_mode": "random", "zero_init_b": True}
        config["adapter"] = {"type": "lora", "r": RANK, "alpha": ALPHA, **as_in_peft}
    (job.folder / "config.yaml").write_text(yaml.safe_dump(config))
    words = job.environment.words("levanter_steps", job.lines, "--config_path", "config.yaml")
    return Launch(words, job.environment.variables, job.folder, job.lines)
