"""QLoRA and pre-quantized checkpoints, beside transformers, PEFT and bitsandbytes on torch."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import jaxproof
from helpers import GPT2, LLAMA, edit_json, scratch_model, tiny_config
from jaxproof.config.schema import LoraConfig
from jaxproof.convert import in_memory, nf4
from jaxproof.convert.adapters import Adapter, lora_from_config
from jaxproof.convert.export.destinations import MARKER
from jaxproof.convert.export.writing import export_model
from jaxproof.convert.loading import open_source
from jaxproof.data.packing import Batch
from jaxproof.distributed.sharding import Sharding
from jaxproof.io.errors import InputError
from jaxproof.matrix.runners.environment import Command
from jaxproof.models.nf4 import VALUES
from jaxproof.training.configure import load_config
from jaxproof.training.job import prepare
from jaxproof.training.state import trained_weights

pytestmark = pytest.mark.slow(tiny=True)

TOKENS = np.random.RandomState(0).randint(40, size=(4, 8)).astype(np.int32)
WIDE = LLAMA | {"hidden_size": 64, "intermediate_size": 192, "num_hidden_layers": 3}
SIZES = {
    "llama": WIDE,
    "dynamic": WIDE,
    # In these, blocks run on from row to row, and from one part of a fused tensor to the next.
    "gpt2": GPT2 | {"n_embd": 12},
    "gpt_neox": {key: value for key, value in LLAMA.items() if key != "num_key_value_heads"}
    | {"family": "gpt_neox", "hidden_size": 24, "num_attention_heads": 2},
    "phi3": LLAMA | {"family": "phi3", "intermediate_size": 21, "pad_token_id": 0},
    # It has two groups of layers, and a projection outside them.
    "gemma4": LLAMA
    | {"family": "gemma4_text", "layer_types": ["sliding_attention", "full_attention"]}
    | {"head_dim": 4, "global_head_dim": 8}
    | {"hidden_size_per_layer_input": 4, "vocab_size_per_layer_input": 40},
    "mixtral": WIDE | {"family": "mixtral", "num_local_experts": 2},
}
# As in Unsloth's repos, but that the LM head is quantized too.
DYNAMIC = {
    "bnb_4bit_use_double_quant": True,
    "bnb_4bit_quant_storage": "float32",
    "llm_int8_skip_modules": ["model.layers.0.mlp", "model.layers.2.mlp.up_proj", "k_proj"],
}
UP = "model.layers.1.mlp.up_proj.weight"
NO_OFFSET = b'{"quant_type": "nf4", "shape": [192, 64], "blocksize": 64, "nested_blocksize": 256}'


def matrices():
    random = np.random.RandomState(0)
    midpoints = (VALUES[:-1] + VALUES[1:]) / 2
    ties = np.concatenate([np.nextafter(midpoints, np.float32(way)) for way in (-1, 1)])
    ties = np.resize(np.concatenate([[1], midpoints, ties]), 64).astype(np.float32)
    return {
        "several chunks": random.normal(size=(600, 512)).astype("bfloat16"),
        "float16": random.normal(size=(64, 128)).astype("float16"),
        "ties": ties * random.uniform(0.5, 2, (200, 1)).astype(np.float32),
        "zeros and denormals": np.float32([[0], [1e-39], [1e-45]]) * ties,
        "a short block": (ties[:63] * np.float32(0.7)).reshape(7, 9),
    }


@pytest.fixture(scope="module")
def folder(oracle, tmp_path_factory):
    """The cases, with torch's answers from one process, since it is slow to import."""
    root = tmp_path_factory.mktemp("bitsandbytes")
    for case, sizes in SIZES.items():
        base = scratch_model(root / case / "base", sizes | {"initializer_range": 0.2})
        source, random = open_source(str(base)), np.random.RandomState(0)
        lora = lora_from_config(LoraConfig(**lora_of(case)), source.assets.hf_config)
        axes = lora.weight_axes(source.assets.architecture)
        weights = {n: random.normal(0, 0.1, [*a.values()]).astype("f4") for n, a in axes.items()}
        adapted = replace(source, adapter=Adapter(lora, weights, source.location))
        export_model(adapted, root / case / "adapter")
    save_file(matrices(), root / "matrices.safetensors")
    cases = {case: DYNAMIC if case == "dynamic" else {} for case in SIZES}
    (root / "tasks.json").write_text(json.dumps({"cases": cases, "tokens": TOKENS.tolist()}))
    script = Path(__file__).with_name("bnb_run.py")
    eager = {"TORCHDYNAMO_DISABLE": "1"}
    assert oracle.environment.run(Command([script, root], variables=eager)) == 0

    # As PEFT writes an adapter that it trained on that checkpoint.
    shutil.copytree(root / "dynamic/adapter", root / "on_dynamic")
    (root / "on_dynamic/jaxproof_adapter.json").unlink()
    base = str(root / "dynamic/4bit")
    edit_json(root / "on_dynamic/adapter_config.json", base_model_name_or_path=base)
    return root


