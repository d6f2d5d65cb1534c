import json
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import jaxproof
from helpers import GPT2, LLAMA, edit_json, scratch_model
from jaxproof.convert.export.writing import to_tensors
from jaxproof.convert.mismatches import mismatch_table
from jaxproof.convert.tensor_files import open_tensors, write_file
from jaxproof.convert.tensors import FLOAT_TYPES
from jaxproof.io.errors import InputError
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
            "transformer.ln_f.weight": np.zeros(16, np.int8),
            "wte.weight": tensors["transformer.wte.weight"],
        }

    rewrite(gpt2, damage)
    assert refusal(gpt2).splitlines()[1:] == [
        "  - transformer.wpe.weight has shape [8, 16], but the config implies [32, 16]",
        "  - transformer.ln_f.bias is missing",
        "  - transformer.score.weight is not part of this architecture",
        "  - transformer.ln_f.weight holds int8, not floats; quantized weights can't be read",
        "  - transformer.wte.weight is stored more than once",
    ]


def test_a_config_for_another_size_gives_a_short_message(gpt2):
    edit_json(gpt2 / "config.json", n_embd=32, n_layer=30)
    lines = refusal(gpt2).splitlines()
    assert len(lines) == 10
    assert "  - transformer.h.{0..1}.ln_1.bias has shape [16], but the config implies [32]" in lines
    assert "  - transformer.h.{2..29}.ln_1.weight is missing" in lines
    assert lines[-1] == "  ... and 20 more"


def test_layers_are_folded_only_where_they_agree():
    lines = [f"h.{layer}.w is missing" for layer in (10, 0, 1, 2, 7)] + ["h.3.b is missing"]
    table = mismatch_table("Title", lines)
    assert table == "Title\n  - h.{0..2,7,10}.w is missing\n  - h.3.b is missing"


@pytest.mark.slow(tiny=True)
@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_any_float_type_loads(gpt2, dtype):
    tensors = open_tensors([gpt2 / "model.safetensors"])
    values = {each.name: each.read().astype(dtype).astype("f") for each in tensors}
    rewrite(gpt2, lambda _: values)
    expected = jaxproof.load(gpt2).logits([[1, 2, 3]])
    tensors = [replace(each, dtype=dtype, read=values[each.name].copy) for each in tensors]
    write_file(gpt2 / "model.safetensors", tensors)
    np.testing.assert_allclose(jaxproof.load(gpt2).logits([[1, 2, 3]]), expected, atol=1e-6)


def test_a_head_that_is_not_really_tied_is_not_dropped(gpt2):
    rewrite(gpt2, lambda t: t | {"lm_head.weight": t["transformer.wte.weight"] + 1})
    assert "lm_head.weight differs from transformer.wte.weight" in refusal(gpt2)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-10]), "is cut short"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS"),
        (lambda path: path.rename(path.with_name("pytorch_model.bin")), "that torch.save wrote"),
        (lambda path: path.unlink(), "has no weights: none of model.safetensors, "),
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
        (LLAMA, {"rope_scaling": {"type": "su2", "factor": 2}}, "got 'su2'"),
        (LLAMA, {"rope_scaling": {"type": "linear"}}, "linear scaling needs factor"),
        (LLAMA, {"rope_scaling": {"factor": 2}}, "rope_scaling.rope_type: is required"),
        (LLAMA, {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
    ],
)
def test_a_setting_that_we_cant_honor_is_refused_by_name(tmp_path, sizes, setting, message):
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
