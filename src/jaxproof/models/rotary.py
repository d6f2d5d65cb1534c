"""Rotary position embeddings, in the half-split layout that transformers uses."""

import haliax as hax
import jax.numpy as jnp
import numpy as np
from haliax import NamedArray
from numpy.typing import NDArray

from jaxproof.models.architecture import Rotary


def rotate(x: NamedArray, rotary: Rotary) -> NamedArray:
    """Turn each pair (i, i + half) of the last axis, `head`, by its position's angle."""
    frequencies = np.tile(_frequencies(rotary, x.axis_size("head")), 2).astype(np.float32)
    positions = jnp.arange(x.axis_size("position"), dtype=jnp.float32)
    angles = hax.named(positions[:, None] * frequencies, ("position", "head"))
    first, second = jnp.split(x.array, 2, axis=-1)
    quarter_turn = hax.named(jnp.concatenate([-second, first], axis=-1), x.axes)
    return x * hax.cos(angles) + quarter_turn * hax.sin(angles)


def _frequencies(rotary: Rotary, head_size: int) -> NDArray[np.float64]:
    plain = rotary.theta ** -(np.arange(0, head_size, 2) / head_size)
    match rotary.scaling:
        case "default":
            return plain
        case "linear":
            return plain / rotary.factor
        case "llama3":
            # Pairs that turn often within the original context are kept, those that turn seldom
            # are slowed, and those in between are blended.
            turns = rotary.original_positions * plain / (2 * np.pi)
            kept = np.interp(turns, [rotary.low_freq_factor, rotary.high_freq_factor], [0, 1])
            return plain * (kept + (1 - kept) / rotary.factor)
