"""Peak memory and time to load and to export a 4 GB Llama, beside transformers on torch.

Usage: memory.py JAX_PYTHON TORCH_PYTHON. It needs Linux, and 8 GB of disk.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from jaxproof.files import cache_home

# TinyLlama's widths, with as many layers as make 4 GB in float32.
WRITE = """
import numpy as np, pathlib
from jaxproof.convert import exporting, lazy
from jaxproof.convert.description import Description
from jaxproof.convert.families import parse_sizes
model = Description(parse_sizes(dict(
    family="llama", hidden_size=2048, intermediate_size=5632, num_hidden_layers=20,
    num_attention_heads=32, num_key_value_heads=4,
)))
random, weights = np.random.default_rng(0), {}
for name, axes in model.architecture.weight_axes().items():
    shape = tuple(axes.values())
    row = lambda _, shape=shape: random.random(shape[1:], np.float32)
    weights[name] = lazy.stacked(shape, np.float32, row) if shape[1:] else np.ones(shape, "f4")
exporting.export(model, weights, pathlib.Path("model"))
"""
TORCH_LOAD = "import transformers; m = transformers.AutoModelForCausalLM.from_pretrained('model'{})"
# transformers maps its files, so nothing is in memory until it is used.
TORCH_USE = "; [p.sum() for p in m.parameters()]"
TORCH_SAVE = "; m.save_pretrained('out')"
EXPORT = "from jaxproof.cli.main import main; main(['export', 'model', 'out', {}])"

JOBS = {
    "load": ("import jaxproof; jaxproof.load('model')", TORCH_LOAD.format("") + TORCH_USE),
    "export": (EXPORT.format(""), TORCH_LOAD.format("") + TORCH_SAVE),
    "export as bfloat16": (
        EXPORT.format("'--dtype=bfloat16'"),
        TORCH_LOAD.format(", dtype='bfloat16'") + TORCH_SAVE,
    ),
}


def measure(python: str, code: str, folder: str) -> str:
    started, quiet = time.monotonic(), {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "JAX_PLATFORMS": "cpu"}
    child = subprocess.Popen(
        [python, "-c", code], cwd=folder, env=os.environ | quiet, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"This failed: {code}")
    seconds = time.monotonic() - started
    shutil.rmtree(Path(folder, "out"), ignore_errors=True)
    return f"{usage.ru_maxrss * 1024 / 1e9:.2f} GB, {seconds:.0f} s"


def main(ours: str, theirs: str) -> None:
    with tempfile.TemporaryDirectory(dir=cache_home()) as folder:
        measure(ours, WRITE, folder)
        size = sum(path.stat().st_size for path in Path(folder).glob("model/*.safetensors"))
        print(f"| A {size / 1e9:.2f} GB model | jaxproof | transformers |\n|---|---|---|")
        for job, (our_code, their_code) in JOBS.items():
            results = measure(ours, our_code, folder), measure(theirs, their_code, folder)
            print(f"| {job} | {' | '.join(results)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
