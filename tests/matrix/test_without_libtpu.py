"""TPU cells where the package index lacks libtpu. It is a stub here, as is JAX."""

from dataclasses import replace

import pytest

from helpers import edit_text
from jaxproof import matrix
from jaxproof.io.errors import JaxproofError, UnavailableError
from jaxproof.matrix import locking
from jaxproof.matrix.page import as_html
from jaxproof.matrix.rows import read_matrix
from jaxproof.matrix.tables import print_table

pytestmark = pytest.mark.slow(tiny=True)


@pytest.fixture
def project(foreign):
    """Locked while the index had libtpu. The TPU cell comes first."""
    project = foreign("tpu", "cpu")
    matrix.write_locks(project)
    return project


def add_a_dependency(project):
    edit_text(project.root / "pyproject.toml", '<1.1"', '<1.1", "other"')


def results(evidence):
    return [rung.result for rung in evidence.rungs.values()]


@pytest.mark.parametrize("status", [403, 404])
def test_the_lock_is_the_one_that_a_full_index_gives(project, index, status):
    add_a_dependency(project)
    index.refusals["libtpu"] = status
    matrix.write_locks(project)
    carried = project.lock("tpu").path.read_text()
    assert project.lock("tpu").pins().keys() == {"helper", "jax", "libtpu", "other"}

    index.refusals.clear()
    project.lock("tpu").path.unlink()
    matrix.write_locks(project)
    assert project.lock("tpu").path.read_text() == carried


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("jax: 1.0.0", "jax: 1.0.2", r"JAX 1.0.2 needs libtpu==0.2.\* where the lock has 0.1.0"),
        ("jax: 1.0.0", "jax: 1.0.0\n  pins: [libtpu>0.1.0]", "the cell asks for libtpu>0.1.0"),
        ("name: tpu", "name: tpu-new", "there is no old lock"),
    ],
)
def test_a_pin_that_cant_be_carried_stops_only_its_own_cell(project, index, old, new, message):
    before = project.lock("tpu").digest
    add_a_dependency(project)
    edit_text(project.root / "envs" / "cells.yaml", old, new)
    index.refusals["libtpu"] = 404
    with pytest.raises(JaxproofError, match=f"- tpu.*does not serve libtpu, and {message}"):
        matrix.write_locks(replace(project))
    assert project.lock("tpu").digest == before
    assert "other" in project.lock("cpu").pins()


@pytest.mark.parametrize(
    "refusals",
    [{"libtpu": 503}, *(dict.fromkeys(["libtpu", "jax"], code) for code in (401, 403, 404, 503))],
)
def test_an_outage_is_not_taken_for_it(project, index, refusals):
    index.refusals.update(refusals)
    with pytest.raises(UnavailableError):
        matrix.write_locks(project, ["tpu"])
    result = matrix.verify_cells(project, ["tpu"])
    assert (result.passed, result.could_not_run, project.all_evidence()) == (False, ["tpu"], {})


def test_its_rungs_are_not_run_and_show_their_last_pass(project, index, capsys):
    first = matrix.verify_cells(project).evidence["tpu"]
    assert (first.status, first.unavailable) == ("verified_without_device", None)

    index.refusals["libtpu"] = 403
    add_a_dependency(project)
    matrix.write_locks(project)
    for _ in range(2):  # The last pass outlives more than one run without libtpu.
        result = matrix.verify_cells(project, resume=False)
        evidence = result.evidence["tpu"]
        assert (result.passed, evidence.status) == (True, "unverified")
        assert results(evidence) == ["passed", *["not_run"] * 5]
        assert "not checked against an index" in evidence.rungs["locked"].reason
        assert evidence.rungs["proved"].reason == "The package index does not serve libtpu."
        assert evidence.rungs["proved"].last_pass == first.rungs["proved"].origin
        assert evidence.rungs["ran_on_device"].last_pass is None

    gate = matrix.check_gate(project, release=True)
    assert gate.problems == []
    (project.root / "README.md").write_text("<!-- matrix -->\n<!-- /matrix -->")
    matrix.write_matrix(project)
    print_table(result.rows)
    last_pass = f"{first.date[:10]}, with source {first.source_sha256[:12]} and an earlier lock"
    readme = (project.root / "README.md").read_text()
    for text in (gate.unavailable["tpu"], capsys.readouterr().out, readme, as_html(project)):
        assert "did not serve libtpu" in text
        assert f"Last pass of built, proved: {last_pass}" in text

    assert matrix.verify_cells(project).evidence["tpu"] == evidence
    index.refusals.clear()
    again = matrix.verify_cells(project).evidence["tpu"]
    assert (again.status, again.rungs["locked"].reason) == ("verified_without_device", None)


