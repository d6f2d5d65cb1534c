"""Takes steps until one fails, and appends a line of JSON to ANSWERS for each.

Usage: python FOLDER ANSWERS MODULE.FUNCTION[:ARGUMENT] ...
"""

import faulthandler
import importlib.util
import json
import os
import sys
import traceback
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent


def take(step: str) -> Any:
    name, _, argument = step.partition(":")
    file, function = name.split(".")
    spec: Any = importlib.util.spec_from_file_location(f"probe_{file}", FOLDER / f"{file}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, function)(*filter(None, [argument]))


def main(answers: str, *steps: str) -> None:
    del sys.path[0]  # This folder, whose modules would hide any namesakes.
    faulthandler.enable()
    with Path(answers).open("a", buffering=1, encoding="utf-8") as file:
        for step in steps:
            try:
                answer = {"value": take(step)}
            except BaseException:  # Some libraries call sys.exit.
                answer = {"error": traceback.format_exc()}
            file.write(json.dumps(answer) + "\n")
            if "error" in answer:
                break
    os._exit(0)  # Without waiting for the libraries' threads.


if __name__ == "__main__":
    main(*sys.argv[1:])
