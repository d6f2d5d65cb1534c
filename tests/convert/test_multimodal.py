"""The text model of a multimodal model. `test_parity.py` holds it against torch and PEFT."""

import json
import re
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import jaxproof
from helpers import LLAMA, flip, tiny_config
from jaxproof.convert import layout
from jaxproof.convert.assets import ModelAssets
from jaxproof.convert.families import apply_model_overrides, parse_config, parse_sizes
from jaxproof.io import files
from jaxproof.io.errors import InputError, JaxproofError
from jaxproof.proofs.support import assert_identical

TEXT = {key: value for key, value in LLAMA.items() if key != "family"} | {"sliding_window": None}
CONFIG = {"model_type": "mistral3", "text_config": TEXT, "vision_config": {"patch_size": 2}}
OTHERS = {
    "vision_tower.transformer.layers.0.attention.q_proj.weight": np.eye(
        3, dtype=ml_dtypes.bfloat16
    ),
    "vision_tower.position_ids": np.arange(4)[None],
    "multi_modal_projector.norm.weight": np.array([0.1, 0.2], np.float32),
}
PROCESSOR = "video_preprocessor_config.json"


def write_model(folder="model", text="language_model.model.", head="language_model.", other=""):
    """By default in the layout of published files."""
    random = np.random.RandomState(0)
    alone = parse_config(TEXT | {"model_type": "mistral"}, "the text model")
    tensors = {other + name: tensor for name, tensor in OTHERS.items()}
    for link in layout.tensor_links(alone):
        for name in link.tensors:
            stored = head + name if "lm_head" in name else text + name.removeprefix("model.")
            tensors[stored] = random.normal(0, 0.2, link.tensor_shape).astype(np.float32)
    Path(folder).mkdir()
    save_file(tensors, f"{folder}/model.safetensors")
    Path(folder, "config.json").write_text(json.dumps(CONFIG))
    Path(folder, PROCESSOR).write_text('{"patch_size": 2}')
    return tensors


def assert_whole(export, original):
    """It has the original's tensors and files, and only the text model has changed."""
    tensors = load_file(Path(export, "model.safetensors"))
    assert tensors.keys() == original.keys()
    assert_identical({name: tensors[name] for name in OTHERS}, OTHERS)
    query = "language_model.model.layers.0.self_attn.q_proj.weight"
    assert (tensors[query] != original[query]).any()
    assert Path(export, PROCESSOR).read_text() == '{"patch_size": 2}'
    config = json.loads(Path(export, "config.json").read_text())
    assert config["architectures"] == ["Mistral3ForConditionalGeneration"]
    assert config["vision_config"] == CONFIG["vision_config"]


@pytest.mark.parametrize(
    "names", [{}, {"text": "model.language_model.", "head": "", "other": "model."}]
)
def test_a_round_trip_keeps_every_bit_and_the_layout(names):
    tensors = write_model(**names)
    model = jaxproof.load("model")
    shutil.rmtree("model")
    jaxproof.save(model, "export")
    assert_identical(load_file("export/model.safetensors"), tensors)
    assert jaxproof.inspect("export")["model"]["family"] == "mistral3"


def test_an_adapter_of_the_text_model_alone_is_matched_by_its_own_names(tmp_path):
    write_model()
    module = "model.layers.1.mlp.up_proj"
    config = {"peft_type": "LORA", "base_model_name_or_path": str(tmp_path / "model"), "r": 2}
    config |= {"target_modules": re.escape(module), "alpha_pattern": {module: 6}}
    files.write_files(Path("adapter"), {"adapter_config.json": json.dumps(config).encode()})
    shapes = {"A": (2, 16), "B": (24, 2)}
    tensors = {f"base_model.model.{module}.lora_{n}.weight": np.ones(shapes[n], "f") for n in "AB"}
    save_file(tensors, "adapter/adapter_model.safetensors")
    model = jaxproof.load("adapter")
    assert (model.adapter.lora.alpha, model.assets.hf_config.wrapper.model_type) == (6, "mistral3")
    assert model.adapter.weights["blocks.mlp.up.lora_b"].any((1, 2)).tolist() == [False, True]


def test_a_dtype_converts_the_other_floats_too():
    write_model()
    jaxproof.export("model", "export", dtype="float16")
    dtypes = {name: str(each.dtype) for name, each in load_file("export/model.safetensors").items()}
    assert dtypes.pop("vision_tower.position_ids") == "int64"
    assert set(dtypes.values()) == {"float16"}


