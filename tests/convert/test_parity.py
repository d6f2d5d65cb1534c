"""Every family's settings, and real models, beside transformers 5 and 4 on torch."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from generation_helpers import greedy
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

import jaxproof
from helpers import ROOT
from jaxproof.config.schema import LoraConfig
from jaxproof.convert.adapters import Adapter, lora_from_config
from jaxproof.convert.loading import open_source
from jaxproof.convert.peft import write_adapter
from jaxproof.io import hub
from jaxproof.matrix.runners import interpreter
from jaxproof.matrix.runners.environment import Command
from jaxproof.models.decoding import CachedDecoder
from jaxproof.models.generation import Generator
from jaxproof.proofs.cases import Case
from jaxproof.proofs.support import assert_identical

pytestmark = pytest.mark.slow

POSITIONS, PROMPT = 40, 10
ORIGINAL = "original_max_position_embeddings"
FULL, SLIDING = "full_attention", "sliding_attention"
SIZES = {
    "vocab_size": 37,
    "hidden_size": 32,
    "intermediate_size": 20,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 32,
    "pad_token_id": 0,
}
YARN = {"rope_type": "yarn", "factor": 4.0, ORIGINAL: 16}
LLAMA3 = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 0.2, "high_freq_factor": 2}
FACTORS = {"short_factor": [1, 1.5, 2, 2.5], "long_factor": [2, 3, 5, 8]}
LONGROPE = {"rope_type": "longrope", **FACTORS}

# The proofs draw configs that transformers 5 wrote. These are as people and older versions do.
CASES = {
    "llama dynamic": {"rope_scaling": {"type": "dynamic", "factor": 4}},
    "llama yarn mscale": {
        "rope_theta": 20,
        "rope_scaling": YARN
        | {"mscale": 2.0, "mscale_all_dim": 0.5, "truncate": False, "beta_fast": 2},
    },
    "llama longrope with a factor": {"rope_scaling": LONGROPE | {"factor": 8.0, ORIGINAL: 16}},
    "llama llama3 with no original length": {"rope_scaling": LLAMA3},
    "gpt_neox defaults": {},
    "gpt_neox sequential with an odd share": {
        "use_parallel_residual": False,
        "attention_bias": False,
        "tie_word_embeddings": True,
        "rotary_pct": 0.7,
        "rotary_emb_base": 30,
        "rope_scaling": {"type": "dynamic", "factor": 2.0},
    },
    "mistral yarn": {"sliding_window": 5, "rope_scaling": YARN | {"attention_factor": 1.5}},
    "mistral layer types": {
        "sliding_window": 5,
        "layer_types": [FULL, SLIDING, FULL],
        "head_dim": 6,
    },
    "qwen2 unused window": {
        "sliding_window": 5,
        "max_window_layers": 0,
        "rope_scaling": {"type": "yarn", "factor": 4.0},
    },
    "qwen2 later layers": {
        "use_sliding_window": True,
        "sliding_window": 5,
        "max_window_layers": 2,
        ORIGINAL: 8,
        "rope_scaling": YARN | {"factor": None},
    },
    "qwen3 layer types": {
        "attention_bias": True,
        "use_sliding_window": True,
        "sliding_window": 5,
        "layer_types": [SLIDING, FULL, SLIDING],
    },
    "gemma as published": {"hidden_act": "gelu", "head_dim": 12},
    "gemma2 defaults": {"head_dim": 16, "sliding_window": 5, "query_pre_attn_scalar": 4},
    "gemma3_text defaults": {"head_dim": 16, "sliding_window": 5, "num_hidden_layers": 7},
    "gemma3_text scaled": {
        "head_dim": 8,
        "query_pre_attn_scalar": 4,
        "sliding_window": 5,
        "sliding_window_pattern": 2,
        "rope_theta": 100,
        "rope_local_base_freq": 10,
        "rope_scaling": LONGROPE | {"factor": 8.0, ORIGINAL: 16},
        "attn_logit_softcapping": 1.0,
        "final_logit_softcapping": 3.0,
    },
    "phi defaults": {},
    "phi tied with norms": {
        "qk_layernorm": True,
        "tie_word_embeddings": True,
        "rope_parameters": YARN | {"rope_theta": 50.0, "partial_rotary_factor": 0.75},
    },
    "phi3 window": {"sliding_window": 5, "head_dim": 12, "partial_rotary_factor": 0.5},
    "phi3 su": {ORIGINAL: 16, "rope_scaling": {"type": "su", **FACTORS}},
    "smollm3 window": {
        "no_rope_layer_interval": 2,
        "use_sliding_window": True,
        "sliding_window": 5,
    },
    "olmo2 linear": {"rope_scaling": {"rope_type": "linear", "factor": 2}},
    "olmo3 yarn": {"num_hidden_layers": 4, "sliding_window": 5, "rope_scaling": YARN},
    "granite multipliers": {
        "embedding_multiplier": 12,
        "attention_multiplier": 0.125,
        "residual_multiplier": 0.22,
        "logits_scaling": 3,
    },
    "ministral3 yarn": {
        "head_dim": 8,
        "rope_parameters": YARN | {"rope_theta": 50.0, "llama_4_scaling_beta": 0.5},
    },
    "mixtral window": {
        "num_local_experts": 4,
        "head_dim": 8,
        "sliding_window": 5,
        "rope_scaling": YARN,
    },
    "qwen3_moe with a dense layer": {
        "num_experts": 6,
        "num_experts_per_tok": 3,
        "moe_intermediate_size": 12,
        "norm_topk_prob": True,
        "mlp_only_layers": [0],
    },
    "gpt_oss defaults": {
        "num_local_experts": 6,
        "intermediate_size": 64,
        "head_dim": 8,
        "sliding_window": 5,
    },
}
VISION = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
VISION |= {"image_size": 8, "patch_size": 4}
CASES |= {
    "gemma3 as published": {
        "text_config": SIZES
        | {"head_dim": 8, "sliding_window": 5, "sliding_window_pattern": 2}
        | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        "vision_config": VISION,
        "mm_tokens_per_image": 4,
    },
    "mistral3 untied": {
        "text_config": SIZES | {"head_dim": 8},
        "vision_config": VISION,
        "tie_word_embeddings": False,
    },
    "mistral3 around ministral3": {
        "text_config": SIZES
        | CASES["ministral3 yarn"]
        | {"model_type": "ministral3", "tie_word_embeddings": True},
        "vision_config": VISION,
    },
}
# With a smaller epsilon, torch's own rounding in these tiny heads is over the tolerance.
QWEN35 = {"head_dim": 8, "full_attention_interval": 2, "rms_norm_eps": 1e-2}
QWEN35 |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
QWEN35 |= {"linear_key_head_dim": 8, "linear_value_head_dim": 6}
GEMMA4 = {"head_dim": 8, "global_head_dim": 16, "sliding_window": 5, "rms_norm_eps": 0.5}
CASES |= {
    "qwen3_5 as published": {
        "text_config": SIZES
        | QWEN35
        | {"rope_parameters": YARN | {"rope_theta": 50.0, "partial_rotary_factor": 0.5}},
        "vision_config": {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 2}
        | {"out_hidden_size": 32, "patch_size": 2, "num_position_embeddings": 4},
        "tie_word_embeddings": True,
    },
    "gemma4 as E2B": {
        "text_config": SIZES
        | GEMMA4
        | {"num_hidden_layers": 6, "layer_types": [SLIDING, FULL] * 3, "num_kv_shared_layers": 2}
        | {"hidden_size_per_layer_input": 4, "vocab_size_per_layer_input": 37}
        | {"use_double_wide_mlp": True, "final_logit_softcapping": 3.0},
        "vision_config": VISION
        | {"num_key_value_heads": 2, "head_dim": 4, "position_embedding_size": 4},
    },
    "gemma4_text as 31B": GEMMA4
    | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
    | {"hidden_size_per_layer_input": 0, "use_bidirectional_attention": "vision"},
}
NEW_IN_VERSION_5 = ("ministral3", "qwen3_5", "gemma4")
GENERATING = ["llama dynamic", "llama longrope with a factor", "gemma3_text scaled", "phi3 su"]
GENERATING += ["smollm3 window", "olmo3 yarn", "ministral3 yarn", "gpt_oss defaults"]
GENERATING += ["qwen3_5 as published", "gemma4 as E2B"]


def answer(oracle, folder, *in_float64):
    script = Path(__file__).with_name("torch_answers.py")
    assert oracle.environment.run(Command([script, folder, *in_float64])) == 0


@pytest.fixture(scope="module")
def corpus(oracle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    tokens = np.random.RandomState(0).randint(37, size=(2, POSITIONS), dtype=np.int32)
    for name, settings in CASES.items():
        sizes = {} if "text_config" in settings else SIZES
        case, config = Case(folder / name), sizes | settings | {"model_type": name.split()[0]}
        case.model.mkdir(parents=True)
        (case.model / "config.json").write_text(json.dumps(config))
        prompt = {"prompt": tokens[:, :PROMPT]} if name in GENERATING else {}
        case.write_answers({"tokens": tokens, **prompt})
    answer(oracle, folder)
    # transformers 5 saves the vision tower without a prefix that published files have, and 4 needs.
    path = Case(folder / "gemma3 as published").model / "model.safetensors"
    published = {
        name.replace("vision_tower.", "vision_tower.vision_model."): tensor
        for name, tensor in load_file(path).items()
    }
    save_file(published, path, {"format": "pt"})
    return folder


@pytest.mark.parametrize("name", CASES)
def test_logits(corpus, name):
    answers = Case(corpus / name).answers()
    logits = jaxproof.load(Case(corpus / name).model).logits(answers["tokens"])
    error = np.abs(logits - answers["logits"]).max()
    print(f"{name}: within {error:.1e}")
    assert error <= 1e-4


@pytest.mark.parametrize("name", GENERATING)
def test_the_cache_behaves_as_that_of_transformers(corpus, name):
    model, answers = jaxproof.load(Case(corpus / name).model), Case(corpus / name).answers()
    prompts, new = (part.tolist() for part in np.split(answers["generated"], [PROMPT], axis=1))
    generator = Generator(CachedDecoder(model.architecture, model.weights))
    tokens, logits = greedy(generator, prompts, [POSITIONS - PROMPT] * len(prompts))
    assert tokens == new
    np.testing.assert_allclose(logits, answers["generated_logits"], atol=1e-4)


@pytest.mark.parametrize("version", [4, 5])
def test_exports_give_the_same_logits_in_transformers(corpus, oracle, project, tmp_path, version):
    names = [
        name for name in CASES if version == 5 or not any(new in name for new in NEW_IN_VERSION_5)
    ]
    for case in (Case(corpus / name) for name in names):
        exported = Case(tmp_path / "exports" / case.name)
        jaxproof.save(jaxproof.load(case.model), exported.model)
        exported.write_answers(case.answers())
    if version == 4:
        oracle = replace(oracle, environment=with_transformers_4(project, oracle.environment))
    assert oracle.judge(tmp_path / "exports") == dict.fromkeys(names)


def test_peft_reads_the_adapters_of_multimodal_models_and_of_experts(corpus, oracle, tmp_path):
    multimodal = ["gemma3 as published", "mistral3 untied", "qwen3_5 as published"]
    names = [
        *multimodal,
        "gemma4 as E2B",
        "mixtral window",
        "qwen3_moe with a dense layer",
        "gpt_oss defaults",
    ]
    for name in names:
        source = open_source(str(Case(corpus / name).model))
        config = LoraConfig(
            rank=2, modules_to_save=["norm", "input_layernorm"], trainable_token_indices=[3]
        )
        lora = lora_from_config(config, source.assets.hf_config)
        random = np.random.RandomState(0)
        weights = {
            weight: random.normal(0, 0.2, tuple(axes.values())).astype(np.float32)
            for weight, axes in lora.weight_axes(source.assets.architecture).items()
        }
        case = Case(tmp_path / name)
        case.folder.mkdir()
        case.model.symlink_to(Case(corpus / name).model)
        case.write_answers({"tokens": Case(corpus / name).answers()["tokens"]})
        (case.folder / "ours").mkdir()
        write_adapter(case.folder / "ours", source.assets, Adapter(lora, weights, source.location))
    script = Path(__file__).with_name("peft_answers.py")
    assert oracle.environment.run(Command([script, tmp_path])) == 0

    for name in names:
        answers = Case(tmp_path / name).answers()
        for author in ("ours", "theirs") if name in multimodal else ("ours",):
            logits = jaxproof.load(tmp_path / name / author).logits(answers["tokens"])
            np.testing.assert_allclose(logits, answers[author], atol=1e-4)
            assert np.abs(logits - Case(corpus / name).answers()["logits"]).max() > 0.1


@pytest.mark.parametrize("name", ["mixtral window", "qwen3_moe with a dense layer"])
def test_fused_experts_are_read_and_exported_one_by_one(corpus, name, tmp_path):
    case = Case(corpus / name)
    assert any("gate_up_proj" in key for key in load_file(case.folder / "fused/model.safetensors"))
    jaxproof.export(case.folder / "fused", tmp_path / "export")
    folders = (case.model, tmp_path / "export")
    assert_identical(*(load_file(folder / "model.safetensors") for folder in folders))


def test_mxfp4_is_read_as_transformers_dequantizes_it(corpus, tmp_path):
    folder = corpus / "gpt_oss defaults"
    jaxproof.export(folder / "mxfp4", tmp_path / "export")
    expected = load_file(folder / "dequantized.safetensors")
    assert_identical(expected, load_file(tmp_path / "export/model.safetensors"))
    assert "quantization_config" not in (tmp_path / "export/config.json").read_text()


def with_transformers_4(project, environment):
    """The oracle's torch, behind the packages of the cell that has transformers 4."""
    (packages,) = environment.python.parents[1].glob("lib/python*/site-packages")
    python = packages.parent.name.removeprefix("python")
    cell = interpreter.build_venv(project, "cpu-jax0.7.2-py3.11-transformers4", python)
    older = cell.parents[1] / packages.relative_to(environment.python.parents[1])
    assert list(older.glob("transformers-4.*"))
    path = os.pathsep.join([environment.variables["PYTHONPATH"], str(older)])
    return replace(environment, variables={**environment.variables, "PYTHONPATH": path})


