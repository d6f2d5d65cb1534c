import resource
import shutil
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from helpers import edit_json, flip
from jaxproof.checkpoint import arrays, store
from jaxproof.checkpoint.arrays import Shards
from jaxproof.checkpoint.store import (
    Checkpoint,
    compare_arrays,
    format_differences,
    write_checkpoint,
)
from jaxproof.distributed.sharding import Sharding
from jaxproof.io.errors import InputError, JaxproofError

FOLDER = Path("step-1")


@pytest.fixture
def saved():
    sharding = Sharding.over().stored({"embed": 8})
    content = {"a": jax.device_put(jnp.arange(8.0), sharding), "zeros": jnp.zeros(4)}
    write_checkpoint(FOLDER, content, {"model/config.json": b"{}"}, {"step": 1})
    return content


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("arrays/a/c.1", flip),
        ("arrays/a/c.1", lambda path: path.write_bytes(path.read_bytes()[:4])),
        ("arrays/a/c.1", lambda path: shutil.copy(path.with_name("c.2"), path)),
        ("arrays/zeros/c.0", Path.unlink),
        ("manifest.json", Path.unlink),
        ("manifest.json", lambda path: edit_json(path, record={"step": 2})),
    ],
    ids=["flipped", "truncated", "swapped", "lost chunk", "lost manifest", "edited manifest"],
)
def test_damage_is_noticed_and_named(saved, name, damage):
    damage(FOLDER / name)
    with pytest.raises(JaxproofError, match=f"step-1 is damaged: {name}"):
        Checkpoint(FOLDER).restore(saved)


def test_a_newer_format_is_refused(saved):
    edit_json(FOLDER / "manifest.json", format=5, digest="of another kind")
    with pytest.raises(InputError, match="has format 5"):
        Checkpoint(FOLDER)


@pytest.mark.parametrize(
    ("record", "number"), [({}, 1), ({"base": {}}, 2), ({"base": {}, "extends_base": True}, 3)]
)
def test_the_format_is_the_oldest_whose_readers_would_miss_nothing(record, number):
    write_checkpoint(FOLDER, {"a": jnp.ones(2)}, {}, record)
    assert Checkpoint(FOLDER).format == number


def test_a_write_that_fails_leaves_only_the_earlier_checkpoint(saved, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(JaxproofError, match=r"Could not save step-2: .*File too large"):
            write_checkpoint(Path("step-2"), {"big": jnp.ones(1 << 20)}, {}, {})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in tmp_path.iterdir()] == ["step-1"]
    assert Checkpoint(FOLDER).read("a").tolist() == list(range(8))


def test_a_copy_for_the_host_takes_no_room_on_the_device_and_outlives_the_next_step():
    array = jnp.arange(8.0)
    address, shards = array.unsafe_buffer_pointer(), Shards.of(array)
    with pytest.MonkeyPatch.context() as patch:
        seen = []

        def fetch(source, real=np.asarray):
            seen.append(source.unsafe_buffer_pointer())
            return real(source)

        patch.setattr(np, "asarray", fetch)
        (copy,) = shards.detached().parts.values()
    assert seen == [address]
    stepped = jax.jit(lambda values: values + 1, donate_argnums=0)(array)
    assert stepped.unsafe_buffer_pointer() == address
    assert copy.tolist() == list(range(8))


def test_a_large_shard_is_cut_into_chunks(monkeypatch):
    monkeypatch.setattr(arrays, "_MAX_CHUNK_BYTES", 64)
    values = np.arange(5 * 7 * 8, dtype=np.float32).reshape(5, 7, 8)
    sharding = Sharding.over().stored({"layer": 5, "mlp": 7, "embed": 8})
    write_checkpoint(FOLDER, {"a": jax.device_put(values, sharding)}, {}, {})
    assert max(path.stat().st_size for path in FOLDER.glob("arrays/a/c.*")) <= 64 + 4
    np.testing.assert_array_equal(Checkpoint(FOLDER).read("a"), values)


def some_shards(array, which):
    """As one of several hosts has it."""
    shards = Shards.of(array)
    return replace(shards, parts=dict(list(shards.parts.items())[which]))


def test_a_checkpoint_that_lacks_a_shard_is_not_committed(saved, tmp_path):
    with pytest.raises(JaxproofError, match="step-2: a shard of a is on no host"):
        write_checkpoint(Path("step-2"), {"a": some_shards(saved["a"], slice(2))}, {}, {})
    assert [path.name for path in tmp_path.iterdir()] == ["step-1"]


@pytest.mark.parametrize(("half", "lacking"), [(slice(2), "c.2"), (slice(2, 4), "zarr.json")])
def test_one_that_was_committed_without_a_shard_is_damaged(saved, monkeypatch, half, lacking):
    own = some_shards(saved["a"], half)
    monkeypatch.setattr(store, "files_to_write", lambda _: [])  # Writers once had no such check.
    write_checkpoint(folder := Path("step-2"), saved | {"a": own}, {}, {})
    assert Checkpoint(folder).damage() == [f"arrays/a/{lacking} was never saved"]
    with pytest.raises(JaxproofError, match=f"step-2 is damaged: arrays/a/{lacking}"):
        Checkpoint(folder).restore(saved)


def test_the_table_of_differences():
    split, whole = (Sharding.over().stored(axes) for axes in ({"embed": 4}, {}))
    ones = np.ones(4, np.float32)
    expected = {"bits": 0 * ones, "dtype": ones, "gone": ones, "nan": np.nan * ones, "shape": ones}
    found = {
        "bits": -0.0 * ones,
        "dtype": ones.astype("f2"),
        "nan": np.nan * ones,
        "shape": ones[:2],
    }
    expected["where"], found["where"] = jax.device_put(ones, split), jax.device_put(ones, whole)
    assert format_differences(compare_arrays(expected, found)).splitlines() == [
        "  path   differs in     expected          found",
        "  bits   4 of 4 values  0.0               -0.0",
        "  dtype  dtype          float32[4]        float16[4]",
        "  gone   presence       float32[4]        nothing",
        "  shape  shape          float32[4]        float32[2]",
        "  where  sharding       [1] on each of 4  [4] on each of 4",
    ]
