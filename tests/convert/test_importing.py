import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import jaxproof
from helpers import GPT2, LLAMA, edit_json, scratch_model
from jaxproof.convert.exporting import to_tensors
from jaxproof.errors import InputError
from jaxproof.proofs.support import assert_identical


@pytest.fixture
def gpt2(tmp_path):
    return scratch_model(tmp_path / "gpt2", GPT2)


def rewrite(folder, change):
    original = load_file(folder / "model.safetensors")
    save_file(change(dict(original)), folder / "model.safetensors")
    return original


def refusal(folder):
    with pytest.raises(InputError) as raised:
        jaxproof.load(folder)
    return str(raised.value)


@pytest.mark.parametrize(
    "change",
    [
        lambda t: {name.removeprefix("transformer."): value for name, value in t.items()},
        lambda t: t | {"transformer.h.0.attn.bias": np.ones((1, 1, 4, 4), bool)},
        lambda t: t | {"lm_head.weight": t["transformer.wte.weight"].copy()},
        lambda t: {name.replace("transformer.wte", "lm_head"): value for name, value in t.items()},
    ],
    ids=["no prefix", "old buffer", "tied twice", "tied as the head"],
)
def test_other_ways_of_saving_the_same_model(gpt2, change):
    original = rewrite(gpt2, change)
    assert_identical(original, to_tensors(jaxproof.load(gpt2)))


def test_tensors_that_dont_fit_are_listed_together(gpt2):
    def damage(tensors):
        del tensors["transformer.ln_f.bias"]
        return tensors | {
            "transformer.wpe.weight": np.zeros((8, 16)),
            "score.weight": np.zeros(2, "f"),
        }

    rewrite(gpt2, damage)
    assert refusal(gpt2).splitlines()[1:] == [
        "  - transformer.wpe.weight has shape [8, 16], but the config implies [32, 16]",
        "  - transformer.ln_f.bias is missing",
        "  - transformer.score.weight is not part of this architecture",
        "  - transformer.wpe.weight is F64, and only F32, BF16, F16 are read",
    ]


def test_a_config_for_another_size_gives_a_short_message(gpt2):
    edit_json(gpt2 / "config.json", n_embd=32)
    assert len(refusal(gpt2).splitlines()) == 10


def test_a_head_that_is_not_really_tied_is_not_dropped(gpt2):
    rewrite(gpt2, lambda t: t | {"lm_head.weight": t["transformer.wte.weight"] + 1})
    assert "lm_head.weight differs from transformer.wte.weight" in refusal(gpt2)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-10]), "is cut short"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS"),
        (lambda path: path.rename(path.with_name("pytorch_model.bin")), "Only safetensors"),
        (lambda path: path.with_name("config.json").unlink(), "has no config.json"),
        (lambda path: path.with_name("config.json").write_text("{"), "is not valid JSON"),
    ],
)
def test_a_broken_file_is_named(gpt2, damage, message):
    damage(gpt2 / "model.safetensors")
    assert message in refusal(gpt2)


def test_a_missing_shard_is_named(gpt2):
    (gpt2 / "model.safetensors").rename(gpt2 / "one.safetensors")
    index = {"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}}
    (gpt2 / "model.safetensors.index.json").write_text(json.dumps(index))
    assert "has no two.safetensors" in refusal(gpt2)


@pytest.mark.parametrize(
    ("sizes", "setting", "message"),
    [
        (GPT2, {"model_type": "bert"}, "'bert' is not supported. Known: gpt2, llama"),
        (GPT2, {"add_cross_attention": True}, "add_cross_attention"),
        (GPT2, {"activation_function": "mish"}, "activation_function"),
        (GPT2, {"n_head": 3}, "n_embd (16) is not a multiple of n_head (3)"),
        (LLAMA, {"quantization_config": {"bits": 4}}, "quantized weights"),
        (LLAMA, {"rope_scaling": {"type": "yarn", "factor": 2}}, "got 'yarn'"),
        (LLAMA, {"rope_scaling": {"type": "linear"}}, "linear scaling needs factor"),
        (LLAMA, {"rope_scaling": {"factor": 2}}, "rope_scaling.rope_type: is required"),
        (LLAMA, {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
    ],
)
def test_a_setting_that_we_cant_honour_is_refused_by_name(tmp_path, sizes, setting, message):
    folder = scratch_model(tmp_path / "model", sizes)
    edit_json(folder / "config.json", **setting)
    assert message in refusal(folder)


@pytest.mark.parametrize(
    ("tokens", "message"),
    [
        ([1, 2], r"shape \[batch, position\]"),
        ([[1.0]], "should be integers"),
        ([[1, 40]], "Token id 40 is outside"),
        ([[-1]], "Token id -1 is outside"),
        ([[0] * 33], "33 positions"),
    ],
)
def test_logits_refuses_what_jax_would_silently_accept(gpt2, tokens, message):
    with pytest.raises(InputError, match=message):
        jaxproof.load(gpt2).logits(tokens)