REAL = ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M"]
# torch's own float32 logits can be over 1e-3 from the exact ones: GPT-2's only on some CPUs.
ROUNDED = ["openai-community/gpt2", "EleutherAI/pythia-70m"]


@pytest.fixture(scope="module")
def real_corpus(oracle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    text = (ROOT / "examples" / "lighthouse" / "train.txt").read_text()
    for repo in REAL + ROUNDED:
        case, snapshot = Case(folder / Path(repo).name), hub.locate(repo)
        hub.weight_files(repo, snapshot)
        case.folder.mkdir()
        case.model.symlink_to(snapshot)
        tokens = Tokenizer.from_file(str(snapshot / "tokenizer.json")).encode(text).ids[:256]
        case.write_answers({"tokens": np.array([tokens], np.int32)})
    answer(oracle, folder, *(Path(repo).name for repo in ROUNDED))
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("repo", REAL)
def test_a_real_model(real_corpus, repo):
    answers = Case(real_corpus / Path(repo).name).answers()
    error = np.abs(jaxproof.load(repo).logits(answers["tokens"]) - answers["logits"]).max()
    print(f"{repo}: within {error:.1e}, of logits up to {np.abs(answers['logits']).max():.0f}")
    assert error <= 1e-3


@pytest.mark.parametrize("repo", ROUNDED)
def test_a_model_with_large_logits_is_as_near_to_float64_as_torch_is(real_corpus, repo):
    answers = Case(real_corpus / Path(repo).name).answers()
    logits = np.asarray(jaxproof.load(repo).logits(answers["tokens"]))
    ours, theirs = (np.abs(x - answers["float64_logits"]) for x in (logits, answers["logits"]))
    print(f"{repo}: within {np.abs(logits - answers['logits']).max():.1e}")
    print(f"from float64: ours {ours.max():.1e}, torch's {theirs.max():.1e}")
    assert ours.mean() <= max(1e-4, min(1.5 * theirs.mean(), 1.5e-3))
    assert ours.max() <= max(1e-3, 3 * theirs.max())
