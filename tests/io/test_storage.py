"""The same behavior on a disk and in a bucket."""

import glob
import hashlib
import math
import re
import uuid
from pathlib import Path

import pytest
from servers import S3

from jaxproof.io import storage
from jaxproof.io.errors import InputError
from jaxproof.io.storage import locks


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    running = S3(tmp_path_factory.mktemp("s3"), ["storage"])
    running.start()
    yield running
    running.kill()


@pytest.fixture
def in_a_bucket(server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    monkeypatch.setattr(locks, "_RENEWAL_SECONDS", 0.5)
    return storage.locate(f"s3://storage/{uuid.uuid4().hex}")


@pytest.fixture(params=["tmp_path", pytest.param("in_a_bucket", marks=pytest.mark.slow)])
def root(request):
    return request.getfixturevalue(request.param)


def names(locations):
    return [each.name for each in locations]


def test_files_are_written_moved_and_removed(root):
    assert storage.is_empty(root)
    storage.write(root / "a/b/one", b"old")
    storage.replace_text(root / "a/b/one", "é")
    storage.move_file(root / "a/b/one", root / "a/two")
    assert storage.file_digest(root / "a/two") == hashlib.sha256("é".encode()).hexdigest()
    assert (storage.local_copy(root / "a") / "two").read_bytes() == "é".encode()
    storage.write(root / "a/b/three", b"")
    storage.remove(root / "a", ["b/three", "absent"])
    assert names(storage.children(root / "a")) == ["two"]
    assert not storage.is_empty(root)


def test_a_staged_folder_is_listed_only_once_it_is_whole(root):
    with storage.staged(root / "thing") as stage:
        assert stage == storage.stage_of(root / "thing")
        storage.write(stage / "a", b"a")
        assert storage.children(root) == []
        assert storage.unfinished(root) == [root / "thing"]
    assert storage.unfinished(root) == []
    assert storage.in_the_way(root / "thing") == [root / "thing"]
    storage.rename(root / "thing", "other")
    assert (names(storage.children(root)), storage.in_the_way(root / "thing")) == (["other"], [])
    assert (root / "other/a").read_bytes() == b"a"


def test_abandoning_a_staged_folder_deletes_only_our_files(root):
    killed = storage.staged(root / "thing")
    stage = killed.__enter__()
    for name in ("deep/ours", "theirs"):
        storage.write(stage / name, b"")
    storage.abandon(root / "thing", re.compile(".*/ours"))
    assert names(storage.children(stage)) == ["theirs"]


def test_a_log_is_read_back_at_once_and_stored_by_a_flush(root):
    log = storage.open_log(root / "log")
    log.flush()
    assert (log.read(), (root / "log").exists()) == (b"", False)
    log.append(b"one\n")
    log.flush()
    log.append(b"two\nthree\n")
    assert log.read() == b"one\ntwo\nthree\n"
    log.truncate(8)
    log.append(b"four\n")
    log.flush()
    assert (root / "log").read_bytes() == log.read() == b"one\ntwo\nfour\n"


@pytest.mark.parametrize("lock", [storage.lock, storage.lock_to_replace])
def test_a_lock_refuses_a_second_holder_and_leaves_nothing(root, lock):
    for _ in range(2):
        with lock(root / "run", "trainer") as check:
            with pytest.raises(InputError, match=r"Another trainer is writing to .*run"):
                lock(root / "run", "trainer").__enter__()
            check()
    assert storage.children(root) == []


def test_a_folder_holds_what_is_inside_it_and_not_a_longer_name(root):
    storage.write(root / "run/a", b"")
    assert storage.holds(root / "run", root / "run/absent/b")
    assert not storage.holds(root / "run", root / "run-2")
    assert not storage.is_same(root / "run", root / "run/a")


def test_space_is_known_before_a_folder_exists(tmp_path):
    remote = storage.locate("s3://unasked/run")
    assert 0 < storage.free_space(tmp_path / "a/b") < storage.free_space(remote) == math.inf
    assert storage.shares_disk(tmp_path / "a/b", tmp_path)
    assert not storage.shares_disk(remote, remote)
    storage.check_can_create(tmp_path / "a/b")
    (tmp_path / "a").write_text("")
    with pytest.raises(InputError, match="a is not a folder that can be written to"):
        storage.check_can_create(tmp_path / "a/b")


@pytest.mark.slow
def test_a_glob_matches_in_a_bucket_what_it_matches_on_a_disk(in_a_bucket):
    for name in ("a.txt", "b.csv", ".c.txt", "d/e.txt", "d/f/g.txt", "d/.h/i.txt", ".j/k.txt"):
        storage.write(Path(name), b"")
        storage.write(in_a_bucket / name, b"")
    patterns = "* *.txt .* ?.[!t]* **.txt */*.txt ** **/*.txt d/** **/f/* */.h/* .*/* .j/*"
    for pattern in patterns.split():
        on_disk = glob.glob(pattern, recursive=True)  # noqa: PTH207 (Path.glob has other rules)
        expected = [in_a_bucket / name for name in sorted(on_disk) if Path(name).is_file()]
        assert storage.matching(in_a_bucket / pattern) == expected != [], pattern
