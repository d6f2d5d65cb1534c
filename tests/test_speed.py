"""The benchmark's arithmetic and page. Nothing here trains."""

import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from helpers import ROOT, losses, read_lines, tiny_config, write_yaml
from jaxproof.convert.families import parse_config
from jaxproof.io.errors import InputError, JaxproofError, UnavailableError
from jaxproof.matrix import runners
from jaxproof.matrix.watching import Launch, failure, watch
from speed import __main__ as command
from speed import environments, page, steps
from speed.cases import CASES, flops_per_token
from speed.features import FEATURES
from speed.measuring import Bench
from speed.results import Command, Results, Saving, TimedStep, Training

FULL, FLOAT32, LORA = CASES[:3]


def trained(*seconds, start=10.0):
    figures = {"first_step_seconds": start, "losses": [4.0, 3.5, 3.0], "peak_bytes": 2 * 10**9}
    return Training(outcome="measured", precision="float32", step_seconds=seconds, **figures)


def results(hardware="a machine", **fields):
    return Results(hardware=hardware, date="2026-01-01", source_sha256="a" * 64, **fields)


def test_flops_count_each_matrix_and_no_gradient_of_a_frozen_one():
    gpt2 = {"model_type": "gpt2", "n_layer": 6, "n_embd": 768, "vocab_size": 50257}
    assert flops_per_token(FULL, gpt2) == 6 * 81_064_704 + 7_077_888
    assert flops_per_token(LORA, gpt2) == 4 * 81_064_704 + 6 * 1_179_648 + 7_077_888
    llama = {"model_type": "llama", "num_hidden_layers": 30, "hidden_size": 576}
    llama |= {"num_attention_heads": 9, "num_key_value_heads": 3}
    llama |= {"intermediate_size": 1536, "vocab_size": 49152}
    norms = 61 * 576
    assert flops_per_token(FULL, llama) == 6 * (134_515_008 - norms) + 26_542_080


def test_the_rate_is_the_median_steps_and_its_share_is_of_the_best_matmul():
    found = results(matmul_flops={"a": 1024.0, "b": 4096.0}, flops_per_token={FULL.name: 2})
    assert trained(1, 2, 30).tokens_per_second(FULL) == 512
    assert found.matmul_share(FULL, trained(1, 2, 30)) == 0.25


@pytest.mark.parametrize(
    ("ends", "is_enough"),
    [
        ([30, 40], False),
        ([30, 45], True),
        ([30, 34, 38], True),
        ([30, 31, 32], False),
        ([30] * 51, True),
    ],
)
def test_the_shorter_the_steps_the_more_are_timed(ends, is_enough):
    assert steps.is_timed([{"at": end} for end in ends]) == is_enough


def test_waiting_includes_steps_that_a_save_slows():
    times = [(10, 10, False), (10, 10, False), (15, 12, True), (15, 13, True)]
    timed = [TimedStep(seconds=a, compiled_seconds=b, is_saving=c) for a, b, c in times]
    saving = Saving(outcome="measured", saves=1, steps=timed)
    assert (saving.between_steps, saving.slowdown) == pytest.approx((0.1, 0.1))


def test_saving_is_timed_for_two_saves_and_two_minutes():
    ends = [(159, 2), (170, 1), (160, 2)]
    found = [steps.has_saved([{"at": 40}, {"at": at, "saves": saves}]) for at, saves in ends]
    assert found == [False, False, True]


@pytest.mark.slow(tiny=True)
def test_the_worker_times_each_step_and_save_of_a_real_run(tmp_path):
    config = write_yaml("a.yaml", tiny_config(tmp_path, data={"validation": None}))
    worker = ROOT / "benchmarks" / "speed" / "workers" / "jaxproof_steps.py"
    subprocess.run([sys.executable, worker, "timed.jsonl", "train", config], check=True)
    timed = read_lines("timed.jsonl")
    assert [line["loss"] for line in timed] == losses("run")
    assert all(line["compiled_seconds"] > 0 for line in timed)
    assert timed[2]["is_saving"] or timed[2]["saves"] == 1  # The save of step 2.


def test_a_ratio_says_when_it_is_not_like_for_like():
    mixed = trained(1).model_copy(update={"precision": "bfloat16"})
    training = {
        FULL.name: {"jaxproof": mixed, "torch": trained(3)},
        FLOAT32.name: {"jaxproof": trained(2), "torch": trained(3)},
    }
    quick = {"`matrix`": Command(outcome="measured", seconds=0.1, imports_jax=True)}
    text = page.render(results(training=training, commands=quick), "speed.svg")
    assert "| distilgpt2, 4 x 256, full | 3.00x (bfloat16 against float32) |" in text
    assert "| distilgpt2, 4 x 256, full, float32 | 1.50x |" in text
    assert "| `matrix` | 0.10 | yes |" in text


