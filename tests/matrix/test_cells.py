import json
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from helpers import ROOT, edit_json
from jaxproof.io.errors import InputError
from jaxproof.matrix.evidence import Evidence, Published, failed, not_run, passed
from jaxproof.matrix.locks import parse_pins
from jaxproof.matrix.project import ADD_ONS
from jaxproof.matrix.rows import Matrix

# Both as the first release wrote them.
EVIDENCE_2 = Path(__file__).with_name("evidence-format-2.json")
MATRIX_1 = Path(__file__).with_name("matrix-format-1.yaml")


def test_the_cells_span_the_jax_that_we_support(project):
    (jax,) = [each for each in map(Requirement, project.needs().dependencies) if each.name == "jax"]
    versions = [cell.jax for cell in project.catalog.cells]
    assert len({cell.jax for cell in project.catalog.on("cpu")}) >= 5
    assert f">={versions[0]}" in str(jax.specifier)
    assert all(version in jax.specifier for version in versions)


def test_each_lock_meets_our_dependencies_and_has_torch_only_by_request(project):
    for cell in project.catalog.cells:
        pins = project.lock(cell.name).pins()
        for needed in map(Requirement, [*project.needs().dependencies, *cell.requirements]):
            if needed.marker is None or needed.marker.evaluate({"python_version": cell.python}):
                assert pins[canonicalize_name(needed.name)] in needed.specifier, (cell.name, needed)
        assert ("torch" in pins) == cell.name.endswith("-torch")
        assert len(pins.keys() & {"haliax", "marin-haliax"}) == 1


def test_every_lock_is_hashed_and_names_no_address():
    locks = list((ROOT / "envs" / "locks").iterdir())
    assert len(locks) >= 5
    for path in locks:
        assert parse_pins(path.read_text(), path)
        assert "://" not in path.read_text()


@pytest.mark.parametrize("entry", ["jax==1.0", "jax>=1 --hash=sha256:00", "--index-url x"])
def test_an_entry_that_is_not_pinned_is_refused(entry):
    with pytest.raises(InputError, match=r"^lock\.txt: "):
        parse_pins(entry, "lock.txt")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("name: cpu-jax0.6.2-py3.11", "name: ../up", r"cells\.0\.name"),
        ("name: cpu-jax0.6.2-py3.11", "name: cpu-jax0.10.2-py3.11", "more than one is named"),
        ("jax: 0.6.2", "jax: 0.6.2\n    pins: ['--index-url x']", r"cells\.0\.pins\.0"),
        ("jax: 0.6.2", "jax: 0.6.2\n    pins: ['a @ file:///a']", r"cells\.0\.pins\.0"),
        ("name: cuda11", "name: tpu-jax0.6.2-py3.11", "more than one is named"),
    ],
)
def test_a_wrong_cell_is_named(project_copy, old, new, message):
    path = project_copy.root / "envs" / "cells.yaml"
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        project_copy.catalog.select([])


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("src/jaxproof/io/errors.py", True),
        ("src/jaxproof/proofs/reference/gpt2-0/model/config.json", True),
        ("containers/Dockerfile", False),
        ("src/jaxproof/__pycache__/errors.pyc", False),
        ("envs/evidence/other.json", False),
        ("README.md", False),
    ],
)
def test_what_the_source_digest_covers(project, project_copy, name, counts):
    (project_copy.root / name).parent.mkdir(exist_ok=True)
    (project_copy.root / name).write_text("changed")
    assert (project_copy.source_digest() != project.source_digest()) == counts


