"""The knowledge in hazards.yaml, against the cells and against public reports."""

import re
from importlib import metadata
from pathlib import Path

import pytest

from helpers import ROOT
from jaxproof.doctor import hazards, reproductions
from jaxproof.doctor.logs.messages import known_messages
from jaxproof.doctor.versions import Versions
from jaxproof.io.errors import JaxproofError
from jaxproof.io.yaml_files import read_yaml
from jaxproof.matrix.project import Project

KNOWN = {hazard.id: hazard for hazard in hazards.known_hazards()}
CATALOG = Project.find().catalog
BROKEN_CELLS = {
    "broken-haliax1.3-jax0.4.31": ("jax-maps-removed", "haliax"),
    "broken-haliax1.4-jax0.11.2": ("jax-is-constant-dim-removed", "haliax"),
    "broken-cudnn9.5-jax0.6.2": ("torch-pins-old-cudnn", "torch"),
    "broken-cudnn-overwritten-jax0.12.1": ("torch-brings-cuda13-cudnn", "nvidia-cudnn-cu13"),
}


@pytest.mark.parametrize("cell", [cell.name for cell in CATALOG.cells])
def test_a_passing_cells_lock_has_no_fault(cell, project, doctor):
    """Except that the Flax which comes with Haliax doesn't work with JAX 0.12.2."""
    lock = project.lock(cell)
    pair = lock.pins()["jax"], lock.pins().get("flax")
    expected = [("broken-pair", "warning", ["flax"])] if pair == ("0.12.2", "0.12.12") else []
    found = doctor("--requirements", lock.path).values()
    assert [(each["id"], each["severity"], each["packages"]) for each in found] == expected


def test_a_list_with_less_or_more_than_a_cell_needs_its_flax_to_work(project, judge):
    assert judge("jax==0.12.2 flax==0.12.12")["broken-pair"]["severity"] == "error"
    pins = project.lock("cpu-jax0.12.2-py3.13").pins()
    lock = " ".join(f"{name}=={version}" for name, version in pins.items())
    assert judge(f"{lock} on-flax==1")["broken-pair"]["severity"] == "error"


@pytest.mark.parametrize("cell", [cell.name for cell in CATALOG.known_broken])
def test_a_known_broken_cell_is_recognised_from_its_lock_and_its_error(cell, project, doctor):
    kind, blamed = BROKEN_CELLS[cell]
    found = doctor("--requirements", project.lock(cell).path)
    assert [each for each in found if found[each]["severity"] == "error"] == [kind]
    assert blamed in found[kind]["packages"]
    Path("log").write_text("\n".join(project.all_evidence()[cell].failures))
    assert {kind, *KNOWN[kind].covers} & doctor("--explain", "log").keys()


