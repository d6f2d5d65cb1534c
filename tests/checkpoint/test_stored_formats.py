"""Runs as earlier versions left them, on two devices. Never write an archive again: add one.

Each holds a run at step 2, its config and data, and what that version computed from it.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import jaxproof
from helpers import losses

STORED = Path(__file__).with_name("stored")


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_run_opens_whole_and_carries_on(version, cli):
    with tarfile.open(STORED / f"format-{version}.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # From Python 3.11.4.
        archive.extractall()
    expected = json.loads(Path("expected.json").read_text())

    report = json.loads(cli("inspect", "run/checkpoints/step-2", "--verify", "--json")[1])
    assert (report["format"], report["verified"]) == (version, True)
    logits = jaxproof.load("run").logits(expected["ids"])[0, -1]
    np.testing.assert_allclose(logits, expected["last_logits"], atol=1e-5)

    # The model has dropout, so these losses need the key as well as Adam's moments.
    code, _, err = cli("train", "config.yaml", "--train.steps", 4)
    assert (code, "Resuming from run/checkpoints/step-2" in err) == (0, True)
    assert losses("run") == pytest.approx(expected["losses"], rel=1e-5)
    assert "grow_embedding" not in err  # A setting that is newer than the run has not changed.
