"""The checks that need no device: libraries, compilation, and a known failure's reproduction."""

import re
import tempfile
from pathlib import Path
from typing import Any

from jaxproof import files
from jaxproof.cells.cell import Accelerator
from jaxproof.cells.evidence import Compilation, Libraries, Rung, failed, passed
from jaxproof.errors import JaxproofError, last_exception, listing
from jaxproof.matrix.runners.environment import Command, Environment

_LONGEST_ERROR = 400


def check_libraries(
    environment: Environment, accelerator: Accelerator
) -> tuple[Rung, Libraries | None]:
    try:
        report = ask(environment, "-m", "jaxproof.proofs.libraries", accelerator)
    except JaxproofError as error:
        return failed(str(error)), None
    problems = report.pop("problems")
    rung = failed(listing("The libraries are wrong:", problems, limit=5)) if problems else passed()
    return rung, Libraries(**report)


def check_compilation(
    environment: Environment, accelerator: Accelerator
) -> tuple[Rung, list[Compilation]]:
    try:
        report = ask(environment, "-m", "jaxproof.proofs.compiling", accelerator)
    except JaxproofError as error:
        return failed(str(error)), []
    return passed(), [Compilation(**each) for each in report["compilations"]]


def script_error(environment: Environment, script: str) -> str | None:
    """What a script fails with on the CPU, or None if it succeeds."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "output"
        command = Command(["-c", script], variables={"JAX_PLATFORMS": "cpu"}, output=output)
        code = environment.run(command)
        return _last_error(output, code) if code else None


def ask(
    environment: Environment, *arguments: str, accelerator: Accelerator = "cpu"
) -> dict[str, Any]:
    """Run a program that writes JSON to the path after its `arguments`."""
    with tempfile.TemporaryDirectory() as folder:
        answer, output = Path(folder) / "answer.json", Path(folder) / "output"
        code = environment.run(
            Command(
                [*arguments, answer], writes=[Path(folder)], accelerator=accelerator, output=output
            )
        )
        if not answer.exists():
            raise JaxproofError(_last_error(output, code))
        return files.read_json(answer)


def _last_error(output: Path, code: int) -> str:
    """Evidence is published, so the error is given without the folders of this machine."""
    text = output.read_text(encoding="utf-8", errors="replace").strip()
    error = last_exception(text) or f"Python exited with {code}. {text.rpartition(chr(10))[2]}"
    return re.sub(r"/[^\s'\"(]*/site-packages/", "", error).strip()[:_LONGEST_ERROR]
