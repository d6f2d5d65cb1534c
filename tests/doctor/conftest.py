import base64
import hashlib
import json
import sys
import venv
from dataclasses import dataclass
from pathlib import Path

import pytest


@dataclass
class Site:
    """A folder of packages, with the records that an installer would leave."""

    folder: Path
    python: Path

    def install(self, name, version, files=None, requires=()):
        info = self.folder / f"{name.replace('-', '_')}-{version}.dist-info"
        info.mkdir(parents=True)
        needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n{needs}")
        with (info / "RECORD").open("w") as record:
            for path, content in (files or {}).items():
                data = content if isinstance(content, bytes) else content.encode()
                (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / path).write_bytes(data)
                digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=")
                print(f"{path},sha256={digest.decode()},{len(data)}", file=record)


@pytest.fixture
def bare(tmp_path):
    """A venv with nothing in it."""
    venv.create(tmp_path / "a venv", symlinks=True)
    return Site(next(tmp_path.glob("a venv/lib/*/site-packages")), tmp_path / "a venv/bin/python")


@pytest.fixture
def overlay(tmp_path, monkeypatch):
    """Packages that come ahead of this interpreter's own, here and in its children."""
    folder = tmp_path / "overlay" / "site-packages"
    folder.mkdir(parents=True)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=":")
    monkeypatch.syspath_prepend(folder)
    return Site(folder, Path(sys.executable))


@pytest.fixture
def doctor(cli):
    """Runs the doctor, and returns its errors and warnings by id."""

    def run(*words, severities=("error", "warning")):
        code, out, err = cli("doctor", *words, "--json")
        assert out, err
        found = json.loads(out)["findings"]
        assert code == any(each["severity"] == "error" for each in found)
        here = ("little-disk", "little-shared-memory")  # Whatever machine runs the tests.
        return {f["id"]: f for f in found if f["severity"] in severities and f["id"] not in here}

    return run


@pytest.fixture
def explain(doctor):
    """The doctor's findings on a log that holds this text."""

    def run(text, *words, encoding="utf-8", **options):
        Path("log").write_text(text, encoding, newline="\r\n" if encoding == "utf-16" else "\n")
        return doctor("--explain", "log", *words, **options)

    return run