@pytest.mark.parametrize(
    ("rungs", "status"),
    [
        ({"proved": passed(), "ran_on_device": passed()}, "verified"),
        ({"proved": passed(), "ran_on_device": not_run("")}, "verified_without_device"),
        ({"proved": not_run(""), "ran_on_device": not_run("")}, "unverified"),
        ({"libraries": failed(""), "ran_on_device": passed()}, "broken"),
    ],
)
def test_status(rungs, status):
    evidence = Evidence.read(EVIDENCE_2)
    assert evidence.model_copy(update={"rungs": evidence.rungs | rungs}).status == status


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 4}, "has format 4"),
        ({"format": 1}, "has format 1"),
        ({"rungs": {}}, "rungs: lacks locked"),
        ({"cell": "../../elsewhere"}, "cell: String should match"),
    ],
)
def test_evidence_that_we_cant_read_is_refused(project_copy, change, message):
    edit_json(next(project_copy.evidence.iterdir()), **change)
    with pytest.raises(InputError, match=message):
        Evidence.all_in(project_copy.evidence)


def holds(read, stored):
    """Whether everything in `stored` is in `read`, which may have more keys."""
    if isinstance(stored, dict):
        return all(holds(read[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(read) == len(stored) and all(map(holds, read, stored))
    return read == stored


def test_evidence_of_format_2_opens_whole_and_is_written_as_format_3(tmp_path):
    stored, evidence = json.loads(EVIDENCE_2.read_text()), Evidence.read(EVIDENCE_2)
    assert (stored["format"], evidence.status) == (2, "verified_without_device")
    assert holds(evidence.model_dump(mode="json"), stored | {"format": 3})
    origin = evidence.rungs["compiled"].origin.model_dump(exclude_none=True)
    assert origin == {
        key: stored[key] for key in ("date", "hardware", "source_sha256", "lock_sha256")
    }
    assert evidence.rungs["ran_on_device"].origin is None
    evidence.write(tmp_path)
    assert Evidence.all_in(tmp_path) == {evidence.cell: evidence}


def test_evidence_of_format_2_is_current_only_for_the_very_same_source(project_copy):
    stored = json.loads(EVIDENCE_2.read_text())
    cell = project_copy.catalog.named(stored["cell"])
    stored["lock_sha256"] = project_copy.lock(cell.name).digest
    stored["containers_sha256"] = project_copy.containers_digest()
    stored["source_sha256"] = project_copy.source_digest()
    Path("old.json").write_text(json.dumps(stored))
    assert project_copy.is_current(cell, Evidence.read(Path("old.json")))
    (project_copy.package / "cli" / "added.py").write_text("")
    assert not project_copy.is_current(cell, Evidence.read(Path("old.json")))


def test_a_matrix_and_published_digests_of_format_1_open_whole():
    stored = yaml.safe_load(MATRIX_1.read_text())
    assert holds(Matrix.model_validate(stored).model_dump(mode="json"), stored)

    push = {"cell": "a", "tag": "b", "id": "c", "reference": "d", "date": "e"}
    Path("published.json").write_text(json.dumps({"format": 1, "images": [push]}))
    assert Published.read(Path("published.json")).images[0].model_dump() == push


def test_the_tests_own_packages_reach_no_cell_no_job_and_no_install(project):
    assert set(ADD_ONS) < set(project.settings.add_ons)
    assert "notebook" not in {
        *ADD_ONS,
        *project.pyproject()["project"]["optional-dependencies"],
    }
    wanted = {Requirement(text).name for text in project.add_on_requirements("notebook")}
    assert wanted <= project.add_on_lock("notebook").pins().keys()
    for cell in project.catalog.cells:
        assert not wanted & project.lock(cell.name).pins().keys()


def test_each_accelerator_trains_in_its_newest_cell_without_torch(project):
    for accelerator in ("cpu", "cuda12", "cuda13", "tpu"):
        cells = project.catalog.on(accelerator)
        assert Version(cells[-1].jax) == max(Version(cell.jax) for cell in cells)
        assert not cells[-1].pins


def test_an_unsupported_row_gives_its_reason_and_the_way_out(project):
    with pytest.raises(InputError, match=r"last built for CUDA 11.*use a CUDA 12 cell"):
        project.catalog.select(["cuda11"])


def test_a_native_row_is_no_cell_and_says_how_it_is_run(project):
    with pytest.raises(InputError, match="verify --runner native"):
        project.catalog.named("native-cuda13-jax0.11.2-py3.12")
