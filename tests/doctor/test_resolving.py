"""Lists and fixes, resolved by the real uv against an index in a folder."""

import json
import socket
from pathlib import Path

import pytest

from jaxproof.doctor import examine


@pytest.fixture(autouse=True)
def _jax(publish):
    for version in ("0.6.2", "0.9.2"):
        publish(f"jax=={version}", f"jaxlib=={version}")
        publish(f"jaxlib=={version}")


def report_on(pins, **options):
    Path("list").write_text(pins.replace(" ", "\n"))
    return examine(requirements="list", **options)


def test_a_conflict_is_one_error_that_names_the_requirement(publish, judge):
    publish("unheard-of==1.0", "jax>=0.4")
    publish("unheard-of==2.0", "jax>=0.9")
    (found,) = judge("jax==0.6.2 unheard-of==2.0").values()
    assert (found["id"], found["severity"]) == ("requirement-conflict", "error")
    assert (found["packages"], "jax>=0.9" in found["message"]) == (["unheard-of"], True)
    assert found["remedy"] == "python -m pip install unheard-of==1.0 jax==0.6.2"
    assert judge("jax==0.6.2 unheard-of==1.0") == {}


@pytest.mark.parametrize("offline", [True, False])
def test_the_table_knows_a_librarys_requirement_and_the_index_does_not_repeat_it(publish, offline):
    publish("flax==0.12.12", "jax>=0.11.1")
    (found,) = report_on("jax==0.6.2 flax==0.12.12", offline=offline).findings
    assert (found.severity, found.packages) == ("error", ("flax",))
    assert "requires jax>=0.11.1" in found.message


def test_a_conflict_apart_from_jax_is_a_warning(publish, judge):
    publish("left==1", "right<2")
    publish("right==2")
    assert judge("jax==0.6.2 left==1 right==2")["requirement-conflict"]["severity"] == "warning"


def test_what_the_index_lacks_is_left_out_and_named(publish):
    publish("needs-it==1", "no-wheel")
    report = report_on("jax==0.6.2 private==1 needs-it==1 jaxlib==0.6.2+mine")
    assert (report.findings, "resolve the list" in report.passed) == ([], True)
    assert report.not_run[:2] == [
        "resolve no-wheel, private (no wheel on the index)",
        "resolve jaxlib (not from the index)",
    ]


def test_a_release_that_the_index_lacks_does_not_pass(publish):
    publish("flax==0.10.7")
    report = report_on("jax==0.6.2 flax==99.0")
    assert [(each.id, each.severity) for each in report.findings] == [
        ("no-matching-wheel", "warning")
    ]
    assert "resolve the list" not in report.passed


def test_an_unrelated_conflict_hides_nothing(publish, judge):
    publish("left==1", "right<2")
    publish("right==2")
    publish("numpyro==0.18.0", "jax")
    assert judge("jax==0.9.2 numpyro left==1 right==2")["broken-pair"]["severity"] == "error"


def test_a_projects_python_decides_what_its_ranges_take(publish, doctor):
    publish("jax==0.10.2", python=">=3.11")
    publish("jax==0.9.2", python=">=3.11")
    publish("numpyro==0.18.0", "jax")
    project = '[project]\nrequires-python = "{}"\ndependencies = ["jax", "numpyro==0.18.0"]'
    for pythons, found in ((">=3.10,<3.11", []), (">=3.11", ["broken-pair"])):
        Path("pyproject.toml").write_text(project.format(pythons))
        assert list(doctor("--requirements", "pyproject.toml")) == found


def test_a_fix_keeps_to_the_bounds_of_the_other_libraries(publish, judge):
    publish("jax==0.4.33")
    for version in ("0.11.7", "0.11.10", "0.13.0"):
        publish(f"equinox=={version}")
    publish("diffrax==0.6.0", "equinox>=0.11.2")
    publish("diffrax==0.6.1", "equinox>=0.11.10")
    found = judge("jax==0.4.33 diffrax==0.6.1 equinox==0.13.0")["requirement-conflict"]
    assert found["remedy"].endswith("equinox==0.11.7 jax==0.4.33 diffrax==0.6.0")


def test_a_nightly_jax_stays_where_it_is(publish, judge):
    publish("numpyro==0.19.0", "jax")
    found = judge("jax==0.8.1.dev20251101 numpyro==0.18.0")["broken-pair"]
    assert found["remedy"].endswith("numpyro==0.19.0 jax==0.8.1.dev20251101")


