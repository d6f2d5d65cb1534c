import os

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
os.environ["JAXPROOF_REGISTRY"] = "none"  # Tests reach for no image registry.
# Nor for a cloud or its metadata server: unless a test starts a server, a bucket is a closed port.
os.environ |= {
    "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
    "AWS_ENDPOINT_URL_S3": "",
    "AWS_ACCESS_KEY_ID": "the-tests-own",
    "AWS_SECRET_ACCESS_KEY": "no-secret-at-all",
    "AWS_SESSION_TOKEN": "",
    "AWS_EC2_METADATA_DISABLED": "true",
    "TENSORSTORE_GCS_HTTP_URL": "http://127.0.0.1:1",
    "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
    "GCE_METADATA_ROOT": "127.0.0.1:1",
    "NO_GCE_CHECK": "true",
    # Weights & Biases has no key, reports no errors, and asks nothing about the machine.
    "WANDB_BASE_URL": "http://127.0.0.1:1",
    "WANDB_API_KEY": "",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_X_DISABLE_STATS": "true",
    "WANDB_X_DISABLE_MACHINE_INFO": "true",
    "WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL": "http://127.0.0.1:1",
    "GCE_METADATA_HOST": "127.0.0.1:1",
}

import gc
import json
import logging
import shutil

import pytest

import jaxproof
from helpers import LLAMA, ROOT, tiny_config
from jaxproof.cli.main import main
from jaxproof.io import files
from jaxproof.io.errors import UnavailableError
from jaxproof.matrix import runners
from jaxproof.matrix.project import Project
from jaxproof.matrix.rungs import Oracle
from jaxproof.matrix.runners import container
from jaxproof.matrix.runners.interpreter import build_venv
from jaxproof.planning.devices import MEMORY_FRACTION

# Tracing makes many objects that live on. Collecting them less often saves 8% of a test's time.
gc.set_threshold(50_000, 20, 100)


def pytest_addoption(parser):
    parser.addoption("--campaign", action="store_true", help="run tests/faults at full length")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """A cache of our own, which shares only what is slow to build with the user's."""
    shared, private = files.cache_home(), tmp_path_factory.mktemp("cache")
    for name in ("venvs", "corpus", "add-ons"):
        (shared / name).mkdir(parents=True, exist_ok=True)
        (private / name).symlink_to(shared / name)
    os.environ["JAXPROOF_CACHE"] = str(private)
    add_ons = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([str(ROOT / "src"), *add_ons]))


@pytest.fixture(autouse=True)
def _own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capfd):
    """Runs the command line in this process, and returns (exit code, stdout, stderr)."""

    def run(*words):
        with pytest.raises(SystemExit) as ended:
            main([str(word) for word in words])
        return ended.value.code, *capfd.readouterr()

    yield run
    logger = logging.getLogger("jaxproof")
    logger.handlers, logger.propagate = [], True


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory):
    """A tiny Llama after 4 steps. Don't write to it."""
    folder = tmp_path_factory.mktemp("finished")
    return jaxproof.train(tiny_config(folder, model=LLAMA)).output


@pytest.fixture
def run(finished_run, tmp_path):
    """A copy of `finished_run`, which `tiny_config(tmp_path)` resumes."""
    return shutil.copytree(finished_run, tmp_path / "run")


@pytest.fixture(scope="session")
def project():
    return Project.jaxproof()


@pytest.fixture
def project_copy(tmp_path):
    root = tmp_path / "checkout"
    for name in ("src", "envs", "containers"):
        shutil.copytree(ROOT / name, root / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "compat_matrix.yaml", "compat_matrix.svg"):
        shutil.copy(ROOT / name, root)
    return Project(root)


@pytest.fixture
def checkout(project_copy, monkeypatch):
    """A copy of the project, which commands take for the real one."""
    monkeypatch.setattr(Project, "jaxproof", lambda *_, **__: project_copy)
    return project_copy


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    """Puts a stand-in on the path, which answers with the text given, and UUIDs if asked."""

    def install(answer, code=0):
        program = tmp_path / "programs" / "nvidia-smi"
        program.parent.mkdir(exist_ok=True)
        uuids = "" if code else """case $1 in *uuid) ending='", GPU-" NR';; esac"""
        say = f"""printf '{answer}\\n' | awk "{{ print \\$0 $ending }}" """
        program.write_text(f"#!/bin/sh\n{uuids}\n{say}\nexit {code}\n")
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")

    return install


@pytest.fixture(scope="session")
def lint_python(project):
    """The Python that has the JSON Schema and CycloneDX validators."""
    return build_venv(project, "lint", runners.this_machine(project, "venv")[0].python)


@pytest.fixture(scope="session")
def oracle(project):
    return Oracle.build(project)


@pytest.fixture(scope="session")
def engine():
    try:
        return container.connect()
    except UnavailableError as error:
        if os.environ.get("CI"):
            pytest.fail(f"CI needs a Docker engine. {error}")
        pytest.skip(str(error))


@pytest.fixture
def no_compilers(monkeypatch):
    """Plans for GPUs and TPUs are estimates, at JAX's default share of the memory."""
    monkeypatch.setattr("jaxproof.planning.topology.has_compiler", lambda _: False)
    for name in (MEMORY_FRACTION, "XLA_CLIENT_MEM_FRACTION"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def plan(cli, no_compilers):
    """The plan for a config's path, or for the name of one in examples/plans."""

    def run(config, device, *words):
        path = ROOT / f"examples/plans/{config}.yaml" if isinstance(config, str) else config
        code, out, err = cli("plan", path, "--device", device, *words, "--json")
        assert code == 0, err
        return json.loads(out)

    return run
