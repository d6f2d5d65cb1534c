"""What `./nox` tells someone who doesn't know it yet."""

import subprocess

import pytest

from helpers import ROOT


def nox(*words):
    return subprocess.run([ROOT / "nox", *words], capture_output=True, text=True)


@pytest.mark.slow
def test_help_lists_the_sessions():
    done = nox("--help")
    assert done.returncode == 0
    assert "./nox -s NAME -- ARGUMENTS" in done.stdout
    assert "train_gpu_cuda12 -> Train on NVIDIA GPUs" in done.stdout


@pytest.mark.slow
def test_a_session_answers_help_in_place_of_running():
    done = nox("-s", "build", "--", "no-such-cell", "--help")
    assert (done.returncode, done.stdout.split(":")[0]) == (0, "Build cells without verifying them")


@pytest.mark.parametrize(
    "line",
    ["train_cpu", "-s train_cpu my.yaml", "-s train_cpu --train.steps 5", "-s build --runner=no"],
)
def test_a_word_in_the_wrong_place_gets_an_example(line):
    done = nox(*line.split())
    assert done.returncode == 2
    assert "./nox -s train_cpu -- my.yaml" in done.stderr
