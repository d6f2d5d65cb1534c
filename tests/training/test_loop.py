import json
import shutil
from pathlib import Path

import jax
import pytest
import yaml

import jaxproof
from helpers import GPT2, LLAMA, add_tokenizer, read_lines, scratch_model, tiny_config
from jaxproof.checkpoint.store import Checkpoint
from jaxproof.errors import InputError, JaxproofError
from jaxproof.training.evaluation import evaluate_files


def refusal(config):
    with pytest.raises(InputError) as raised:
        jaxproof.train(config)
    return str(raised.value)


def test_the_run_folder(finished_run):
    visible = {path.name for path in finished_run.iterdir() if path.name != ".lock"}
    assert visible == {
        *("config.yaml", "provenance.json", "metrics.jsonl", "validation.jsonl"),
        *("checkpoints", "hf"),
    }
    assert {path.name for path in (finished_run / "checkpoints").iterdir()} == {"step-2", "step-4"}
    metrics = read_lines(finished_run / "metrics.jsonl")
    assert [line["step"] for line in metrics] == [1, 2, 3, 4]
    assert list(metrics[0]) == ["step", "loss", "learning_rate", "grad_norm", "tokens_per_second"]
    resolved = yaml.safe_load((finished_run / "config.yaml").read_text())["train"]
    assert (resolved["precision"], resolved["micro_batch_size"]) == ("float32", 1)
    (stretch,) = json.loads((finished_run / "provenance.json").read_text())["stretches"]
    assert stretch["packages"]["jax"] == jax.__version__


def test_the_names_of_the_checkpoint_format(finished_run):
    block = ["attention_norm", "mlp_norm", "mlp.gate", "mlp.up", "mlp.down"]
    block += ["attention.query", "attention.key", "attention.value", "attention.output"]
    weights = ["token_embedding", "output_embedding", "final_norm", *(f"blocks.{x}" for x in block)]
    trees = ("weights", "optimizer/mu", "optimizer/nu")
    assert set(Checkpoint(finished_run / "checkpoints" / "step-4").arrays) == {
        *("step", "key", "optimizer/count"),
        *(f"{tree}/{name}.weight" for tree in trees for name in weights),
    }


def test_validation_is_what_eval_gives(finished_run):
    before, after = read_lines(finished_run / "validation.jsonl")
    assert (before["step"], after["step"], after["tokens"]) == (0, 4, 14)
    assert after["loss"] < before["loss"]
    data = [str(finished_run.parent / "validation.txt")]
    for model in (finished_run, finished_run / "checkpoints" / "step-4", finished_run / "hf"):
        result = evaluate_files(str(model), data, seq_len=8, tokenizer="passthrough")
        assert result.loss == pytest.approx(after["loss"], rel=1e-6)


def test_a_line_is_written_as_each_step_ends(tmp_path):
    seen = []
    log = tmp_path / "run" / "metrics.jsonl"
    jaxproof.train(tiny_config(tmp_path), on_step=lambda line: seen.append((line, read_lines(log))))
    assert [lines[-1] for _, lines in seen] == [line for line, _ in seen]
    assert [len(lines) for _, lines in seen] == [1, 2, 3, 4]


def test_epochs_and_periodic_validation(tmp_path):
    train = {"steps": None, "epochs": 2, "validate_every": 2}
    result = jaxproof.train(tiny_config(tmp_path, train=train, checkpoint={"every": "1h"}))
    assert result.steps == 5  # Twice 10 windows, in batches of 4.
    assert [line["step"] for line in read_lines(result.output / "validation.jsonl")] == [0, 2, 4, 5]
    assert [path.name for path in (result.output / "checkpoints").iterdir()] == ["step-5"]


def test_a_mesh_that_divides_nothing_gives_the_same_curve(finished_run, tmp_path, caplog):
    result = jaxproof.train(tiny_config(tmp_path), devices=jax.devices()[:3])
    curves = [read_lines(run / "metrics.jsonl") for run in (result.output, finished_run)]
    assert [x["loss"] for x in curves[0]] == pytest.approx([x["loss"] for x in curves[1]], rel=1e-5)
    assert "doesn't divide among 3 devices" in caplog.text


