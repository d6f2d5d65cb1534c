"""`./nox -s train_*`, as far as it goes without a device."""

import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.version import Version

from helpers import ROOT, tiny_config, with_only, write_yaml
from jaxproof.data import in_memory
from jaxproof.io import files, hardware, hub
from jaxproof.io.errors import InputError, UnavailableError
from jaxproof.launch import sessions
from jaxproof.matrix import Project, bases, locking, runners
from jaxproof.matrix.runners import container

H100 = "NVIDIA H100, 580.65.06, 9.0"
V100 = "Tesla V100, 580.65.06, 7.0"
NEWEST_CUDA_12 = Project.find().catalog.on("cuda12")[-1].name


@pytest.fixture
def config():
    return write_yaml("config.yaml", tiny_config(Path()))


@pytest.fixture
def nothing_is_fetched(monkeypatch):
    for module, name in ((hub, "locate"), (runners, "build"), (bases, "base_image")):
        monkeypatch.setattr(module, name, lambda *_: pytest.fail("It began to download."))


@pytest.mark.usefixtures("nothing_is_fetched")
@pytest.mark.parametrize("accelerator", ["cuda12", "cuda13", "tpu"])
def test_a_missing_device_is_reported_first(project, config, nvidia_smi, monkeypatch, accelerator):
    nvidia_smi("No devices were found", code=6)
    monkeypatch.setattr(hardware, "_has_tpu", lambda: False)
    with pytest.raises(UnavailableError, match=r"(?s)no (usable GPU|TPU).*train_cpu"):
        sessions.train_in_cell(project, config, ["--model", "a/b"], accelerator=accelerator)


@pytest.mark.usefixtures("nothing_is_fetched")
@pytest.mark.parametrize(
    ("gpu", "options", "cause"),
    [
        ("NVIDIA A100, 535.183.01, 8.0", {"accelerator": "cuda13"}, "driver 580"),
        (V100, {"accelerator": "cuda13"}, "capability 7.5"),
        (V100, {"accelerator": "cuda12", "cell_name": NEWEST_CUDA_12}, "cuDNN 9."),
    ],
)
def test_a_session_that_suits_the_gpu_is_offered(project, config, nvidia_smi, gpu, options, cause):
    nvidia_smi(gpu)
    with pytest.raises(
        UnavailableError, match=rf"{cause}.*\n.*can run `./nox -s train_gpu_cuda12`"
    ):
        sessions.train_in_cell(project, config, [], **options)


@pytest.mark.parametrize(("gpu", "is_old"), [(V100, True), (H100, False)])
def test_the_cell_has_a_cudnn_that_suits_the_gpu(
    project, config, nvidia_smi, monkeypatch, gpu, is_old
):
    nvidia_smi(gpu)
    monkeypatch.setattr(runners, "find_python", lambda _: True)
    monkeypatch.setattr(runners, "build", lambda *_: None)
    monkeypatch.setattr(sessions, "_train", lambda _, cell, *__: cell)
    cell = sessions.train_in_cell(project, config, [], runner="venv", accelerator="cuda12")
    assert (Version(project.lock(cell.name).cudnn("cuda12")) < Version("9.11")) == is_old


@pytest.mark.slow
@pytest.mark.usefixtures("engine")
def test_an_engine_that_cant_pass_the_gpu_is_reported_first(
    project, config, nvidia_smi, monkeypatch
):
    nvidia_smi(H100)  # No real engine has a GPU of that UUID.
    oldest = {"accelerator": "cuda12", "cell_name": project.catalog.on("cuda12")[0].name}
    for module, name in ((hub, "weight_files"), (runners, "build")):
        monkeypatch.setattr(module, name, lambda *_: pytest.fail("It began to download."))
    with pytest.raises(UnavailableError, match=r"can't reach the GPU: .+\n.*--runner venv"):
        sessions.train_in_cell(project, config, ["--model", "a/b"], **oldest)


def test_the_snap_of_docker_gives_way_to_a_venv(project, monkeypatch, caplog):
    snap = SimpleNamespace(info=lambda: {"DockerRootDir": "/var/snap/docker/common/var-lib-docker"})
    monkeypatch.setattr(container, "connect", lambda: snap)
    with caplog.at_level("INFO"):
        assert runners.this_machine(project)[1] == "venv"
    assert "This Docker is a snap" in caplog.text
    with pytest.raises(UnavailableError, match="is a snap"):
        runners.this_machine(project, "docker")


@pytest.mark.parametrize(
    ("visible", "expected"), [("0", ["GPU-1", "GPU-2"]), ("MIG-abc", ["MIG-abc"])]
)
def test_a_container_gets_only_the_callers_gpus(nvidia_smi, monkeypatch, visible, expected):
    nvidia_smi(rf"{H100}\n{H100}")  # As in a Slurm job that has two of a node's GPUs.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    (request,) = container.container_options("cuda12")["device_requests"]
    assert (request.device_ids, request.count) == (expected, 0)


