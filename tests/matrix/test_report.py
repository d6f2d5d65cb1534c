import json
import subprocess

import pytest
import yaml

from helpers import ROOT, edit_json
from jaxproof.matrix import report
from jaxproof.matrix.evidence import RUNGS
from jaxproof.matrix.rows import read_matrix

VALIDATE = """
import json, sys, jsonschema
jsonschema.validate(json.load(sys.stdin), json.load(open(sys.argv[1])))
"""


def test_the_committed_matrix_and_schema_are_what_the_evidence_gives(project_copy):
    report.write_matrix(project_copy)
    for name in ("compat_matrix.yaml", "compat_matrix.schema.json", "README.md"):
        assert (ROOT / name).read_text() == (project_copy.root / name).read_text()


@pytest.mark.slow
def test_the_matrix_meets_its_schema(lint_python):
    def is_valid(text):
        command = [lint_python, "-I", "-c", VALIDATE, ROOT / "compat_matrix.schema.json"]
        document = json.dumps(yaml.safe_load(text))
        return subprocess.run(command, input=document, text=True).returncode == 0

    text = (ROOT / "compat_matrix.yaml").read_text()
    assert is_valid(text)
    assert not is_valid(text.replace("status: verified", "status: fine"))


def test_the_json_form(cli, project):
    rows = {row["name"]: row for row in json.loads(cli("matrix", "--json")[1])["cells"]}
    for cell in [*project.catalog.buildable, *project.catalog.unsupported]:
        row = rows[cell.name]
        assert (row["accelerator"], row["jax"]) == (cell.accelerator, cell.jax)
        assert tuple(row["rungs"]) == RUNGS
        assert set(row["rungs"].values()) <= {"passed", "failed", "not_run"}
        assert (row["status"] == "verified") == (row["device"] is not None)
    assert (rows["cuda11"]["status"], bool(rows["cuda11"]["remedy"])) == ("unsupported", True)


def test_evidence_doesnt_outlive_its_lock(project_copy):
    lock = project_copy.lock(project_copy.catalog.cells[0].name).path
    lock.write_text(lock.read_text().replace("jax==0.6.2", "jax==0.7.0"))
    row = read_matrix(project_copy)[0]
    assert (row.status, set(row.rungs.values())) == ("unverified", {"not_run"})


def test_the_table_says_when_the_code_has_changed(cli, up_to_date):
    assert "code has changed" not in cli("matrix")[1]
    (up_to_date.package / "training" / "added.py").write_text("")
    assert "The code has changed since" in cli("matrix")[1]


@pytest.fixture
def from_a_gpu(checkout, up_to_date, tmp_path):
    """A file in the shape that the native runner writes beside a GPU."""
    path, evidence = tmp_path / "mine.json", checkout.all_evidence()["cuda12-jax0.6.2-py3.11"]
    path.write_text(evidence.model_dump_json())
    rungs = evidence.model_dump()["rungs"] | {"ran_on_device": {"result": "passed"}}
    on_device = evidence.proofs.model_dump() | {"devices": "1 x <My | GPU>"}
    edit_json(path, rungs=rungs, device_proofs=on_device, runner="native", image=None)
    return path


@pytest.fixture
def without_a_lock(from_a_gpu):
    packages, date = {"jax": "0.6.2", "nvidia-cudnn-cu12": "9.12.0.46"}, "2026-01-02T03:04:05+00:00"
    edit_json(from_a_gpu, cell="native-mine", lock_sha256=None, packages=packages, date=date)
    return from_a_gpu


def test_someones_own_evidence_becomes_a_row(cli, checkout, without_a_lock):
    code, out, _ = cli("matrix", "--add", without_a_lock)
    assert (code, "1 x <My | GPU>" in out) == (0, True)
    line = r"| `native-mine` | 9.12 | verified (2026-01-02) | **1 x \<My \| GPU\>** |"
    readme = (checkout.root / "README.md").read_text()
    assert (line in readme, "not run again when the source changes" in readme) == (True, True)
    assert cli("gate")[0] == 0


