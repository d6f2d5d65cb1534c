"""How each family reads a config. `test_parity.py` holds the results against torch."""

import json
import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from transformers import AutoConfig

import jaxproof
from helpers import LLAMA, ROOT, tiny_config, write_ids
from jaxproof.compat import normalize_hf_config
from jaxproof.convert import layout
from jaxproof.convert.adapters import choose_saved
from jaxproof.convert.families import (
    FAMILIES,
    TOKEN_IDS,
    apply_model_overrides,
    config_differences,
    parse_config,
)
from jaxproof.io.errors import InputError
from jaxproof.models.initialization import random_weights
from jaxproof.models.specs import Dropout
from jaxproof.proofs import strategies

PUBLISHED = yaml.safe_load(Path(__file__).with_name("published.yaml").read_text())
ORIGINAL = "original_max_position_embeddings"
FACTORS = {"short_factor": [1, 2], "long_factor": [3, 4]}


def tiny(family, **settings):
    sizes = {key: value for key, value in LLAMA.items() if key != "family"}
    return parse_config(sizes | settings | {"model_type": family}, "config.json")


def through_transformers(config):
    """The config.json that transformers writes, having read this one."""
    Path("config.json").write_text(json.dumps(config))
    return AutoConfig.from_pretrained(".").to_dict() | {"_name_or_path": None}


def test_every_family_is_in_the_proofs_and_the_docs():
    assert list(strategies.FAMILIES) == list(FAMILIES)
    page = (ROOT / "docs" / "models.md").read_text()
    table = page.partition("\n## Families\n")[2].partition("\n#")[0]
    assert re.findall(r"^\| `(\w+)`", table, re.M) == ["model_type", *FAMILIES]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_defaults_are_those_of_transformers(family):
    bare = {"model_type": family}
    filled = through_transformers(bare)
    assert (
        parse_config(bare, "bare").architecture() == parse_config(filled, "filled").architecture()
    )


def nulls(config):
    return {key for key, value in config.items() if value is None}


@pytest.mark.parametrize("family", FAMILIES)
def test_an_export_adds_no_null_and_keeps_those_that_it_was_given(family):
    bare = parse_config({"model_type": family}, "bare")
    assert nulls(bare.to_config()) == nulls(apply_model_overrides(bare, {}).to_config()) == set()
    filled = through_transformers({"model_type": family, "architectures": [bare.torch_class]})
    exported = parse_config(filled, "filled").to_config()
    assert nulls(exported) <= nulls(filled) <= {*nulls(exported), *bare.omitted_if_none}


