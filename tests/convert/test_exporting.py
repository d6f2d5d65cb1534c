import json
from dataclasses import replace

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

import jaxproof
from helpers import GPT2, LLAMA, add_tokenizer, scratch_model
from jaxproof.convert.families import parse_sizes
from jaxproof.errors import InputError, JaxproofError


@pytest.fixture
def model(tmp_path):
    return jaxproof.load(add_tokenizer(scratch_model(tmp_path / "source", GPT2), ["a"]))


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def test_the_folder_has_the_tokenizer_and_what_transformers_looks_for(model, tmp_path):
    folder = jaxproof.save(model, "out")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        assert (folder / name).read_bytes() == (tmp_path / "source" / name).read_bytes()
    with safe_open(folder / "model.safetensors", "numpy") as file:
        assert file.metadata() == {"format": "pt"}
    assert len({path.stat().st_mode for path in folder.iterdir()}) == 1


def test_dtype_reaches_the_weights_and_both_spellings_in_the_config(model):
    folder = jaxproof.save(model, "out", dtype="bfloat16")
    assert {t.dtype.name for t in load_file(folder / "model.safetensors").values()} == {"bfloat16"}
    assert config_of(folder)["dtype"] == config_of(folder)["torch_dtype"] == "bfloat16"


def test_a_value_that_would_overflow_is_refused(model):
    weights = {**model.weights, "final_norm.weight": model.weights["final_norm.weight"] * 1e6}
    with pytest.raises(InputError, match=r"ln_f\.weight has values too large for float16"):
        jaxproof.save(replace(model, weights=weights), "out", dtype="float16")


def test_rotary_settings_are_written_as_transformers_4_reads_them(tmp_path):
    folder = scratch_model(tmp_path / "source", LLAMA)
    config = {k: v for k, v in config_of(folder).items() if not k.startswith("rope_")}
    config["rope_parameters"] = {"rope_type": "linear", "factor": 2.0, "rope_theta": 5e5}
    (folder / "config.json").write_text(json.dumps(config))
    written = config_of(jaxproof.save(jaxproof.load(folder), "out"))
    assert {key: value for key, value in written.items() if key.startswith("rope_")} == {
        "rope_theta": 5e5,
        "rope_scaling": {"rope_type": "linear", "factor": 2.0},
    }


def test_a_config_that_doesnt_fit_the_weights_is_never_written(model, tmp_path):
    wider = replace(model.description, settings=parse_sizes(GPT2 | {"n_embd": 32}))
    with pytest.raises(
        JaxproofError, match=r"has shape \[40, 16\], but the config implies \[40, 32"
    ):
        jaxproof.save(replace(model, description=wider), "out")
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


def test_somebody_elses_folder_is_left_alone(model, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "config.json").write_text("mine")
    with pytest.raises(InputError, match="files that jaxproof didn't export"):
        jaxproof.save(model, "out")
    assert (tmp_path / "out" / "config.json").read_text() == "mine"


def test_an_earlier_export_is_replaced_and_additions_to_it_are_kept(model, tmp_path):
    folder = jaxproof.save(model, "out")
    (folder / "README.md").write_text("card")
    (folder / "notes").mkdir()
    (folder / "notes" / "a").write_text("note")
    llama = jaxproof.load(scratch_model(tmp_path / "llama", LLAMA))
    jaxproof.save(llama, "out")
    assert config_of(folder)["model_type"] == "llama"
    assert not (folder / "tokenizer.json").exists()
    assert [(folder / name).read_text() for name in ("README.md", "notes/a")] == ["card", "note"]
    np.testing.assert_array_equal(jaxproof.load(folder).logits([[1, 2]]), llama.logits([[1, 2]]))


def test_a_file_that_the_user_changed_is_backed_up(model):
    for edit in ("first", "second"):
        (jaxproof.save(model, "out") / "config.json").write_text(edit)
    folder = jaxproof.save(model, "out")
    assert config_of(folder)["model_type"] == "gpt2"
    backups = {path.name: path.read_text() for path in folder.glob("*.bak")}
    assert backups == {"config.json.bak": "first", "config.json.bak.bak": "second"}


def test_the_working_directory_is_not_replaced(model, tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir("empty")
    with pytest.raises(InputError, match="Name a folder inside it"):
        jaxproof.save(model, ".")
