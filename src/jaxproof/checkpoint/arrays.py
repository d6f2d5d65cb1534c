"""One array on disk: zarr3 through tensorstore, written and read a shard at a time."""

import math
from pathlib import Path
from typing import Any

import jax
import tensorstore as ts
from numpy.typing import NDArray

_LARGEST_CHUNK = 64 << 20  # bytes
_CODECS = [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}]


def write_array(folder: Path, array: jax.Array) -> None:
    metadata = {
        "shape": array.shape,
        "data_type": array.dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": _chunk_shape(array)}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "codecs": _CODECS,
    }
    store = ts.open(_spec(folder) | {"metadata": metadata}, create=True).result()
    shards = [shard for shard in array.addressable_shards if shard.replica_id == 0]
    writes = [store[shard.index].write(shard.data) for shard in shards]
    # On a full disk the copy succeeds, and only the commit fails. Wait for them all before raising,
    # so that nothing is still writing when the caller cleans up.
    for error in [write.commit.exception() for write in writes]:
        if error is not None:
            raise error


def read_array(folder: Path, sharding: jax.sharding.Sharding) -> jax.Array:
    store = _open(folder)
    return jax.make_array_from_callback(
        store.shape, sharding, lambda index: store[index].read().result()
    )


def read_to_host(folder: Path, index: tuple[slice, ...] = ()) -> NDArray[Any]:
    return _open(folder)[index].read().result()


def _open(folder: Path) -> Any:
    return ts.open(_spec(folder), read=True).result()


def _spec(folder: Path) -> dict[str, Any]:
    return {
        "driver": "zarr3",
        "kvstore": {"driver": "file", "path": str(folder.resolve())},
        # By default a chunk of zeros is not stored, and so a lost chunk reads as zeros.
        "store_data_equal_to_fill_value": True,
        "fill_missing_data_reads": False,
        # The whole checkpoint is flushed once, before it commits.
        "context": {"file_io_sync": False},
    }


def _chunk_shape(array: jax.Array) -> list[int]:
    """A shard, cut smaller along its whole axes, so that no two shards share a chunk."""
    chunk = list(array.sharding.shard_shape(array.shape))
    for axis, size in enumerate(array.shape):
        if chunk[axis] == size:
            pieces = math.ceil(math.prod(chunk) * array.dtype.itemsize / _LARGEST_CHUNK)
            chunk[axis] = math.ceil(size / pieces)
    return chunk
