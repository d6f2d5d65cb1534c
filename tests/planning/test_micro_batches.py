import json
import logging
from dataclasses import replace
from pathlib import Path

import jax
import pytest
import yaml

import jaxproof
from helpers import GPT2, LLAMA, read_lines, tiny_config
from jaxproof import compat
from jaxproof.config.schema import Config, LoraConfig
from jaxproof.convert.adapters import lora_from_config
from jaxproof.convert.families import parse_sizes
from jaxproof.distributed.hosts import Hosts
from jaxproof.distributed.sharding import Sharding
from jaxproof.io.errors import JaxproofError
from jaxproof.models.specs import Window
from jaxproof.planning import devices
from jaxproof.planning.estimates import FormulaEstimator, flops_per_token
from jaxproof.planning.oom import explaining_oom, remedies, warn_if_too_large
from jaxproof.planning.workload import MAX_MEMORY_FRACTION, with_earlier_choices
from jaxproof.training import job, pipeline, setup, workloads
from jaxproof.training.configure import load_config
from jaxproof.training.step import Step

DEEP = GPT2 | {"n_embd": 256, "n_layer": 24, "n_positions": 1024}
AMPLE = 2**40


def workload(device="cpu", seq_len=256, **train):
    data = {"train": "unread", "seq_len": seq_len}
    config = Config(model=DEEP, output="unused", data=data, train={"batch_size": 64} | train)
    found = replace(workloads.workload_on(config, devices.parse(device)), capacity=AMPLE)
    return replace(found, sharding=Sharding.over(jax.devices()[:1])) if device == "cpu" else found


def micro_batch(workload):
    return workload.step.micro_batch_size, workload.step.rematerialize


def with_room_for(workload, size, rematerialize):
    peak = workload.with_micro_batch(size, rematerialize).estimated_peak
    return replace(workload, capacity=int(peak / MAX_MEMORY_FRACTION) + 1)


def test_a_cpu_takes_smaller_micro_batches_before_activation_checkpointing():
    assert micro_batch(workload()) == (4, False)
    assert micro_batch(workload(seq_len=1024)) == (1, False)
    tight = with_room_for(workload(), 1, False)
    assert micro_batch(tight) == (1, False)
    assert micro_batch(replace(tight, capacity=tight.capacity - 10))[1]
    assert micro_batch(replace(tight, capacity=1)) == (1, True)


def test_an_accelerator_checkpoints_activations_before_its_micro_batches_get_small():
    assert micro_batch(workload("h100")) == (64, False)
    assert micro_batch(with_room_for(workload("h100"), 16, False)) == (16, False)
    assert micro_batch(with_room_for(workload("h100"), 16, "selective")) == (16, "selective")
    size, rematerialize = micro_batch(with_room_for(workload("h100"), 13, "selective"))
    assert size > 16
    assert rematerialize is True


LLAMA_1B = "--model.hidden_size 2048 --model.intermediate_size 8192 --model.num_hidden_layers 16"
LLAMA_1B += " --model.tie_word_embeddings true --train.batch_size 8"


@pytest.mark.parametrize(
    ("words", "size"),
    [(LLAMA_1B, 8), (f"{LLAMA_1B} --data.format chat", 8), ("--lora {} --train.batch_size 4", 2)],
)
def test_an_h100_needs_no_checkpointing_for_a_1b_model_or_an_8b_adapter(plan, words, size):
    found = plan("llama-8b", "h100", "--data.seq_len", 2048, *words.split())
    assert (found["rematerialize"], found["attention"]) == (False, "cudnn")
    assert found["micro_batch_size"] == size


@pytest.mark.parametrize(
    ("device", "train", "expected"),
    [
        ("h100", {}, True),
        ("h100", {"rematerialize": "selective"}, True),
        ("h100", {"rematerialize": True}, False),
        ("h100", {"rematerialize": True, "unroll": True}, True),
        ("v5e-8", {}, False),
        ("cpu", {}, False),
    ],
)
def test_where_layers_are_unrolled(device, train, expected):
    assert workload(device, **train).step.unroll is expected


def test_older_xla_unrolls_only_weights_that_are_cast(monkeypatch):
    monkeypatch.setattr(compat, "slices_weights_in_place", lambda: False)
    assert workload("h100").step.unroll
    assert not workload("h100", precision="float32").step.unroll
    assert not workload("h100").changed({"lora": LoraConfig()}).step.unroll


def test_selective_checkpointing_is_a_remedy_before_full():
    pinned = workload("h100", batch_size=1, seq_len=1024, rematerialize=False)
    short = replace(pinned, capacity=pinned.estimated_peak - 1)
    first, *_ = remedies(short, FormulaEstimator())
    assert first.change == "--train.micro_batch_size 1 --train.rematerialize selective"


def test_what_is_asked_for_stands():
    assert micro_batch(workload(rematerialize=True)) == (4, True)
    assert micro_batch(replace(workload(rematerialize=False), capacity=1)) == (1, False)
    assert micro_batch(workload(micro_batch_size=32)) == (32, False)
    assert micro_batch(with_room_for(workload(micro_batch_size=32), 32, True)) == (32, True)


def test_every_host_goes_by_the_smallest(tmp_path):
    class WithASmallOne(Hosts):
        def gather(self, value):
            return [value, 1] if type(value) is int else [value]

    config, one = load_config(tiny_config(tmp_path)), Sharding.over(jax.devices()[:1])
    assert micro_batch(job.prepare(config, one, hosts=WithASmallOne())) == (1, True)


