"""Runs on preference pairs, and with a user's own loss. test_against_trl.py has the numbers."""

import json
import math
import pickle
import shutil
from pathlib import Path

import jax.numpy as jnp
import pytest
import yaml
from pair_helpers import chat_model, pairs_config, write_pairs

import jaxproof
from helpers import ROOT, curve, outcome, read_lines, tiny_config, write_yaml
from jaxproof import InputError
from jaxproof.config import ObjectiveConfig
from jaxproof.config.overrides import apply_overrides
from jaxproof.distributed.sharding import Sharding
from jaxproof.training.configure import load_config
from jaxproof.training.job import prepare
from jaxproof.training.log_prob_losses import objective_from_config

pytestmark = pytest.mark.slow(tiny=True)

EXAMPLES = ROOT / "examples" / "losses.py"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return chat_model(tmp_path_factory.mktemp("pairs") / "model")


@pytest.fixture(scope="module")
def dpo_run(model):
    """Four of the six steps in an epoch. Don't write to it."""
    return jaxproof.train(pairs_config(model.parent, model)).output


def stop_at(step):
    def callback(line):
        if line["step"] == step:
            raise ZeroDivisionError

    return callback


def state_and_reference(run, step=4):
    files = json.loads((run / f"checkpoints/step-{step}/manifest.json").read_text())["files"]
    assert sum(name.startswith("reference/") for name in files) == 2
    return files, curve(run), read_lines(run / "validation.jsonl")


def test_dpo_starts_level_with_its_reference_and_learns_the_preference(dpo_run):
    first, *_, last = read_lines(dpo_run / "validation.jsonl")
    assert (first["loss"], first["margin"]) == (pytest.approx(math.log(2)), 0)
    assert curve(dpo_run)[0]["loss"] == pytest.approx(math.log(2), abs=1e-5)
    assert last["accuracy"] > 0.8
    assert last["margin"] == pytest.approx(last["chosen_reward"] - last["rejected_reward"])
    assert "Reward margin" in (dpo_run / "report.html").read_text()


def test_a_stopped_run_resumes_to_the_bit_without_its_starting_model(model, dpo_run, tmp_path):
    config = pairs_config(tmp_path, shutil.copytree(model, "copy"))
    with pytest.raises(ZeroDivisionError):
        jaxproof.train(config, on_step=stop_at(2))
    shutil.rmtree("copy")
    with pytest.raises(InputError, match=r"objective\.beta was 0\.3, is 0\.1"):
        jaxproof.train(config, {"objective.beta": None})
    assert state_and_reference(jaxproof.train(config).output) == state_and_reference(dpo_run)
    with pytest.raises(InputError, match="reference, copy, has to score pairs"):
        jaxproof.train(config, {"train.steps": 5})


def test_a_run_that_resumed_with_other_settings_replays(model, tmp_path):
    config = pairs_config(tmp_path, model)
    with pytest.raises(ZeroDivisionError):
        jaxproof.train(config, on_step=stop_at(1))
    run = jaxproof.train(config, {"train.precision": "bfloat16"}).output
    assert jaxproof.replay(run).equal


def test_the_short_form_of_an_objective_takes_overrides():
    settings = {"objective": "dpo"}
    apply_overrides(settings, {"objective.beta": 0.2})
    assert settings == {"objective": {"name": "dpo", "beta": 0.2}}


def test_a_longer_run_scores_its_new_pairs_with_the_same_reference(model, dpo_run, tmp_path):
    config = pairs_config(tmp_path, shutil.copytree(model, "copy"))
    jaxproof.train(config, {"train.steps": 2})
    run = jaxproof.train(config).output
    assert state_and_reference(run) == state_and_reference(dpo_run)
    replay = jaxproof.replay(run)
    assert (replay.equal, replay.states) == (True, [2, 4])

    shutil.copy(run / "hf" / "model.safetensors", "copy")
    with pytest.raises(InputError, match="weights are not those that the run began with"):
        jaxproof.evaluate(run, write_pairs("other.jsonl", range(11)))


