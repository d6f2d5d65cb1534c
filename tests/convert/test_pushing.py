"""`export --push`, against a stand-in for the hub on loopback."""

import base64
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import yaml

from helpers import edit_json
from jaxproof.convert.export.pushing import model_card
from jaxproof.convert.loading import open_source

COMMIT = "a" * 40


class _Hub(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        repo = f"{self.server.address}/me/model"
        if self.path == "/api/repos/create":
            self.server.created.append(json.loads(body))
            return self.answer({"url": repo})
        if "/preupload/" in self.path:
            modes = {"uploadMode": "regular", "shouldIgnore": False}
            return self.answer({"files": [each | modes for each in json.loads(body)["files"]]})
        if "/commit/" in self.path:
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "file":
                    content = base64.b64decode(line["value"]["content"])
                    self.server.files[line["value"]["path"]] = content
                elif line["key"] == "deletedFile":
                    del self.server.files[line["value"]["path"]]
            return self.answer({"commitUrl": f"{repo}/commit/{COMMIT}", "commitOid": COMMIT})
        return self.answer({})

    def do_GET(self):
        if "/resolve/" in self.path:
            return self.answer(self.server.files[self.path.rpartition("/")[2]])
        listed = [{"type": "file", "path": n, "size": 1, "oid": COMMIT} for n in self.server.files]
        return self.answer(listed if "/tree/" in self.path else {"id": "me/model"})

    do_HEAD = do_GET

    def answer(self, content, status=200):
        if self.headers["Authorization"] != "Bearer hf_writer":
            content, status = {"error": "Invalid credentials"}, 401
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("ETag", f'"{abs(hash(data))}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    with HTTPServer(("127.0.0.1", 0), _Hub) as server:
        server.address, server.files, server.created = (
            f"http://127.0.0.1:{server.server_port}",
            {},
            [],
        )
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def push(hub, source, token="hf_writer"):
    ours = {"HF_ENDPOINT": hub.address, "HF_TOKEN": token, "HF_HOME": str(Path("hf").absolute())}
    words = [sys.executable, "-m", "jaxproof", "export", source, "out", "--push", "me/model"]
    variables = {k: v for k, v in os.environ.items() if not k.startswith("HF_")} | ours
    done = subprocess.run([*words, "--json"], env=variables, capture_output=True, text=True)
    print(done.stderr)
    return done


@pytest.fixture
def run(finished_run):
    """As if it had been trained from the hub, in a cell."""
    folder = Path(shutil.copytree(finished_run, "my <b>run"))
    (segment,) = json.loads((folder / "provenance.json").read_text())["stretches"]
    segment |= {"cell": "cpu-jax0.6.2-py3.11", "model_revision": "f" * 40}
    segment["config"]["model"] = "them/base@main"
    edit_json(folder / "provenance.json", stretches=[segment])
    return folder


@pytest.mark.slow(tiny=True)
def test_the_export_and_a_card_reach_a_private_repo(hub, run):
    stale = ["pytorch_model.bin", "model.safetensors-00001-of-00002.safetensors"]
    hub.files.update(dict.fromkeys(stale, b"stale"), LICENSE=b"theirs")
    done = push(hub, run)
    assert json.loads(done.stdout)["pushed"] == f"{hub.address}/me/model"
    assert hub.created[0].get("private") or hub.created[0]["visibility"] == "private"
    assert hub.files.keys() == {"config.json", "model.safetensors", "README.md", "LICENSE"}
    assert hub.files["model.safetensors"] == Path("out/model.safetensors").read_bytes()
    card = hub.files["README.md"].decode()
    assert yaml.safe_load(card.split("---")[1])["base_model"] == "them/base"
    assert all(fact in card for fact in ("my &lt;b&gt;run", "cpu-jax0.6.2-py3.11", "f" * 40))

    hub.files["README.md"] = b"Their own words."
    Path("out/secret.txt").write_text("not for the hub")
    assert push(hub, run).returncode == 0
    assert (hub.files["README.md"], "secret.txt" in hub.files) == (b"Their own words.", False)


def test_a_refusal_names_the_token_and_keeps_the_export(hub, run):
    done = push(hub, run, token="hf_reader")
    assert (done.returncode, "Set HF_TOKEN" in done.stderr, hub.files) == (1, True, {})
    assert Path("out/model.safetensors").exists()


def test_a_bad_name_is_refused_before_any_work(cli):
    code, _, err = cli("export", "unread", "out", "--push", "a/b/c")
    assert (code, "such as you/my-model" in err) == (2, True)


def card_of(source):
    return model_card(open_source(str(source)).origin)


def test_a_card_finds_its_run_and_holds_no_path(run, finished_run):
    assert card_of(run / "hf") == card_of(run / "checkpoints/step-4") == card_of(run)
    assert str(finished_run.parent) not in card_of(finished_run)


def test_a_card_has_the_exports_steps_when_its_run_has_gone_on(finished_run):
    run = Path(shutil.copytree(finished_run, "run"))
    shutil.move(run / "checkpoints/step-4", run / "checkpoints/step-20")
    assert "<th>Steps</th><td>4</td>" in card_of(run / "hf")
    shutil.rmtree(run / "checkpoints/step-20")  # As if it had been pruned.
    assert "<th>Steps</th><td>4</td>" in card_of(run / "hf")
