import json
import logging
from dataclasses import replace
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import jaxproof
from helpers import LLAMA, losses, tiny_config, write_ids
from jaxproof.convert.families import parse_sizes
from jaxproof.io.errors import InputError, UnavailableError
from jaxproof.models.kernels import dispatch
from jaxproof.models.kernels.choice import (
    AttentionKernel,
    AttentionSpec,
    choose_kernel,
    why_unsupported,
)
from jaxproof.models.kernels.trial import KernelTrial
from jaxproof.models.specs import Dropout, Window
from jaxproof.planning import attention

MODEL = replace(parse_sizes(LLAMA).architecture(), head_size=64)
GPU = AttentionSpec(
    architecture=MODEL, platform="gpu", capability=(8, 6), precision="bfloat16", seq_len=512
)
TPU = replace(GPU, platform="tpu", capability=None)
CPU = replace(TPU, platform="cpu")


def with_model(spec, **changes):
    return replace(spec, architecture=replace(MODEL, **changes))


@pytest.mark.parametrize(
    ("spec", "name"),
    [
        (CPU, "blocked"),
        (with_model(GPU, window=Window(size=8, layers=(0,))), "cudnn"),
        (with_model(GPU, dropout=Dropout(attention=0.1), head_size=20), "cudnn"),
        (replace(GPU, packed=True), "cudnn"),
        (replace(GPU, seq_len=2**17, deterministic=False), "cudnn"),
        (replace(with_model(GPU, head_size=256), capability=(9, 0)), "cudnn"),
        (replace(with_model(TPU, attention_cap=50.0, head_size=80), packed=True), "splash"),
    ],
)
def test_the_choice(spec, name):
    assert choose_kernel(spec) == name


def test_only_the_layers_whose_heads_are_too_large_leave_the_fused_kernel():
    kernel = AttentionKernel("cudnn", "gpu", capability=(9, 0))
    assert [kernel.for_heads_of(size).name for size in (256, 512)] == ["cudnn", "blocked"]


@pytest.mark.parametrize(
    ("name", "spec", "reason"),
    [
        ("cudnn", replace(GPU, capability=(7, 5)), "this GPU has 7.5"),
        ("cudnn", replace(GPU, precision="float32"), "train.precision is float32"),
        ("cudnn", with_model(GPU, head_size=256), "at most 128, not 256"),
        ("cudnn", replace(with_model(GPU, head_size=256), capability=(12, 0)), "at most 128"),
        ("cudnn", replace(GPU, seq_len=2**16), "16 GiB of scores for a row of 65536 tokens"),
        ("cudnn", with_model(GPU, attention_cap=50.0), "soft cap"),
        ("splash", with_model(TPU, dropout=Dropout(attention=0.1)), "dropout"),
        ("splash", with_model(TPU, head_size=512), "not 512"),
        ("splash", replace(TPU, seq_len=64), "data.seq_len is 64"),
        ("splash", CPU, "needs a TPU"),
    ],
)
def test_a_kernel_declines_with_a_reason(name, spec, reason):
    assert reason in why_unsupported(name, spec)
    assert choose_kernel(spec) == "blocked"


@pytest.mark.parametrize(("capability", "name"), [("9.0", "cudnn"), ("gfx90a", "blocked")])
def test_only_an_nvidia_gpu_gets_cudnn(capability, name):
    device = SimpleNamespace(platform="gpu", compute_capability=capability)
    assert (
        choose_kernel(attention.attention_spec(device, MODEL, "bfloat16", 512, packed=False))
        == name
    )


def test_a_kernel_that_cannot_start_is_a_fallback_or_if_named_an_error(caplog):
    with caplog.at_level(logging.INFO, "jaxproof"):
        assert attention.select_kernel("auto", GPU, jax.devices()[0]) == "blocked"
    assert "Attention can't be cudnn, which failed its trial: " in caplog.text
    with pytest.raises(UnavailableError, match=r"is cudnn, which failed its trial.*to auto"):
        attention.select_kernel("cudnn", GPU, jax.devices()[0])


def test_a_fault_on_another_host_is_a_fallback_on_this_one(monkeypatch, caplog):
    monkeypatch.setattr(KernelTrial, "fault", lambda _: None)
    others = iter(["its output is off", None])
    hosts = SimpleNamespace(gather=lambda own: [own, next(others)])
    assert attention.select_kernel("auto", CPU, jax.devices()[0], hosts) == "plain"
    assert "failed its trial: its output is off" in caplog.text


def test_a_window_is_shrunk_to_fit_the_trial():
    spec = replace(with_model(CPU, window=Window(size=1024, layers=(0,))), seq_len=4096)
    trial = attention.trial_of("blocked", spec)
    assert trial.window < trial.length < spec.seq_len
    assert trial.in_some_layers


def test_naming_one_that_declines_is_an_error_before_the_run(tmp_path):
    with pytest.raises(InputError, match=r"train\.attention is cudnn, but it needs an NVIDIA GPU"):
        jaxproof.train(tiny_config(tmp_path, train={"attention": "cudnn"}))
    assert not (tmp_path / "run" / "provenance.json").exists()


@pytest.mark.slow(tiny=True)
def test_a_run_resumes_with_another_kernel_and_records_each(tmp_path, caplog, monkeypatch):
    length = 260  # Up to 256 tokens, `blocked` would run plain attention.

    def train(name, **settings):
        (tmp_path / name).mkdir(exist_ok=True)
        model = LLAMA | {"max_position_embeddings": length, "initializer_range": 0.3}
        data = {"seq_len": length, "validation": None}
        config = tiny_config(tmp_path / name, model=model, data=data, train=settings)
        write_ids(config["data"]["train"], np.random.RandomState(0).randint(40, size=(4, length)))
        return jaxproof.train(config, devices=jax.devices()[:1]).output

    flash_calls = []
    real = dispatch.flash_attention

    def spy(inputs, **options):
        flash_calls.append(options)
        return real(inputs, **options)

    monkeypatch.setattr(dispatch, "flash_attention", spy)
    monkeypatch.setattr(
        KernelTrial, "fault", lambda _: None
    )  # So that only the step reaches the spy.
    expected = losses(train("uninterrupted", attention="plain"))
    train("resumed", attention="plain", steps=2)
    assert not flash_calls
    with caplog.at_level(logging.INFO, "jaxproof"):
        run = train("resumed")
    assert flash_calls
    assert len(expected) == 4
    assert losses(run) == pytest.approx(expected, abs=1e-5)
    stretches = json.loads((run / "provenance.json").read_text())["stretches"]
    assert [each["config"]["train"]["attention"] for each in stretches] == ["plain", "blocked"]
    assert "Attention uses the blocked kernel." in caplog.text
