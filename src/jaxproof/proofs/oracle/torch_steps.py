"""Trains with transformers on torch until it is stopped, as a benchmark's peer.

Usage: python torch_steps.py LINES SETTINGS

It runs by its path in any interpreter that has torch, so it imports nothing of jaxproof.
"""

import gc
import json
import math
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

Batch = dict[str, torch.Tensor]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The keys of the file SETTINGS."""

    model: str | dict[str, Any]  # A folder, or a config.json for random weights.
    records: str  # JSON lines with `input_ids`, and for packed rows `labels` and `position_ids`.
    batch_size: int
    learning_rate: float
    lora: dict[str, Any] | None  # Arguments of PEFT's LoraConfig.
    precision: str
    device: str
    objective: str = "sft"  # Or "dpo" or "orpo", by TRL. Their `records` are preference pairs.
    quantize: str | None = None  # A 4-bit type of bitsandbytes, for LoRA's base.
    variant: str = "eager"  # Or "compiled", or "liger".
    first_try: tuple[int, bool] | None = None  # One of `ways_to_fit`, to skip those before it.


def load(settings: Settings) -> Any:
    """What is trained stays in float32. A frozen base is held in the type that it is used in."""
    if settings.variant == "liger":
        from liger_kernel.transformers import apply_liger_kernel_to_llama

        apply_liger_kernel_to_llama()  # It replaces classes, so it comes before the model.
    dtype = getattr(torch, settings.precision) if settings.lora else torch.float32
    if isinstance(settings.model, str):
        options: dict[str, Any] = {"dtype": dtype}
        if settings.quantize:
            options["device_map"] = settings.device
            options["quantization_config"] = BitsAndBytesConfig(
                load_in_4bit=True,
                bnb_4bit_quant_type=settings.quantize,
                bnb_4bit_compute_dtype=dtype,
            )
        model = AutoModelForCausalLM.from_pretrained(settings.model, **options)
    else:
        with torch.device(settings.device):  # The host never holds the weights.
            config = AutoConfig.for_model(**settings.model)
            model = AutoModelForCausalLM.from_config(config, dtype=dtype)
    if settings.variant == "compiled":
        # The layers share one compilation, which takes a fraction of the whole model's time.
        for layer in model.model.layers:
            layer.compile()
        model.loss_function = torch.compile(model.loss_function)
    if settings.lora:
        import peft

        adapters = peft.LoraConfig(**{"target_modules": "all-linear", **settings.lora})
        model = peft.get_peft_model(model, adapters)
    return model.to(settings.device).train()


def read_records(settings: Settings) -> list[dict[str, Any]]:
    return [json.loads(line) for line in Path(settings.records).read_text().splitlines()]


def read_batches(settings: Settings) -> list[Batch]:
    records = read_records(settings)
    columns = {name: torch.tensor([record[name] for record in records]) for name in records[0]}
    columns.setdefault("labels", columns["input_ids"])
    return split(columns, settings.batch_size)


def split(batch: Batch, rows: int) -> list[Batch]:
    starts = range(0, len(batch["input_ids"]), rows)
    return [{name: column[at : at + rows] for name, column in batch.items()} for at in starts]


def ways_to_fit(settings: Settings) -> list[tuple[int, bool]]:
    """Each micro-batch size without activation checkpointing and then with it, fastest first."""
    sizes = [size for size in range(settings.batch_size, 0, -1) if settings.batch_size % size == 0]
    ways = [(size, checkpoints) for checkpoints in (False, True) for size in sizes]
    size, checkpoints = settings.first_try or ways[0]
    return ways[ways.index((size, checkpoints)) :]


def steps(model: Any, settings: Settings, micro_batch_size: int) -> Iterator[dict[str, Any]]:
    """Take steps for ever, and yield the figures of each when the device has finished it."""
    device, is_mixed = settings.device, settings.precision == "bfloat16"
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, settings.learning_rate, weight_decay=0, fused=True)
    for batch in cycle(read_batches(settings)):
        started, losses = time.perf_counter(), []
        parts = split({name: column.to(device) for name, column in batch.items()}, micro_batch_size)
        for part in parts:
            # With `position_ids` and no cache, transformers keeps packed examples apart.
            with torch.autocast(device, torch.bfloat16, enabled=is_mixed):
                loss = model(**part, use_cache=False).loss / len(parts)
            loss.backward()
            losses.append(loss.detach())
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        mean = torch.stack(losses).sum().item()  # This waits for all that is queued before it.
        yield {
            "loss": mean if math.isfinite(mean) else None,
            "tokens_per_second": batch["input_ids"].numel() / (time.perf_counter() - started),
            "device_bytes": torch.cuda.max_memory_allocated() if device == "cuda" else None,
        }


def train_on_pairs(model: Any, settings: Settings, lines: str) -> None:
    """In TRL's own trainer, with whatever would slow it turned off."""
    from datasets import Dataset
    from transformers import TrainerCallback
    from trl import DPOConfig, DPOTrainer
    from trl.experimental.orpo import ORPOConfig, ORPOTrainer

    class Reporter(TrainerCallback):  # type: ignore[misc]
        def on_log(self, *_: Any, logs: dict[str, Any], **__: Any) -> None:
            report(lines, {"loss": logs["loss"] if math.isfinite(logs["loss"]) else None})

    options = {
        "max_steps": 1_000_000,
        "per_device_train_batch_size": settings.batch_size,
        "train_sampling_strategy": "sequential",
        "learning_rate": settings.learning_rate,
        "lr_scheduler_type": "constant",
        "optim": "adamw_torch_fused",
        "bf16": settings.precision == "bfloat16",
        "use_cpu": settings.device == "cpu",
        "gradient_checkpointing": False,
        "logging_steps": 1,
        "save_strategy": "no",
    }
    inputs = {
        "train_dataset": Dataset.from_list(read_records(settings)),
        "processing_class": AutoTokenizer.from_pretrained(settings.model),
        "callbacks": [Reporter()],
    }
    if settings.objective == "dpo":  # The reference's forward pass is then no part of a step.
        config = DPOConfig(precompute_ref_log_probs=True, **options)
        DPOTrainer(model, args=config, **inputs).train()
    else:
        ORPOTrainer(model, args=ORPOConfig(**options), **inputs).train()


def report(lines: str, line: dict[str, Any]) -> None:
    with Path(lines).open("a") as file:
        file.write(json.dumps(line) + "\n")


def main(lines: str, path: str) -> None:
    settings = Settings(**json.loads(Path(path).read_text()))
    model, ways = load(settings), ways_to_fit(settings)
    if settings.objective != "sft":
        train_on_pairs(model, settings, lines)
        return
    for size, checkpoints in ways:
        if checkpoints:
            model.gradient_checkpointing_enable(
                gradient_checkpointing_kwargs={"use_reentrant": False}
            )
        try:
            for line in steps(model, settings, size):
                report(lines, line | {"micro_batch_size": size, "rematerialize": checkpoints})
        except torch.cuda.OutOfMemoryError:
            if (size, checkpoints) == ways[-1]:
                raise
        # Only here, once the error's traceback has let go of the activations.
        model.zero_grad()
        gc.collect()
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main(*sys.argv[1:])
