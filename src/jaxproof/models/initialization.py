"""Random weights for a model that starts from scratch."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxproof.models.architecture import Architecture, is_matrix

HostWeights = Iterator[tuple[str, NDArray[Any]]]
"""A model's weights by name, one at a time, so that host memory never holds them all."""

_INTO_RESIDUAL = (".output.weight", ".down.weight")


def random_weights(architecture: Architecture, *, deviation: float, seed: int) -> HostWeights:
    """GPT-2's initialization: normal matrices, zero biases and unit norms.

    Projections into the residual stream are scaled by 1 / sqrt(2 * layers), so that its variance
    doesn't grow with depth.
    """
    # NumPy keeps this generator's stream frozen. `jax.random.normal` differs between versions.
    random = np.random.RandomState(seed)
    for name, axes in architecture.weight_axes().items():
        shape = tuple(axes.values())
        if is_matrix(name) or name.endswith("convolution.weight"):
            depth = 2 * architecture.layers if name.endswith(_INTO_RESIDUAL) else 1
            yield name, random.normal(0, deviation / math.sqrt(depth), shape).astype(np.float32)
        elif name.endswith("log_speed.weight"):  # As in transformers, the heads differ in memory.
            yield name, np.log(random.uniform(0.01, 16, shape)).astype(np.float32)
        elif name.endswith("norm.weight"):
            yield name, np.full(shape, 1 - architecture.norm_offset, np.float32)
        else:
            yield name, np.full(shape, name.endswith("scale.weight"), np.float32)
