import base64
import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from jaxproof.doctor.cuda import decode_version
from jaxproof.doctor.libraries import LibraryCheck, cuda_problems
from jaxproof.doctor.probe import _resolve
from jaxproof.proofs import libraries

BUILT = {"CUDA runtime": (12, 9, 0), "cuDNN": (9, 10, 2), "cuBLAS": (12, 9, 1)}


@pytest.mark.parametrize(
    ("loaded", "problem"),
    [
        ({}, None),
        ({"cuDNN": (9, 29, 0)}, None),
        ({"cuDNN": (9, 10, 1), "CUDA runtime": (12, 1, 0)}, None),
        ({"cuDNN": (9, 9, 0), "cuBLAS": (12, 8, 4)}, "cuDNN 9.9.0 is loaded, and the plugin was"),
        ({"cuDNN": (10, 11, 0)}, "cuDNN 10.11.0 is loaded"),
        ({"cuBLAS": (13, 0, 0)}, "cuBLAS 13.0.0 is loaded"),
        ({"cuDNN": (9, 10, 0)}, "wrong results on several GPUs"),
    ],
)
def test_loaded_versions_against_the_plugins(loaded, problem):
    found = [each.text for each in cuda_problems(BUILT, BUILT | loaded, "cuda12")]
    assert len(found) == (problem is not None)
    assert all(problem in each for each in found)


@pytest.mark.parametrize(
    ("number", "version"), [(91002, (9, 10, 2)), (90501, (9, 5, 1)), (8902, (8, 9, 2))]
)
def test_cudnns_version_numbers(number, version):
    assert decode_version("cuDNN", number) == version


def test_the_distribution_whose_file_is_on_disk_is_named(tmp_path, monkeypatch):
    def install(name, content, file="nvidia/libshared.so.9"):
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
        info = tmp_path / f"{name}-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "RECORD").write_text(f"{file},sha256={digest},{len(content)}\n")
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_bytes(content)

    def problems():
        return libraries.library_report("cuda12")["problems"]

    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.setattr(libraries, "check_libraries", lambda *_: LibraryCheck(files=[]))
    install("first", b"one")
    install("twin", b"one")
    install("opencv", b"one", "cv2/cv2.so")
    install("headless", b"two", "cv2/cv2.so")
    assert problems() == []
    install("second", b"two")
    assert problems() == ["second has overwritten files of first and twin"]


def test_the_check_needs_only_the_standard_library():
    """As in a known-broken cell. -S hides every package from it, though not from its probes."""
    command = [sys.executable, "-S", "-m", "jaxproof.proofs.libraries", "cuda12", "report.json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "")
    report = json.loads(Path("report.json").read_text())
    assert report["problems"] == ["There is no jax_cuda12_plugin"]


def test_a_symbol_that_nothing_defines_is_named(tmp_path):
    from jaxlib import cpu_feature_guard as extension

    sound = shutil.copy(extension.__file__, tmp_path / "sound.so")
    content = sound.read_bytes()
    assert b"PyErr_Format" in content
    (tmp_path / "needy.so").write_bytes(content.replace(b"PyErr_Format", b"cudnnMissing"))
    assert _resolve([sound, tmp_path / "needy.so"]) == {
        "resolved": [str(sound)],
        "unresolved": {str(tmp_path / "needy.so"): "needy.so: undefined symbol: cudnnMissing"},
    }
