"""QLoRA's runs, and what comes of them. test_against_bitsandbytes.py checks the values."""

import json
import shutil
from dataclasses import replace

import jax
import numpy as np
import pytest
from generation_helpers import greedy

import jaxproof
from helpers import LLAMA, ROOT, edit_json, outcome, read_lines, scratch_model, tiny_config
from jaxproof.checkpoint.store import Checkpoint
from jaxproof.convert.families import apply_model_overrides, parse_config, parse_sizes
from jaxproof.convert.quantization import expected_in_nf4
from jaxproof.convert.tensor_files import open_tensors
from jaxproof.io.errors import InputError
from jaxproof.models.decoding import CachedDecoder
from jaxproof.models.generation import Generator
from jaxproof.training.configure import load_config
from jaxproof.training.workloads import workload_on

pytestmark = pytest.mark.slow(tiny=True)

TOKENS = np.random.RandomState(0).randint(40, size=(2, 8))
QLORA = {"rank": 2, "quantize": "nf4"}
NF4 = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}


def train(folder, base, lora=QLORA, **settings):
    folder.mkdir(exist_ok=True)
    config = tiny_config(folder, model=str(base), lora=lora, train=settings)
    return jaxproof.train(config, devices=jax.devices()[:1]).output


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return scratch_model(tmp_path_factory.mktemp("base"), LLAMA | {"initializer_range": 0.2})


@pytest.fixture(scope="module")
def run(base, tmp_path_factory):
    return train(tmp_path_factory.mktemp("qlora"), base)


def test_a_resumed_run_equals_an_unbroken_one(base, run, tmp_path):
    train(tmp_path, base, steps=2)
    resumed = train(tmp_path, base, {"rank": 2})  # It keeps to NF4 without being told again.
    assert outcome(resumed)["metrics.jsonl"] == outcome(run)["metrics.jsonl"]
    theirs, ours = (Checkpoint(each / "checkpoints/step-4") for each in (run, resumed))
    assert ours.state == theirs.state


def test_a_run_from_an_adapter_that_peft_trained_resumes(run, tmp_path):
    ours = shutil.ignore_patterns("jaxproof*.json")
    adapter = shutil.copytree(run / "hf", tmp_path / "peft", ignore=ours)
    train(tmp_path, adapter, steps=2)
    assert (train(tmp_path, adapter) / "checkpoints/step-4").exists()


def test_an_older_reader_refuses_its_checkpoints_and_adapters(run):
    assert Checkpoint(run / "checkpoints/step-4").format == 4
    notes = json.loads((run / "hf/jaxproof_adapter.json").read_text())
    assert (notes["format"], notes["quantize"]) == (2, "nf4")


def test_whatever_comes_of_a_run_is_on_the_base_that_it_trained_on(run, tmp_path):
    validated = read_lines(run / "validation.jsonl")[-1]["loss"]
    assert jaxproof.evaluate(run / "hf").loss == pytest.approx(validated, rel=1e-5)
    assert jaxproof.replay(run, devices=jax.devices()[:1]).first_difference is None

    merged = jaxproof.load(jaxproof.export(run, tmp_path / "merged", merge=True).path)
    assert {t.dtype for t in open_tensors([tmp_path / "merged/model.safetensors"])} == {"float32"}
    model = jaxproof.load(run)
    assert "blocks.mlp.up.weight" not in model.weights
    np.testing.assert_allclose(model.logits(TOKENS), merged.logits(TOKENS), atol=1e-4)
    generators = (Generator(CachedDecoder(m.architecture, m.weights)) for m in (model, merged))
    ours, expected = (greedy(each, [[1, 2, 3]], [6]) for each in generators)
    assert ours[0] == expected[0]
    np.testing.assert_allclose(ours[1], expected[1], atol=1e-4)


@pytest.mark.parametrize(
    ("quantization", "kind"),
    [
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "fp4"),
        (
            {"quant_method": "bitsandbytes", "load_in_8bit": True, "bnb_4bit_quant_type": "nf4"},
            "8-bit",
        ),
        ({"quant_method": "gptq", "bits": 4}, "gptq"),
        ({"quant_method": "awq"}, "awq"),
    ],
)
def test_other_kinds_of_quantization_are_named(quantization, kind):
    with pytest.raises(InputError, match=rf"quantized weights \({kind}\) can't be read"):
        parse_sizes(LLAMA | {"quantization_config": quantization})


def test_floats_under_a_config_that_says_nf4_are_refused(base, tmp_path):
    stale = shutil.copytree(base, tmp_path / "stale")
    edit_json(stale / "config.json", quantization_config=NF4)
    with pytest.raises(InputError, match="Delete quantization_config"):
        jaxproof.load(stale)


def test_a_quantization_config_in_a_run_points_to_lora_quantize():
    settings = {"quantization_config": NF4}
    with pytest.raises(InputError, match=r"lora\.quantize"):
        apply_model_overrides(parse_sizes(LLAMA), settings)
    with pytest.raises(InputError, match=r"lora\.quantize"):
        parse_sizes(LLAMA | settings)


@pytest.mark.parametrize(
    ("pattern", "unquantized"),
    [
        ("language_model.model.layers.1.mlp", 1),  # As Unsloth's Gemma 3 has it.
        ("model.language_model.layers.1.mlp", 1),
        (r".*layers\.1\.", 1),
        ("1.mlp.up", 0),
        ("proj", None),
    ],
)
def test_a_plan_finds_the_skipped_modules(pattern, unquantized):
    text = {key: value for key, value in LLAMA.items() if key != "family"}
    stored = NF4 | {"llm_int8_skip_modules": [pattern]}
    config = {"model_type": "mistral3", "text_config": text, "quantization_config": stored}
    expected = expected_in_nf4(parse_config(config, "config.json"))
    assert expected.get("blocks.mlp.up.weight") == unquantized


@pytest.mark.parametrize("unroll", [False, True])
def test_the_step_holds_few_dequantized_matrices_at_once(tmp_path, unroll):
    """Neither for the backward pass, nor ahead of the loop over layers or over micro-batches."""
    if unroll and jax.__version_info__ < (0, 7):
        pytest.skip("This XLA drops a CPU's barriers, and then merges the two dequantizations.")
    sizes = LLAMA | {"hidden_size": 256, "intermediate_size": 2048, "num_hidden_layers": 4}
    settings = {"micro_batch_size": 1, "rematerialize": False, "unroll": unroll}
    lora = QLORA | {"targets": ["q_proj"]}
    config = load_config(tiny_config(tmp_path, model=sizes, lora=lora, train=settings))
    step = workload_on(config, None).step
    step = replace(step, sharding=step.sharding.over(jax.devices()[:1]))
    one_matrix = 256 * 2048 * 4  # Of 12.
    assert step.lower(2, 8).compile().memory_analysis().temp_size_in_bytes < 6 * one_matrix


def test_a_plan_offers_qlora_and_llama_8b_then_fits_12_gb():
    config = ROOT / "examples/plans/llama-8b-qlora.yaml"
    assert jaxproof.plan(config, device="RTX-3060", estimate=True).fits
    plain = jaxproof.plan(config, {"lora.quantize": None}, device="RTX-3060", estimate=True)
    assert "--lora.quantize nf4" in [remedy.change for remedy in plain.remedies]
