"""What is deleted from a run's checkpoints/, and what never is."""

import itertools
import shutil
from pathlib import Path

import jax.numpy as jnp
import pytest

from helpers import flip
from jaxproof.checkpoint import retention
from jaxproof.checkpoint.store import newest_intact, write_checkpoint
from jaxproof.io import files
from jaxproof.proofs.crashes import Moment, crash


@pytest.fixture
def parent(tmp_path):
    return tmp_path / "checkpoints"


def save(parent, *steps, **record):
    for step in steps:
        arrays, small = {"step": jnp.array(step)}, {"model/config.json": b"{}"}
        write_checkpoint(parent / f"step-{step}", arrays, small, {"step": step, **record})


def steps(parent):
    return [retention.step_of(folder) for folder in retention.committed(parent)]


def contents(parent):
    return sorted(path.relative_to(parent).as_posix() for path in parent.rglob("*"))


def test_the_newest_stay_with_the_best_and_those_kept_for_good(parent):
    save(parent, 1, kept=True)
    save(parent, 2, 3, 9, 100)
    save(parent, 10, 11, only_as_best=True)
    retention.prune(parent, keep=2, best=[2, 11])
    assert steps(parent) == [1, 2, 9, 11, 100]
    assert len(list(parent.iterdir())) == 5


def test_a_killed_save_leaves_nothing_and_a_save_writes_only_what_a_sweep_knows(parent):
    names = ["other_tensors/00001.safetensors", "reference/2db7.npy.zlib", "model/config.json"]
    files.write_files(parent / ".step-1.partial", dict.fromkeys(names, b""))
    retention.sweep(parent)
    assert contents(parent) == []
    with pytest.raises(AssertionError, match="would leave new/file behind"):
        write_checkpoint(parent / "step-1", {}, {"new/file": b""}, {})


def test_a_users_files_stay_where_they_are_and_are_no_checkpoint(parent):
    save(parent, 1, 2)
    theirs = [
        *("step-1/notes.txt", "step-1/model/README.md", "step-1/arrays/step/notes.txt"),
        *("step-0/manifest.json", "step-5/model/config.json", "step-6", "step-9-best/a"),
        *(".x.partial/manifest.json", ".y.partial", ".step-7.partial/notes.txt", "my.damaged/a"),
    ]
    files.write_files(parent, dict.fromkeys(theirs, b"{}"))
    retention.prune(parent, keep=1)
    left = [name for name in files.file_digests(parent) if not name.startswith("step-2/")]
    assert sorted(left) == sorted(theirs)
    assert (steps(parent), newest_intact(parent)[1], retention.set_aside_in(parent)) == (
        [2],
        {},
        [],
    )


@pytest.mark.parametrize("name", ["step-1/a", "step-1", ".step-1.partial/a", ".step-1.old/a"])
def test_what_is_in_the_way_of_a_save_is_moved(parent, name):
    files.write_files(parent, {name: b"mine"})
    retention.make_way(parent / "step-1")
    save(parent, 1)
    assert (parent / "step-1.moved").joinpath(*Path(name).parts[1:]).read_text() == "mine"


def test_a_copy_under_another_number_stays_and_a_damaged_one_is_set_aside(parent):
    save(parent, 2, 3)
    shutil.copytree(parent / "step-2", parent / "step-1")
    flip(parent / "step-2/manifest.json")
    retention.prune(parent, keep=1)
    assert sorted(path.name for path in parent.iterdir()) == ["step-1", "step-2.damaged", "step-3"]


@pytest.mark.parametrize("moved", ["step-1", "step-1/arrays"])
def test_pruning_a_link_leaves_its_target(parent, tmp_path, moved):
    save(parent, 1, 2)
    (parent / moved).symlink_to(archive := (parent / moved).rename(tmp_path / "archive"))
    before = contents(archive)
    retention.prune(parent, keep=1)
    assert (contents(archive), [path.name for path in parent.iterdir()]) == (before, ["step-2"])


def test_a_kill_at_any_moment_of_a_deletion_is_harmless(parent):
    save(parent, 2)
    files.write_files(parent, {"step-1/notes.txt": b"mine"})
    expected = contents(parent)
    for number in itertools.count(1):
        save(parent, 1)
        (parent / "step-1/notes.txt").write_text("mine")
        if not crash(parent, Moment("os.remove", number), lambda: retention.prune(parent, keep=1)):
            break
        assert steps(parent) == [2]
        retention.sweep(parent)
        assert contents(parent) == expected
    assert number == 5  # Three files, and their list.
