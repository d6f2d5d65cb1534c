"""The newer families and ways to train, on random weights at published widths."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from speed.cases import Case

SEQ_LEN, VOCAB_SIZE, EOS = 128, 4096, 0

_PUBLISHED = yaml.safe_load(
    (Path(__file__).resolve().parents[2] / "tests/convert/published.yaml").read_text()
)
_SMALL = {"vocab_size": VOCAB_SIZE, "bos_token_id": None, "eos_token_id": EOS, "pad_token_id": None}
_ONE_OF_EACH = ["sliding_attention", "full_attention"]
_ATTENTION = ("q_proj", "k_proj", "v_proj", "o_proj")


@dataclass(frozen=True, kw_only=True)
class Feature(Case):
    seq_len: int = SEQ_LEN
    is_lora: bool = False
    config: dict[str, Any] = field(compare=False)  # The model's config.json.

    @property
    def name(self) -> str:
        return f"{self.model}-{self.method.lower()}"

    @property
    def title(self) -> str:
        return f"{self.model}, {self.method}"

    @property
    def method(self) -> str:
        if self.objective != "sft":
            return self.objective.upper()
        return "QLoRA" if self.quantize else "LoRA" if self.is_lora else "full"


def _cut(source: str, layers: int, **changes: Any) -> dict[str, Any]:
    """The text model of a published one, with few layers and a small vocabulary."""
    whole = _PUBLISHED[source]["config"]
    config = dict(whole.get("text_config", whole))
    config.pop("quantization_config", None)
    return config | _SMALL | {"num_hidden_layers": layers, "attention_dropout": 0.0} | changes


def _full(name: str, source: str, layers: int, **changes: Any) -> Feature:
    return Feature(name, config=_cut(source, layers, **changes))


def _lora(name: str, source: str, layers: int, **changes: Any) -> Feature:
    """For layers that are too large to train in full. The experts and the MLP stay frozen."""
    return Feature(name, config=_cut(source, layers, **changes), is_lora=True, targets=_ATTENTION)


_LLAMA = _cut("Llama 3.2 1B", 2)

# Where a family has two kinds of layer, it gets one of each.
FEATURES = [
    _full("smollm3", "SmolLM3 3B", 2, no_rope_layer_interval=2),
    _full("olmo2", "OLMo 2 1B", 2),
    _lora("olmo3", "Olmo 3 7B", 2, layer_types=_ONE_OF_EACH),
    _full("granite", "Granite 3.1 2B", 2),
    _full("ministral3", "Ministral 3 3B", 1),
    _full("gemma3_text", "Gemma 3 1B", 2, sliding_window_pattern=2),
    _full(
        "gemma4_text",
        "Gemma 4 E2B",
        2,
        layer_types=_ONE_OF_EACH,
        num_kv_shared_layers=0,
        vocab_size_per_layer_input=VOCAB_SIZE,
    ),
    _full("qwen3_5_text", "Qwen3.5 0.8B", 2, layer_types=["linear_attention", "full_attention"]),
    _lora("mixtral", "Mixtral 8x7B", 1),
    _full("qwen3_moe-32", "Qwen3 30B A3B", 1, num_experts=32),
    _lora("qwen3_moe-128", "Qwen3 30B A3B", 1),
    _lora("gpt_oss", "gpt-oss 20B", 1),
    Feature("llama", config=_LLAMA, is_lora=True, quantize="nf4"),
    Feature("llama", config=_LLAMA, objective="dpo"),
    Feature("llama", config=_LLAMA, objective="orpo"),
]
