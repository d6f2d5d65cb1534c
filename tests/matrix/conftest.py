import hashlib
import json
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler

import pytest
from servers import serving

from helpers import add_settings, stand_in_for_the_proofs, stub_wheel, with_only, write_yaml
from jaxproof.matrix import Project, locking, runners
from jaxproof.matrix.cells import HOST_PYTHON
from jaxproof.matrix.evidence import RungOrigin
from jaxproof.matrix.inputs import RungInputs
from jaxproof.matrix.report import write_matrix


@pytest.fixture
def tiny(checkout, monkeypatch):
    """Two cells that hold only Pygments and a stand-in for the proofs, and so build in seconds."""
    entry = {"accelerator": "cpu", "python": "3.11", "jax": "0.6.2"}
    project = with_only(checkout, [entry | {"name": "first"}, entry | {"name": "second"}])
    monkeypatch.setattr(Project, "requirements", lambda *_: ["pygments"])
    locking.write_named(project, ["first", "second"])
    stand_in_for_the_proofs(project)
    return project


@pytest.fixture(scope="session")
def until_the_end():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def tiny_image(engine, tiny, until_the_end):
    """The first tiny cell, in Docker. Tests share its image."""
    until_the_end.enter_context(runners.pruned(tiny, tiny.catalog.cells[0], "docker"))
    return runners.build(tiny, tiny.catalog.cells[0], "docker")


@pytest.fixture
def up_to_date(checkout):
    """A copy of the project, whose evidence is made to say that it ran on today's inputs."""
    inputs = RungInputs(checkout)
    for name, evidence in checkout.all_evidence().items():
        cell = checkout.catalog.named(name) if evidence.lock_sha256 else None
        same = {
            "source_sha256": inputs.source_digest,
            "lock_sha256": checkout.lock(name).digest if cell else None,
        }
        rungs = dict(evidence.rungs)
        for rung, found in evidence.rungs.items():
            if found.origin:
                digest = inputs.digest(cell, rung, evidence.runner)
                origin = RungOrigin(date="2026-01-01", hardware="", inputs_sha256=digest, **same)
                rungs[rung] = found.model_copy(update={"origin": origin})
        evidence.model_copy(update={"rungs": rungs, **same}).write(checkout.evidence)
    write_matrix(checkout)
    return checkout


class Index(BaseHTTPRequestHandler):
    """A package index of the server's `files`. It answers `refusals[name]` for a package."""

    def do_GET(self):
        server, name = self.server, self.path.strip("/").rpartition("/")[2]
        listed = [
            {
                "filename": file,
                "url": f"/files/{file}",
                "hashes": {"sha256": hashlib.sha256(content).hexdigest()},
                "upload-time": f"{server.dates.get(file, '2025-01-01')}T00:00:00Z",
            }
            for file, content in server.files.items()
            if file.startswith(f"{name}-")
        ]
        page = json.dumps({"meta": {"api-version": "1.1"}, "name": name, "files": listed})
        content = server.files.get(name, page.encode())
        status = server.refusals.get(name, 200 if listed or name in server.files else 404)
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.pypi.simple.v1+json")
        self.send_header("Content-Length", len(content))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def index(tmp_path, monkeypatch):
    """uv's only index, on loopback. JAX 1.0.0 and 1.0.1 want libtpu 0.1, and 1.0.2 wants 0.2."""
    wheels = {}
    for jax, libtpu in (("1.0.0", "0.1"), ("1.0.1", "0.1"), ("1.0.2", "0.2")):
        need = f'Requires-Dist: libtpu=={libtpu}.*; extra == "tpu"'
        wheels |= stub_wheel("jax", jax, "Provides-Extra: tpu", need)
        wheels |= stub_wheel("libtpu", f"{libtpu}.0")
    for name, version in (("helper", "1"), ("helper", "2"), ("other", "1")):
        wheels |= stub_wheel(name, version)
    with serving(Index, files=wheels, refusals={}, dates={}) as server:
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"{server.url}/simple")
        monkeypatch.setenv("UV_NO_CONFIG", "1")
        monkeypatch.setenv("UV_NO_CACHE", "1")
        monkeypatch.setenv("UV_HTTP_RETRIES", "0")
        monkeypatch.setenv("JAXPROOF_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(runners, "default_runner", lambda *_: "venv")  # An image takes longer.
        yield server


@pytest.fixture
def release(index):
    """Puts a stub wheel in the index, on a date."""

    def upload(name, version, date, *metadata):
        wheel = stub_wheel(name, version, *metadata)
        index.files |= wheel
        index.dates |= dict.fromkeys(wheel, date)

    return upload


@pytest.fixture
def foreign(index, tmp_path):
    """Makes a project that is not jaxproof, with a cell named after each accelerator given."""
    root = tmp_path / "mylib"

    def make(*accelerators, **settings):
        for name, text in {
            "pyproject.toml": f'[project]\nname = "mylib"\nrequires-python = ">={HOST_PYTHON}"\n'
            'dependencies = ["jax>=1.0.0,<1.1"]\n[tool.jaxproof]\n',
            "mylib/__init__.py": "import jax\nANSWER = 42\n",
            "tests/check.py": "import helper, mylib\nassert mylib.ANSWER == 42\n",
        }.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        versions = {"python": HOST_PYTHON, "jax": "1.0.0"}
        cells = [{"name": each, "accelerator": each, **versions} for each in accelerators]
        (root / "envs").mkdir()
        catalog = {"released_before": "2026-01-01T00:00:00Z", "cells": cells}
        write_yaml(root / "envs" / "cells.yaml", catalog)
        project = Project(root)
        usual = {"test": "python tests/check.py", "test_files": ["tests"], "folder": "envs"}
        add_settings(project, **usual | settings, package="mylib", requirements=["helper"])
        return project

    return make