@pytest.mark.parametrize(
    ("family", "key"),
    [("llama", "head_dim"), ("llama", "rope_scaling"), ("mistral", "sliding_window")],
)
def test_a_null_of_the_source_stays(family, key):
    assert nulls(tiny(family, **{key: None}).to_config()) == {key}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_missing_token_is_null_only_where_transformers_would_give_it_an_id(family):
    bare = parse_config({"model_type": family}, "bare")
    defaults = through_transformers(bare.to_config())
    exported = bare.with_token_ids(dict.fromkeys(TOKEN_IDS)).to_config()
    assert nulls(exported) == {name for name in TOKEN_IDS if defaults.get(name) is not None}
    assert nulls(tiny(family, pad_token_id=3).with_token_ids({"pad_token_id": None}).to_config())


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_config(name):
    config = PUBLISHED[name]["config"]
    if config.get("rope_scaling") == {"type": "longrope"}:
        factors = {"short_factor": [1.05] * 48, "long_factor": [2.5] * 48}
        config = config | {"rope_scaling": {"type": "longrope", **factors}}
    settings = parse_config(config, name)
    architecture, exported = settings.architecture(), settings.exported_config()
    sizes = [math.prod(axes.values()) for axes in architecture.weight_axes().values()]
    assert sum(sizes) == PUBLISHED[name]["parameters"]
    assert architecture.max_positions == PUBLISHED[name]["positions"]
    assert apply_model_overrides(settings, {}).exported_config() == exported
    assert nulls(exported) <= nulls(config)
    assert parse_config(through_transformers(exported), name).architecture() == architecture
    read = [through_transformers(each) for each in (config, exported)]
    before, after = (normalize_hf_config(each.get("text_config", each)) for each in read)
    assert before["rope"] == after["rope"]


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [
        ("olmoe", {}, "Known: gpt2, llama, gpt_neox, mistral, qwen2, qwen3, gemma, gemma2"),
        ("mixtral", {"router_jitter_noise": 0.01}, "router_jitter_noise: noise on the router"),
        ("mixtral", {"num_experts_per_tok": 9}, "is more than the 8 experts"),
        ("mixtral", {"quantization_config": {"quant_method": "mxfp4"}}, "quantized weights"),
        ("gpt_oss", {"quantization_config": {"quant_method": "gptq"}}, "quantized weights"),
        ("gpt_oss", {"rope_scaling": None}, "null means YaRN to transformers 5"),
        ("gpt_oss", {"swiglu_limit": 5}, "swiglu_limit: must be 7.0"),
        ("llama", {"rope_scaling": {"rope_type": "proportional"}}, "got 'proportional'"),
        ("llama", {"rope_scaling": {"type": "yarn"}}, "yarn scaling needs factor"),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": None}}, "needs factor"),
        ("llama", {"is_causal": False}, "is_causal"),
        ("llama", {"per_layer_config": {"0": {"head_dim": 2}}}, "per_layer_config"),
        ("llama", {"head_dim": 5}, "even head_dim"),
        ("gpt_neox", {"rope_theta": 50}, "rope_theta: GPT-NeoX uses rotary_emb_base"),
        ("gpt_neox", {"hidden_size": 18}, "hidden_size (18) is not a multiple"),
        ("mistral", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("mistral", {"layer_types": ["full_attention"]}, "1 entries for 2 layers"),
        ("qwen2", {"layer_types": ["sliding_attention"] * 2}, "no sliding_window is in use"),
        ("qwen3", {"layer_types": ["linear_attention"] * 2}, "got 'linear_attention'"),
        ("gemma2", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3_text", {"rope_parameters": {"rope_theta": 5}}, "its keys are full_attention"),
        (
            "gemma3_text",
            {"rope_parameters": {"sliding_attention": {"rope_type": "linear", "factor": 2}}},
            "rope_parameters.sliding_attention",
        ),
        (
            "gemma3_text",
            {"rope_scaling": {"rope_type": "yarn", "factor": 2, "truncate": False}},
            "rope_scaling.truncate",
        ),
        ("phi", {"partial_rotary_factor": 0.75}, "even size, and gives 3"),
        ("phi", {"partial_rotary_factor": 0.1}, "leaves nothing"),
        ("phi3", {"rope_scaling": {"type": "linear", "factor": 2}}, "only longrope"),
        ("phi3", {"head_dim": 8, "rope_scaling": {"type": "su", **FACTORS}}, "need 4 values"),
        ("smollm3", {"no_rope_layers": [1]}, "no_rope_layers has 1 entries for 2 layers"),
        ("olmo2", {"rope_scaling": {"type": "yarn", "factor": 2}}, "only linear or dynamic"),
        ("olmo3", {"rope_theta": 1e4}, "rope_theta: must be 500000"),
        (
            "olmo3",
            {"rope_parameters": {"sliding_attention": {"rope_theta": 1e4}}},
            "sliding_attention.rope_theta: must be 500000",
        ),
        ("qwen3_5_text", {"linear_num_value_heads": 24}, "(24) is not a multiple of the 16 key"),
        ("qwen3_5_text", {"layer_types": ["linear_attention"]}, "1 entries for 2 layers"),
        ("gemma4_text", {"num_kv_shared_layers": 1}, "leaves no full layer with its own KV"),
        ("gemma4_text", {"enable_moe_block": True}, "needs moe_intermediate_size"),
        ("gemma4_text", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ("gemma4_text", {"per_layer_config": {"0": {"head_dim": 2}}}, "per_layer_config: may only"),
        ("gemma4_text", {"per_layer_config": {"x": {}}}, "per_layer_config: may only"),
        ("granite", {"logits_scaling": 0}, "logits_scaling"),
        (
            "ministral3",
            {"rope_scaling": {"rope_type": "yarn", "factor": 2, ORIGINAL: 8}},
            "llama_4_scaling_beta: is required",
        ),
    ],
)
def test_what_we_cant_honor_is_refused_by_name(family, settings, message):
    with pytest.raises(InputError, match=re.escape(message)):
        tiny(family, **settings)


@pytest.mark.parametrize(
    ("name", "settings", "nearest"),
    [
        ("mistral4", {}, "mistral"),
        ("qwen2_moe", {}, "qwen2"),
        ("qwen3_5_moe", {}, "qwen3_5_text"),
        ("gemma3n", {}, "gemma3_text"),
        ("gemma4_unified", {}, "gemma4_text"),
        ("granitemoehybrid", {}, "granite"),
        ("olmo", {}, "olmo2"),
        ("llava", {"text_config": {"model_type": "qwen2"}}, "qwen2"),
        ("exaone4", {"rms_norm_eps": 1e-5}, "llama"),
        ("bert", {}, None),
        (None, {}, None),
    ],
)
def test_an_unsupported_family_is_told_the_nearest(name, settings, nearest):
    hint = f" The nearest that is supported is {nearest}." if nearest else ""
    with pytest.raises(InputError, match=re.escape(f"{name!r} is not supported.{hint} Known:")):
        parse_config({"model_type": name, **settings}, "config.json")


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("gpt_neox", Dropout(embedding=0.2, attention=0.1, residual=0.2)),
        ("phi", Dropout(embedding=0.3, attention=0.1, residual=0.4)),
        ("phi3", Dropout(attention=0.1, residual=0.4)),
        ("gemma3_text", Dropout(attention=0.1)),
    ],
)
def test_dropout_is_where_transformers_has_it(family, expected):
    rates = {"attention_dropout": 0.1, "hidden_dropout": 0.2, "embd_pdrop": 0.3, "resid_pdrop": 0.4}
    assert tiny(family, **rates).architecture().dropout == expected


