"""Proof 1. Hugging Face -> JAX -> Hugging Face changes no bit, and nothing that a config means."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file
from transformers import CONFIG_MAPPING, AutoConfig

import jaxproof
from jaxproof.compat import normalize_hf_config
from jaxproof.convert import layout
from jaxproof.convert.families import parse_config
from jaxproof.proofs import strategies
from jaxproof.proofs.cases import Case
from jaxproof.proofs.support import arbitrary_bits, assert_identical, scratch

# The families that transformers 4 lacks.
_NEW_IN_VERSION_5 = ("ministral3", "qwen3_5_text", "gemma4_text")


def test_models_that_transformers_saved(case: Case, exports: Path) -> None:
    exported = Case(exports / case.name)
    _round_trip(case.model, exported.model)
    exported.write_answers(case.answers())


# Every family is listed, since drawing them would miss some, and nothing is compiled here.
@pytest.mark.parametrize("model_type", strategies.FAMILIES)
@settings(max_examples=5)
@given(st.data(), strategies.dtypes, st.integers(0, 2**32 - 1))
def test_any_architecture_type_and_bits(
    model_type: str, data: st.DataObject, dtype: str, seed: int
) -> None:
    config = data.draw(strategies.FAMILIES[model_type]) | {"model_type": model_type}
    random, family = np.random.RandomState(seed), parse_config(config, "the drawn config")
    tensors = {
        name: arbitrary_bits(random, link.tensor_shape, dtype)
        for link in layout.tensor_links(family)
        for name in link.tensors
    }
    config = config | {"torch_dtype": dtype, "architectures": [family.torch_class], "note": seed}
    with scratch() as folder:
        (folder / "config.json").write_text(json.dumps(config))
        save_file(tensors, folder / "model.safetensors")
        _round_trip(folder, folder / "exported")


def _round_trip(source: Path, destination: Path) -> None:
    jaxproof.save(jaxproof.load(source), destination)
    assert_identical(_tensors(source), _tensors(destination))
    exported = json.loads((destination / "config.json").read_text())
    family = exported["model_type"]
    if family not in _NEW_IN_VERSION_5:
        assert "rope_parameters" not in exported  # transformers 4 would go by its defaults instead.
    if family not in _NEW_IN_VERSION_5 or family in CONFIG_MAPPING:
        assert _meaning(destination) == _meaning(source)


def _tensors(folder: Path) -> dict[str, Any]:
    shards = map(load_file, folder.glob("*.safetensors"))
    return {name: tensor for shard in shards for name, tensor in shard.items()}


def _meaning(folder: Path) -> dict[str, Any]:
    """The config as transformers understands it, with every default filled in."""
    config = normalize_hf_config(AutoConfig.from_pretrained(folder).to_dict())
    return {k: v for k, v in config.items() if v is not None and k != "_name_or_path"}