EARLIER = {"micro_batch_size": 8, "rematerialize": True, "precision": "bfloat16"}


@pytest.mark.parametrize(
    ("ran_on", "train", "expected"),
    [
        ({"devices": ["cpu"]}, {}, (8, True)),
        ({}, {}, (8, True)),
        ({"devices": ["cpu"]}, {"micro_batch_size": 8}, (8, True)),
        ({"devices": ["cpu"]}, {"micro_batch_size": 2}, (2, False)),
        ({"devices": ["cpu"] * 2}, {}, (4, False)),
        ({"devices": ["Tesla T4"]}, {}, (4, False)),
    ],
)
def test_a_resume_keeps_its_choice_on_the_same_devices(ran_on, train, expected):
    resumed = with_earlier_choices(workload(**train), EARLIER, ran_on)
    assert micro_batch(resumed) == expected
    if ran_on.get("devices", ["cpu"]) == ["cpu"]:
        assert resumed.step.precision == "bfloat16"


def test_a_run_from_before_bfloat16_activations_keeps_float32_on_any_devices():
    for ran_on in ({"devices": ["NVIDIA H100 80GB HBM3"]}, {"devices": ["Tesla T4"]}):
        step = with_earlier_choices(workload("h100"), EARLIER, ran_on).step
        assert (step.precision, step.activations) == ("bfloat16", "float32")
        assert (step.micro_batch_size == 8) == ("H100" in ran_on["devices"][0])


def test_a_resume_on_a_smaller_cpu_chooses_again():
    assert micro_batch(with_earlier_choices(replace(workload(), capacity=1), EARLIER, {})) == (
        1,
        True,
    )


def chosen(run):
    return yaml.safe_load((Path(run) / "config.yaml").read_text())["train"]["rematerialize"]


@pytest.mark.slow(tiny=True)
def test_a_run_warns_and_its_resume_keeps_the_choice(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(job, "capacity_of", lambda _: 1)
    run = jaxproof.train(tiny_config(tmp_path, train={"steps": 1})).output
    assert "not expected to fit" in caplog.text
    assert chosen(run) is True
    caplog.clear()
    monkeypatch.setattr(job, "capacity_of", lambda _: AMPLE)
    jaxproof.train(tiny_config(tmp_path, train={"steps": 2}))
    assert "not expected to fit" not in caplog.text
    assert chosen(run) is True

    record = json.loads((run / "provenance.json").read_text())
    record["stretches"][-1]["devices"] = ["Tesla T4"] * 4
    (run / "provenance.json").write_text(json.dumps(record))
    jaxproof.train(tiny_config(tmp_path, train={"steps": 3}))
    assert chosen(run) is False


@pytest.mark.parametrize(
    ("where", "error"),
    [
        ((Step, "__call__"), jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: no 3GiB\nBuffers:")),
        ((setup, "load_state"), MemoryError()),
        ((Step, "__call__"), ValueError("another fault")),
    ],
)
def test_running_out_of_memory_gives_advice(tmp_path, monkeypatch, where, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(*where, fail)
    is_memory = not isinstance(error, ValueError)
    with pytest.raises(JaxproofError if is_memory else ValueError) as raised:
        jaxproof.train(tiny_config(tmp_path, data={"validation": None}))
    assert ("jaxproof plan" in str(raised.value)) == is_memory
    assert "Buffers" not in str(raised.value)


def test_the_advice_is_for_something_smaller_than_what_failed():
    with (
        pytest.raises(
            JaxproofError, match=r"estimate is low.*\n  - --train.micro_batch_size \d\d "
        ),
        explaining_oom(workload("h100")),
    ):
        raise MemoryError


def test_a_run_from_scratch_is_not_advised_to_train_adapters(caplog):
    smallest = workload(batch_size=1, seq_len=64, rematerialize=True)
    short = replace(smallest, capacity=smallest.estimated_peak - 1)
    assert "--lora.rank" in str(remedies(short, FormulaEstimator()))
    warn_if_too_large(short)
    assert "adafactor" in caplog.text
    assert "lora" not in caplog.text


def test_flops_for_each_token():
    settings = parse_sizes(LLAMA)
    architecture = settings.architecture()
    matrices = 2 * (2 * 16 * 16 + 2 * 8 * 16 + 3 * 24 * 16) + 40 * 16
    assert flops_per_token(architecture, 7) == 6 * matrices + 12 * 16 * (4 + 4)
    windowed = replace(architecture, window=Window(size=2, layers=(0,)))
    assert flops_per_token(windowed, 7) == pytest.approx(6 * matrices + 12 * 16 * (13 / 7 + 4))
    lora = lora_from_config(LoraConfig(rank=1, targets=["q_proj"]), settings)
    assert flops_per_token(architecture, 7, lora) == 4 * matrices + 6 * 2 * 32 + 12 * 16 * (4 + 4)


def test_mfu_is_logged_on_a_known_device(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "jaxproof")
    need = flops_per_token(parse_sizes(LLAMA).architecture(), 8)
    # The four devices could take 64 tokens a second, and a step of 32 takes two seconds.
    device = devices.Device("Test", "cpu", AMPLE, 16 * need / 1e12)
    monkeypatch.setattr(devices, "DEVICES", (device,))
    monkeypatch.setattr(pipeline, "perf_counter", iter([0, 0, 2, 2]).__next__)
    run = jaxproof.train(tiny_config(tmp_path, train={"steps": 1})).output
    assert read_lines(run / "metrics.jsonl")[0]["mfu"] == 0.25
    assert "16 tokens/s, 25.0% MFU" in caplog.text
