import json
import math
import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from helpers import read_lines, tiny_config, write_yaml
from jaxproof.cli.main import main
from jaxproof.io import files
from jaxproof.io.errors import InputError

JAXPROOF = [sys.executable, "-m", "jaxproof"]


def test_the_list_of_commands_has_whole_sentences(cli):
    code, out, _ = cli("--help")
    assert (code, "..." in out.partition("Commands:")[2], "Exits" in out) == (0, False, False)


def test_train_eval_and_export(cli, tmp_path):
    config = write_yaml("config.yaml", tiny_config(tmp_path))
    code, out, err = cli("train", config, "--train.steps", "3", "--json", "--output=out")
    trained = json.loads(out)
    assert (code, trained["steps"], trained["export"]) == (0, 3, "out/hf")
    assert "Step 3/3: loss" in err

    assert cli("export", "out", "copy")[:2] == (0, f"Export: {tmp_path / 'copy'}\n")
    assert files.file_digests(Path("copy")) == files.file_digests(Path("out/hf"))

    options = ["--data", "validation.txt", "--seq-len", 8, "--tokenizer", "passthrough", "--json"]
    loss = trained["validation_after"]
    printed = json.loads(cli("eval", "copy", *options)[1])
    assert printed.pop("metrics") == {}
    assert printed == pytest.approx(
        {"loss": loss, "perplexity": math.exp(loss), "tokens": 14}, rel=1e-6
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train", "none.yaml"], "Can't read none.yaml: No such file"),
        (["train", "config.yaml", "--train.stepz", "1"], "did you mean train.steps?"),
        (["train", "config.yaml", "--output", "train.txt/run"], "train.txt"),
        (["eval", "./none", "--data", "train.txt"], "./none does not exist"),
        (["export", "./none", "out", "--dtype", "int8"], "should be one of float32"),
        (["verify", "cpu-jax0.6.2"], "did you mean cpu-jax0.6.2-py3.11?"),
    ],
)
def test_bad_input_is_a_few_lines_and_exit_code_2(cli, tmp_path, words, message):
    write_yaml("config.yaml", tiny_config(tmp_path))
    code, out, err = cli(*words)
    assert (code, out) == (2, "")
    assert message in err
    assert len(err.splitlines()) <= 3


def test_debug_lets_the_traceback_out(cli):
    with pytest.raises(InputError):
        main(["train", "none.yaml", "--debug"])


@pytest.mark.slow(tiny=True)
def test_on_a_terminal_there_is_a_bar_and_kill_9_then_resumes(cli, tmp_path):
    config = tiny_config(tmp_path, train={"steps": 100_000}, checkpoint={"every": 5})
    ours, theirs = pty.openpty()
    command = [*JAXPROOF, "train", write_yaml("config.yaml", config)]
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as trainer:
        os.close(theirs)
        screen = b""
        with suppress(OSError):
            while b" left" not in screen or not list(tmp_path.glob("run/checkpoints/step-*")):
                screen += os.read(ours, 4096)
        trainer.kill()
    os.close(ours)
    assert all(
        part in screen.decode(errors="ignore") for part in ("━", "loss", "tokens/s", " left")
    )

    steps = len((tmp_path / "run" / "metrics.jsonl").read_text().splitlines()) + 2
    assert "Resuming from" in cli("train", "config.yaml", "--train.steps", steps)[2]
    cli("train", "config.yaml", "--train.steps", steps, "--output", "unbroken")
    assert files.file_digests(Path("run/hf")) == files.file_digests(Path("unbroken/hf"))
    assert [line["step"] for line in read_lines("run/metrics.jsonl")] == list(range(1, steps + 1))