def test_evaluation_takes_the_runs_objective_and_reference(cli, model, dpo_run):
    logged = read_lines(dpo_run / "validation.jsonl")[-1]
    code, out, _ = cli("eval", dpo_run, "--json")
    assert code == 0
    printed = json.loads(out)
    found = [printed["loss"], printed["metrics"]["accuracy"], printed["metrics"]["margin"]]
    assert found == pytest.approx([logged["loss"], logged["accuracy"], logged["margin"]], abs=1e-5)
    # In another order these are new rows, which the starting model has to score.
    again = jaxproof.evaluate(dpo_run / "hf", write_pairs("other.jsonl", range(110, 99, -1)))
    assert again.metrics["margin"] == pytest.approx(logged["margin"], abs=1e-5)

    chosen = jaxproof.evaluate(dpo_run, objective="sft", columns={"completion": "chosen"})
    assert (chosen.tokens, chosen.metrics) == (logged["tokens"], {})
    assert chosen.perplexity == pytest.approx(logged["perplexity"], rel=1e-5)
    with pytest.raises(InputError, match="Name a DPO run"):
        jaxproof.evaluate(model, "other.jsonl", objective="dpo")


def test_evaluation_in_another_precision_scores_the_reference_in_it_too(model, tmp_path):
    config = pairs_config(tmp_path, shutil.copytree(model, "copy"))
    run = jaxproof.train(config, {"train.steps": 1, "optimizer.learning_rate": 1e-20}).output
    assert jaxproof.evaluate(run, precision="bfloat16").metrics["margin"] == 0
    shutil.rmtree("copy")
    with pytest.raises(InputError, match="own scores serve only --precision float32"):
        jaxproof.evaluate(run, precision="bfloat16")


def test_a_resume_scores_the_reference_in_the_precision_that_it_validates_in(model, tmp_path):
    config = pairs_config(tmp_path, model, optimizer={"learning_rate": 1e-20})
    jaxproof.train(config, {"train.steps": 1, "data.validation": None})
    with pytest.raises(ZeroDivisionError):  # This validates, and saves no scores.
        jaxproof.train(config, on_validation=stop_at(1))
    run = jaxproof.train(config, {"train.steps": 2, "train.precision": "bfloat16"}).output
    last = read_lines(run / "validation.jsonl")[-1]
    assert (last["step"], last["precision"], last["margin"]) == (2, "float32", 0)


def test_with_lora_the_runs_own_base_serves_as_the_reference(dpo_run, tmp_path):
    start = shutil.copytree(dpo_run, "start") + "/hf"
    config = pairs_config(tmp_path, start, lora={"rank": 2}, mesh={"tensor": 2})
    jaxproof.train(config, {"train.steps": 2})
    shutil.rmtree("start")
    run = jaxproof.train(config).output
    again = jaxproof.evaluate(run, write_pairs("other.jsonl", range(110, 99, -1)))
    assert again.loss == pytest.approx(read_lines(run / "validation.jsonl")[-1]["loss"], abs=1e-5)


def test_with_lora_the_reference_is_the_adapter_that_the_run_starts_from(model, tmp_path):
    config = pairs_config(tmp_path, model, lora={"rank": 2}, mesh={"tensor": 2})
    first = jaxproof.train(config, {"output": "first", "train.steps": 2})
    assert first.validation_after < 0.69
    config["model"] = str(first.export)
    unbroken = outcome(jaxproof.train(config).output)
    assert curve("run")[0]["loss"] == pytest.approx(math.log(2), abs=1e-5)
    shutil.rmtree("run")
    jaxproof.train(config, {"train.steps": 2})
    resumed = outcome(jaxproof.train(config).output)
    last = [name for name in unbroken if "step-2" not in name]
    assert [resumed[name] for name in last] == [unbroken[name] for name in last]


