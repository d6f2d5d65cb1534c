from pathlib import Path

import pytest

from jaxproof.convert.families import parse_config
from jaxproof.io import files
from jaxproof.io.errors import InputError
from jaxproof.io.yaml_files import read_yaml
from jaxproof.levanter import models


def config_of(text):
    Path("run.yaml").write_text(text)
    document = read_yaml(Path("run.yaml"))
    size = models.vocab_size(document, "run.yaml")
    config = models.parse_model(models.model_section(document, "run.yaml"), "run.yaml").to_config()
    return config | ({"vocab_size": size} if size else {})


def test_a_file_of_2023_is_gpt2_with_levanters_defaults():
    config = config_of("model: {seq_len: 64, gradient_checkpointing: true, mlp_scale: 2}")
    model = parse_config(config, "run.yaml").architecture()
    assert (model.max_positions, model.embed_size, model.mlp_size) == (64, 768, 1536)
    assert model.dropout.residual == 0  # transformers' default is 0.1.
    assert "vocab_size" not in config


@pytest.mark.parametrize(
    ("rope", "theta", "scaling", "factor"),
    [
        ("rope_scaling: null", 1e4, "default", 1),
        ("rope_theta: 5e4, rope_scaling: {type: linear, factor: 2}", 5e4, "linear", 2),
        ("rope: {type: default, theta: 100, factor: 3}", 100, "linear", 3),
        ("rope: {type: llama3}", 5e5, "llama3", 8),
    ],
)
def test_each_spelling_of_rope(rope, theta, scaling, factor):
    config = config_of(f"model: {{type: llama, max_seq_len: 64, {rope}}}")
    model = parse_config(config, "run.yaml").architecture()
    assert (model.rotary.theta, model.rotary.scaling, model.rotary.factor) == (
        theta,
        scaling,
        factor,
    )
    assert (config["max_position_embeddings"], model.norm_eps) == (64, 1e-5)


@pytest.mark.parametrize(("tokenizer", "size"), [("passthrough", 99), ("gpt2", None)])
def test_the_vocabulary_size_counts_only_for_token_ids(tokenizer, size):
    assert config_of(f"data: {{vocab_size: 99, tokenizer: {tokenizer}}}").get("vocab_size") == size


def test_an_include_is_relative_to_its_own_file():
    parts = {"model.yaml": b"num_layers: !include depth.yaml", "depth.yaml": b"3"}
    files.write_files(Path("parts"), parts)
    assert config_of("model: !include parts/model.yaml")["n_layer"] == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model: {type: mpt}", "model.type 'mpt' is not supported. Known: gpt2, llama"),
        ("model: {num_layer: 2}", "num_layer: unknown key; did you mean num_layers"),
        ("model: {type: llama, hybrid_norm: true}", "hybrid_norm: gives the model norms"),
        ("model: {num_heads: 0}", "num_heads: should be greater"),
        ("model: [1]", "model should be a mapping"),
        ("data: {vocab_size: many}", "data.vocab_size should be"),
        ("model: !include run.yaml", "includes itself"),
        ("model: !include gone.yaml", "gone.yaml"),
        ("model: !!python/name:os.getcwd", "run.yaml, line 1"),
        ("- 1", "should hold a YAML mapping"),
    ],
)
def test_a_bad_file_is_explained(text, message):
    with pytest.raises(InputError, match=message):
        config_of(text)
