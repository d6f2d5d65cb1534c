"""Prints an environment's versions. Usage: versions.py NAME

It also imports the trainer, so that no timed launch is the one that writes its bytecode.
"""

import importlib
import importlib.metadata
import json
import platform
import sys

from isolation import require_only_loopback

DISTRIBUTIONS = {
    "jaxproof": ["jax", "jaxlib"],
    "torch": ["torch", "transformers", "peft", "trl", "bitsandbytes"],
    "levanter": ["marin-levanter", "jax"],
}
MODULES = {
    "jaxproof": ["jaxproof.cli.main", "jaxproof.training.trainer"],
    "torch": [
        "peft",
        *(f"transformers.models.{n}.modeling_{n}" for n in ("auto", "gpt2", "llama")),
    ],
    "levanter": ["levanter.main.train_lm"],
}

name = sys.argv[1]
if name == "levanter":
    require_only_loopback()
for module in MODULES[name]:
    importlib.import_module(module)
installed = {each.name for each in importlib.metadata.distributions()}  # With --python, not all.
versions = {
    each: importlib.metadata.version(each) for each in DISTRIBUTIONS[name] if each in installed
}
print(json.dumps({"Python": platform.python_version(), **versions}))
