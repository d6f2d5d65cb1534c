"""Rotary position embeddings (RoPE), in the `rotate_half` layout that transformers uses."""

from typing import NamedTuple

import haliax as hax
import jax
import jax.numpy as jnp
import numpy as np
from haliax import NamedArray
from numpy.typing import NDArray

from jaxproof.compat import axis_names
from jaxproof.models.layers import recomputed
from jaxproof.models.specs import Rotary


class Span(NamedTuple):
    """Where the tokens of a forward pass lie in their sequence. Padding may follow `end`."""

    start: int | jax.Array  # How many slots of the KV cache come before them.
    end: int | jax.Array  # The sequence's length so far. In generation, each row's: [batch, 1, 1].
    # In packed rows, each token's position in its own example: [batch, position].
    packed: NamedArray | None = None

    def position_ids(self, x: NamedArray) -> NamedArray:
        """The position of each token of `x`. They restart with each packed example."""
        if self.packed is not None:
            return self.packed
        return hax.named(self.start + jnp.arange(x.axis_size("position")), "position")


def apply_rope(x: NamedArray, rotary: Rotary, span: Span) -> NamedArray:
    """Rotate each pair of features (i, i + half) of the last axis, `head`, by its position.

    It computes in float32, and keeps the dtype. With partial RoPE, later features pass through.
    """
    frequencies = _frequencies(rotary, rotary.size or x.axis_size("head"), span.end)
    positions = span.position_ids(x)
    angles = positions.array.astype(jnp.float32)[..., None] * frequencies.astype(np.float32)
    # Without the barrier, XLA on a CPU computes these again for each head and row they multiply.
    tables = jax.lax.optimization_barrier((jnp.cos(angles), jnp.sin(angles)))
    axes = (*axis_names(positions), "head")
    cos, sin = (hax.named(table * rotary.attention_factor, axes) for table in tables)
    # From JAX 0.12.2, a scan would save the tables for each layer, broadcast to every head.
    return recomputed(_rotate)(x, cos, sin)


def _rotate(x: NamedArray, cos: NamedArray, sin: NamedArray) -> NamedArray:
    half = cos.axis_size("head")
    *pairs, rest = jnp.split(x.array.astype(jnp.float32), [half, 2 * half], axis=-1)
    first, second = (hax.named(features, axis_names(x)) for features in pairs)
    rotated = [(first * cos - second * sin).array, (second * cos + first * sin).array]
    return hax.named(jnp.concatenate([*rotated, rest], axis=-1).astype(x.dtype), x.axes)


def _frequencies(
    rotary: Rotary, size: int, length: int | jax.Array
) -> NDArray[np.float64] | jax.Array:
    """transformers' `inv_freq`: each pair's angle per position, once there are `length` tokens."""
    pairs = np.arange(0, size, 2)
    unscaled = rotary.theta ** -(pairs / size)
    if rotary.pairs is not None:
        unscaled[rotary.pairs :] = 0
    match rotary.scaling:
        case "default":
            return unscaled
        case "linear":
            return unscaled / rotary.factor
        case "dynamic":
            # Dynamic NTK: theta grows with the length, so the lowest frequency falls by `stretch`.
            stretch = 1 + rotary.factor * jnp.maximum(length / rotary.original_positions - 1, 0)
            return unscaled * stretch ** -(pairs / max(size - 2, 1))
        case "llama3":
            rotations = rotary.original_positions * unscaled / (2 * np.pi)
            kept = np.interp(rotations, [rotary.low_freq_factor, rotary.high_freq_factor], [0, 1])
            return unscaled * (kept + (1 - kept) / rotary.factor)
        case "yarn":
            scaled = _yarn_ramp(rotary, size, pairs // 2)
            return unscaled * (1 - scaled + scaled / rotary.factor)
        case "longrope":
            short = unscaled / rotary.short_factors
            long = unscaled / rotary.long_factors
            return jnp.where(length > rotary.original_positions, long, short)


def _yarn_ramp(rotary: Rotary, size: int, pairs: NDArray[np.int_]) -> NDArray[np.float64]:
    """How fully each frequency is scaled. YaRN blends by its index, and llama3 by its rotations."""
    rotations = np.array([rotary.high_freq_factor, rotary.low_freq_factor])
    wavelengths = rotary.original_positions / (2 * np.pi * rotations)
    first, last = size / 2 * np.log(wavelengths) / np.log(rotary.theta)
    if rotary.truncate:
        first = np.floor(first)
        last = np.ceil(last)
    first = max(first, 0)
    last = min(last, size - 1)
    return np.clip((pairs - first) / (last - first or 1e-3), 0, 1)
