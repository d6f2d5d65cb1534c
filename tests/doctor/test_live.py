"""Real interpreters, with faults planted in their packages."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from jaxproof.doctor import live
from jaxproof.doctor.installation import Installation
from jaxproof.doctor.probing import Prober
from jaxproof.doctor.versions import Versions
from jaxproof.matrix.uv_tool import find_python

SEGFAULT = "import ctypes; ctypes.string_at(0)"
HANG = "import os, time; open('pid', 'w').write(str(os.getpid())); time.sleep(600)"


def trial(*names, has_gpu=False):
    """Of this interpreter, as if it held only these."""
    installation = Installation.of(Prober())
    versions = Versions({name: installation.versions[name] for name in names})
    found = live.LiveCheck(Prober(), installation, versions, has_gpu)
    found.run()
    return found


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


@pytest.mark.slow(tiny=True)
def test_this_cell_is_sound_and_is_its_own_nearest(cli):
    code, out, _ = cli("doctor", "--json")
    report = json.loads(out)
    assert (code, report["not_run"], report["nearest"]["differences"]) == (0, [], {})
    blaming = [(e["id"], e["severity"], e["packages"]) for e in report["findings"] if e["packages"]]
    serious = [each for each in blaming if each[:2] != ("uses-missing-name", "info")]
    assert serious in ([], [("missing-name", "warning", ["flax"])])  # Its NNX, with JAX 0.12.2.
    done = {"run a jitted function on the CPU", "save and load with tensorstore", "use optax"}
    assert done | {"import transformers"} < set(report["passed"])


def test_the_probe_runs_on_the_oldest_python(doctor):
    if not (python := find_python("3.9")):
        pytest.skip("Python 3.9 is not installed.")
    assert list(doctor("--python", python)) == ["jax-missing"]


def test_the_command_suits_the_environments_installer(bare, doctor):
    remedy = doctor("--python", bare.python.parents[1])["jax-missing"]["remedy"]
    assert remedy == f"uv pip install --python '{bare.python}' jax"
    bare.install("pip", "25.0")
    remedy = doctor("--python", bare.python)["jax-missing"]["remedy"]
    assert remedy == f"'{bare.python}' -m pip install jax"


@pytest.mark.parametrize(
    ("python", "message"),
    [("nowhere", "There is no nowhere."), ("true", "could not list"), ("text", "Can't run")],
)
def test_what_is_no_python_is_refused(cli, python, message):
    Path("text").write_text("")
    code, _, err = cli("doctor", "--python", python)
    assert (code, message in err, len(err.splitlines())) == (2, True, 1)


def test_a_segfault_is_blamed_on_where_it_happened_and_the_rest_is_still_tried(bare, cli):
    bare.install("fast-math", "2.0", {"fastmath/__init__.py": SEGFAULT})
    bare.install("tensorstore", "9.0", {"tensorstore/__init__.py": "import fastmath"})
    bare.install("tokenizers", "9.0", {"tokenizers/__init__.py": ""})
    report = json.loads(cli("doctor", "--python", bare.python, "--json")[1])
    crash = next(each for each in report["findings"] if each["id"] == "crash")
    assert (crash["packages"], report["passed"]) == (["fast-math"], ["import tokenizers"])
    assert "import tensorstore crashed Python (Segmentation fault)" in crash["message"]
    assert crash["remedy"].endswith("--force-reinstall --no-deps fast-math==2.0")


@pytest.mark.slow(tiny=True)
def test_a_hang_is_a_finding_and_its_process_is_ended(bare, doctor):
    bare.install("tokenizers", "9.0", {"tokenizers/__init__.py": HANG})
    assert doctor("--python", bare.python, "--timeout", 5)["hang"]["packages"] == ["tokenizers"]
    assert not is_alive(int(Path("pid").read_text()))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_doctor_leaves_no_probe(bare, number):
    bare.install("tokenizers", "9.0", {"tokenizers/__init__.py": HANG})
    words = [sys.executable, "-m", "jaxproof", "doctor", "--python", bare.python]
    # A shell starts a background job with SIGINT ignored.
    child = subprocess.Popen(words, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    while not (Path("pid").exists() and Path("pid").read_text()):
        assert child.poll() is None
        time.sleep(0.05)
    child.send_signal(number)
    assert child.wait(30) != 0
    assert not is_alive(int(Path("pid").read_text()))


@pytest.mark.parametrize(
    "use", ["import base.gone", "from base import gone", "import base; base.gone"]
)
def test_a_removed_name_is_blamed_on_the_package_that_uses_it(bare, doctor, use):
    bare.install("the-base", "2.0", {"base/__init__.py": ""})
    bare.install("middle", "1.0", {"middle.py": use})
    bare.install("datasets", "9.0", {"datasets/__init__.py": "import middle"})
    found = doctor("--python", bare.python)["missing-name"]
    assert found["packages"] == ["middle"]
    assert "middle uses base.gone, which the installed the-base does not have" in found["message"]


def test_an_unmet_requirement_is_an_error_only_if_something_fails(bare, doctor):
    needs = ["base>=2", "absent; python_version < '3'", "absent; extra == 'more'"]
    bare.install("base", "1.0", {"base.py": ""})
    bare.install("datasets", "9.0", {"datasets/__init__.py": "import base"}, needs)
    assert doctor("--python", bare.python)["unmet-requirement"]["severity"] == "warning"
    (bare.folder / "datasets/__init__.py").write_text("from base import newer")
    found = doctor("--python", bare.python)
    assert found.keys() == {"unmet-requirement", "jax-missing"}
    assert found["unmet-requirement"]["severity"] == "error"
    assert found["unmet-requirement"]["remedy"].endswith("'base>=2'")


def test_a_package_with_files_missing_is_the_one_to_reinstall(bare, doctor):
    bare.install("opt-einsum", "3.0", {"opt_einsum/__init__.py": "import opt_einsum.paths"})
    bare.install("datasets", "9.0", {"datasets/__init__.py": "import opt_einsum"})
    for kind in ("probe-failed", "missing-package"):
        assert doctor("--python", bare.python)[kind]["remedy"].endswith("--no-deps opt-einsum==3.0")
        shutil.rmtree(bare.folder / "opt_einsum", ignore_errors=True)


def test_a_record_left_behind_is_not_taken_for_the_version(bare, doctor):
    for age, version in enumerate(["0.21.0", "0.19.1", "0.10.0"]):
        bare.install("tokenizers", version, {"tokenizers/__init__.py": ""})
        os.utime(bare.folder / f"tokenizers-{version}.dist-info", (0, 10 - age))
    found = doctor("--python", bare.python)
    assert found.keys() == {"stale-record", "jax-missing"}
    subprocess.check_call(found["stale-record"]["remedy"], shell=True)
    assert [path.name for path in bare.folder.glob("*-info")] == ["tokenizers-0.21.0.dist-info"]


@pytest.mark.parametrize(
    ("name", "value"), [("XLA_FLAGS", "--xla_gone=true"), ("JAX_PLATFORMS", "cuda")]
)
def test_a_variable_that_stops_jax_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert [each.remedy.run for each in trial("jax").problems] == [f"unset {name}"]


def test_what_rests_on_a_broken_jax_is_not_run(bare, cli):
    bare.install("jax", "0.6.2", {"jax/__init__.py": "raise OSError('damaged')"})
    bare.install("optax", "0.2.9", {"optax/__init__.py": "import jax"})
    report = json.loads(cli("doctor", "--python", bare.python, "--json")[1])
    (error,) = (each for each in report["findings"] if each["severity"] == "error")
    assert (error["packages"], "OSError: damaged" in error["message"]) == (["jax"], True)
    assert (report["passed"], "import optax" in report["not_run"]) == ([], True)


def test_files_in_the_working_directory_hide_no_library(bare, doctor):
    bare.install("tokenizers", "9.0", {"tokenizers/__init__.py": ""})
    Path("tokenizers.py").write_text("raise ValueError")
    assert list(doctor("--python", bare.python)) == ["jax-missing"]


def test_two_distributions_that_own_a_file(bare, doctor):
    for name in ("one", "two"):
        bare.install(name, "1.0", {"tests/test_it.py": name, "space/__init__.py": name})
    assert "overwritten-files" not in doctor("--python", bare.python)
    bare.install("opencv", "1.0", {"cv2/cv2.so": "a"})
    bare.install("headless", "2.0", {"cv2/cv2.so": "b"})
    found = doctor("--python", bare.python)["overwritten-files"]
    assert (found["severity"], found["packages"]) == ("warning", ["headless", "opencv"])
    uninstall, reinstall = found["remedy"].split(" && ")
    assert (uninstall.split()[-1], reinstall.split()[-1]) == ("opencv", "headless==2.0")


def test_a_library_shadowed_through_the_path(bare, doctor, monkeypatch, tmp_path):
    library = "nvidia/nvjitlink/lib/libnvJitLink.so.12"
    bare.install("nvidia-nvjitlink-cu12", "12.9", {library: "new"})
    own, toolkit = (bare.folder / library).parent, tmp_path / "toolkit"
    toolkit.mkdir()
    (toolkit / "libnvJitLink.so.12").write_text("old")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{own}:{toolkit}")
    assert "shadowed-library" not in doctor("--python", bare.python)
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{toolkit}:{own}:/my $libs")
    found = doctor("--python", bare.python)["shadowed-library"]
    assert found["packages"] == ["nvidia-nvjitlink-cu12"]
    after = subprocess.check_output(f'{found["remedy"]}; echo "$LD_LIBRARY_PATH"', shell=True)
    assert after.decode() == f"{own}:/my $libs\n"


def test_wrong_numbers_and_a_lossy_save_are_caught(overlay):
    fault = (
        "import sys\n"
        "if 'compute' in sys.argv:\n"
        "  import jax.numpy as jnp\n"
        "  tanh, load = jnp.tanh, jnp.load\n"
        "  jnp.tanh, jnp.load = (lambda x: tanh(x) * 1.001), (lambda path: load(path)[::-1])\n"
    )
    overlay.install("fault", "1", {"sitecustomize.py": fault})
    found = trial("jax")
    assert [each.id for each in found.problems] == ["wrong-result"] * 2
    assert found.passed == ["import jax"]


def test_a_gpu_that_jax_leaves_unused(overlay):
    overlay.install("jax-cuda12-plugin", "0.1")
    found = trial("jax", "jax-cuda12-plugin", has_gpu=True)
    assert [each.id for each in found.problems] == ["gpu-not-used"]
    assert found.not_run == ["load the cuda12 libraries"]


def test_torch_and_jax_are_tried_in_both_orders(overlay):
    torch = "import sys\nassert 'jax' not in sys.modules, 'wrong cuDNN'\nfrom numpy import ones"
    overlay.install("torch", "2.10.0", {"torch.py": torch})
    (problem,) = trial("jax", "torch").problems
    assert problem.id == "import-order"
    assert "torch after jax failed: AssertionError: wrong cuDNN" in problem.text


def test_an_extensions_undefined_cudnn_symbol_is_found_without_a_driver(overlay):
    from jaxlib import cpu_feature_guard

    from jaxproof.doctor import libraries

    sound = Path(shutil.copy(cpu_feature_guard.__file__, "sound.so")).read_bytes()
    needy = sound.replace(b"PyErr_Format", b"cudnnMissing")
    overlay.install("nvidia-cudnn-cu12", "9.1", {"nvidia/cudnn/lib/libcudnn.so.9": sound})
    overlay.install("flash-attn-jax", "1.0", {"flash/flash.so": sound})
    overlay.install("transformer-engine-cu12", "1.0", {"transformer_engine/libte.so": needy})
    found = libraries.check_libraries(Prober(), Installation.of(Prober()), "cpu")
    assert [each.text for each in found.problems] == [
        "transformer-engine-cu12 would not load: undefined symbol: cudnnMissing."
    ]
    assert "flash-attn-jax" in found.extensions


def test_a_probe_never_starts_a_tpu_or_asks_a_cloud(bare, doctor, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "tpu")
    spy = "import json, os; json.dump(dict(os.environ), open('seen', 'w'))"
    bare.install("numpy", "2.2.0", {"numpy.py": spy})
    doctor("--python", bare.python)
    seen = json.loads(Path("seen").read_text())
    names = ("JAX_PLATFORMS", "TPU_SKIP_MDS_QUERY", "NO_GCE_CHECK", "AWS_EC2_METADATA_DISABLED")
    assert [seen[name] for name in names] == ["cpu", "1", "true", "true"]
