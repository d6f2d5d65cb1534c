"""What is trained, and how much arithmetic that takes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

MODELS = {"distilgpt2": "distilbert/distilgpt2", "SmolLM2-135M": "HuggingFaceTB/SmolLM2-135M"}
BATCH_SIZE, RANK, ALPHA, LEARNING_RATE = 4, 16, 32, 3e-5


@dataclass(frozen=True)
class Case:
    model: str
    seq_len: int
    is_lora: bool
    precision: str | None = None  # The same for every trainer. By default each has its best.
    objective: str = "sft"
    targets: tuple[str, ...] | None = None  # LoRA's. By default, every linear layer.
    quantize: str | None = None

    @property
    def name(self) -> str:
        words = [self.model, str(self.seq_len), "lora" if self.is_lora else "full", self.precision]
        return "-".join(filter(None, words))

    @property
    def title(self) -> str:
        words = [self.model, f"{BATCH_SIZE} x {self.seq_len}", "LoRA" if self.is_lora else "full"]
        return ", ".join(filter(None, [*words, self.precision]))

    @property
    def tokens(self) -> int:
        return BATCH_SIZE * self.seq_len

    @property
    def timeout(self) -> int:
        return 180 if self.seq_len == 256 else 360


CASES = [
    Case(model, seq_len, is_lora)
    for model in MODELS
    for seq_len in (256, 1024)
    for is_lora in (False, True)
]
# Next to its twin, whose trials it shares, because a machine's speed drifts.
CASES.insert(1, replace(CASES[0], precision="float32"))


def flops_per_token(case: Case, config: Mapping[str, Any]) -> int:
    """The matmuls that a step needs: none recomputed, and only the causal half of attention."""
    if config["model_type"] == "gpt2":
        layers, width = config["n_layer"], config["n_embd"]
        shapes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    else:
        layers, width = config["num_hidden_layers"], config["hidden_size"]
        shared = width * config["num_key_value_heads"] // config["num_attention_heads"]
        shapes = 2 * [(width, width), (width, shared)] + 3 * [(width, config["intermediate_size"])]
    weights = layers * sum(rows * columns for rows, columns in shapes)
    weights += width * config["vocab_size"]
    attention = 6 * layers * width * case.seq_len
    if not case.is_lora:
        return 6 * weights + attention
    adapters = layers * RANK * sum(map(sum, shapes))
    return 4 * weights + 6 * adapters + attention  # A frozen matrix has no gradient of its own.
