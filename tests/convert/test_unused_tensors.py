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

GEMMA_EXTRA = {
    "model.layers.0.layer_scalar": np.float32([0.7]),
    "model.layers.1.self_attn.k_norm.weight": np.ones(8, "f"),
}
QWEN_EXTRA = {"mtp.fc.weight": np.eye(2, dtype="f")}


def write_model(folder, sizes, extra, prefix="model."):
    export_to(from_scratch(sizes, seed=0), folder)
    tensors = load_file(folder / "model.safetensors") | extra
    stored = {name.replace("model.", prefix): tensor for name, tensor in tensors.items()}
    save_file(stored, folder / "model.safetensors")
    return tensors


def test_qwen_keeps_its_draft_head_and_is_read_with_its_wrappers_prefix(tmp_path):
    tensors = write_model(tmp_path / "model", QWEN35, QWEN_EXTRA, prefix="model.language_model.")
    jaxproof.export("model", "export")
    assert_identical(load_file("export/model.safetensors"), tensors)


@pytest.mark.slow(tiny=True)
@pytest.mark.parametrize(
    ("sizes", "extra", "constants"),
    [(GEMMA4, GEMMA_EXTRA, {"model.layers.1.layer_scalar"}), (QWEN35, QWEN_EXTRA, set())],
    ids=["gemma4", "qwen3_5"],
)
def test_a_run_resumes_to_the_bit_and_keeps_what_it_does_not_train(
    sizes, extra, constants, tmp_path
):
    start = write_model(tmp_path / "model", sizes, extra)

    def train(name, steps):
        decay = {"weight_decay": 0.5, "weight_decay_on": "all"}
        sections = {"optimizer": decay, "train": {"steps": steps}, "data": {"validation": None}}
        config = tiny_config(tmp_path, output=name, mesh={"tensor": 2}, **sections)
        return load_file(jaxproof.train(config | {"model": "model"}).export / "model.safetensors")

    whole, _ = train("whole", 4), train("resumed", 2)
    shutil.rmtree("model")
    assert_identical(train("resumed", 4), whole)
    assert {name for name in start if (whole[name] == start[name]).all()} == {*extra, *constants}
