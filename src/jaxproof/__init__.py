"""Fine-tune Hugging Face language models on JAX, in environments that are proven to work.

import jaxproof

result = jaxproof.train("my.yaml")
print(jaxproof.generate(result.export, "Once upon a time").text)
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxproof.api import (
        evaluate,
        export,
        generate,
        inspect,
        load,
        plan,
        preview,
        replay,
        save,
        train,
    )
    from jaxproof.config import Config
    from jaxproof.io.errors import InputError, JaxproofError

__version__ = "0.2.0"
__all__ = [
    "Config",
    "InputError",
    "JaxproofError",
    "evaluate",
    "export",
    "generate",
    "inspect",
    "load",
    "plan",
    "preview",
    "replay",
    "save",
    "train",
]

_HOMES = {"Config": "config", "InputError": "io.errors", "JaxproofError": "io.errors"}


def __getattr__(name: str) -> Any:
    # Imported on first use, since the doctor and the harness run where the trainer can't.
    if name not in __all__:
        raise AttributeError(f"module 'jaxproof' has no attribute {name!r}")
    return getattr(importlib.import_module(f"jaxproof.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
