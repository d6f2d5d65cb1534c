"""SIGKILL from outside, at a random moment of each phase of a run in turn."""

import random
import shutil
import signal
import time
from collections import Counter
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path

import pytest
from pair_helpers import chat_model, pairs_config

from helpers import GPT2, LLAMA, ROOT, outcome, tiny_config, write_yaml
from jaxproof.runs import provenance
from phases import PHASES, Phases
from processes import Process

pytestmark = pytest.mark.slow(tiny=True)

RUN = Path("run")
SAVING = {"every": 2, "keep": 2, "keep_every": 6}
KILLS_PER_JOB = 200
EXPERTS = LLAMA | {"family": "mixtral", "num_local_experts": 4}


def on_pairs(**sections):
    return pairs_config(Path(), chat_model("model"), train={"validate_every": 7}, **sections)


JOBS = {
    "SFT": lambda: tiny_config(Path(), model=GPT2),
    "DPO": on_pairs,
    "ORPO with LoRA": lambda: on_pairs(objective={"name": "orpo"}, lora={"rank": 2}),
    "IPO with QLoRA": lambda: on_pairs(
        objective={"function": f"{ROOT}/examples/losses.py:ipo"},
        lora={"rank": 2, "quantize": "nf4"},
    ),
    "experts": lambda: tiny_config(Path(), model=EXPERTS, objective={"balancing": 0.1}),
}


def pytest_generate_tests(metafunc):
    metafunc.parametrize("job", JOBS if metafunc.config.getoption("campaign") else ["SFT"])


def result():
    recorded = provenance.read(RUN / "provenance.json")
    return outcome(RUN) | {"states": provenance.state_digests(recorded)}


def killed_in(config, aim, count, delay):
    """The phases that the trainer died in, or None if it finished first."""
    phases = Phases(aim, count)
    trainer = Process("train", config, devices=2, prepare=phases.install)
    if phases.entered in wait([phases.entered, trainer.sentinel]):
        time.sleep(delay)
        with suppress(ProcessLookupError):
            trainer.send(signal.SIGKILL)
    assert trainer.wait() in (0, -signal.SIGKILL), trainer.output
    assert "damaged" not in trainer.output
    return phases.active() if trainer.wait() else None


def test_every_run_ends_as_the_unbroken_one(job, size):
    settings = JOBS[job]()
    settings["checkpoint"] |= SAVING
    settings["train"] |= {"steps": 14}
    settings["optimizer"] |= {"schedule": "cosine", "warmup_steps": 2}
    config, timed = write_yaml("config.yaml", settings), Phases()
    unbroken = Process("train", config, devices=2, prepare=timed.install)
    assert unbroken.wait() == 0, unbroken.output
    expected, draw = result(), random.Random(0)
    # Only a new run scores DPO's reference, and one that has reached its export has nothing left.
    first = ["reference"] if timed.seconds("reference") else []
    between = [phase for phase in PHASES if phase not in ("reference", "export")]
    kills, runs, hits = 0, 0, Counter()

    while kills < size(1, KILLS_PER_JOB):
        shutil.rmtree(RUN)
        for aim in [*first, *draw.sample(between, len(between)), "export"]:
            count = draw.randint(1, {"step": 5, "save": 2}.get(aim, 1))
            delay = draw.uniform(0, timed.seconds(aim))
            if (active := killed_in(config, aim, count, delay)) is not None:
                kills += 1
                hits.update(active or ["between"])
        last = Process("train", config, devices=2, prepare=timed.install)
        assert last.wait() == 0, last.output
        found = result()
        assert [name for name in found | expected if found.get(name) != expected.get(name)] == []
        runs += 1

    print(f"\n{job}: {kills} kills in {runs} runs. Phases under way: {dict(hits.most_common())}")
    assert len(hits.keys() & PHASES) >= size(1, len([*first, *between, "export"]))