def test_pairs_have_defaults_of_their_own(model, tmp_path):
    config = pairs_config(tmp_path, model, objective={"beta": None}, data={"seq_len": None})
    config |= {"optimizer": {}, "model_overrides": {"attention_dropout": 0.1}}
    job = prepare(load_config(config), Sharding.over())
    assert (job.config.optimizer.learning_rate, job.config.objective.beta) == (1e-6, 0.1)
    assert job.step.architecture.dropout.attention == 0
    assert (job.config.data.seq_len, job.data.truncated) == (32, 0)


def test_sft_records_no_objective(finished_run):
    assert "objective" not in yaml.safe_load((finished_run / "config.yaml").read_text())


def test_a_plan_compiles_the_step_that_the_run_takes(model, tmp_path):
    plan = jaxproof.plan(pairs_config(tmp_path, model), {"data.train": None}, hlo="step.txt")
    assert (plan.method, plan.packed) == ("compiled", True)
    assert "f32[2,1,64]" in Path("step.txt").read_text()  # A device's share of the reference.


def test_jaxproof_data_shows_both_answers(cli, model, tmp_path):
    code, out, _ = cli("data", write_yaml("pairs.yaml", pairs_config(tmp_path, model)))
    assert code == 0
    assert "96 (pairs)" in out
    assert "user a f <eos> assistant« a f k <eos>» user a f <eos> assistant« m r <eos>»" in out


def test_a_function_on_tokens_can_be_sft(finished_run, tmp_path):
    scale = 1.0

    def loss(tokens):
        return -scale * tokens.log_probs, {"twice": -2 * tokens.log_probs}

    config = tiny_config(tmp_path, objective={"function": loss})
    run = jaxproof.train(config).output
    for log in ("metrics.jsonl", "validation.jsonl"):
        for own, usual in zip(read_lines(run / log), read_lines(finished_run / log), strict=True):
            assert [own["loss"], own["twice"] / 2] == pytest.approx([usual["loss"]] * 2, rel=1e-5)

    with pytest.raises(InputError, match=r"Give it again as --objective\.function"):
        jaxproof.replay(run)
    assert jaxproof.replay(run, {"objective.function": loss}).equal
    assert jaxproof.evaluate(run).metrics == {}  # It ran no code on the record's word.
    scale = 2.0
    with pytest.raises(InputError, match=r"objective\.function has changed"):
        jaxproof.train(config, {"train.steps": 6})


def test_a_function_on_pairs_is_read_from_a_file(dpo_run):
    ipo = {"function": f"{EXAMPLES}:ipo"}
    # At the start the policy is the reference, and IPO's loss is 1 / (2 beta) squared.
    assert 0 < jaxproof.evaluate(dpo_run, objective=ipo).loss < 0.9 / 0.6**2
    for name, function in (("dpo", "ipo"), ("sft", "dft")):
        config = ObjectiveConfig(name=name, function=f"{EXAMPLES}:{function}")
        objective = objective_from_config(config)
        assert pickle.loads(pickle.dumps(objective)) == objective  # As a plan for a GPU sends it.


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        ({"beta": 0.1}, "has no meaning for sft"),
        ("dpo", "which data.tokenizer: passthrough can't read"),
        ({"function": "ipo"}, "should be FILE.py:NAME or MODULE:NAME"),
        ({"function": "absent.py:ipo"}, "absent.py is not a file"),
        ({"function": "absent:ipo"}, "can't be loaded: ModuleNotFoundError"),
        ({"function": f"{EXAMPLES}:kto"}, "losses.py has no kto"),
        ({"function": f"{EXAMPLES}:ipo"}, "'Tokens' object has no attribute 'chosen'"),
        ({"function": lambda t: -jnp.mean(t.log_probs)}, "the loss should have a value for each"),
        ({"function": lambda t: (t.log_probs, {"step": t.ids})}, "Rename that metric"),
    ],
)
def test_a_wrong_objective_gets_a_short_error(tmp_path, objective, message):
    with pytest.raises(InputError, match=message):
        jaxproof.train(tiny_config(tmp_path, objective=objective))
