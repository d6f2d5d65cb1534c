import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import stand_in_for_the_proofs, with_only
from jaxproof.io import files
from jaxproof.io.errors import InputError
from jaxproof.matrix import check_gate, locking, report, runners
from jaxproof.matrix.cells import series_of
from jaxproof.matrix.draft import Draft, _edit, _rename_in_examples
from jaxproof.matrix.evidence import RUNGS, failed, passed
from jaxproof.matrix.project import Project
from jaxproof.matrix.rows import read_matrix
from jaxproof.matrix.upgrade import CellUpgrade, UpgradeRequest, UpgradeResult, _failing_command

IN_A_VENV = ["--runner", "venv", "--no-oracle"]


def affected(project, *words, cells=()):
    return {cell.name for cell in UpgradeRequest.parse(words).affected(project, cells)}


@pytest.mark.parametrize("word", ["jax==99.0", "JAX", "jax==latest", "latest"])
def test_a_new_jax_is_for_the_cells_on_the_newest(project, word):
    newest = series_of(project.catalog.on("cpu")[-1].jax)
    cells = project.catalog.cells
    assert affected(project, word) == {c.name for c in cells if series_of(c.jax) == newest}


def test_a_patch_release_is_for_the_cells_in_its_series(project):
    assert affected(project, "jax==0.9.9") == {"cpu-jax0.9.2-py3.13"}


def test_another_package_moves_wherever_it_is_not_pinned_to_stay(project):
    everywhere = {cell.name for cell in project.catalog.cells}
    on_version_4 = "cpu-jax0.7.2-py3.11-transformers4"
    assert affected(project, "transformers") == everywhere
    assert affected(project, "transformers==5.99") == everywhere - {on_version_4}
    assert affected(project, "libtpu") == {cell.name for cell in project.catalog.on("tpu")}
    assert affected(project, "jax==0.7.1", cells=[on_version_4]) == {on_version_4}


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("jax=0.13", "is not understood"),
        ("jax @ file:///jax", "is not understood"),
        ("optx", "No cell's lock holds optx; did you mean optax"),
    ],
)
def test_a_wrong_request(project, word, message):
    with pytest.raises(InputError, match=message):
        affected(project, word)


def test_a_draft_changes_values_and_keeps_comments(project, tmp_path):
    before = (project.root / "envs" / "cells.yaml").read_text().splitlines()
    draft = Draft.of(project, tmp_path)
    _edit(draft.project, "cuda12-jax0.6.2-py3.11", name="other", jax="0.7.0")
    after = (tmp_path / "cells.yaml").read_text().splitlines()
    changed = [new for old, new in zip(before, after, strict=True) if old != new]
    assert changed[1:] == ["  - name: other", "    jax: 0.7.0"]
    assert draft.project.catalog.released_before > project.catalog.released_before


def test_examples_follow_a_cells_new_name_and_prose_does_not(tmp_path):
    page = "Measured in `a-1`.\r\n```sh\r\ncat locks/{0}.txt\r\nverify {0} a-1-torch a-1.1\r\n```"
    files.write_files(tmp_path, {"docs/page.md": page.format("a-1").encode()})
    _rename_in_examples(tmp_path, {"a-1": "a-2"})
    assert (tmp_path / "docs/page.md").read_bytes() == page.format("a-2").encode()


def test_an_error_stays_text_in_the_report():
    attempt = CellUpgrade(cell="a", becomes="a", result="broken", error="```\n# <b>")
    assert "\n\n    ```\n    # <b>" in UpgradeResult(["jax"], [attempt], False).markdown()


@pytest.fixture
def behind(checkout):
    """One cell with some old pins, whose only proof needs its version of `idna`."""
    cell, _ = runners.this_machine(checkout, "venv")
    project = with_only(checkout, [cell.name])
    needs = [f"jax{project.jax_range()}", "idna", "mdurl", "iniconfig"]
    add_ons = "".join(f"{name} = []\n" for name in project.settings.add_ons)
    path = project.root / "pyproject.toml"
    settings = re.search(r"\[tool\.jaxproof\].*?(?=\[tool\.pytest)", path.read_text(), re.S)[0]
    text = f"[project]\nname = 'jaxproof'\ndependencies = {needs}\n[dependency-groups]\n{add_ons}"
    path.write_text(text + settings)
    locking.write_lock(project, cell, ["idna==3.10", "mdurl==0.1.1", "iniconfig==2.0.0"])
    stand_in_for_the_proofs(project, "__import__('idna').__version__ == '3.10'")
    report.write_matrix(project)
    return project


@pytest.mark.slow
def test_a_failure_is_bisected_and_changes_nothing(cli, behind):
    before = files.file_digests(behind.root)
    code, out, err = cli("gate", "--upgrade", "idna", "mdurl", "iniconfig", "--apply", *IN_A_VENV)
    assert code == 1, err
    assert "**It failed.**" in out
    assert "| **idna** | 3.10 |" in out
    assert "| mdurl | 0.1.1 |" in out
    assert files.file_digests(behind.root) == before


@pytest.mark.slow
def test_a_success_changes_the_locks_only_when_asked(cli, behind):
    (old,) = behind.catalog.cells
    before, jax = files.file_digests(behind.root), "0.10.1"
    code, out, err = cli("gate", "--upgrade", f"jax=={jax}", "--json", *IN_A_VENV)
    assert code == 0, err
    assert json.loads(out)["attempts"][0]["changes"]["jaxlib"] == [old.jax, jax]
    assert files.file_digests(behind.root) == before

    code, out, err = cli("gate", "--upgrade", f"jax=={jax}", "--apply", *IN_A_VENV)
    assert (code, f"| jax | {old.jax} | {jax} |" in out) == (0, True), err
    project = Project.find()
    (row, _) = read_matrix(project)
    assert (row.name, row.status) == (f"cpu-jax{jax}-py{old.python}", "verified")
    assert project.lock(row.name).pins()["mdurl"] == "0.1.1"
    assert [each for each in check_gate(project).problems if "pyproject.toml" not in each] == []


@pytest.mark.slow
def test_a_jax_outside_our_range_does_not_lock(cli, behind):
    code, out, _ = cli("gate", "--upgrade", "jax==0.5.3", *IN_A_VENV)
    assert (code, "| not locked |" in out, "jax>=0.6.2" in out) == (1, True, True)


@pytest.mark.parametrize("rung", ["libraries", "compiled", "proved", "ran_on_device"])
def test_bisect_runs_a_projects_check_as_its_rung_does(project, tmp_path, rung):
    (tmp_path / "pyproject.toml").write_text(
        '[tool.jaxproof]\ntest = "echo $JAX_PLATFORMS"\n'
        'libraries = ["check.py"]\ncompile = ["check.py"]\n'
    )
    (tmp_path / "check.py").write_text(
        "import sys\n_, accelerator, report = sys.argv\nopen(report, 'w')\nprint(accelerator)"
    )
    cell = project.catalog.on("cuda12")[-1]
    rungs = dict.fromkeys(RUNGS, passed()) | {rung: failed("It fails.")}
    evidence = project.all_evidence()[cell.name].model_copy(update={"rungs": rungs})

    command = _failing_command(Project(tmp_path, draft=tmp_path), cell, evidence)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = {"PATH": path, "JAX_PLATFORMS": "cuda"}
    output = subprocess.check_output(command, shell=True, cwd=tmp_path, env=variables, text=True)
    assert output.strip() == {"proved": "cpu", "ran_on_device": "cuda"}.get(rung, "cuda12")