def lora_of(case):
    targets = ["q_proj", "o_proj"] if case == "mixtral" else None
    return {"rank": 3, "alpha": 7, "targets": targets, "quantize": "nf4"}


def assert_close(found, expected):
    assert np.abs(found - expected).max() <= 1e-4 * np.abs(expected).max()


def layouts(weights):
    return {name: (weight.axes, weight.dtype) for name, weight in weights.items()}


@pytest.mark.parametrize("name", matrices())
def test_codes_and_scales_are_those_of_bitsandbytes_to_the_bit(folder, name):
    theirs, matrix = load_file(folder / "quantized.safetensors"), matrices()[name]
    codes, scales = theirs[f"{name}.codes"], theirs[f"{name}.scales"]
    ours = nf4.quantize(matrix)
    np.testing.assert_equal(ours, nf4.PackedMatrix.from_blocks(codes, scales, matrix.shape))


@pytest.mark.parametrize("case", [case for case in SIZES if case != "dynamic"])
def test_a_base_is_quantized_to_the_checkpoint_that_transformers_saves(folder, case):
    ours = open_source(str(folder / case / "adapter")).base_weights()
    theirs = open_source(str(folder / case / "4bit")).weights()
    ours, theirs = ({n: np.asarray(w) for n, w in nf4.packed(each)} for each in (ours, theirs))
    assert any(name.endswith("attention.key.codes") for name in ours)
    np.testing.assert_equal(ours, theirs)


@pytest.mark.parametrize("case", ["gpt2", "gpt_neox", "phi3"])
def test_the_logits_are_pefts(folder, case):
    expected = load_file(folder / case / "answers.safetensors")["logits"]
    assert_close(jaxproof.load(folder / case / "adapter").logits(TOKENS), expected)


@pytest.mark.parametrize(
    ("case", "mesh", "train"),
    [
        ("llama", {"fsdp": 1}, {"rematerialize": "selective", "unroll": True}),
        ("dynamic", {"fsdp": 2, "tensor": 2}, {"rematerialize": True}),
        ("mixtral", {"expert": 2, "tensor": 2}, {}),  # Half of its MLP is a block and a half.
    ],
)
def test_the_loss_and_the_gradients_are_pefts(folder, tmp_path, case, mesh, train):
    model = folder / "on_dynamic" if case == "dynamic" else folder / case / "adapter"
    lora = lora_of(case) | {"quantize": None}  # It follows from the base, or from the adapter.
    config = tiny_config(tmp_path, model=str(model), lora=lora, mesh=mesh, train=train)
    devices = jax.devices()[: np.prod(list(mesh.values()))]
    job = prepare(load_config(config), Sharding.over(devices))
    step = job.step
    assert job.config.lora.quantize == "nf4"
    assert layouts(job.frozen) == layouts(step.frozen_template)  # What a plan counts.

    weights = trained_weights(job.source, job.assets, step.sharding, step.lora)
    batch = step.split(Batch(TOKENS, np.broadcast_to(np.arange(8) > 0, TOKENS.shape)))
    (loss, _), gradients = jax.jit(step.gradients)(weights, batch, np.uint32(0), job.frozen)
    export_model(job.model(gradients), tmp_path / "gradients")
    found = load_file(tmp_path / "gradients/adapter_model.safetensors") | {"loss": loss}
    expected = load_file(folder / case / "answers.safetensors")
    assert found.keys() == expected.keys() - {"logits"}
    for name in found:
        assert_close(found[name], expected[name])


