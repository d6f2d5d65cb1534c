import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from jaxproof.proofs import sharing


def item(name, **params):
    found = SimpleNamespace(nodeid=name)
    if params:
        found.callspec = SimpleNamespace(params=params)
    return found


@pytest.mark.parametrize("count", [1, 2, 3, 8, 30])
def test_each_test_is_in_one_share_and_a_recipe_stays_together(count):
    items = [item("alone"), item("other", case=1)]
    items += [item(f"{test}[{each}]", recipe=each) for test in "xyz" for each in "abcd"]
    shares = [list(items) for _ in range(count)]
    for index, share in enumerate(shares):
        sharing.Share(index, count).pytest_collection_modifyitems(share)
    names = [[each.nodeid for each in share] for share in shares]
    assert sorted(name for share in names for name in share) == sorted(i.nodeid for i in items)
    homes = {each: {n for n, own in enumerate(names) if f"[{each}]" in str(own)} for each in "abcd"}
    assert all(len(home) == 1 for home in homes.values())
    assert len(set.union(*homes.values())) == min(count, 4)


@pytest.mark.parametrize(
    ("modes", "expected"),
    [(r"Default\nDefault", 3), (r"Default\nExclusive_Process", 1), ("No devices were found", 1)],
)
def test_a_device_is_shared_only_if_it_can_be(nvidia_smi, monkeypatch, modes, expected):
    monkeypatch.setattr(sharing.os, "sched_getaffinity", lambda _: range(16))
    monkeypatch.setattr(sharing, "host_memory", lambda: 16 * 2**30)
    nvidia_smi(modes)
    assert sharing.room_for_processes(on_device=True) == expected
    assert sharing.room_for_processes(on_device=False) == 3


def run_proofs(project, source, count):
    """With `source` as the only proofs."""
    proofs = project.package / "proofs"
    for path in proofs.glob("test_*.py"):
        path.unlink()
    (proofs / "test_it.py").write_text(source)
    words = ["-m", "jaxproof.proofs", f"--processes={count}", "--report=report.json"]
    variables = {"PYTHONPATH": str(project.package.parent), "TMPDIR": str(Path.cwd())}
    return subprocess.call([sys.executable, *words], env=variables)


def test_a_process_that_dies_fails_the_proofs_and_the_others_still_count(project_copy):
    source = (
        "import os\n"
        "def test_passes(record_property): record_property('attention', 'blocked')\n"
        "def test_fails(): assert 1 == 2\n"
        "def test_dies(): os.kill(os.getpid(), 9)\n"
    )
    assert run_proofs(project_copy, source, 4) == 9
    report = json.loads(Path("report.json").read_text())
    assert report["counts"] == {"passed": 1, "failed": 2, "skipped": 0}
    assert report["attention"] == "blocked"
    assert "assert 1 == 2" in report["failures"][0]
    assert "exited with -9" in report["failures"][1]


@pytest.mark.parametrize("count", [1, 2])
def test_sigterm_ends_the_proofs_and_gives_no_report(project_copy, count):
    whom = "getpid" if count == 1 else "getppid"
    source = f"import os, time\ndef test_it(): os.kill(os.{whom}(), 15); time.sleep(600)\n"
    assert run_proofs(project_copy, source, count) in (-15, 143)
    assert not Path("report.json").exists()
