"""Which windows make up each step's batch."""

from collections.abc import Container
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from jaxproof.data.packing import Batch, Windows


def batch_at(
    windows: Windows,
    step: int,
    *,
    batch_size: int,
    seed: int,
    shuffle: bool,
    rows: Container[int] | None = None,
) -> Batch:
    """The batch that follows `step` updates. It depends on nothing but the arguments.

    Epochs follow one another without a gap, so a batch may hold the end of one and the start of
    the next. Given `rows`, only those are read, and the others are left blank.
    """
    indices = []
    for drawn in range(step * batch_size, (step + 1) * batch_size):
        epoch, place = divmod(drawn, len(windows))
        indices.append(int(_permutation(len(windows), seed, epoch)[place]) if shuffle else place)
    return windows.take(indices, rows)


@lru_cache(maxsize=2)
def _permutation(size: int, seed: int, epoch: int) -> NDArray[np.int64]:
    # NumPy keeps this generator's stream frozen, so the order is the same in every cell.
    return np.random.RandomState([seed, epoch]).permutation(size)