def test_dropout_is_the_models_own_unless_set_and_differs_by_step(tmp_path):
    def losses(name, **train):
        frozen = {"learning_rate": 0}
        config = tiny_config(tmp_path, model=GPT2, output=name, train=train, optimizer=frozen)
        Path(config["data"]["train"]).write_text("1 2 3 4 5 6 7 8\n")
        return {
            line["loss"] for line in read_lines(jaxproof.train(config).output / "metrics.jsonl")
        }

    assert len(losses("own")) == 4
    assert len(losses("none", dropout=0)) == 1
    assert json.loads(Path("none/hf/config.json").read_text())["resid_pdrop"] == 0.1


def test_text_with_another_tokenizer_which_is_then_exported(tmp_path):
    tokenizer = add_tokenizer(tmp_path / "tokenizer", ["a", "b"])
    config = tiny_config(tmp_path, data={"tokenizer": str(tokenizer), "validation": None})
    Path(config["data"]["train"]).write_text("a b a b\n" * 10)
    result = jaxproof.train(config)
    shutil.rmtree(tokenizer)
    assert result.validation_after is None
    for model in (result.output, result.export):
        assert evaluate_files(str(model), [config["data"]["train"]], seq_len=8).tokens == 43


def test_overrides_reach_the_export(tmp_path):
    scaling = {"rope_type": "linear", "factor": 2.0}
    overrides = {"rope_scaling": scaling, "max_position_embeddings": 64}
    result = jaxproof.train(tiny_config(tmp_path, model_overrides=overrides, train={"steps": 1}))
    exported = json.loads((result.export / "config.json").read_text())
    assert {key: exported[key] for key in overrides} == overrides


@pytest.mark.parametrize(
    ("sections", "messages"),
    [
        ({"data": {"seq_len": 33, "tokenizer": None}}, ["33 is more than", "has no tokenizer"]),
        ({"model_overrides": {"hidden_size": 32}}, ["hidden_size is 32, but the weights have 16"]),
        ({"model_overrides": {"rope_teta": 5}}, ["did you mean rope_theta?"]),
        ({"model": LLAMA | {"hiden_size": 8}}, ["did you mean hidden_size?"]),
        ({"model": LLAMA | {"vocab_size": 20}}, ["train.txt, line 1: token id 21 is outside"]),
        ({"train": {"init_from": "model"}}, ["is not a run or a checkpoint"]),
    ],
)
def test_a_conflict_with_the_model_is_found_before_its_weights_are_read(
    tmp_path, sections, messages
):
    (scratch_model("model", LLAMA) / "model.safetensors").unlink()
    message = refusal(tiny_config(tmp_path, **({"model": "model"} | sections)))
    assert all(part in message for part in messages), message
    assert not (tmp_path / "run").exists()


def test_a_step_that_diverges_is_not_saved(tmp_path):
    config = tiny_config(tmp_path, optimizer={"learning_rate": 1e30}, checkpoint={"every": 1})
    with pytest.raises(JaxproofError, match=r"Step \d diverged") as raised:
        jaxproof.train(config)
    last = read_lines(tmp_path / "run" / "metrics.jsonl")[-1]["step"]
    assert f"Step {last + 1} diverged" in str(raised.value)
    assert not (tmp_path / "run" / "checkpoints" / f"step-{last + 1}").exists()


def test_a_users_own_config_yaml_is_not_overwritten(tmp_path):
    Path("config.yaml").write_text("mine")
    assert "would overwrite config.yaml" in refusal(tiny_config(tmp_path, output="."))
    assert Path("config.yaml").read_text() == "mine"


def test_a_second_trainer_is_refused(tmp_path):
    config, messages = tiny_config(tmp_path), []
    jaxproof.train(config, on_step=lambda _: messages.append(refusal(config)))
    assert messages == [f"Another trainer is writing to {tmp_path / 'run'}."] * 4