def test_what_another_machine_found_stays_while_it_holds(project, index):
    first = matrix.verify_cells(project, ["tpu"]).evidence["tpu"]
    index.refusals["libtpu"] = 404
    evidence = matrix.verify_cells(project, ["tpu"]).evidence["tpu"]
    assert (evidence.rungs["proved"], evidence.status) == (first.rungs["proved"], first.status)
    assert read_matrix(project)[0].gap is None

    edit_text(project.package / "__init__.py", "42", "42  # Changed.")
    evidence = matrix.verify_cells(project).evidence["tpu"]
    assert results(evidence) == ["passed", "passed", *["not_run"] * 4]
    assert matrix.check_gate(project, release=True).problems == []


def test_a_failure_is_not_forgotten_for_lack_of_it(project, index):
    edit_text(project.package / "__init__.py", "42", "43")
    matrix.verify_cells(project, ["tpu"])
    edit_text(project.package / "__init__.py", "43", "42")
    index.refusals["libtpu"] = 404
    assert matrix.verify_cells(project).evidence["tpu"].status == "broken"
    assert not matrix.check_gate(project).passed


def test_the_first_rung_still_fails_a_wrong_lock(project, index):
    index.refusals["libtpu"] = 404
    cell = project.catalog.named("tpu")
    edit_text(project.lock("tpu").path, "libtpu==0.1.0", "libtpu==0.2.0")
    assert "JAX 1.0.0 needs libtpu==0.1.*" in locking.check_lock(project, cell).reason
    edit_text(project.lock("tpu").path, "libtpu==0.2.0", "libtpu==0.1.0")
    add_a_dependency(project)
    assert "other: the lock has none" in locking.check_lock(project, cell).reason


def test_its_image_is_never_published_and_holds_back_no_other(project, index):
    index.refusals["libtpu"] = 404
    matrix.verify_cells(project)
    with pytest.raises(JaxproofError, match=r"tpu: it has rungs that were not run.*lacked libtpu"):
        matrix.publish(project, "localhost:1", ["tpu"])

    # With no cell named, only the CPU cell is considered. It was verified in a venv.
    with pytest.raises(JaxproofError, match=r"published:\n  - cpu: its evidence is from the venv"):
        matrix.publish(project, "localhost:1")


def test_an_upgrade_carries_libtpu_forward_or_leaves_that_cell_as_it_is(project, index):
    index.refusals["libtpu"] = 403
    result = matrix.try_upgrade(project, ["jax==1.0.1"], apply=True)
    assert (result.applied, project.lock("tpu").pins()["libtpu"]) == (True, "0.1.0")
    assert "locked but not tested: the index does not serve libtpu" in result.markdown()

    result = matrix.try_upgrade(replace(project), ["jax==1.0.2"], apply=True)
    assert [each.result for each in result.attempts] == ["not locked", "verified"]
    assert "JAX 1.0.2 needs libtpu==0.2.*" in result.markdown()
    assert "It keeps its old pins: the index does not serve libtpu" in result.markdown()
    assert [project.lock(name).pins()["jax"] for name in ("tpu", "cpu")] == ["1.0.1", "1.0.2"]
    problems = matrix.check_gate(replace(project)).problems
    assert [each for each in problems if not each.startswith("pyproject.toml")] == []


def test_a_cell_that_cannot_be_locked_fails_an_upgrade_and_the_rest_are_tried(project):
    edit_text(
        project.root / "envs" / "cells.yaml",
        "accelerator: tpu",
        "pins: [libtpu<0.2]\n  accelerator: tpu",
    )
    result = matrix.try_upgrade(replace(project), ["jax==1.0.2"], apply=True)
    assert [each.result for each in result.attempts] == ["not locked", "verified"]
    assert (result.passed, result.applied) == (False, False)
