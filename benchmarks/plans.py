"""The manual's tables of memory plans.

    python benchmarks/plans.py               compiles the published plans, where it has the compiler
    python benchmarks/plans.py cpu [WORD]    trains two steps, and compares their peak with the plan

WORD picks the runs whose row holds it. Any words after it are overrides for them.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

PLANS = Path(__file__).resolve().parents[1] / "examples" / "plans"
PUBLISHED = (
    ("music-medium", "RTX-3090"),
    ("music-medium", "T4"),
    ("llama-8b", "8xH100"),
    ("llama-8b", "64xH100"),
    ("tinyllama", "v3-8"),
    ("gemma-2b", "v5e-8"),
)
RUNS = (
    ("distilbert/distilgpt2", 2, 128, ""),
    ("distilbert/distilgpt2", 4, 128, "--checkpoint.every 1"),
    ("distilbert/distilgpt2", 4, 1024, ""),
    ("HuggingFaceTB/SmolLM2-135M", 4, 256, ""),
    ("HuggingFaceTB/SmolLM2-135M", 2, 1024, "--lora.rank 16"),
)
CHECKPOINTING = {False: "no", "selective": "selective", True: "full"}
TOLERANCE = 0.2
JAXPROOF = (sys.executable, "-m", "jaxproof")


def published() -> int:
    header("Config", "Device", "Batch", "Micro-batch", "Largest", "Checkpointing", "State",
           "Peak", "Available", "Method", "Estimate")  # fmt: skip
    for name, device in PUBLISHED:
        plan = planned(PLANS / f"{name}.yaml", "--device", device)
        is_compiled = plan["method"] == "compiled"
        row(
            f"`{name}`",
            plan["device"],
            f"{plan['batch_size']} x {plan['seq_len']}",
            plan["micro_batch_size"],
            plan["largest_micro_batch_size"],
            CHECKPOINTING[plan["rematerialize"]],
            size(plan["parts"]["weights"] + plan["parts"]["optimizer"]),
            size(plan["peak_bytes"]),
            size(plan["capacity_bytes"]),
            "compiled, not run" if is_compiled else "estimated",
            beside(plan["estimated_bytes"], plan["peak_bytes"]) if is_compiled else "",
        )
    return 0


def on_the_cpu(word: str = "", *overrides: str) -> int:
    header("Run", "Measured", "Plan", "Estimate")
    errors = []
    for model, sequences, seq_len, more in RUNS:
        name = f"{model.partition('/')[2]}, {sequences} x {seq_len}{more and f', `{more}`'}"
        if word not in name:
            continue
        with tempfile.TemporaryDirectory() as folder:
            words = [write_config(Path(folder), model, sequences, seq_len), *more.split()]
            peak = peak_of("train", *words, *overrides)
            plan = planned(*words, *overrides, "--device", "cpu")
        row(name, size(peak), *(beside(plan[n], peak) for n in ("peak_bytes", "estimated_bytes")))
        errors.append(abs(plan["peak_bytes"] / peak - 1))
    return int(max(errors) > TOLERANCE)


def write_config(folder: Path, model: str, sequences: int, seq_len: int) -> Path:
    line = " ".join(str(7 * position % 1000) for position in range(seq_len))
    (folder / "ids.txt").write_text(f"{line}\n" * 2 * sequences)
    config = {
        "model": model,
        "output": str(folder / "run"),
        "data": {"train": str(folder / "ids.txt"), "tokenizer": "passthrough", "seq_len": seq_len},
        "train": {"steps": 2, "batch_size": sequences},
    }
    (path := folder / "config.yaml").write_text(json.dumps(config))
    return path


def planned(*words: str | Path) -> dict:
    return json.loads(subprocess.check_output([*JAXPROOF, "plan", *words, "--json"]))


def peak_of(*words: str | Path) -> int:
    """The largest resident set of a whole command, with its save and its export."""
    child = subprocess.Popen([*JAXPROOF, *words], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("The run failed.")
    return usage.ru_maxrss * 1024


def size(count: int) -> str:
    return f"{count / 2**30:.1f} GiB"


def beside(count: int, truth: int) -> str:
    return f"{size(count)} ({count / truth - 1:+.0%})"


def header(*names: str) -> None:
    row(*names)
    print("|---" * len(names) + "|")


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    sys.exit(on_the_cpu(*sys.argv[2:]) if sys.argv[1:2] == ["cpu"] else published())