@pytest.mark.parametrize(
    ("broken", "mended", "kind", "blamed"),
    [
        ("jax==0.4.20 jaxlib==0.4.31", "jax==0.4.31 jaxlib==0.4.30", "jaxlib-newer", "jaxlib"),
        (
            "jax==0.6.2 jaxlib==0.6.2 jax-cuda12-plugin==0.4.38",
            "jax==0.6.2 jaxlib==0.6.2 jax-cuda12-plugin==0.6.2",
            "cuda-plugin-left-behind",
            "jax-cuda12-plugin",
        ),
        ("jax==0.7.2 libtpu==0.0.17", "jax==0.7.2 libtpu==0.0.23", "libtpu-mismatch", "libtpu"),
        (
            "jax[cuda12]==0.4.33 torch==2.1.1",
            "jax[cuda12]==0.4.33 torch==2.1.1+cpu",
            "torch-pins-old-cudnn",
            "torch",
        ),
        (
            "jaxlib==0.4.7+cuda11.cudnn86 nvidia-cudnn-cu12==8.9.2.26",
            "jaxlib==0.4.7+cuda11.cudnn86 nvidia-cudnn-cu11==8.9.2.26",
            "cuda11-jaxlib",
            "nvidia-cudnn-cu12",
        ),
        (
            "jax[cuda12]==0.4.34 nvidia-cuda-nvcc-cu12==12.6.77",
            "jax[cuda12]==0.4.34 nvidia-cuda-nvcc-cu12==12.6.85",
            "ptxas-miscompiles",
            "nvidia-cuda-nvcc-cu12",
        ),
        ("jaxlib==0.4.23 numpy==2.0.0", "jaxlib==0.4.23 numpy==1.26.4", "jaxlib-built", "jaxlib"),
        (
            "jax==0.5.3 orbax-checkpoint==0.11.24",
            "jax==0.5.3 orbax-checkpoint==0.11.23",
            "broken-pair",
            "orbax-checkpoint",
        ),
        ("jax==0.4.25 numpy==2.1.0", "jax==0.4.26 numpy==2.1.0", "jaxlib-built", "numpy"),
        ("jax[cuda12_pip]==0.6.2", "jax[cuda12_pip]==0.5.3", "jax-cuda-extra-unknown", "jax"),
        ("tokenizers==0.19.1", "tokenizers==0.20.0", "tokenizer-json-too-new", "tokenizers"),
        ("jax==0.4.24 flax==0.7.0", "jax==0.4.23 flax==0.7.0", "broken-pair", "flax"),
    ],
)
def test_a_public_report_is_recognised_and_its_neighbour_is_not(
    judge, broken, mended, kind, blamed
):
    (found,) = (each for each in judge(broken).values() if each["id"].startswith(kind))
    assert (blamed in found["packages"], "pip" in found["remedy"]) == (True, True)
    assert judge(mended) == {}


@pytest.mark.parametrize(
    "pins",
    [
        "jax==9.0.0 jaxlib==9.0.0 flax==9.0 numpy==9.0 transformers==9.0 tokenizers==9.0",
        "jax jaxlib>=0.4 numpy flax torch",
        "jax[cuda12-local]==0.6.2 torch==2.6.0",
        "jax==0.4.* jaxlib==0.4.31",
        "jax==0.4.30 jaxlib==0.4.30 haliax==1.3 numpy==2.0.1",
        "jax==0.4.25 jaxlib==0.4.25+cuda12.cudnn89 numpy==1.26.4",
        "jax==0.6.2.dev20250601+abc jaxlib==0.6.2.dev20250608",
    ],
)
def test_unknown_or_merely_old_is_not_broken(judge, pins):
    assert judge(pins) == {}


@pytest.mark.parametrize(
    ("pins", "remedy"),
    [
        ("jax==0.4.31 haliax==1.3", "jax==0.4.30 jaxlib==0.4.30"),
        ("jax[cuda12]==0.4.31 haliax==1.3", "'jax[cuda12]==0.4.30'"),
        ("jax[cuda12]==0.4.34 equinox==0.11.4", "equinox==0.11.8 jax==0.4.34"),
        ("jax==0.4.36 flax==0.8.5", "flax==0.10.2 jax==0.4.36"),
        ("jax==0.5.3 orbax-checkpoint==0.11.24", "orbax-checkpoint==0.11.12 jax==0.5.3"),
    ],
)
def test_a_remedy_does_not_lead_to_the_next_hazard(judge, pins, remedy):
    assert [each["remedy"] for each in judge(pins).values()] == [f"python -m pip install {remedy}"]


@pytest.mark.parametrize(
    ("version", "condition", "answer"),
    [
        ("1.26.*", "<2", True),
        ("1.26.*", ">=2", False),
        ("1.26.*", "<1.26.2", None),
        ("1.26.*", "==1.26.*", True),
        ("1.26.*", ">=1.27,<2", False),
        ("1.26.*", ">=1.26.1,<1.26.3", None),
        ("1.26.*", ">1.26.1,<1.26.3", None),
        ("1.26.*", "==1.26.2", None),
        ("1.26.*", "!=1.26.2", None),
        ("2.0.0rc1", ">=1.9", True),
        ("2.0+cpu", "==2.0", True),
        (None, "<2", None),
        (None, "any", True),
        (None, "absent", False),
        ("2.0", ">{other}", None),
    ],
)
def test_a_condition_holds_or_fails_or_cannot_be_told(version, condition, answer):
    assert Versions({"it": version}).meets("it", condition) is answer


