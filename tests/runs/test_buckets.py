"""Runs and data on a real S3 server."""

import json
import os
import signal
import threading
import uuid
from pathlib import Path

import jax.numpy as jnp
import pytest
from servers import S3

import jaxproof
from helpers import losses, tiny_config, write_yaml
from jaxproof.checkpoint import retention
from jaxproof.checkpoint.store import write_checkpoint
from jaxproof.convert.export import writing
from jaxproof.io import buckets, files, storage
from jaxproof.io.errors import InputError, JaxproofError
from jaxproof.io.storage import locks
from processes import Process

pytestmark = pytest.mark.slow(tiny=True)


@pytest.fixture(scope="module")
def running_server(tmp_path_factory):
    server = S3(tmp_path_factory.mktemp("s3"), ["runs"])
    yield server
    server.kill()


@pytest.fixture
def server(running_server, monkeypatch):
    running_server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", running_server.url)
    monkeypatch.setattr(locks, "_RENEWAL_SECONDS", 0.5)
    return running_server


@pytest.fixture
def place(server):
    return storage.locate(f"s3://runs/{uuid.uuid4().hex}")


@pytest.fixture
def config(place, tmp_path):
    return tiny_config(tmp_path, output=str(place / "run"))


@pytest.fixture
def in_mid_save(monkeypatch):
    """Installs a function that is called once, when a part of step 4's checkpoint is written."""

    def install(act):
        once = threading.Lock()

        def write(path, content, real=storage.write):
            real(path, content)
            if "step-4/arrays" in str(path) and once.acquire(blocking=False):
                act()

        monkeypatch.setattr(storage, "write", write)

    return install


def saved(run):
    return [folder.name for folder in retention.committed(run / "checkpoints")]


def assert_same(run, on_disk):
    copy = storage.local_copy(run)
    assert losses(copy) == losses(on_disk)
    assert files.file_digests(copy / "hf") == files.file_digests(on_disk / "hf")
    arrays = "checkpoints/step-4/arrays"
    assert files.file_digests(copy / arrays) == files.file_digests(on_disk / arrays)


def test_a_run_with_its_data_and_output_in_a_bucket(place, config, finished_run, cli):
    lines = Path(config["data"]["train"]).read_bytes().splitlines(keepends=True)
    (place / "data/a é.txt").write_bytes(b"".join(lines[:4]))
    (place / "data/b.txt").write_bytes(b"".join(lines[4:]))
    config["data"]["train"], config["checkpoint"]["keep"] = f"{place}/data/*.txt", 1
    path, run = write_yaml("config.yaml", config), place / "run"
    assert cli("train", path, "--train.steps", 2)[0] == 0
    assert "Resuming from s3://" in cli("train", path)[2]
    assert_same(run, finished_run)
    assert saved(run) == ["step-4"]
    assert not [name for name in run.files() if name.startswith(".") or "/." in name]
    secret = os.environ["AWS_SECRET_ACCESS_KEY"].encode()
    assert secret not in (run / "provenance.json").read_bytes() + (run / "config.yaml").read_bytes()

    assert cli("inspect", run, "--verify")[0] == 0
    assert "Bitwise equal" in cli("replay", run)[1]
    assert cli("export", run, place / "model")[0] == 0
    ids, expected = [[1, 2, 3]], jaxproof.load(finished_run)
    assert (jaxproof.load(str(place / "model")).logits(ids) == expected.logits(ids)).all()
    code, _, err = cli("export", run, place / "data")
    assert (code, "holds files that jaxproof didn't export" in err) == (2, True)


def test_an_adapter_never_takes_the_place_of_its_base(place, config, finished_run, cli):
    base = place / "base"
    assert cli("export", finished_run, base)[0] == 0
    config |= {"model": str(base), "output": "adapted", "lora": {"rank": 2}}
    jaxproof.train(config)
    for words in ([], ["--merge"]):
        code, _, err = cli("export", "adapted", base, *words)
        assert (code, "is the adapter's base" in err) == (2, True)
    with pytest.raises(InputError, match=r"export_to: .* is the adapter's base"):
        jaxproof.train(config | {"output": "again", "export_to": str(base)})
    assert files.file_digests(storage.local_copy(base)) == files.file_digests(finished_run / "hf")


def test_what_an_export_replaces_in_a_bucket(place, config, finished_run, monkeypatch):
    out, ours = place / "out", files.file_digests(finished_run / "hf")
    other = jaxproof.train(config | {"train": {"steps": 2, "batch_size": 4}, "export_to": str(out)})
    with pytest.raises(InputError, match="is taken by an export"):
        jaxproof.save(jaxproof.load(finished_run), str(out))
    with pytest.raises(InputError, match=r"export_to: .* is taken by an export"):
        jaxproof.train(config | {"output": "again", "export_to": str(out)})
    for source, target in ((out, out), (other.output, place / "run/base")):
        with pytest.raises(InputError, match=r"the source|the run's base"):
            jaxproof.export(str(source), target, overwrite=True)
    jaxproof.export(str(other.output), out, dtype="bfloat16")

    def write_shards(*arguments, real=writing.write_shards):
        with pytest.raises(InputError, match="Another export is writing to s3://"):
            jaxproof.export(str(other.output), out, overwrite=True)
        return real(*arguments)

    monkeypatch.setattr(writing, "write_shards", write_shards)
    (out / "config.json").write_bytes(b"edited")
    assert jaxproof.save(jaxproof.load(finished_run), str(out), overwrite=True) == out
    found = files.file_digests(storage.local_copy(out))
    assert (out / "config.json.bak").read_bytes() == b"edited"
    assert found == ours | {"config.json.bak": found["config.json.bak"]}


