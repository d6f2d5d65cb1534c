"""A run whose files have been damaged: `inspect`, and a resume."""

import json
import shutil
from pathlib import Path

import jax
import pytest

import jaxproof
from helpers import curve, edit_json, edit_text, flip, saved_names, tiny_config, write_yaml
from jaxproof.checkpoint import retention
from jaxproof.checkpoint.store import verify_checkpoint
from jaxproof.convert import inspection
from jaxproof.io import files
from jaxproof.io.errors import JaxproofError

pytestmark = pytest.mark.slow(tiny=True)

CHUNK = "arrays/weights/final_norm.weight/c.1"


def swap(path):
    other = path.with_name("c.2")
    ours, theirs = path.read_bytes(), other.read_bytes()
    path.write_bytes(theirs)
    other.write_bytes(ours)


DAMAGE = {
    "flipped": (CHUNK, flip),
    "truncated": (CHUNK, lambda path: path.write_bytes(path.read_bytes()[:4])),
    "missing": (CHUNK, Path.unlink),
    "swapped": (CHUNK, swap),
    "the model's config": ("model/config.json", lambda path: edit_json(path, rope_theta=5)),
    "the manifest": ("manifest.json", flip),
    "the format's number": ("manifest.json", lambda path: edit_json(path, format=5)),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_named_and_set_aside_and_the_run_ends_the_same(
    kind, run, finished_run, tmp_path, cli
):
    name, damage = DAMAGE[kind]
    damage(run / "checkpoints/step-4" / name)
    evidence = files.file_digests(run / "checkpoints/step-4")
    with pytest.raises(JaxproofError, match=f"step-4 is damaged: {name}"):
        jaxproof.load(run / "checkpoints/step-4")
    code, out, _ = cli("inspect", run, "--verify")
    assert code == 1
    assert f"checkpoints/step-4: {name}" in out

    code, _, log = cli("train", write_yaml("config.yaml", tiny_config(tmp_path)))
    assert code == 0
    assert f"step-4 is damaged: {name}" in log
    assert saved_names(run) == ["step-2", "step-4", "step-4.damaged"]
    assert files.file_digests(run / "checkpoints/step-4.damaged") == evidence
    assert curve(run) == curve(finished_run)
    assert files.file_digests(run / "hf") == files.file_digests(finished_run / "hf")
    assert cli("inspect", run, "--verify")[0] == 0


def test_a_checkpoint_under_anothers_name_is_not_trusted(run, finished_run, tmp_path, caplog):
    shutil.copytree(run / "checkpoints/step-2", run / "checkpoints/step-6")
    jaxproof.train(tiny_config(tmp_path))
    assert "step-6 is damaged: it holds step 2" in caplog.text
    assert curve(run) == curve(finished_run)


def test_with_none_sound_it_stops_and_touches_nothing(run, tmp_path):
    for step in (2, 4):
        flip(run / f"checkpoints/step-{step}" / CHUNK)
    before = files.file_digests(run)
    with pytest.raises(JaxproofError, match=r"(?s)Every checkpoint .* is damaged.*step-4.*step-2"):
        jaxproof.train(tiny_config(tmp_path))
    assert files.file_digests(run) == before


def test_a_run_whose_checkpoints_have_gone_never_starts_over(run, tmp_path):
    for name in ("checkpoints", "hf"):
        shutil.rmtree(run / name)
    with pytest.raises(JaxproofError, match="has saved before"):
        jaxproof.train(tiny_config(tmp_path))
    assert len(curve(run)) == 4


def test_a_newer_format_is_not_taken_for_damage(run, tmp_path):
    edit_json(run / "checkpoints/step-4/manifest.json", format=99, digest="of another kind")
    with pytest.raises(JaxproofError, match="has format 99"):
        jaxproof.train(tiny_config(tmp_path))
    assert saved_names(run) == ["step-2", "step-4"]


@pytest.mark.parametrize(
    ("part", "kind"), [("", "run"), ("checkpoints/step-2", "checkpoint"), ("hf", "model")]
)
def test_inspect_describes_what_is_sound(finished_run, cli, part, kind):
    code, out, _ = cli("inspect", finished_run / part, "--verify", "--json")
    report = json.loads(out)
    assert (code, report["kind"], report["verified"]) == (0, kind, True)
    assert report["model"]["parameters"] == 5200
    assert "family llama, parameters 5,200" in cli("inspect", finished_run / part)[1]


def test_inspect_notices_a_changed_export(run, cli):
    flip(run / "hf/model.safetensors")
    for path in (run, run / "hf"):
        code, out, _ = cli("inspect", path, "--verify")
        assert code == 1
        assert "model.safetensors has changed since it was written" in out


@pytest.mark.parametrize(
    ("damage", "part", "problem"),
    [
        (lambda run: shutil.rmtree(run / "checkpoints"), "", "saved step 4, but has no checkpoint"),
        (lambda run: (run / "hf/jaxproof.json").unlink(), "", "jaxproof.json is missing"),
        (lambda run: edit_json(run / "hf/jaxproof.json", format=2), "", "has format 2"),
        (lambda run: flip(run / "checkpoints/step-2" / CHUNK), "checkpoints", f"step-2: {CHUNK}"),
    ],
)
def test_inspect_vouches_for_nothing_that_it_has_not_read(run, cli, damage, part, problem):
    damage(run)
    code, out, _ = cli("inspect", run / part, "--verify")
    assert (code, problem in out) == (1, True)


def test_a_checkpoint_that_is_pruned_while_it_is_read_is_not_damage(run, cli, monkeypatch):
    def prune_first(folder):
        retention.prune(folder.parent, keep=1)
        return verify_checkpoint(folder)

    monkeypatch.setattr(inspection, "verify_checkpoint", prune_first)
    assert cli("inspect", run, "--verify")[0] == 0


def test_another_runs_checkpoint_is_named(run, tmp_path, cli):
    other = jaxproof.train(tiny_config(tmp_path, output="other"), devices=jax.devices()[:1])
    shutil.rmtree(run / "checkpoints/step-4")
    shutil.copytree(other.output / "checkpoints/step-4", run / "checkpoints/step-4")
    log = cli("train", write_yaml("config.yaml", tiny_config(tmp_path)))[2]
    assert "step-4 is not the checkpoint that this run saved" in log
    assert "step-4: it is not the one that this run saved" in cli("inspect", run)[1]


def test_a_damaged_export_is_refused_before_any_step_with_the_way_on(run, tmp_path):
    (run / "hf/jaxproof.json").write_text("{")
    config = tiny_config(tmp_path, train={"steps": 5})
    with pytest.raises(JaxproofError, match=r"To resume, move .*hf away"):
        jaxproof.train(config)
    assert len(curve(run)) == 4


def test_an_adapters_run_with_a_damaged_manifest_or_no_base(finished_run, tmp_path, cli):
    base = shutil.copytree(finished_run / "hf", "base")
    config = write_yaml("config.yaml", tiny_config(tmp_path, model=base, lora={"rank": 2}))
    assert cli("train", config)[0] == 0
    assert "run run-merged --merge" in cli("train", config, "--output", "run", "--lora.rank", 4)[2]
    edit_text("run/checkpoints/step-4/manifest.json", '"base":', '"basd":')
    code, _, log = cli("train", config)
    assert (code, "step-4 is damaged" in log) == (0, True)
    shutil.rmtree(base)
    assert cli("inspect", "run", "--verify")[0] == 0  # It has its own copy of another run's export.
    shutil.rmtree("run/base")
    code, out, _ = cli("inspect", "run", "--verify")
    assert (code, "which does not exist" in out) == (1, True)
