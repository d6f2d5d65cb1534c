"""The hub client, against a stand-in on loopback."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from jaxproof import hub
from jaxproof.errors import InputError

_ANSWERS = {
    "absent": (404, "RepoNotFound"),
    "gated": (403, "GatedRepo"),
    "old": (404, "RevisionNotFound"),
}


class _Refusals(BaseHTTPRequestHandler):
    def do_GET(self):
        status, code = next(answer for name, answer in _ANSWERS.items() if f"/{name}" in self.path)
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def endpoint():
    with HTTPServer(("127.0.0.1", 0), _Refusals) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("reference", "offline", "message"),
    [
        ("some/absent", "0", "neither a folder here nor a model on the hub"),
        ("some/gated", "0", "some/gated is gated"),
        ("some/old@v9", "0", "some/old has no revision v9"),
        ("some/absent", "1", "is not in the hub cache, and could not be downloaded"),
    ],
)
def test_each_refusal_has_its_own_message(endpoint, tmp_path, reference, offline, message):
    variables = {"HF_ENDPOINT": endpoint, "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": offline}
    command = [sys.executable, "-c", f"from jaxproof import hub; hub.locate({reference!r})"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert "InputError" in done.stderr.splitlines()[-1]
    assert message in done.stderr.splitlines()[-1]


def test_a_local_folder_wins_over_a_repo(tmp_path):
    assert hub.is_remote("some/model")
    (tmp_path / "some" / "model").mkdir(parents=True)
    assert hub.locate("some/model").samefile(tmp_path / "some" / "model")


@pytest.mark.parametrize("reference", ["./model", "/no/model", "a/b/c"])
def test_a_path_is_never_sent_to_the_hub(reference):
    with pytest.raises(InputError, match="does not exist"):
        hub.locate(reference)