def test_a_short_outage_in_mid_save_is_waited_out(server, place, config, in_mid_save, finished_run):
    back = threading.Timer(2, server.start)
    in_mid_save(lambda: (server.kill(), back.start()))
    jaxproof.train(config)
    back.join()
    assert_same(place / "run", finished_run)


def test_a_long_outage_in_mid_save_costs_no_checkpoint(
    server, place, config, in_mid_save, finished_run, monkeypatch
):
    monkeypatch.setenv(buckets.PATIENCE, "0")
    config["checkpoint"]["keep"] = 1
    in_mid_save(server.kill)
    with pytest.raises(JaxproofError, match=r"Could not save s3://.*step-4: "):
        jaxproof.train(config)
    server.start()
    assert (place / "run/checkpoints/step-4").files()
    assert saved(place / "run") == ["step-2"]
    jaxproof.train(config)
    assert_same(place / "run", finished_run)


def test_a_damaged_checkpoint_is_set_aside(place, config, finished_run, cli):
    run = jaxproof.train(config).output
    newest = run / "checkpoints/step-4"
    (newest / next(name for name in newest.files() if "/c." in name)).unlink()
    code, out, _ = cli("inspect", run, "--verify", "--json")
    assert (code, len(json.loads(out)["problems"])) == (1, 1)
    jaxproof.train(config)
    assert (run / "checkpoints/step-4.damaged").exists()
    assert_same(run, finished_run)


def test_any_character_may_be_in_a_name(place):
    names = ["a b.txt", "a#b.txt", "a%20b.txt", "a+b.txt", "a?b.txt", "é.txt"]
    for name in names:
        (place / name).write_bytes(name.encode())
    assert [(place / name).read_bytes().decode() for name in place.files()] == names
    assert len(storage.matching(place / "a?b.tx?")) == 4


def test_pruning_leaves_a_users_objects(place):
    parent = place / "checkpoints"
    theirs = [".x.partial", "step-1/arrays/notes.txt", "step-3/notes.txt", "x/notes.txt"]
    for step in (1, 2):
        write_checkpoint(parent / f"step-{step}", {"step": jnp.array(step)}, {}, {"step": step})
    for name in [*theirs, ".step-3.partial", "step-3/arrays/step/zarr.json"]:  # A killed save.
        (parent / name).write_bytes(b"")
    retention.prune(parent, keep=1)
    assert [name for name in parent.files() if not name.startswith("step-2/")] == theirs
    assert saved(place) == ["step-2"]
    retention.make_way(parent / "step-3")
    assert (parent / "step-3.moved").files() == ["notes.txt"]
    assert not (parent / "step-3").exists()


def quick_leases():
    locks._RENEWAL_SECONDS = 0.1


def test_a_second_trainer_is_refused_until_the_first_is_killed(place, config):
    endless = ["--train.steps", 10**6, "--checkpoint.every", "1h"]
    first = Process("train", write_yaml("config.yaml", config), *endless, prepare=quick_leases)
    first.until(lambda: "Step 1/" in first.output)
    with pytest.raises(InputError, match="Another trainer is writing to s3://"):
        jaxproof.train(config)
    first.send(signal.SIGKILL)
    first.wait()
    assert (place / "run/.lock").is_file()
    assert jaxproof.train(config).steps == 4


def test_a_trainer_that_has_lost_its_lease_saves_nothing(place, config, monkeypatch):
    def take_over(_):
        monkeypatch.setattr(locks._Lease, "_is_fresh", lambda _: False)
        (place / "run/.lock").write_bytes(b"another")

    with pytest.raises(JaxproofError, match="Another trainer has taken over"):
        jaxproof.train(config, on_step=take_over)
    assert not (place / "run/checkpoints").exists()
    assert (place / "run/.lock").read_bytes() == b"another"


@pytest.mark.parametrize(
    ("words", "variables", "message"),
    [
        (["--output", "s3://misspelt/run"], {}, "Check that the bucket exists"),
        (["--data.train", "s3://misspelt/a.txt"], {}, "s3://misspelt"),
        (["--data.train", "s3://runs/absent/*.txt"], {}, "s3://runs/absent/*.txt"),
        (
            ["--output", "s3://runs/locked"],
            {"AWS_SECRET_ACCESS_KEY": "a-wrong-one"},
            "Check the credentials",
        ),
        (["--output", "s3://id:a-wrong-one@runs/run"], {}, "Credentials go in the environment"),
    ],
)
def test_a_place_that_cannot_be_used_is_named_before_step_1(config, words, variables, message):
    trainer = Process("train", write_yaml("config.yaml", config), *words, variables=variables)
    assert trainer.wait() in (1, 2)
    assert message in trainer.output
    assert not any(text in trainer.output for text in ("Traceback", "Step 1", "a-wrong-one"))


def test_a_server_that_is_away_is_not_taken_for_a_missing_record(cli):
    code, _, message = cli("replay", "s3://away/run")  # By default, a bucket is a closed port.
    assert (code, "no readable provenance" in message) == (1, False)
