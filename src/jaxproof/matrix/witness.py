"""Watches a project's test command from inside, since exiting with 0 proves too little.

A Makefile may start another environment's JAX, and pytest exits with 0 if it skips every test. So
the command's Pythons get two small modules on their path, which note what they see in a file.
"""

import json
import re
from pathlib import Path

from jaxproof.io import files

_NOTES = "notes.jsonl"

# They run on any Python that a cell may have.
_SITECUSTOMIZE = """\
import atexit, json, os, sys

def note(**facts):
    with open(os.path.join(os.path.dirname(__file__), "notes.jsonl"), "a") as file:
        file.write(json.dumps(facts) + "\\n")

@atexit.register
def _note_jax():
    version = getattr(sys.modules.get("jax"), "__version__", None)
    if isinstance(version, str) and os.path.exists(__file__):
        note(jax=version)
"""
_PYTEST_PLUGIN = """\
import os
import sitecustomize

# A pytest that a test starts is that test's own business, and xdist's workers report to this one.
is_outermost = not os.environ.get("_JAXPROOF_IN_PYTEST")
os.environ["_JAXPROOF_IN_PYTEST"] = "1"
passed = []

def pytest_runtest_logreport(report):
    if report.when == "call" and report.passed:
        passed.append(report.nodeid)

def pytest_sessionfinish():
    if is_outermost and hasattr(sitecustomize, "note"):
        sitecustomize.note(passed=len(passed))
"""
_INFO = "jaxproof_witness-0.dist-info"


def install(folder: Path) -> None:
    """Fill a folder that the command gets on its path, and can write to."""
    content = {
        "sitecustomize.py": _SITECUSTOMIZE,
        "jaxproof_witness.py": _PYTEST_PLUGIN,
        f"{_INFO}/METADATA": "Metadata-Version: 2.1\nName: jaxproof-witness\nVersion: 0\n",
        f"{_INFO}/entry_points.txt": "[pytest11]\njaxproof_witness = jaxproof_witness\n",
        _NOTES: "",
    }
    files.write_files(folder, {name: text.encode() for name, text in content.items()})


def why_not_a_pass(folder: Path, output: str, jax: str | None) -> str | None:
    """Why a command that exited with 0 has not shown that the project works on `jax`, or None."""
    notes = [json.loads(line) for line in (folder / _NOTES).read_text().splitlines()]
    imported = sorted({note["jax"] for note in notes if "jax" in note})
    if jax and imported and jax not in imported:
        return f"used JAX {' and '.join(imported)} from another environment, and not the cell's."
    passed = [note["passed"] for note in notes if "passed" in note]
    passed += map(int, re.findall(r"^Ran (\d+) tests? in ", output, re.M))  # By unittest.
    if passed and not any(passed):
        return "passed no test: there were none, or all were skipped."
    return None