@pytest.mark.parametrize(
    ("scaling", "positions"),
    [
        ({"rope_type": "linear", "factor": 2}, 64),
        ({"rope_type": "dynamic", "factor": 3}, 96),
        ({"rope_type": "yarn", "factor": 4, ORIGINAL: 24}, 96),
        ({"rope_type": "llama3", "factor": 2, "low_freq_factor": 1, "high_freq_factor": 4}, 64),
        ({"rope_type": "longrope", "factor": 4, **FACTORS}, 128),
    ],
)
@pytest.mark.parametrize("family", ["llama", "qwen2", "gemma3_text"])
def test_a_scaling_makes_room_for_longer_sequences(family, scaling, positions):
    longer = apply_model_overrides(tiny(family, head_dim=4), {"rope_scaling": scaling})
    assert longer.architecture().max_positions == positions
    assert parse_config(longer.to_config(), "export").architecture() == longer.architecture()


def test_overrides_in_a_familys_own_terms():
    neox = tiny("gpt_neox", rotary_pct=0.5)
    changed = apply_model_overrides(neox, {"rotary_emb_base": 50})
    assert changed.architecture().rotary.theta == changed.to_config()["rotary_emb_base"] == 50
    assert config_differences(changed, neox) == [
        "rotary_emb_base is 50.0, but the weights have 10000.0"
    ]

    scaling = {"type": "longrope", ORIGINAL: 32, **FACTORS}
    phi3 = apply_model_overrides(
        tiny("phi3"), {"rope_scaling": scaling, "max_position_embeddings": 128}
    )
    assert phi3.to_config()[ORIGINAL] == 32
    assert phi3.to_config()["rope_scaling"] == {"type": "longrope", **FACTORS}


def test_an_adapter_can_not_save_a_convolution():
    with pytest.raises(InputError, match="conv1d is not one of the embeddings or norms"):
        choose_saved(tiny("qwen3_5_text"), ["conv1d"])


def test_a_new_scaling_keeps_multimodal_rope():
    qwen = parse_config(PUBLISHED["Qwen3.5 0.8B"]["config"], "config.json")
    longer = apply_model_overrides(qwen, {"rope_scaling": {"rope_type": "yarn", "factor": 2}})
    rope = longer.exported_config()["text_config"]["rope_parameters"]
    assert (rope["rope_type"], rope["mrope_section"]) == ("yarn", [11, 11, 10])


def test_ministral3_is_exported_in_the_only_spelling_that_it_has():
    exported = apply_model_overrides(tiny("ministral3"), {"rope_theta": 50}).exported_config()
    assert exported["rope_parameters"]["rope_theta"] == 50
    assert not exported.keys() & {"rope_theta", "rope_scaling"}


@pytest.mark.parametrize("key", ["model_type", "architectures", "torch_dtype"])
def test_an_override_that_an_export_would_undo(key):
    with pytest.raises(InputError, match=f"{key}: follows from the weights"):
        apply_model_overrides(tiny("llama", torch_dtype="float16"), {key: "other"})


@pytest.mark.slow(tiny=True)
def test_gemma_trains_beyond_its_stated_length_and_exports_the_scaling(tmp_path):
    model = LLAMA | {"family": "gemma3_text", "head_dim": 4, "sliding_window": 3}
    model |= {"sliding_window_pattern": 2, "max_position_embeddings": 8}
    scaling = {"rope_type": "yarn", "factor": 2.0}
    overrides = {"rope_scaling": scaling}
    config = tiny_config(tmp_path, model_overrides=overrides, data={"seq_len": 16}) | {
        "model": model
    }
    write_ids(config["data"]["train"], [[(n + 3 * i) % 32 for i in range(16)] for n in range(12)])
    result = jaxproof.train(config)
    assert result.validation_after < result.validation_before
    exported = json.loads((result.export / "config.json").read_text())
    assert exported["rope_scaling"] == scaling | {ORIGINAL: 8}


@pytest.mark.parametrize(("family", "weight"), [("qwen3", 1), ("gemma3_text", 0)])
def test_new_norms_leave_their_input_at_unit_scale(family, weight):
    weights = random_weights(tiny(family).architecture(), deviation=0.02, seed=0)
    assert {float(x) for name, w in weights if "norm" in name for x in w.flat} == {weight}


@pytest.mark.parametrize("trailing", [(), (3,)])
def test_neox_takes_turns_by_head_whatever_follows_the_rows(trailing):
    link = next(link for link in layout.tensor_links(tiny("gpt_neox")) if len(link.weights) == 3)
    link = replace(link, tensors=link.tensors[:1], stacked=False)
    rows = np.arange(48).reshape(4, 3, 4)  # Head, then query, key or value, then row.
    tensor = np.multiply.outer(rows.ravel(), np.ones(trailing))
    parts = [part for _, part in link.to_weights([tensor])]
    for index, part in enumerate(parts):
        np.testing.assert_array_equal(part, tensor[rows[:, index].ravel()])
    np.testing.assert_array_equal(dict(link.to_tensors(parts))[link.tensors[0]], tensor)
