"""Against Debian's docker-registry, on loopback."""

import json
import os
import re
import shutil
import socket
import subprocess
import time
import urllib.request
from types import SimpleNamespace

import pytest

from helpers import edit_json, edit_text, write_yaml
from jaxproof.io import files
from jaxproof.io.errors import InputError, JaxproofError, UnavailableError
from jaxproof.matrix import report
from jaxproof.matrix.bases import base_image
from jaxproof.matrix.evidence import Published
from jaxproof.matrix.publishing import _push, publish
from jaxproof.matrix.rows import read_matrix
from jaxproof.matrix.verification import verify_cell

CELL = "cuda12-jax0.6.2-py3.11"

UNPACK_REGISTRY = """
mkdir -p lists/partial
apt="apt-get -qq -o Dir::State::Lists=$PWD/lists -o Dir::Cache=$PWD"
$apt update; $apt download docker-registry && dpkg-deb -x docker-registry_*.deb .
"""


def registry_program():
    if installed := shutil.which("docker-registry"):
        return installed
    if not shutil.which("apt-get"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("docker-registry is not installed.")
    folder = files.cache_home() / "venvs" / "docker-registry"
    if not folder.exists():
        with files.staged(folder) as stage:
            subprocess.run(["sh", "-c", UNPACK_REGISTRY], cwd=stage, check=True)
    return folder / "usr" / "bin" / "docker-registry"


@pytest.fixture
def registry(tmp_path):
    """Yields its address."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    storage = {"filesystem": {"rootdirectory": str(tmp_path / "registry")}}
    quiet = {"accesslog": {"disabled": True}}
    settings = {"version": 0.1, "log": quiet, "storage": storage, "http": {"addr": address}}
    command = [registry_program(), "serve", write_yaml("registry.yaml", settings)]
    with (tmp_path / "log").open("w") as log, subprocess.Popen(command, stderr=log) as server:
        try:
            while "listening on" not in (tmp_path / "log").read_text():
                assert server.poll() is None, (tmp_path / "log").read_text()
                time.sleep(0.05)
            yield address
        finally:
            server.terminate()


def get(address, path):
    accept = {"Accept": "application/vnd.docker.distribution.manifest.v2+json"}
    request = urllib.request.Request(f"http://{address}/v2/{path}", headers=accept)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return response.headers["Docker-Content-Digest"], json.load(response)


@pytest.mark.slow
@pytest.mark.usefixtures("tiny_image")
def test_only_an_image_that_passed_is_pushed_and_its_digest_is_recorded(tiny, registry):
    cell = tiny.catalog.cells[0]
    evidence = verify_cell(tiny, cell, "docker", use_oracle=False)
    evidence.write(tiny.evidence)
    with pytest.raises(JaxproofError, match="second: it has no evidence"):
        publish(tiny, registry)
    assert get(registry, "_catalog")[1] == {"repositories": []}

    (push,) = publish(tiny, f"{registry}/team/", ["first"])
    tag = evidence.image.tag.partition(":")[2]
    digest, manifest = get(registry, f"team/jaxproof/manifests/{tag}")
    assert push.reference == f"{registry}/team/jaxproof:{tag}@{digest}"
    assert manifest["config"]["digest"] == evidence.image.id
    assert Published.read(tiny.published).images == (push,)
    assert read_matrix(tiny)[0].published == (push.reference,)
    assert report.outdated_files(tiny) == {}
    assert publish(tiny, f"{registry}/team", ["first"]) == [push]

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(JaxproofError, match=r"Pushing .* failed: .*refused"):
            publish(tiny, f"127.0.0.1:{closed.getsockname()[1]}", ["first"])
    assert Published.read(tiny.published).images == (push,)

    edit_json(tiny.evidence / "first.json", image=evidence.image.model_dump() | {"tag": "x"})
    with pytest.raises(JaxproofError, match="on another base"):
        publish(tiny, registry, ["first"])


@pytest.mark.slow
def test_an_official_base_is_pinned_when_it_is_first_pulled(
    engine, tiny, tiny_image, registry, monkeypatch
):
    """Two images of ours take turns at its tag."""
    name = f"{registry}/python:3.12-slim-trixie"
    with pytest.raises(UnavailableError, match="could not be pulled"):
        base_image(engine, tiny, "3.12")
    monkeypatch.setenv("JAXPROOF_REGISTRY", registry)
    first = _push(engine, base_image(engine, tiny, "3.11").id, name)
    try:
        assert base_image(engine, tiny, "3.12").digest == f"python@{first}"
        engine.images.remove(name)
        assert _push(engine, tiny_image.image.id, name) != first
        assert base_image(engine, tiny, "3.12").digest == f"python@{first}"
    finally:
        engine.images.remove(f"{registry}/python@{first}")


@pytest.mark.parametrize(
    ("name", "file", "old", "new", "objection"),
    [
        ("broken-haliax1.3-jax0.4.31", "README.md", "j", "j", "known to be broken"),
        (CELL, "envs/evidence/{}.json", '"passed"', '"failed"', "is broken"),
        (CELL, "envs/evidence/{}.json", '"passed"', '"not_run"', "has not passed locked"),
        (CELL, "envs/locks/{}.txt", "#", "##", "for another lock"),
        (CELL, "src/jaxproof/models/decoder.py", "import", "import ", "recipe or source"),
    ],
)
def test_what_is_refused(up_to_date, name, file, old, new, objection):
    edit_text(up_to_date.root / file.format(name), old, new)
    with pytest.raises(JaxproofError, match=f"{re.escape(name)}: it.*{objection}"):
        publish(up_to_date, "localhost:1", [name])


def test_an_edit_that_makes_no_rung_stale_still_makes_another_image(up_to_date, monkeypatch):
    base = SimpleNamespace(id="base", labels={"jaxproof.base": "digest"})
    engine = SimpleNamespace(
        images=SimpleNamespace(get=lambda _: base), info=lambda: {"Architecture": "x86_64"}
    )
    monkeypatch.setattr("jaxproof.matrix.publishing.connect", lambda: engine)
    (up_to_date.package / "cli" / "added.py").write_text("")
    with pytest.raises(JaxproofError, match="its evidence is for an image of other source"):
        publish(up_to_date, "localhost:1", [CELL])


@pytest.mark.parametrize("text", ["team", "cpu-jax0.6.2-py3.11", "http://localhost", "a.b/Team"])
def test_what_is_not_a_registry(project_copy, text):
    with pytest.raises(InputError, match="is not a registry"):
        publish(project_copy, text, ["broken-haliax1.3-jax0.4.31"])
