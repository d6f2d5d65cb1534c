"""The commands in a project that has only `[tool.jaxproof]`, with an index of stub wheels."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from helpers import ROOT, add_settings, edit_text
from jaxproof.io import files
from jaxproof.matrix import Project, runners
from jaxproof.matrix.cells import HOST_PYTHON

BACKEND = Path(__file__).with_name("build_backend.py").read_bytes()
BUILT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
MYLIB = f"""\
{BUILT}
[project]
name = "mylib"
version = "1"
requires-python = "=={HOST_PYTHON}.*"
dependencies = ["jax>=1.0.1"]

[dependency-groups]
test = ["helper"]
"""
CHECK = """\
import helper, jax, mylib._version, neighbor
assert jax.__version__ not in neighbor.BAD, "It broke"
"""


def named(*releases):
    return [f"cpu-jax{release}-py{HOST_PYTHON}" for release in releases]


def breaks_on(*releases):
    Path("tests/neighbor.py").write_text(f"BAD = {releases}")


@pytest.fixture
def mylib(release, cli, tmp_path, monkeypatch):
    """JAX has three series, and `helper` a release between each two."""
    for version, date in (("1.1.0", "03-01"), ("1.1.1", "04-01"), ("1.2.0", "06-01")):
        release("jax", version, f"2025-{date}")
    release("helper", "3", "2025-02-01")
    release("helper", "4", "2025-05-01")
    content = {"pyproject.toml": MYLIB, "tests/check.py": CHECK, "mylib/__init__.py": "main = list"}
    root = tmp_path / "my lib"
    files.write_files(root, {name: text.encode() for name, text in content.items()})
    (root / "backend.py").write_bytes(BACKEND)
    monkeypatch.chdir(root)
    breaks_on()
    assert cli("init", "--test", "python tests/check.py")[0] == 0
    return Project(root)


def statuses(cli, *words):
    code, out, err = cli("verify", "--json", *words)
    assert out, err
    return code, {row["jax"]: row["status"] for row in json.loads(out)["cells"]}


def gate(cli):
    return json.loads(cli("gate", "--json")[1])


def test_each_series_is_locked_as_of_its_release(cli, mylib):
    assert cli("lock")[0] == 0
    pins = [mylib.lock(cell.name).pins() for cell in mylib.catalog.cells]
    assert pins == [
        {"jax": "1.0.2", "helper": "2"},
        {"jax": "1.1.1", "helper": "3"},
        {"jax": "1.2.0", "helper": "4"},
    ]


@pytest.mark.slow(tiny=True)
def test_from_init_to_an_open_gate(cli, mylib, monkeypatch):
    Path("README.md").write_bytes(b"Mine\r\n<!-- matrix -->\r\n<!-- /matrix -->\r\n")
    assert gate(cli)["problems"] == [
        "It has no cell within its range of JAX. Run `jaxproof verify`."
    ]
    monkeypatch.chdir("tests")
    assert statuses(cli) == (0, dict.fromkeys(["1.0.2", "1.1.1", "1.2.0"], "verified"))
    code, out, _ = cli("gate", "--release")
    assert (code, out.splitlines()[0]) == (0, f"Checking mylib, in {mylib.root}.")
    assert cli("verify")[2].count("is current") == 3

    monkeypatch.chdir(mylib.root)
    assert b"| verified | **CPU** |\r\n<!-- /matrix -->\r\n" in Path("README.md").read_bytes()
    assert cli("matrix", "--html", "page.html", "--badge", "badge.svg")[0] == 0
    assert "3 of 3 rows passed on a CPU" in Path("page.html").read_text()
    assert "1.0.2 to 1.2.0 verified" in "".join(ElementTree.parse("badge.svg").getroot().itertext())
    assert mylib.stale_rungs() == {}
    edit_text("mylib/__init__.py", "list", "dict")
    assert list(mylib.stale_rungs()) == named("1.0.2", "1.1.1", "1.2.0")


@pytest.mark.slow(tiny=True)
def test_a_failure_closes_the_gate_until_the_suggested_range_is_written(cli, mylib):
    breaks_on("1.1.1")
    assert statuses(cli) == (1, {"1.0.2": "verified", "1.1.1": "broken", "1.2.0": "verified"})
    found = gate(cli)
    (problem,) = found["problems"]
    assert problem.endswith("exited with 1. AssertionError: It broke")
    assert found["suggested_range"] == "jax>=1.0.1,!=1.1.1"

    code, out, err = cli(*found["advice"].splitlines()[-1].split()[1:], "--json")
    assert code == 0, err
    assert [(c["package"], c["first_bad"]) for c in json.loads(out)["culprits"]] == [
        ("jax", "1.1.1")
    ]

    edit_text("pyproject.toml", "jax>=1.0.1", found["suggested_range"])
    assert gate(cli)["problems"] == []
    code, found = statuses(cli)
    assert (code, found["1.1.0"], found["1.1.1"]) == (0, "verified", "broken")
    assert gate(cli)["problems"] == []
    breaks_on()
    code, out, _ = cli("gate", "--upgrade", "jax==1.1.1")
    assert (code, "**It passed.**" in out) == (0, True)
    edit_text("pyproject.toml", ",!=1.1.1", "")
    assert gate(cli)["problems"] == [problem]


@pytest.mark.slow(tiny=True)
def test_a_requirement_that_cant_be_met_loses_nothing(cli, mylib, release):
    assert statuses(cli)[0] == 0
    before = files.file_digests(mylib.records)
    add_settings(mylib, requirements=["helper>=20"])
    code, _, err = cli("verify")
    assert (code, "No cell can be locked" in err) == (2, True)
    assert files.file_digests(mylib.records) == before

    release("picky", "1", "2025-01-01", "Requires-Dist: jax>=1.1")
    add_settings(mylib, requirements=["picky"])
    assert statuses(cli) == (1, {"1.0.2": "broken", "1.1.1": "verified", "1.2.0": "verified"})


@pytest.mark.slow(tiny=True)
def test_the_tests_see_the_package_as_its_wheel_has_it_and_any_file_is_an_input(cli, mylib):
    files.write_files(Path(), {"mylib/left_out/__init__.py": b"", "limit.json": b"1"})
    add_settings(mylib, jax=["1.2.0"], test="python -c 'import mylib._version'")
    assert statuses(cli)[0] == 0
    Path("limit.json").write_text("2")
    assert list(mylib.stale_rungs()) == named("1.2.0")
    add_settings(mylib, test="python -c 'import mylib.left_out'")
    assert statuses(cli) == (1, {"1.2.0": "broken"})


def test_a_bound_leaves_out_the_whole_series_of_a_release_that_fails(cli, mylib):
    add_settings(mylib, jax=["1.0.2", "1.1.1"])
    breaks_on("1.1.1")
    assert "depend on `jax>=1.0.1,<1.1`" in cli("verify")[1]


def test_an_override_of_jax_is_refused(cli, mylib, monkeypatch, tmp_path):
    (tmp_path / "override.txt").write_text("jax==1.1.0")
    monkeypatch.setenv("UV_OVERRIDE", str(tmp_path / "override.txt"))
    code, _, err = cli("lock")
    assert (code, "override-dependencies" in err) == (2, True)


@pytest.mark.slow(tiny=True)
def test_an_upgrade_adds_a_new_series_and_keeps_the_old(cli, mylib, release):
    edit_text("pyproject.toml", "# jax = [", 'jax = [\n  "1.1.0",  # Not "0.1" [1].\n]\n# [')
    assert statuses(cli) == (0, {"1.1.0": "verified"})
    release("jax", "1.2.1", "2025-07-01")
    breaks_on("1.2.0", "1.2.1")
    before = files.file_digests(mylib.root)
    code, out, _ = cli("gate", "--upgrade", "jax==1.2.1", "--apply")
    assert (code, "## Upgrade of mylib" in out, "`jax>=1.0.1,<1.2.0`" in out) == (1, True, True)
    assert files.file_digests(mylib.root) == before

    breaks_on()
    code, out, err = cli("gate", "--upgrade", "latest", "--apply")
    assert code == 0, err
    assert [cell.name for cell in mylib.catalog.cells] == named("1.1.1", "1.2.1")
    assert (mylib.settings.jax, gate(cli)["problems"]) == (("1.1.1", "1.2.1"), [])
    assert '# Not "0.1" [1].' in Path("pyproject.toml").read_text()
    assert statuses(cli) == (0, {"1.1.1": "verified", "1.2.1": "verified"})


def test_a_newer_requirement_moves_the_date_and_not_what_jax_needs(cli, mylib, release):
    release("jax", "1.1.2", "2025-04-02", "Requires-Dist: other")
    release("other", "2", "2025-04-20")
    add_settings(mylib, jax="1.1", requirements=["helper>=4"])
    assert cli("lock")[0] == 0
    assert mylib.lock(*named("1.1.2")).pins() == {"jax": "1.1.2", "helper": "4", "other": "1"}


def test_a_cell_that_is_named_and_cant_be_locked_closes_the_gate(cli, mylib):
    add_settings(mylib, jax=["1.2.0"], accelerators=["cpu", "cuda13"])
    assert statuses(cli) == (1, {"1.2.0": "verified"})
    assert gate(cli)["problems"] == ["No cell has cuda13. `jaxproof matrix` says why."]
    assert "JAX 1.2.0 has no plugin for cuda13" in cli("matrix")[1]
    add_settings(mylib, jax=["1.1.1"], accelerators=["cpu"])
    assert "asks for other cells" in gate(cli)["problems"][0]
    assert (statuses(cli), gate(cli)["problems"]) == ((0, {"1.1.1": "verified"}), [])


@pytest.fixture
def with_a_local_package(mylib, release):
    """Its dependencies are dynamic, and the index has a release of it that is not to be used."""
    release("mylib", "9", "2024-01-01")
    release("plugin", "1", "2024-01-01", "Requires-Dist: mylib")
    declared = f'{BUILT}[project]\nname = "near"\nversion = "1"\ndependencies = ["other"]'
    content = {"pyproject.toml": declared.encode(), "near/__init__.py": b"", "backend.py": BACKEND}
    files.write_files(mylib.root.with_name("near"), content)
    dynamic = 'dynamic = ["dependencies"]\n[tool.uv.sources]\nnear = {path = "../near"}'
    edit_text("pyproject.toml", 'dependencies = ["jax>=1.0.1"]', dynamic)
    Path("requirements.txt").write_text("jax>=1.2\nnear\nplugin\n")
    add_settings(mylib, test="python -c 'import near' && ! mylib && python tests/check.py")
    return mylib


@pytest.mark.slow(tiny=True)
def test_local_packages_are_installed_and_only_their_needs_are_locked(cli, with_a_local_package):
    project = with_a_local_package
    assert statuses(cli) == (0, {"1.2.0": "verified"})
    assert project.lock(*named("1.2.0")).pins().keys() == {"jax", "helper", "other", "plugin"}
    Path("../near/near/__init__.py").write_text("raise ValueError('Mine')")
    assert statuses(cli) == (1, {"1.2.0": "broken"})


@pytest.mark.slow
def test_its_image_holds_it_and_its_local_packages(cli, engine, with_a_local_package, monkeypatch):
    project = with_a_local_package
    assert cli("lock")[0] == 0
    with runners.pruned(project, project.catalog.cells[0], "docker"):
        code, out, err = cli("build", "--runner", "docker")
        assert (code, out.partition(":")[0]) == (0, "mylib"), err
        command = ["sh", "-c", "mylib 2>&1; python -c 'import jax, near, other' && pip check"]
        output = engine.containers.run(out.strip(), command, remove=True, network_mode="none")
        assert output.splitlines() == [b"[]", b"No broken requirements found."]
        assert statuses(cli, "--runner", "docker") == (0, {"1.2.0": "verified"})

        monkeypatch.setenv("JAXPROOF_CACHE", str(project.root.with_name("another cache")))
        assert cli("build", "--runner", "docker")[1] == out


@pytest.mark.slow
def test_the_action_and_the_nox_session_install_none_of_the_trainer(mylib, monkeypatch, tmp_path):
    """Each gets the harness from the real index, and then verifies against the stubs."""
    add_settings(mylib, jax=["1.2.0"])
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    monkeypatch.delenv("PYTHONPATH")
    summary = tmp_path / "summary.md"
    variables = {"COMMANDS": "verify\n\ngate\n", "GITHUB_STEP_SUMMARY": str(summary)}
    variables |= {"PYTHON": sys._base_executable}
    action = [ROOT / ".github/scripts/run-harness.sh"]
    assert subprocess.run(action, env=os.environ | variables).returncode == 0
    assert "    The gate is open" in summary.read_text()
    (installed,) = files.cache_home().glob("venvs/harness-*/lib/*/site-packages")
    assert not {"jax", "numpy", "transformers"} & {path.name for path in installed.iterdir()}

    breaks_on("1.2.0")
    assert subprocess.run(action, env=os.environ | variables).returncode == 1
    assert "The tests pass on no release of JAX" in summary.read_text()

    shutil.copy(ROOT / "examples/your-project/noxfile.py", ".")
    words = [installed.parents[2] / "bin/nox", "-s", "jaxproof", "--", "gate"]
    done = subprocess.run(words, env=os.environ | {"JAXPROOF": str(ROOT)}, capture_output=True)
    assert (done.returncode, b"Checking mylib" in done.stdout) == (1, True), done.stderr
