"""What Qwen3.5 and Gemma 4 store and we don't train reaches an export as it was."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import jaxproof
from helpers import GEMMA4, QWEN35, tiny_config
from jaxproof.convert.export.writing import export_to
from jaxproof.convert.loading import from_scratch
from jaxproof.proofs.support import assert_identical

SCALE = "model.layers.0.layer_scalar"


def write_model(folder, sizes, extra, prefix="model."):
    export_to(from_scratch(sizes, seed=0), folder)
    tensors = load_file(folder / "model.safetensors") | extra
    stored = {name.replace("model.", prefix): tensor for name, tensor in tensors.items()}
    save_file(stored, folder / "model.safetensors")
    return tensors


def test_qwen_keeps_its_draft_head_and_is_read_with_its_wrappers_prefix(tmp_path):
    extra = {"mtp.fc.weight": np.eye(2, dtype="f")}
    tensors = write_model(tmp_path / "model", QWEN35, extra, prefix="model.language_model.")
    jaxproof.export("model", "export")
    assert_identical(load_file("export/model.safetensors"), tensors)


@pytest.mark.slow(tiny=True)
def test_gemma_resumes_to_the_bit_and_keeps_its_constants_and_unused_projections(tmp_path):
    extra = {SCALE: np.float32([0.7]), "model.layers.1.self_attn.k_norm.weight": np.ones(8, "f")}
    start = write_model(tmp_path / "model", GEMMA4, extra)

    def train(name, steps):
        decay = {"weight_decay": 0.5, "weight_decay_on": "all"}
        sections = {"optimizer": decay, "train": {"steps": steps}, "data": {"validation": None}}
        config = tiny_config(tmp_path, output=name, mesh={"tensor": 2}, **sections)
        return load_file(jaxproof.train(config | {"model": "model"}).export / "model.safetensors")

    whole, _ = train("whole", 4), train("resumed", 2)
    shutil.rmtree("model")
    assert_identical(train("resumed", 4), whole)
    assert {name for name in start if (whole[name] == start[name]).all()} == {
        *extra,
        "model.layers.1.layer_scalar",
    }