def test_a_tensor_of_neither_part_is_refused():
    save_file(write_model() | {"audio_tower.weight": np.ones(2)}, "model/model.safetensors")
    with pytest.raises(InputError, match=re.escape("audio_tower.weight is not part of")):
        jaxproof.load("model")


@pytest.mark.slow(tiny=True)
def test_a_run_keeps_the_other_tensors_without_its_start(tmp_path):
    original = write_model()
    config = tiny_config(tmp_path, checkpoint={"keep": 1}) | {"model": str(tmp_path / "model")}
    assert_whole(jaxproof.train(config).export, original)
    shutil.rmtree("model")
    # This prunes the checkpoint that it resumes from.
    assert_whole(jaxproof.train(config | {"train": {"steps": 8, "batch_size": 4}}).export, original)
    jaxproof.export("run", "export")
    assert_whole("export", original)

    (stored,) = Path("run/checkpoints").glob("*/other_tensors/*")
    flip(stored)
    with pytest.raises(JaxproofError, match=f"{stored.name} has changed"):
        jaxproof.export("run", "damaged")


@pytest.mark.slow(tiny=True)
def test_lora_leaves_the_other_tensors_in_its_base(tmp_path):
    original = write_model()
    config = tiny_config(tmp_path, lora={"rank": 2}) | {"model": str(tmp_path / "model")}
    adapter = jaxproof.train(config).export
    assert not list(Path("run/checkpoints").glob("*/other_tensors"))
    for number, source in enumerate(["run", adapter, jaxproof.load(adapter)]):
        jaxproof.export(source, f"merged-{number}", merge=True)
        assert_whole(f"merged-{number}", original)

    path = adapter / "adapter_model.safetensors"
    vision = "base_model.model.model.vision_tower.transformer.layers.0.attention.q_proj"
    save_file(load_file(path) | {f"{vision}.lora_B.weight": np.ones((3, 2))}, path)
    with pytest.raises(InputError, match="outside the text model"):
        jaxproof.load(adapter)


@pytest.mark.parametrize(
    ("outer", "inner", "is_tied"),
    [(None, None, False), (True, False, False), (None, True, True), (False, True, False)],
)
def test_both_levels_of_an_export_say_whether_it_is_tied(outer, inner, is_tied):
    def tying(value):
        return {} if value is None else {"tie_word_embeddings": value}

    config = CONFIG | tying(outer) | {"text_config": TEXT | tying(inner)}
    exported = parse_config(config, "config.json").exported_config()
    assert exported["tie_word_embeddings"] is is_tied
    assert exported["text_config"]["tie_word_embeddings"] is is_tied


def test_overrides_and_token_ids_reach_the_text_model():
    config = CONFIG | {"eos_token_id": [1, 9], "text_config": TEXT | {"eos_token_id": 1}}
    model = parse_config(config, "config.json")
    assert model.to_config()["eos_token_id"] == [1, 9]
    changed = apply_model_overrides(model, {"rope_theta": 50, "eos_token_id": 7})
    exported = changed.exported_config("float16")
    assert exported["eos_token_id"] == exported["text_config"]["eos_token_id"] == 7
    assert exported["dtype"] == exported["text_config"]["dtype"] == "float16"
    assert exported["text_config"]["rope_theta"] == 50


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"text_config": None}, "text_config: should be a mapping"),
        ({"text_config": {"model_type": "mistral4"}}, "mistral or ministral3, got 'mistral4'"),
        ({"quantization_config": {"quant_method": "fp8"}}, "quantized weights"),
        ({"is_causal": False}, "is_causal"),
        (
            {"model_type": "gemma3", "text_config": {"final_logit_softcapping": 30}},
            "final_logit_softcapping: transformers ignores it within gemma3",
        ),
    ],
)
def test_what_we_cant_honor_is_refused_by_name(settings, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse_config(CONFIG | settings, "config.json")


def test_a_template_that_only_the_processor_has_reaches_the_tokenizer():
    companions = {"chat_template.json": b'{"chat_template": "[INST]"}'}
    assets = ModelAssets(parse_config(CONFIG, "the model"), companions)
    assert assets.tokenizer_files()["chat_template.jinja"] == b"[INST]"
    assert assets.with_chat_template("own").tokenizer_files()["chat_template.jinja"] == b"own"


def test_from_scratch_names_the_text_family():
    with pytest.raises(InputError, match="Use gemma3_text"):
        parse_sizes({"family": "gemma3"})