def test_the_row_shows_our_speed_as_text(cli, checkout, without_a_lock):
    ours = {"job": "<8B|\x1b>", "trainer": "jaxproof", "outcome": "measured"}
    ours |= {"tokens_per_second": 18000.4, "mfu": 0.551}
    cut_off = ours | {"job": "1B", "outcome": "timed out"}
    speeds = [ours, cut_off, ours | {"trainer": "torch", "tokens_per_second": 9000}]
    resume = {"job": "1B", "outcome": "measured"}
    benchmark = {"minutes": 10, "resume": resume, "speeds": speeds, "peer_versions": {}}
    edit_json(without_a_lock, benchmark=benchmark)

    out = cli("matrix", "--add", without_a_lock)[1]
    assert (out.count("tokens/s"), "<8B|>: 18,000 tokens/s, 55% MFU" in out) == (1, True)
    readme = (checkout.root / "README.md").read_text()
    assert r"| \<8B\|\>: 18,000 tokens/s, 55% MFU |" in readme
    (row,) = [r for r in json.loads(cli("matrix", "--json")[1])["cells"] if r["kind"] == "native"]
    assert row["evidence"]["benchmark"]["speeds"][0]["mfu"] == 0.551
    assert cli("gate")[0] == 0


def test_a_speed_names_its_devices_if_they_are_not_the_rows(cli, checkout, without_a_lock):
    ours = {"job": "1B", "trainer": "jaxproof", "outcome": "measured", "tokens_per_second": 5}
    resume = {"job": "1B", "outcome": "measured"}
    speeds = [ours | {"devices": "1 x Some GPU"}]
    benchmark = {"minutes": 10, "resume": resume, "speeds": speeds, "peer_versions": {}}
    edit_json(without_a_lock, benchmark=benchmark)
    assert "1B: 5 tokens/s, on 1 x Some GPU" in cli("matrix", "--add", without_a_lock)[1]


def test_the_reason_for_a_failure_cannot_control_the_terminal(cli, checkout, without_a_lock):
    rungs = json.loads(without_a_lock.read_text())["rungs"]
    rungs["proved"] |= {"result": "failed", "reason": "It \x1b[2Jfailed."}
    edit_json(without_a_lock, rungs=rungs)
    out = cli("matrix", "--add", without_a_lock)[1]
    assert ("It [2Jfailed." in out, "\x1b" in out) == (True, False)


def test_a_native_row_from_other_source_is_named_and_closes_no_gate(cli, checkout, without_a_lock):
    # In format 2, any edit makes it stale. This one leaves the cells' rungs as they are.
    edit_json(without_a_lock, format=2, source_sha256=checkout.source_digest())
    cli("matrix", "--add", without_a_lock)
    assert "native-mine" not in cli("gate")[1]

    (checkout.package / "cli" / "added.py").write_text("")
    for words in (["gate"], ["gate", "--release"]):
        code, out, _ = cli(*words)
        assert (code, "- native-mine" in out, "--release" in out) == (0, True, False)
    assert "native-mine" in json.loads(cli("gate", "--json")[1])["older_native"]


def test_a_rung_may_lack_its_reason(cli, checkout, without_a_lock):
    edit_json(without_a_lock, rungs={rung: {"result": "not_run"} for rung in RUNGS})
    code, out, _ = cli("matrix", "--add", without_a_lock)
    (line,) = [each for each in out.splitlines() if each.startswith("native-mine")]
    assert (code, line.split()[1]) == (0, "unverified")


@pytest.mark.parametrize(
    ("change", "message"),
    [({"lock_sha256": "0"}, "for another lock"), ({"lock_sha256": None}, "start with native-")],
)
def test_evidence_cant_vouch_for_another_lock(cli, checkout, from_a_gpu, change, message):
    edit_json(from_a_gpu, **change)
    code, _, err = cli("matrix", "--add", from_a_gpu)
    assert (code, message in err, report.outdated_files(checkout)) == (2, True, {})
