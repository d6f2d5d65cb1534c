"""The model and the tokens that every contestant is given."""

import json
import random
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from jaxproof.io import files, hub
from speed.cases import BATCH_SIZE, Case
from speed.environments import Environment
from speed.features import EOS, VOCAB_SIZE, Feature

_RANDOM_BATCHES = 4  # Few, since DPO scores them all before its first step.


@dataclass(frozen=True)
class Inputs:
    model: Path
    config: dict[str, Any]
    text: Path  # A window of ids on each line, or else the preference pairs.
    records: Path  # The same, as JSON lines.

    def warm(self) -> None:
        """The contestant before may have pushed the weights out of the page cache."""
        for path in self.model.glob("*.safetensors"):
            with path.open("rb") as file:
                while file.read(2**20):
                    pass


def prepare(
    case: Case, reference: str, prose: Path, ours: Environment, scratch: Path, batches: int = 64
) -> Inputs:
    model = scratch / case.model
    if not model.exists():
        _link_without_dropout(reference, model)
    text, records = (scratch / f"{case.model}-{case.seq_len}.{end}" for end in ("txt", "jsonl"))
    if not text.exists():
        ids = cycle(ours.ask("token_ids", model / "tokenizer.json", prose))
        rows = [list(islice(ids, case.seq_len)) for _ in range(batches * BATCH_SIZE)]
        _write_rows(rows, text, records)
    return Inputs(model, files.read_json(model / hub.CONFIG), text, records)


def at_random(case: Feature, ours: Environment, folder: Path) -> Inputs:
    model, text, records = folder / "model", folder / "rows.txt", folder / "rows.jsonl"
    ours.ask("random_model", json.dumps(case.config), model)
    draw, ids = random.Random(0).choices, range(EOS + 1, VOCAB_SIZE)
    rows = [draw(ids, k=case.seq_len) for _ in range(_RANDOM_BATCHES * BATCH_SIZE)]
    if case.objective == "sft":
        _write_rows(rows, text, records)
        return Inputs(model, case.config, text, records)
    _write_tokenizer(model)
    records.write_text("".join(json.dumps(_as_pair(row)) + "\n" for row in rows))
    return Inputs(model, case.config, records, records)


def _write_rows(rows: list[list[int]], text: Path, records: Path) -> None:
    text.write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
    records.write_text("".join(json.dumps({"input_ids": row}) + "\n" for row in rows))


def _as_pair(row: list[int]) -> dict[str, str]:
    """With the prompt twice and an EOS after each answer, it fills a row. So neither side pads."""
    words, size = [f" {token}" for token in row], len(row) // 4
    parts = words[:size], words[size + 1 : 2 * size], words[2 * size + 1 : 3 * size]
    return dict(zip(("prompt", "chosen", "rejected"), map("".join, parts), strict=True))


def _write_tokenizer(folder: Path) -> None:
    """Each id is spelled as its number."""
    vocabulary = {"<eos>" if token == EOS else str(token): token for token in range(VOCAB_SIZE)}
    model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "<eos>"}
    tokenizer = {"model": model, "pre_tokenizer": {"type": "WhitespaceSplit"}, "added_tokens": []}
    files.write_json(folder / "tokenizer.json", tokenizer)
    special = {"eos_token": "<eos>", "pad_token": "<eos>"}
    config = {"tokenizer_class": "PreTrainedTokenizerFast", **special}
    files.write_json(folder / "tokenizer_config.json", config)


def _link_without_dropout(reference: str, folder: Path) -> None:
    cached = hub.locate(reference)
    paths = [*hub.weight_files(reference, cached), *(cached / n for n in hub.companions(cached))]
    folder.mkdir()
    for path in paths:
        (folder / path.name).symlink_to(path)
    config = files.read_json(cached / hub.CONFIG)
    rates = [key for key in config if key.endswith(("pdrop", "dropout"))]
    files.write_json(folder / hub.CONFIG, config | dict.fromkeys(rates, 0.0))