def test_the_float32_case_repeats_no_peers_trial(tmp_path, monkeypatch):
    launched = []

    def train(_, contestant, case, precision, timeout=None):
        launched.append((contestant, precision))
        return trained(1 if precision == "bfloat16" else 2)

    monkeypatch.setattr(Bench, "_train", train)
    monkeypatch.setattr(Bench, "_environment", lambda *_: None)
    bench = Bench(None, results(), tmp_path / "speed.json", {}, tmp_path)
    for case in (FULL, FLOAT32):
        bench.time_steps(case, ["torch", "levanter"])
    assert launched == [("torch", "float32"), ("torch", "bfloat16"), ("levanter", "float32")]
    assert [bench.results.of(case, "torch").step_seconds for case in CASES[:2]] == [(1,), (2,)]


def test_rendering_replaces_only_the_marked_part(tmp_path):
    missing = Training(outcome="not available", reason=r"No <namespace> \1.")
    found = results(training={FULL.name: {"jaxproof": trained(2), "levanter": missing}})
    found.write(tmp_path / "speed.json")
    (path := tmp_path / "status.md").write_text("a\n<!-- speed -->stale<!-- /speed -->\nz")
    page.publish(Results.read(tmp_path / "speed.json"), tmp_path / "speed")
    text = path.read_text()
    assert text == f"a\n<!-- speed -->\n{page.render(found, 'speed.svg')}\n<!-- /speed -->\nz"
    assert "| distilgpt2, 4 x 256, full | 512 | not available |" in text
    assert missing.reason in text
    labels = set(ElementTree.parse(tmp_path / "speed.svg").getroot().itertext())
    assert {"512", "2.0", "Levanter: not available"} <= labels


def test_features_have_a_table_of_their_own(tmp_path):
    both = {"jaxproof": trained(1), "torch-tuned": trained(2)}
    (path := tmp_path / "status.md").write_text(
        "<!-- speed -->kept<!-- /speed --><!-- features --><!-- /features -->"
    )
    page.publish(results(training={"llama-dpo": both}), tmp_path / "features")
    row = "| llama, DPO | 2 | float32 | 512 | 256 | 2.00x | 4.000, 3.000 | 4.000, 3.000 |"
    assert row in path.read_text()
    assert "kept" in path.read_text()


def test_each_feature_has_a_small_model_that_we_support():
    assert len({case.name for case in FEATURES}) == len(FEATURES)
    for case in FEATURES:
        architecture = parse_config(case.config, case.name).architecture()
        assert architecture.parameter_count() < (1.5e9 if case.is_lora else 2e8), case.name


def test_a_limited_run_merges_only_on_the_same_hardware(tmp_path):
    results(training={FULL.name: {"torch": trained(1)}}).write(path := tmp_path / "speed.json")
    assert command.merged(results(), path).of(FULL, "torch") == trained(1)
    with pytest.raises(InputError, match="is from a machine"):
        command.merged(results("another"), path)


def test_a_failure_is_recorded_without_paths():
    assert failure(1, "x\nOSError: '/a/b' at http://c/d\nexiting\n") == (
        "failed",
        "Exit 1: OSError: '...' at ...",
    )
    assert failure(-9, "")[0] == failure(1, "RESOURCE_EXHAUSTED")[0] == "out of memory"
    assert failure(1, "JaxproofError: Memory ran out.\nTry this.")[0] == "out of memory"


@pytest.mark.skipif(sys.platform != "linux", reason="The benchmark needs Linux.")
@pytest.mark.parametrize(
    ("ending", "timeout", "outcome"),
    [
        ("echo '{}' >> steps/lines; sleep 600", 60, "measured"),
        ("printf '{' >> steps/lines; exit 3", 60, "failed"),
        ("kill -9 $$", 60, "out of memory"),
        ("sleep 600", 0, "timed out"),
    ],
)
def test_a_trainer_is_watched_until_it_has_done_enough_or_cannot(
    tmp_path, ending, timeout, outcome
):
    launch = Launch(["sh", "-c", ending], os.environ, tmp_path, tmp_path / "steps" / "lines")
    assert watch(launch, steps.has_started, timeout).outcome == outcome


def test_levanter_is_not_run_without_a_namespace(tmp_path, monkeypatch):
    monkeypatch.setattr(subprocess, "run", lambda words, **_: subprocess.CompletedProcess(words, 1))
    with pytest.raises(UnavailableError, match="only with no network"):
        environments.prepare("levanter", None, "cpu", tmp_path / "python", tmp_path)


@pytest.mark.slow(tiny=True)
def test_the_traffic_count_gets_as_far_as_the_compiler(project, monkeypatch, capfd):
    monkeypatch.setattr(command, "TRAFFIC_CELL", runners.this_machine(project, "venv")[0].name)
    with pytest.raises(JaxproofError, match="exited with 1"):
        command.count_traffic(project)
    assert "Llama 3.2 1B, text was not compiled, since" in capfd.readouterr().err