def test_a_list_with_its_own_index_has_only_well_known_names_looked_up(publish):
    publish("private==1", "jax>=0.9")
    assert report_on("jax==0.6.2 private==1").has_errors
    assert not report_on("--extra-index-url=https://own.invalid jax==0.6.2 private==1").has_errors


def test_a_conflict_on_one_python_counts_only_if_the_list_states_that_python(publish, judge):
    publish("picky==1", "jax>=0.9; python_version >= '3.11'")
    assert judge("jax==0.6.2 picky==1") == {}
    assert list(judge("jax==0.6.2 picky==1 python==3.12.1")) == ["requirement-conflict"]


def test_a_jax_for_another_python_is_an_error(publish, judge):
    publish("jax==0.12.1", python=">=3.12")
    assert judge("jax==0.12.1") == {}
    (found,) = judge("jax==0.12.1 python==3.11.7").values()
    assert (">=3.12" in found["message"], "uv venv" in found["remedy"]) == (True, True)


def test_what_a_list_leaves_open_is_judged_as_it_would_be_installed(publish, judge):
    publish("numpyro==0.18.0", "jax")
    publish("app==1", "numpyro")
    assert judge("jax numpyro")["broken-pair"]["severity"] == "error"
    # This may be only a part of an environment, which has another NumPyro.
    assert judge("jax==0.9.2 app==1")["broken-pair"]["severity"] == "warning"
    assert judge("jax==0.6.2 app==1") == {}


def test_a_fix_that_does_not_resolve_gives_way_to_the_next(publish, judge):
    publish("numpyro==0.18.0", "jax")
    broken = "jax==0.9.2 numpyro==0.18.0"
    by_table = judge(broken, "--offline")["broken-pair"]["remedy"]
    assert by_table.endswith("jax==0.9.2")
    assert judge(broken)["broken-pair"]["remedy"].endswith("0.18.0 jax==0.6.2 jaxlib==0.6.2")
    publish(by_table.split()[-2], "jax")
    assert judge(broken)["broken-pair"]["remedy"] == by_table


def test_a_jax_that_is_gone_from_the_index_gives_way_to_the_nearest_that_is_there(publish, explain):
    Path("list").write_text("jax==0.6.1")
    found = explain("RuntimeError: Failed to open libtpu.so", "--requirements", "list")
    assert found["tpu-without-libtpu"]["remedy"] == "python -m pip install 'jax[tpu]==0.6.2'"


@pytest.mark.parametrize(
    ("pins", "kind"),
    [
        ("jax==0.12.2 jaxlib==0.12.2 jax-cuda12-plugin==0.12.1", "cuda12-plugin-mismatch"),
        ("jax[cuda12]==0.12.2", "no-matching-wheel"),
    ],
)
def test_a_jax_whose_plugin_is_not_out_gives_way_to_the_one_before(publish, judge, pins, kind):
    for version in ("0.12.1", "0.12.2"):
        publish(f"jax=={version}", f"jax-cuda12-plugin=={version}; extra == 'cuda12'")
        publish(f"jaxlib=={version}")
    publish("jax-cuda12-plugin==0.12.1")
    assert judge(pins)[kind]["remedy"] == "python -m pip install 'jax[cuda12]==0.12.1'"


def test_a_fix_pins_a_dependency_that_the_installer_would_get_wrong(publish, judge):
    publish("jax==0.10.0")
    publish("equinox==0.13.0", "jax")
    publish("optax==0.2.6", "jax")
    publish("optax==0.2.7", "jax")
    broken = "jax==0.10.0 equinox==0.13.0"
    by_table = judge(broken, "--offline")["broken-pair"]["remedy"]
    publish(by_table.split()[-2], "optax")
    assert judge(broken)["broken-pair"]["remedy"] == f"{by_table} optax==0.2.6"


def test_an_index_that_hangs_is_given_up_on_and_the_verdict_says_so(cli, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://127.0.0.1:{silent.getsockname()[1]}")
        Path("list").write_text("jax==0.9.2\nnumpyro==0.18.0\nflax==99")
        code, out, _ = cli("doctor", "--requirements", "list", "--timeout", "0.3", "--json")
    assert code == 1
    assert json.loads(out)["not_run"] == [
        "resolve the list (the index did not answer in time)",
        "look up flax with this JAX (not in the table)",
        "import its packages",
        "resolve the fixes",
    ]
