"""The same fine-tune in transformers on torch. It runs in the oracle's environment.

It reads a finished run's config, and cuts the same text into the same batches with its own code.
"""

import json
import sys
from pathlib import Path

import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer

run, report = Path(sys.argv[1]), Path(sys.argv[2])
config = json.loads((run / "provenance.json").read_text())["stretches"][0]["config"]
data, train, settings = config["data"], config["train"], config["optimizer"]


def windows(path, tokenizer_folder):
    lines = Path(path).read_text().splitlines()
    if data["tokenizer"] == "passthrough":
        ids = [int(word) for line in lines for word in line.split()]
    else:
        tokenizer = AutoTokenizer.from_pretrained(tokenizer_folder)
        ids = [i for line in lines for i in [*tokenizer(line).input_ids, tokenizer.eos_token_id]]
    return torch.tensor(ids).split(data["seq_len"])


def validation_loss(model, tokenizer_folder):
    rows = [row[None] for row in windows(data["validation"][0], tokenizer_folder) if len(row) > 1]
    with torch.no_grad():
        sums = [model(row, labels=row).loss.item() * (row.numel() - 1) for row in rows]
    return sum(sums) / sum(row.numel() - 1 for row in rows)


model = AutoModelForCausalLM.from_pretrained(config["model"], dtype=torch.float32).eval()
groups = [
    {"params": [p for p in model.parameters() if p.ndim > 1]},
    {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0},
]
optimizer = torch.optim.AdamW(
    groups, settings["learning_rate"], settings["betas"], settings["eps"], settings["weight_decay"]
)
schedule = transformers.get_scheduler(
    settings["schedule"], optimizer, settings["warmup_steps"], train["steps"]
)
found = {"loss": [], "grad_norm": [], "learning_rate": []}
rows, size = windows(data["train"][0], config["model"]), train["batch_size"]
for step in range(train["steps"]):
    batch = torch.stack(rows[step * size : (step + 1) * size])
    loss = model(batch, labels=batch).loss
    loss.backward()
    found["loss"].append(loss.item())
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), settings["max_grad_norm"])
    found["grad_norm"].append(norm.item())
    found["learning_rate"].append(schedule.get_last_lr()[0])
    optimizer.step()
    schedule.step()
    optimizer.zero_grad()

exported, account = AutoModelForCausalLM.from_pretrained(run / "hf", output_loading_info=True)
pairs = zip(model.parameters(), exported.parameters(), strict=True)
found |= {
    "validation": validation_loss(model, config["model"]),
    "export_validation": validation_loss(exported, run / "hf"),
    "export_complaints": [str(name) for names in account.values() for name in names],
    "weight_difference": max((ours - theirs).abs().max().item() for ours, theirs in pairs),
}
report.write_text(json.dumps(found))