@pytest.mark.parametrize(
    "pins",
    [
        "jax==0.6.2 jaxlib==0.6.2 haliax==1.3 equinox==0.11.4 flax==0.8.5",
        "transformers==4.57.1 huggingface-hub==1.0.1 datasets==2.15.0",
        "jax==0.4.20 jaxlib==0.6.2 jax-cuda12-plugin==0.4.30 scipy==1.13.1",
        "jax==0.4.38 flax==0.7.0 chex==0.1.82",
    ],
)
def test_no_command_undoes_another(judge, pins):
    found = judge(pins).values()
    assert (len(found) > 1, len({each["remedy"] for each in found})) == (True, 1)


def test_faults_that_are_apart_keep_their_own_commands(judge):
    found = judge("jax==0.4.34 equinox==0.11.4 tokenizers==0.19.1").values()
    assert len({each["remedy"] for each in found}) == 2


@pytest.mark.parametrize(
    ("capability", "severities"), [(None, ["warning"]), ("9.0", ["error"]), ("8.0", [])]
)
def test_a_fault_of_one_gpu_is_an_error_only_there(capability, severities):
    known = {"jax-cuda12-plugin": "0.4.34", "nvidia-cuda-nvcc-cu12": "12.6.77"}
    versions = Versions(known | ({"compute-capability": capability} if capability else {}))
    assert [each.severity for each in hazards.hazards_in(versions)] == severities


def test_the_tables_of_versions_reach_the_installed_jax():
    """After an upgrade of JAX, this fails until hazards.yaml has the new release's rows."""
    version, needs = metadata.version("jax"), "\n".join(metadata.requires("jax"))
    jaxlib = re.search(r'jaxlib==(\S+); extra == "minimum-jaxlib"', needs)[1]
    libtpu = re.search(r"libtpu==(\S+);", needs)[1]
    rows = {each["id"]: each.get("when") for each in read_yaml(hazards.FILE)["hazards"]}
    assert f"<{jaxlib}" in [row["jaxlib"] for row in rows["jaxlib-too-old"]]
    assert {"jax": f"=={version}", "libtpu": f"!={libtpu}"} in rows["libtpu-mismatch"]


def test_the_file_is_sound():
    assert len(read_yaml(hazards.FILE)["hazards"]) == len(KNOWN) >= 35  # And no key is repeated.
    code = "".join(path.read_text() for path in hazards.FILE.parent.rglob("*.py"))
    ids = {*KNOWN, *(message.id for message in known_messages())}
    for hazard in KNOWN.values():
        assert hazard.search("") is None
        assert all(each in ids or f'"{each}"' in code for each in hazard.covers), hazard.id


def test_every_reproduction_has_been_run_as_it_now_stands(project):
    ran = {name: each["sha256"] for name, each in reproductions.records(project).items()}
    claimed = {
        name: reproductions.digest(each) for name, each in KNOWN.items() if each.reproduction
    }
    assert ran == claimed
    assert len(ran) >= 15
    page = (ROOT / "docs" / "troubleshooting.md").read_text()
    assert re.findall(r"(\d+) hazards", page) == [str(len(KNOWN)), str(len(ran))]


@pytest.mark.slow
def test_a_trial_passes_only_if_the_remedy_repairs(checkout, monkeypatch):
    hazard = KNOWN["tensorstore-built-for-numpy-1"]
    reproductions.reproduce(checkout, [hazard.id])
    record = reproductions.records(checkout)[hazard.id]
    assert record["recognised_from"] == ["log", "list", "interpreter"]
    assert "tensorstore==0.1.60" in record["removed"]

    useless = hazard.model_copy(update={"remedy": hazards.Remedy(run="true")})
    for module in (hazards, reproductions):
        monkeypatch.setattr(module, "known_hazards", lambda: [useless])
    with pytest.raises(JaxproofError, match=r"`python reproduction\.py` exits with"):
        reproductions.reproduce(checkout, [hazard.id])
    assert hazard.id not in reproductions.records(checkout)