def test_a_checkpoint_stays_in_4_bits_and_merges_into_floats(folder, tmp_path):
    expected = load_file(folder / "dynamic/answers.safetensors")["logits"]
    model = jaxproof.load(folder / "on_dynamic")
    assert model.weights["blocks.mlp.up.floats"].array.shape == (2, 192, 64)
    assert_close(model.logits(TOKENS), expected)

    jaxproof.export(folder / "on_dynamic", tmp_path / "merged", merge=True)
    jaxproof.export(model, tmp_path / "from_memory", merge=True)
    np.testing.assert_equal(
        *(load_file(tmp_path / name / "model.safetensors") for name in ("merged", "from_memory"))
    )
    assert "quantization_config" not in (tmp_path / "merged/config.json").read_text()
    assert_close(jaxproof.load(tmp_path / "merged").logits(TOKENS), expected)


def test_a_loaded_checkpoint_is_known_by_its_folder(folder):
    base = folder / "dynamic/4bit"
    assert in_memory.reference_to(jaxproof.load(base)) == str(base)


def test_a_checkpoint_with_an_exports_marker_is_not_copied_as_floats(folder, tmp_path):
    base = shutil.copytree(folder / "llama/4bit", tmp_path / "4bit")
    shutil.copy(folder / "llama/base" / MARKER, base)  # As if it came along with the tokenizer.
    config = tiny_config(tmp_path, model=str(base), lora={"rank": 2})
    job = prepare(load_config(config), Sharding.over(jax.devices()[:1]))
    assert job.base.folder == base


def test_a_full_fine_tune_starts_from_the_dequantized_weights(folder, tmp_path, caplog):
    config = tiny_config(tmp_path, model=str(folder / "mixtral/4bit"))
    job = prepare(load_config(config), Sharding.over(jax.devices()[:1]))
    assert "is stored in 4 bits" in caplog.text
    found = trained_weights(job.source, job.assets, job.step.sharding, None)
    for name, expected in open_source(str(folder / "mixtral/rounded")).weights():
        np.testing.assert_array_equal(found[name].array, expected)


@pytest.mark.parametrize(
    ("suffix", "value", "message"),
    [
        (".absmax", None, "absmax is missing"),
        (".absmax", np.zeros(3, np.float32), r"doesn't fit an NF4 matrix of \[192, 64\]"),
        (".quant_map", VALUES[::-1].copy(), "is not NF4's table"),
        (".quant_state.bitsandbytes__nf4", np.zeros(3, np.uint8), "doesn't describe a matrix"),
        (".quant_state.bitsandbytes__nf4", np.frombuffer(NO_OFFSET, "u1"), "doesn't describe"),
        (".quant_state.bitsandbytes__nf4", None, "holds uint8, not floats"),
    ],
)
def test_a_damaged_checkpoint_is_named(folder, tmp_path, suffix, value, message):
    shutil.copy(folder / "llama/4bit/config.json", tmp_path)
    tensors = load_file(folder / "llama/4bit/model.safetensors") | {UP + suffix: value}
    kept = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    save_file(kept, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=message):
        jaxproof.load(tmp_path)
