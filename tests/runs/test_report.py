import json
import re
import signal
from pathlib import Path

import numpy as np
import pytest

import jaxproof
from helpers import tiny_config, write_yaml
from jaxproof.config.schema import Config
from jaxproof.io.errors import JaxproofError
from jaxproof.runs import provenance, report
from jaxproof.runs.folder import RunFolder
from jaxproof.runs.report.charts import HEIGHT, WIDTH, Curve, chart


def coordinates(points):
    return np.array([point.split(",") for point in points.split()], float)


def page_for(losses, **sections):
    lines = [
        {"step": step, "loss": loss, "learning_rate": 0.0, "tokens_per_second": 9.0}
        | ({"skipped": True} if loss is None else {})
        for step, loss in enumerate(losses, start=1)
    ]
    Path("metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return report.render(RunFolder(Path()), Config(**tiny_config(Path(), **sections)), "Ended.")


def test_a_run_ends_with_a_page_that_needs_nothing_else(cli, run, tmp_path):
    code, out, _ = cli("train", write_yaml("config.yaml", tiny_config(tmp_path)))
    assert (code, f"Report: {run / 'report.html'}\n" in out) == (0, True)
    page = (run / "report.html").read_text()
    lines = re.findall(r'class="(\w+)">\s*<polyline points="(.*?)"', page)
    assert [(name, len(coordinates(points))) for name, points in lines] == [
        *[("training", 4), ("validation", 5), ("training", 4), ("training", 4)]
    ]
    assert all(text in page for text in ("has finished", "4 of 4", "name: adamw", "jax=="))
    assert not re.search(r"<script|<link|src=|href=|url\(|@import", page)


def test_the_top_names_the_model_and_each_cell_that_the_run_had():
    provenance.record_segment(Path("provenance.json"), 1, {"cell": "cpu-old"})
    own = {"cell": None, "python": "3.13.0", "packages": {"jax": "0.12.2"}, "devices": ["H100"] * 2}
    provenance.record_segment(Path("provenance.json"), 2, own)
    top = page_for([2.0, 1.0], model="org/base", lora={"rank": 8}).partition("Ended.")[0]
    assert dict(re.findall(r"<dt>(.*?)</dt><dd>(.*?)</dd>", top)) == {
        "Model": "org/base",
        "Method": "SFT, LoRA of rank 8",
        "Cell": "cpu-old, then none (JAX 0.12.2, Python 3.13.0)",
        "Devices": "2 x H100",
    }


def test_a_run_that_is_stopped_has_one(tmp_path):
    with pytest.raises(SystemExit):
        jaxproof.train(tiny_config(tmp_path), on_step=lambda _: signal.raise_signal(signal.SIGTERM))
    page = Path("run/report.html").read_text()
    assert ("stopped by SIGTERM" in page, "1 of 4" in page) == (True, True)


@pytest.mark.parametrize(("steps", "sign"), [(20, "diverged"), (2, "weights are not finite")])
def test_a_run_that_diverges_has_one(tmp_path, steps, sign):
    sections = {"optimizer": {"learning_rate": 1e38}, "train": {"steps": steps}}
    with pytest.raises(JaxproofError, match=sign):
        jaxproof.train(tiny_config(tmp_path, **sections))
    assert sign in Path("run/report.html").read_text()


@pytest.mark.parametrize("obstacle", ["report.html", ".report.html.partial/file"])
def test_a_page_that_cannot_be_written_only_warns(run, tmp_path, caplog, obstacle):
    (run / obstacle).parent.mkdir(exist_ok=True)
    (run / obstacle).write_text("The user's own.")
    assert jaxproof.train(tiny_config(tmp_path)).report is None
    assert f"Could not write {run / 'report.html'}" in caplog.text
    assert (run / obstacle).read_text() == "The user's own."


def test_the_users_text_is_escaped_and_credentials_are_left_out():
    address = "https://me:secret@127.0.0.1:1/words?signature=secret"
    page = page_for([1.0], output="<b>run</b>", data={"text_key": "<b>", "train": address})
    assert ("<b>" in page, "&lt;b&gt;run" in page) == (False, True)
    assert ("secret" in page, "@127.0.0.1:1/words?..." in page) == (False, True)


@pytest.mark.parametrize(
    "losses", [[], [2.5], [0.0, 0.0], [3.0, None, 2.0], [3.0, 2.0, 3e38], [1.0, 1 + 1e-15]]
)
def test_every_point_is_within_its_chart(losses):
    page = page_for(losses)
    found = [coordinates(each) for each in re.findall(r'points="(.*?)"', page)]
    assert sum(map(len, found)) == 3 * len(losses) - losses.count(None)
    assert all(((each >= 0) & (each <= (WIDTH, HEIGHT))).all() for each in found)
    assert page.count('<line class="skipped"') == losses.count(None)


def test_a_run_with_no_finite_loss_says_so():
    page = page_for([None])
    assert (page.count("No step has a value to show."), page.count("<svg")) == (1, 2)


def test_a_million_steps_are_thinned_without_losing_a_spike():
    steps, values = np.arange(1.0, 10**6 + 1), np.full(10**6, 2.0)
    values[[250_000, 750_000]] = 6, 0
    (line,) = chart({"training": Curve(steps, values)}, (1, 10**6)).lines
    assert len(line.points + line.extremes) < 20_000
    extremes = coordinates(line.extremes).tolist()
    assert [WIDTH / 4, 0] in extremes
    assert [3 * WIDTH / 4, HEIGHT] in extremes
