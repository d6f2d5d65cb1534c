import importlib.util
import json
import os
import subprocess
import sys

import pytest

from helpers import ROOT
from jaxproof.cells.project import Project
from jaxproof.matrix import report
from jaxproof.matrix.uv_tool import uv


@pytest.mark.slow
def test_an_installed_package_has_the_cells_and_proves_itself_without_torch(project, tmp_path):
    assert importlib.util.find_spec("torch") is None
    uv("pip", "install", "--no-deps", "--python", sys.executable, "--target", "site", ROOT)
    installed = Project(tmp_path / "site/jaxproof/_project", tmp_path / "site/jaxproof")
    assert installed.source_digest() == project.source_digest()

    def python(*words):
        variables = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        return subprocess.check_output([sys.executable, *words], env=variables)

    assert json.loads(python("-m", "jaxproof", "matrix", "--json"))["cells"] == report.rows(project)
    python(
        "-m", "jaxproof.proofs", "-k", "test_logits and (gpt2 or llama)", "--report", "report.json"
    )
    counts = json.loads((tmp_path / "report.json").read_text())["counts"]
    assert counts == {"passed": 6, "failed": 0, "skipped": 0}
