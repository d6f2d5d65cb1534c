"""QLoRA's frozen matrices, which stay in 4-bit NormalFloat (NF4) until each matmul.

A value is `VALUES[code] * scale`. In place of `NAME.weight` [..., outputs, inputs], a model has:

    NAME.codes    uint8 [..., outputs, inputs / 2], with the first of two codes in the high bits
    NAME.scales   float32 [..., outputs, inputs / 64]

If the rows are not whole blocks of 64, a block's scale is repeated for the largest groups that do
fit. A "dynamic" checkpoint leaves the matrix unquantized in some layers, and then there are also:

    NAME.floats   [unquantized, outputs, inputs], which every layer is given whole
    NAME.slot     int32 [layer], the layer's place in `floats`, or -1

The axes keep the matrix's names, and so they are sharded as it would be.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Self

import equinox as eqx
import haliax as hax
import jax
import jax.numpy as jnp
import numpy as np
from haliax import NamedArray
from jax.typing import DTypeLike

from jaxproof.compat import axis_names
from jaxproof.models.context import ForwardContext
from jaxproof.models.specs import Axes

BLOCK = 64
"""How many consecutive values share a scale."""

# fmt: off
VALUES = np.array([
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453,
    -0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0,
    0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
    0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0,
], np.float32)
"""Quantiles of the normal distribution, from the QLoRA paper (Dettmers et al., 2023)."""
# fmt: on

_PARTS = ("codes", "scales", "floats", "slot")


def part_names(weight: str) -> list[str]:
    """The names of the arrays that may stand for this weight, in the order above."""
    return [f"{weight.removesuffix('.weight')}.{part}" for part in _PARTS]


def part_layouts(
    weight: str, axes: Axes, unquantized: int, dtype: str | None
) -> dict[str, tuple[Axes, str | None]]:
    """Their axes and dtypes, if `unquantized` of the layers are held as `dtype`."""
    *_, outputs, (name, inputs) = axes.items()
    layouts: list[tuple[Axes, str | None]] = [
        (axes | {name: math.ceil(inputs / 2)}, "uint8"),
        (axes | {name: inputs // math.gcd(inputs, BLOCK)}, "float32"),
    ]
    if unquantized:
        layouts.append((dict([("unquantized", unquantized), outputs, (name, inputs)]), dtype))
        layouts.append(({"layer": axes["layer"]}, "int32"))
    return dict(zip(part_names(weight), layouts, strict=False))


class Nf4Matrix(eqx.Module):
    """A frozen matrix [outputs, inputs]."""

    codes: NamedArray
    scales: NamedArray
    floats: NamedArray | None
    slot: NamedArray | None

    @classmethod
    def if_present(cls, weights: Mapping[str, NamedArray], name: str) -> Self | None:
        codes, scales, floats, slot = map(weights.get, part_names(f"{name}.weight"))
        return None if codes is None else cls(codes, scales, floats, slot)

    def project(self, x: NamedArray, context: ForwardContext) -> NamedArray:
        """From [batch, position, inputs] to [batch, position, outputs]."""
        return _project(replace(context, seeds=None, counted=None), x.dtype, x, self)

    def dequantized(self, context: ForwardContext) -> NamedArray:
        """In the dtype of matmuls."""
        # Constrained first, so that FSDP gathers the codes, and not four times as many bytes.
        codes, scales = context.shard(self.codes).array, context.shard(self.scales).array
        outputs, groups = scales.shape
        values = jnp.stack([_look_up(codes >> 4), _look_up(codes)], -1).reshape(outputs, -1)
        inputs = values.shape[1] // groups * groups  # An odd row ends in padding.
        scaled = values[:, :inputs].reshape(outputs, groups, -1) * scales[..., None]
        matrix = hax.named(scaled.reshape(outputs, inputs), axis_names(self.codes))
        if self.floats is not None and self.slot is not None:
            own = self.floats["unquantized", hax.maximum(self.slot, 0)]
            matrix = hax.where(self.slot >= 0, context.shard(own).astype(jnp.float32), matrix)
        return context.shard(matrix.astype(context.policy.matmul))


@jax.jit
def _look_up(codes: jax.Array) -> jax.Array:
    """`VALUES` at the low four bits, by a tree of selects, which unlike a gather vectorizes.

    They are bit masks, since `jnp.where` would broadcast each constant to the matrix's size, and
    JAX would hoist those arrays out of the loop over layers.
    """
    candidates = list(VALUES.view(np.int32))
    for bit in range(4):
        mask = -(codes.astype(jnp.int32) >> bit & 1)
        pairs = zip(candidates[::2], candidates[1::2], strict=True)
        candidates = [low ^ (mask & (low ^ high)) for low, high in pairs]
    return jax.lax.bitcast_convert_type(candidates[0], jnp.float32)


# Autodiff would save the dequantized matrix for the backward pass. This saves only the codes.
@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _project(
    context: ForwardContext, input_dtype: DTypeLike, x: NamedArray, matrix: Nf4Matrix
) -> NamedArray:
    outputs, _ = axis_names(matrix.codes)
    return context.matmul(x, matrix.dequantized(context), ("batch", "position", outputs))


def _forward(
    context: ForwardContext, input_dtype: DTypeLike, x: NamedArray, matrix: Nf4Matrix
) -> tuple[NamedArray, Nf4Matrix]:
    # The barriers tie each dequantization to the operand that it is for. Without them XLA could
    # share one between the two passes, or hoist it out of a loop, and hold the result meanwhile.
    return _project(context, input_dtype, *jax.lax.optimization_barrier((x, matrix))), matrix


def _backward(
    context: ForwardContext, input_dtype: DTypeLike, matrix: Nf4Matrix, cotangent: NamedArray
) -> tuple[NamedArray, None]:
    cotangent, matrix = jax.lax.optimization_barrier((cotangent, matrix))
    _, inputs = axis_names(matrix.codes)
    axes = ("batch", "position", inputs)
    return context.matmul(cotangent, matrix.dequantized(context), axes, input_dtype), None


_project.defvjp(_forward, _backward)
