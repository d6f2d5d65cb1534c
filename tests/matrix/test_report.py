import json

from helpers import ROOT
from jaxproof.cells.evidence import RUNGS
from jaxproof.matrix import report


def test_the_committed_matrix_is_what_the_evidence_gives(project):
    assert (ROOT / "compat_matrix.yaml").read_text() == report.as_yaml(project)


def test_the_json_form(cli, project):
    rows = json.loads(cli("matrix", "--json")[1])["cells"]
    for row, cell in zip(rows, project.catalog.cells, strict=False):
        assert (row["name"], row["accelerator"], row["jax"]) == (cell.name, "cpu", cell.jax)
        assert tuple(row["rungs"]) == RUNGS
        assert set(row["rungs"].values()) <= {"passed", "failed", "not_run"}
    assert len(rows) >= len(project.catalog.cells)


def test_evidence_doesnt_outlive_its_lock(project_copy):
    lock = project_copy.lock(project_copy.catalog.cells[0].name).path
    lock.write_text(lock.read_text().replace("jax==0.6.2", "jax==0.7.0"))
    row = report.rows(project_copy)[0]
    assert (row["status"], set(row["rungs"].values())) == ("unverified", {"not_run"})


def test_the_table_says_when_evidence_is_from_other_source(project, capsys):
    row = report.rows(project)[0]
    report.print_table([row], row["evidence"]["source_sha256"])
    assert "other source" not in capsys.readouterr().out
    report.print_table([row], "another")
    assert f"{row['name']}: Its evidence is from other source." in capsys.readouterr().out
