"""Runs as earlier versions left them, on two devices. Never write an archive again: add one.

Each holds unfinished runs, their configs and data, and what that version computed from them.
"""

import json
import re
import signal
import tarfile
from pathlib import Path

import jax
import numpy as np
import pytest
import typer

import jaxproof
from helpers import ROOT, curve, losses
from jaxproof.cli.main import app
from jaxproof.config.overrides import setting_at

STORED = Path(__file__).with_name("stored")


def unpack(name):
    with tarfile.open(STORED / f"{name}.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # From Python 3.11.4.
        archive.extractall()
    return json.loads(Path("expected.json").read_text())


@pytest.mark.slow(tiny=True)
@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_a_stored_run_opens_whole_and_carries_on(version, cli):
    expected = unpack(f"format-{version}")

    report = json.loads(cli("inspect", "run/checkpoints/step-2", "--verify", "--json")[1])
    assert (report["format"], report["verified"]) == (version, True)
    logits = jaxproof.load("run").logits(expected["ids"])[0, -1]
    np.testing.assert_allclose(logits, expected["last_logits"], atol=1e-5)

    # The model has dropout, so these losses need the key as well as Adam's moments.
    code, _, err = cli("train", "config.yaml", "--train.steps", 4)
    assert (code, "Resuming from run/checkpoints/step-2" in err) == (0, True)
    assert losses("run") == pytest.approx(expected["losses"], rel=1e-5)
    assert "grow_embedding" not in err  # A setting that is newer than the run has not changed.


@pytest.mark.slow(tiny=True)
@pytest.mark.parametrize("name", ["prose", "chats"])
def test_a_stored_run_keeps_the_defaults_that_it_had(name, caplog):
    """These leave the rate, the length and the reading of their files to 0.1.0's defaults.

    Their project has moved since, with the base of their adapters, and their token cache is gone.
    """
    expected = unpack("defaults-0.1.0")[name]
    caplog.set_level("INFO", "jaxproof")

    def interrupt(metrics):
        if metrics["step"] == 2:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):  # The next resume is from a checkpoint of today's.
        jaxproof.train(f"{name}.yaml", on_step=interrupt)
    result = jaxproof.train(f"{name}.yaml")
    for line, wanted in zip(curve(result.output), expected["metrics"], strict=True):
        assert {key: line[key] for key in wanted} == pytest.approx(wanted, rel=1e-4)
    assert (result.validation_after or 0) == pytest.approx(expected["validation"] or 0, rel=1e-5)
    assert "Changed since" not in caplog.text
    assert not [each for each in jaxproof.replay(result.output).changes if "training data" in each]


@pytest.mark.parametrize("name", ["full", "lora", "chat"])
def test_a_run_of_the_release_resumes_to_the_losses_that_the_release_reached(name, caplog):
    """Each was interrupted at step 3 of 6. The model has dropout."""
    expected = unpack("release-0.1.0")["runs"][name]
    caplog.set_level("INFO", "jaxproof")
    steps = []
    result = jaxproof.train(f"{name}.yaml", devices=jax.devices()[:2], on_step=steps.append)
    assert [line["step"] for line in steps] == [4, 5, 6]
    assert losses(result.output) == pytest.approx(expected["losses"], rel=1e-5)
    assert result.validation_after == pytest.approx(expected["validation"], rel=1e-5)
    assert "Changed since" not in caplog.text
    assert "Activations are float32, and the layers are scanned." in caplog.text


def missing_keys(keys, document, path=""):
    """`keys` is a JSON document without its values, and with one item in each list."""
    if isinstance(keys, list) and keys and document:
        yield from missing_keys(keys[0], document[0], path)
    for key, inner in keys.items() if isinstance(keys, dict) else ():
        if key not in (document or {}):
            yield f"{path}.{key}"
        elif key not in ("reasons", "differences"):  # Their keys are data.
            yield from missing_keys(inner, document[key], f"{path}.{key}")


@pytest.mark.slow(tiny=True)
def test_a_program_that_follows_the_releases_manual_keeps_working(cli, no_compilers):
    expected = unpack("release-0.1.0")
    names, devices = ("full", "lora", "chat"), jax.devices()[:2]
    results = [jaxproof.train(f"{name}.yaml", devices=devices) for name in names]
    model = jaxproof.load(results[1].output)
    np.testing.assert_allclose(model.logits([[2, 5, 8]])[0, -1], expected["logits"], atol=1e-5)
    assert jaxproof.save(model, "saved", dtype="bfloat16") == Path("saved").resolve()
    assert issubclass(jaxproof.InputError, jaxproof.JaxproofError)

    for command in expected["commands"]:
        code, out, err = cli(*command["words"], "--json")
        document = json.loads(out or "{}")
        keys = command["keys"]
        if command["words"][0] == "replay":  # On another processor, the last bits may differ.
            keys = dict.fromkeys(keys)
        else:
            assert code == command["code"], err
        assert not list(missing_keys(keys, document)), command["words"]
        for key, value in command["values"].items():
            assert document[key] == (pytest.approx(value, 1e-5) if key == "loss" else value)


def test_every_option_setting_and_nox_session_of_the_release_is_still_there():
    expected = unpack("release-0.1.0")
    commands = typer.main.get_command(app).commands
    for name, options in expected["options"].items():
        known = {o for each in commands[name].params for o in (*each.opts, *each.secondary_opts)}
        assert set(options) <= known, name

    sections = {"lora": {}, "trackers": {"wandb": True}, "data": {"train": "a.txt"}}
    settings = jaxproof.Config(model="a/b", output="run", **sections).model_dump()
    for field in expected["settings"]:
        section, _, key = field.rpartition(".")
        assert key in (setting_at(settings, section) if section else settings), field

    sessions = re.findall(r"@session\ndef (\w+)", (ROOT / "noxfile.py").read_text())
    assert set(expected["sessions"]) <= set(sessions)