def test_a_gpu_job_with_a_network_gets_infiniband(nvidia_smi, monkeypatch, tmp_path):
    nvidia_smi(H100)
    monkeypatch.setattr(container, "_INFINIBAND", tmp_path)
    assert container.container_options("cuda12", network=True)["devices"] == [str(tmp_path)]
    assert "devices" not in container.container_options("cuda12")


@pytest.mark.parametrize("name", ["tpu-jax0.6.2-py3.11", "broken-cudnn9.5-jax0.6.2"])
def test_only_a_working_cell_of_the_accelerator_can_be_named(project, config, name):
    with pytest.raises(InputError, match="is not one of the working cuda12 cells"):
        sessions.train_in_cell(project, config, [], accelerator="cuda12", cell_name=name)


def test_problems_with_the_model_come_in_the_first_message(project, config):
    with pytest.raises(InputError, match=r"(?s)2 problems.*train\.stepz.*32 positions"):
        sessions.train_in_cell(project, config, ["--data.seq_len", "99", "--train.stepz", "1"])


@pytest.mark.slow
def test_a_gpu_that_jax_cant_use_never_means_the_cpu(project, config, nvidia_smi, capfd):
    nvidia_smi(H100)
    assert sessions.train_in_cell(project, config, [], runner="venv", accelerator="cuda13") == 1
    assert "This environment trains on cuda13" in capfd.readouterr().err
    assert not Path("run/metrics.jsonl").exists()


@pytest.fixture
def tiny(engine, checkout, monkeypatch):
    """A project whose one cell holds only Pygments, and so builds in seconds."""
    entry = {"name": "launch", "accelerator": "cpu", "python": "3.11", "jax": "0.6.2"}
    project = with_only(checkout, [entry])
    monkeypatch.setattr(Project, "requirements", lambda *_: ["pygments"])
    locking.write_named(project, ["launch"])
    return project


@pytest.mark.slow
def test_a_container_finds_the_caches_data_and_model(tiny, finished_run):
    data = in_memory.store([{"input_ids": [1, 2, 3]}])
    model = shutil.copytree(finished_run / "hf", files.cache_home() / "models" / "copy")
    config = write_yaml("config.yaml", tiny_config(Path(), model=str(model), data={"train": data}))
    (tiny.package / "__main__.py").write_text(
        "import os, pathlib, sys\n"
        "cache = pathlib.Path(os.environ['JAXPROOF_CACHE'])\n"
        f"[data] = cache.glob('memory/{data.removeprefix(in_memory.PREFIX)}.*')\n"
        "sys.exit(7 if data.read_text() and (cache / 'models/copy/config.json').exists() else 8)\n"
    )
    with runners.pruned(tiny, tiny.catalog.cells[0], "docker"):
        assert sessions.train_in_cell(tiny, config, [], runner="docker") == 7


@pytest.mark.slow
def test_the_token_reaches_the_trainer_and_no_layer_or_log(
    engine, tiny, config, monkeypatch, capfd
):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    monkeypatch.setenv("XLA_FLAGS", "--chosen")
    (tiny.package / "__main__.py").write_text(
        "import os, sys\n"
        "found = os.environ['HF_TOKEN'][::-1], os.environ['XLA_FLAGS']\n"
        "sys.exit(7 if found == ('terces_fh', '--chosen') else 8)\n"
    )
    cell = tiny.catalog.cells[-1]
    with runners.pruned(tiny, cell, "docker"):
        assert sessions.train_in_cell(tiny, config, ["--debug"], runner="docker") == 7
        image = engine.images.get(runners.build(tiny, cell, "docker").image.id)
        assert b"hf_secret" not in b"".join(image.save())
    assert "hf_secret" not in "".join(capfd.readouterr())


@pytest.mark.slow
@pytest.mark.parametrize("session", ["train_gpu_cuda12", "train_gpu_cuda13"])
def test_a_session_without_a_config_gets_as_far_as_the_device(session, nvidia_smi):
    nvidia_smi("No devices were found", code=6)
    done = subprocess.run([ROOT / "nox", "-s", session], capture_output=True, text=True)
    assert (done.returncode, "Error: nvidia-smi found no usable GPU" in done.stderr) == (1, True)


def test_a_quickstart_whose_proofs_fail_says_that_it_did_not_train(monkeypatch, caplog):
    project = Project.jaxproof()
    broken = project.all_evidence()[project.catalog.known_broken[0].name]
    monkeypatch.setattr(sessions, "_load_config", lambda *_: None)
    monkeypatch.setattr(sessions, "_training_command", lambda *_: None)
    monkeypatch.setattr(runners, "build", lambda *_: None)
    monkeypatch.setattr(sessions, "_local_evidence", lambda *_: broken)
    assert sessions.main_job(project, "venv", []) == 1
    assert "Nothing was trained." in caplog.text
